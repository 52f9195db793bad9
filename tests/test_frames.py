"""A table means the same in every library that can hold it."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian
from scipy import sparse
from sklearn.datasets import load_iris

import kpca
from kpca import KernelPCA
from kpca._runtime import memory

B = gaussian(120, 3) * [3, 2, 1]
NAMES = list("abc")
RBF = {"kernel": "rbf", "gamma": 0.1}
EXPECTED = KernelPCA(3, **RBF).fit_transform(B)

# Each of these takes an Arrow table, which can say exactly what its columns hold.
LIBRARIES = {
    "Arrow table": lambda table: table,
    "Arrow chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "Arrow batch": lambda table: table.to_batches()[0],
    "polars": pl.from_arrow,
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas": lambda table: pd.DataFrame(
        {name: pandas_column(table[name]) for name in table.column_names}
    ),
}
libraries = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
NULLABLE = {
    "bool": "boolean",
    "int8": "Int8",
    "uint8": "UInt8",
    "int16": "Int16",
    "int32": "Int32",
    "int64": "Int64",
    "float32": "Float32",
    "float64": "Float64",
}


def pandas_column(column):
    """A NumPy dtype, unless nulls call for one of pandas' own."""
    kinds = {pa.from_numpy_dtype(np.dtype(name)): to for name, to in NULLABLE.items()}
    if column.null_count and column.type in kinds:
        return pd.array(column.to_pylist(), kinds[column.type])
    return column.to_pandas()


def table_of(X):
    return pa.table(list(X.T), NAMES)


def random_table(seed, gaps):
    """A table of mixed types, and its values in the float type that holds them."""
    rng = np.random.default_rng(seed)
    dtypes = rng.choice(list(NULLABLE), rng.integers(2, 5))
    columns = [(3 * rng.random(30) - 1).clip(0).astype(dtype) for dtype in dtypes]
    missing = (rng.random((len(dtypes), 30)) < 0.1 * gaps) & (np.arange(30) > 0)
    missing[rng.integers(len(dtypes)), 7] = gaps
    arrays = [pa.array(c, mask=m) for c, m in zip(columns, missing, strict=True)]
    narrow = "float32" in dtypes and not {"int32", "int64", "float64"} & set(dtypes)
    values = np.array(columns, np.float32 if narrow else float)
    values[missing] = np.nan
    return pa.table(arrays, [f"x{i}" for i in range(len(arrays))]), values.T


@pytest.mark.parametrize("seed", range(40))
def test_all_libraries_agree_on_a_table(seed):
    table, values = random_table(seed, gaps=False)
    expected = KernelPCA(2, **RBF).fit(values).transform(values)
    model = KernelPCA(2, **RBF).fit(table)
    for convert in LIBRARIES.values():
        frame = convert(table)
        refitted = KernelPCA(2, **RBF).fit(frame)
        assert list(refitted.feature_names_in_) == table.column_names
        assert_array_equal(refitted.X_fit_, values, strict=True)
        assert_array_equal(model.transform(frame), expected, strict=True)
        row = model.transform(convert(table[:1]))
        assert row.dtype == values.dtype
        assert_allclose(row, expected[:1], atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_all_libraries_agree_on_what_is_missing(seed):
    table, values = random_table(seed, gaps=True)
    row, column = np.argwhere(np.isnan(values))[0]
    model = KernelPCA(1).fit(table.drop_null())
    filled = model.model_.impute(values)
    for convert in LIBRARIES.values():
        assert_array_equal(model.impute(convert(table)), filled, strict=True)
        with pytest.raises(ValueError, match=f"NaN at row {row}, column {column}"):
            model.transform(convert(table))


@libraries
def test_reordered_columns_are_refused_by_estimators_and_models(convert, tmp_path):
    model = KernelPCA(3, **RBF).fit(convert(table_of(B)))
    model.save(tmp_path / "model.npz")
    for served in model, kpca.load(tmp_path / "model.npz"):
        with pytest.raises(ValueError, match="must be in the same order"):
            served.transform(convert(table_of(B).select(list("bac"))))


@libraries
@pytest.mark.parametrize(
    "value",
    [
        datetime.date(2024, 2, 1),
        datetime.datetime(2024, 2, 1, 12),
        datetime.datetime(2024, 2, 1, 12, tzinfo=datetime.UTC),
        datetime.time(12),
        datetime.timedelta(days=1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("rows", [1, 3])
def test_dates_times_and_durations_are_refused(convert, value, rows):
    table = pa.table({"a": np.arange(rows, dtype=float), "when": [value] * rows})
    with pytest.raises(ValueError, match=r"dates.*column 1 \('when'\)"):
        KernelPCA(1).fit(convert(table))


@libraries
@pytest.mark.parametrize("value", ["TX", [1.0, 2.0], {"x": 1.0}], ids=repr)
def test_text_and_nested_columns_are_refused_by_name(convert, value):
    table = pa.table({"a": [1.0, 2], "odd": [value] * 2})
    with pytest.raises((ValueError, TypeError), match=r"olumn 1 \('odd'\)"):
        KernelPCA(1).fit(convert(table))


@libraries
def test_decimals_are_numbers(convert):
    table = pa.table({"a": [1, 2], "price": [Decimal("0.25"), Decimal("1.50")]})
    assert_array_equal(KernelPCA(1).fit(convert(table)).X_fit_, [[1, 0.25], [2, 1.5]])


CATEGORIES = pd.DataFrame({"a": [4, 5, 6], "b": pd.Categorical([1, None, 3])})
MASKED = np.ma.array([[4, 1], [5, 2], [6, 3]], mask=[[0, 0], [0, 1], [0, 0]])


def objects_with(cell):
    return np.array([[4, 1], [5, cell], [6, 3]], object)


@pytest.mark.parametrize(
    "X",
    [
        CATEGORIES,
        pa.table(CATEGORIES),
        MASKED,
        list(MASKED),
        tuple(MASKED.astype(np.float32)),
        np.ma.array(objects_with("?"), mask=MASKED.mask),
        *map(objects_with, [None, pd.NA, pd.NaT, np.ma.masked]),
        *map(objects_with, [np.datetime64("NaT", "s"), np.timedelta64("NaT", "s")]),
        pd.DataFrame(objects_with(np.datetime64("NaT", "s"))),
        pd.DataFrame(MASKED.astype(float).filled(np.nan)).astype("Sparse[float]"),
    ],
)
def test_every_kind_of_gap_is_missing(X):
    with pytest.raises(ValueError, match=r"NaN at row 1, column 1.*missing"):
        KernelPCA(1).fit(X)


@pytest.mark.parametrize(
    "X",
    [
        objects_with(np.datetime64("2024-02-01")),
        objects_with(np.timedelta64(3, "D")),
        np.ma.masked_equal(np.eye(2, dtype="m8[s]"), 0),
    ],
)
def test_dates_among_objects_and_under_masks_are_refused(X):
    with pytest.raises(ValueError, match="dates"):
        KernelPCA(1).fit(X)


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_a_lazy_frame_is_told_to_collect(method):
    frame = pl.from_arrow(table_of(B))
    model = KernelPCA(1, method=method).fit(frame)
    for call in model.fit, model.transform, model.model_.transform, kpca.gram:
        with pytest.raises(ValueError, match=r"X\.collect\(\)"):
            call(frame.lazy())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sparse_frame_stays_sparse(dtype):
    X = (B * (abs(B) > 2)).astype(dtype)
    frame = pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype(dtype, 0))
    frame["d"] = pd.arrays.SparseArray(B[:, 0] > 3)
    rows = KernelPCA(3, **RBF).fit(frame).X_fit_
    assert sparse.issparse(rows)
    assert_array_equal(rows.toarray(), np.c_[X, B[:, 0] > 3], strict=True)


def test_a_sparse_frame_keeps_a_fill_value_that_is_not_zero():
    X = np.where(abs(B) > 2, B, 7)
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 7))
    assert_array_equal(KernelPCA(3, **RBF).fit(frame).X_fit_, X)


def test_columns_may_share_a_name():
    frame = pd.DataFrame(B, columns=list("aab"), dtype="Float64")
    for X in frame, pa.table(list(B.T), list("aab")):
        assert_array_equal(KernelPCA(3, **RBF).fit_transform(X), EXPECTED)


@pytest.mark.parametrize("chunks", [None, 50])
@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_xarray_works_and_its_labels_are_names(method, chunks):
    X = xr.DataArray(B, coords={"columns": NAMES}, dims=("rows", "columns"))
    X = X if chunks is None else X.chunk(rows=chunks)
    model = KernelPCA(3, **RBF, method=method, landmarks=B)
    for scores in model.fit_transform(X), model.transform(X):
        assert_close(abs(np.asarray(scores)), abs(EXPECTED), 1e-6)
    with pytest.raises(ValueError, match="must be in the same order"):
        model.transform(X.sel(columns=list("bac")))
    with pytest.raises(ValueError, match="Dataset"):
        model.fit(X.to_dataset("columns"))


def test_an_xarray_that_is_too_large_is_not_loaded(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 1e6)
    X = xr.DataArray(np.broadcast_to(B[0], (2_000_000, 3))).chunk(dim_0=10**6)
    with pytest.raises(ValueError, match=r"in memory.*X\.compute\(\)"):
        kpca.gram(X, B)
    assert_allclose(kpca.gram(X[:2], B), [B @ B[0]] * 2)


TICKS = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(0, 100, (200, 2))


@pytest.mark.parametrize("method", ["exact", "nystrom"])
@pytest.mark.parametrize(
    "X",
    [
        TICKS,
        -TICKS,
        TICKS.astype(np.uint64),
        TICKS.astype(object),
        np.vstack([[0, 0], TICKS]),
        [[tick, 0.5] for tick in TICKS[:, 0].tolist()],
        sparse.coo_array(TICKS),
        *(
            convert(pa.table({"tick": TICKS[:, 0], "x": np.ones(200)}))
            for convert in LIBRARIES.values()
        ),
    ],
    ids=type,
)
def test_integers_that_floats_cannot_tell_apart_are_refused(X, method):
    with pytest.raises(ValueError, match=r"Column 0 .* loses that spread.*Subtract"):
        KernelPCA(2, method=method).fit(X)


def test_a_stream_cannot_start_with_one_row_of_such_integers():
    with pytest.raises(ValueError, match=r"float64 must round.*Subtract"):
        KernelPCA(2, method="nystrom").partial_fit(TICKS[:1])


def test_large_integers_with_a_wide_spread_are_fitted_and_any_are_scored():
    seconds = TICKS - 1_700_000_000_000_000_000
    model = KernelPCA(2).fit(TICKS + 10**9 * seconds)
    assert_allclose(model.eigenvalues_, [184358.48e18, 166238.97e18], rtol=1e-6)
    assert_close(model.transform(TICKS), model.transform(TICKS.astype(float)), 1e-12)


READERS = {
    "pandas": pd.read_csv,
    "polars": pl.read_csv,
    "Arrow": pyarrow.csv.read_csv,
}
CLEAN = "a,b,c\n1,2.5,3\n4,0.5,9\n7,8.5,1\n"


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",", ";"), r"text.*\('a;b;c'\).*separator"),
        (CLEAN.replace("2.5", '"2,5"'), r"'2,5'.*\('b'\).*decimal mark"),
        (CLEAN.replace("0.5", "-"), r"'-', at row 1.*missing values"),
        (CLEAN + ",,\n", "row 3, column 0.*whole row is empty"),
        (CLEAN.replace("\n", ",\n"), "column 3.*column is empty"),
        (pd.read_csv(io.StringIO(CLEAN)).to_csv(), "an index that was saved"),
    ],
)
def test_a_file_that_was_misread_names_the_cause(read, text, message):
    frame = read(io.BytesIO(text.encode()))
    with pytest.raises(ValueError, match=message):
        KernelPCA(2).fit(frame)


def test_an_index_that_came_through_arrow_is_not_a_column():
    table = pa.table(pd.DataFrame(B, columns=NAMES).sample(50, random_state=0))
    with pytest.raises(ValueError, match="'__index_level_0__' of X numbers the rows"):
        KernelPCA(2).fit(table)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_frame_gives_its_arrays_bits_and_the_place_of_a_gap(dtype):
    rows = np.random.default_rng(0).standard_normal((1203, 37)).astype(dtype)
    model = KernelPCA(3, kernel="rbf")
    expected = model.fit_transform(rows), model.transform(rows[5:])
    frame = pd.DataFrame(np.asfortranarray(rows))
    assert_array_equal(model.fit_transform(frame), expected[0])
    assert_array_equal(model.transform(frame[5:]), expected[1])
    frame.iloc[1201, 35] = np.nan
    for method in model.fit, model.transform:
        with pytest.raises(ValueError, match="NaN at row 1201, column 35"):
            method(frame)


IRIS = load_iris(as_frame=True).data
COUNTERS = {
    "from 1": IRIS.assign(counter=range(1, 151)),
    "shuffled": IRIS.assign(counter=range(150)).sample(frac=1, random_state=0),
    "a subset": IRIS.assign(counter=range(150)).sample(frac=0.7, random_state=0),
    "restarting": IRIS.assign(counter=np.arange(150) % 50),
    "as floats": IRIS.assign(counter=np.arange(150.0)),
}


@pytest.mark.parametrize("case", COUNTERS)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_row_counter_is_named(case, library):
    for name in "Id", "rownames", "index":
        with pytest.warns(UserWarning, match=f"'{name}' of X numbers the rows"):
            KernelPCA(2).fit(library(COUNTERS[case].rename(columns={"counter": name})))
    for name in "Unnamed: 0", "Unnamed: 0.1", "__UNNAMED__0", "__index_level_0__":
        with pytest.raises(ValueError, match=f"'{name}' of X numbers the rows"):
            KernelPCA(2).fit(library(COUNTERS[case].rename(columns={"counter": name})))


def test_other_integer_columns_are_data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "hour": np.arange(500) % 24,
            "age": np.sort(rng.integers(18, 90, 500)),
            "price": rng.integers(10**7, size=500),
        }
    )
    assert KernelPCA(2).fit(frame).n_components_ == 2


def test_128_bit_integers_are_read():
    values = np.random.default_rng(0).integers(100, size=(20, 2))
    frame = pl.DataFrame(values, ["a", "b"]).cast({"a": pl.Int128, "b": pl.UInt128})
    assert_close(
        KernelPCA(2).fit_transform(frame), KernelPCA(2).fit_transform(values), 1e-12
    )
    with pytest.raises(ValueError, match="Subtract an offset"):
        KernelPCA(2).fit(frame.with_columns(pl.col("a") + 2**100))


def test_an_object_that_is_no_table_is_named_without_being_read():
    class AnnData:
        shape = 10**6, 10**4

        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            pytest.fail("It was indexed.")

    for method in KernelPCA(1).fit, KernelPCA(1).fit(IRIS.values).transform:
        with pytest.raises(ValueError, match="has the type AnnData"):
            method(AnnData())
