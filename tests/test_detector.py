"""The detector's score and limit, against their definitions and on clean rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import alarms, biased, correlated, ring, series, with_gaps
from reference import DTYPES, TOLERANCE, Reference, assert_close, gaussian
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.base import is_outlier_detector
from sklearn.decomposition import PCA
from sklearn.gaussian_process.kernels import RBF, DotProduct

import kpca
from kpca import KernelPCA, NoveltyDetector
from kpca._fitting.detector.held_out import block_places

X, NEW = correlated(300), correlated(40, 1)
DETECTOR = NoveltyDetector().fit(X)
dtypes = pytest.mark.parametrize("dtype", DTYPES)


def quadratic_form(covariance, gaps):
    return np.einsum("ij,ji->i", gaps, np.linalg.solve(covariance, gaps.T))


def linear_distance(train, new, ridge):
    covariance = np.cov(train.T, bias=True) + ridge * np.eye(train.shape[1])
    return quadratic_form(covariance, new - train.mean(axis=0))


def likeliest_ridge(Z):
    def likelihood(ridge):
        total = 0
        for part in np.split(np.arange(len(Z)), 3):
            rest = np.delete(Z, part, axis=0)
            covariance = np.cov(rest.T, bias=True) + ridge * np.eye(Z.shape[1])
            total += multivariate_normal(rest.mean(0), covariance).logpdf(Z[part]).sum()
        return total

    return max([1e-2, 1e-3, 1e-4, 1e-5, 1e-6], key=likelihood)


def feature_distance(points, train, new, ridge):
    """The points are explicit coordinates in feature space."""
    covariance = np.cov(points[train].T, bias=True)
    covariance += ridge / len(train) * np.eye(len(points))
    return quadratic_form(covariance, points[new] - points[train].mean(axis=0))


@pytest.mark.parametrize(
    ("rows", "blocks", "weight"),
    [
        (correlated(140), 20, 0.25),
        (series(140, 4, 0.9), 3, 2),
        (gaussian(140, 6) @ gaussian(6, 90, 1) + 0.03 * gaussian(140, 90, 2), 20, 0.25),
    ],
    ids=["independent", "serial", "wide"],
)
def test_the_default_follows_its_recipe(rows, blocks, weight):
    rows = rows * np.arange(1, rows.shape[1] + 1) + 50
    rows[130:, 0] += np.arange(10)
    train, new = np.arange(120), np.arange(120, 140)
    detector = NoveltyDetector(false_alarm_rate=0.05).fit(rows[train])

    Z = (rows - rows[train].mean(axis=0)) / rows[train].std(axis=0)
    squares = cdist(Z, Z, "sqeuclidean")
    K = 1 / (1 + squares / np.median(squares[np.triu_indices(120, 1)]))
    ridge = 1e-5 * 120 * (1 - K[:120, :120].mean())
    values, vectors = np.linalg.eigh(K)
    points = vectors * np.sqrt(values.clip(0))

    linear_ridge = likeliest_ridge(Z[train])

    def distances(fitted, unseen):
        kernel = feature_distance(points, fitted, unseen, ridge) * ridge / len(fitted)
        return np.c_[kernel, linear_distance(Z[fitted], Z[unseen], linear_ridge)]

    def held_out(count):
        parts = np.split(train, count)
        return np.vstack([distances(np.delete(train, part), part) for part in parts])

    medians = np.median(held_out(20), axis=0)
    weights = [1, weight * medians[0] / medians[1]]
    parts = held_out(blocks) * weights
    knee, high = np.quantile(parts[:, 1], [0.9, 0.99], method="weibull")
    gain = np.quantile(parts.sum(axis=1), 0.99) / (high**2 / knee - knee)
    held, scores = (
        np.maximum(P.sum(axis=1), gain * (P[:, 1] - knee))
        for P in (parts, distances(train, new) * weights)
    )
    limit = np.quantile(held, 0.95, method="weibull")

    assert is_outlier_detector(detector)
    assert detector.limit_ == -detector.offset_ == pytest.approx(limit)
    assert_allclose(detector.score_samples(rows[new]), -scores, rtol=1e-6)
    assert_close(detector.decision_function(rows[new]), limit - scores, 1e-6)
    assert_array_equal(detector.predict(rows[new]), np.where(scores > limit, -1, 1))
    labels = detector.fit_predict(rows[train])
    assert_array_equal(labels, np.where(held > limit, -1, 1))


def test_with_few_components_the_rest_of_feature_space_has_the_ridge_as_variance():
    kernel = {"kernel": "rbf", "gamma": 0.1}
    detector = NoveltyDetector(KernelPCA(5, **kernel)).fit(X)
    train, new = ((A - X.mean(axis=0)) / X.std(axis=0) for A in (X, NEW))
    reference = Reference(train, 5, **kernel)
    ridge, errors = 1e-5 * reference.trace, reference.reconstruction_error(new)
    inside = reference.transform(new) ** 2 @ (1 / (reference.eigenvalues + ridge))
    linear = linear_distance(train, new, likeliest_ridge(train))
    rest = -detector.score_samples(NEW) - errors - ridge * inside
    usual = linear < np.median(linear)  # There the linear distance does not take over.
    assert (rest > 0).all()
    assert_allclose(rest[usual] / linear[usual], (rest / linear).min(), rtol=1e-6)
    assert_allclose(detector.model_.truncate(5).reconstruction_error(NEW), errors, 1e-6)


def test_the_limit_bounds_the_reconstruction_error_as_it_did_in_version_1():
    rows = np.vstack([NEW, biased(NEW, 0, 3), with_gaps(NEW, 0.2)])
    for model in DETECTOR, DETECTOR.model_:
        errors = model.reconstruction_error(rows)
        assert_array_equal(errors, -model.score_samples(rows))
        assert_array_equal(errors / DETECTOR.limit_ > 1, model.predict(rows) == -1)
        assert (errors[40:80] > DETECTOR.limit_).all()


@pytest.mark.parametrize(
    "model",
    [
        None,
        KernelPCA(5, kernel="rbf", gamma="median"),
        KernelPCA(kernel="rbf", gamma="median", method="nystrom", n_basis=30),
        KernelPCA(5, kernel="rbf", gamma="median", method="fourier", n_basis=40),
    ],
    ids=["default", "exact", "nystrom", "fourier"],
)
def test_on_independent_rows_false_alarms_match_the_nominal_rate(model):
    new = correlated(3000, 999)
    detectors = [NoveltyDetector(model).fit(correlated(200, s)) for s in range(15)]
    for rate in 0.01, 0.1:
        rates = [alarms(d.with_false_alarm_rate(rate), new) for d in detectors]
        # Each limit rests on 200 rows, and all are judged on the same 3,000.
        sampling_error = np.sqrt(rate * (1 - rate) * (1 / (200 * 15) + 1 / 3000))
        assert np.mean(rates) == pytest.approx(rate, abs=3 * sampling_error)


def test_a_time_series_gets_a_limit_that_holds_later():
    later = series(30_000, 10, 0.9, 99)[::15]
    rates = [
        [
            alarms(NoveltyDetector(shuffle=s).fit(series(400, 10, 0.9, seed)), later)
            for s in (False, True)
        ]
        for seed in range(4)
    ]
    ordered, shuffled = np.mean(rates, axis=0)
    assert ordered < 0.015
    assert shuffled > 0.1


def test_landmarks_that_are_training_rows_are_held_out_too():
    rows = 1000 + 50 * gaussian(300, 12)
    model = KernelPCA(kernel="rbf", method="nystrom", landmarks=rows[:250])
    detector = NoveltyDetector(model).fit(rows)
    scaled = (rows[:250] - rows.mean(axis=0)) / rows.std(axis=0)
    assert_allclose(detector.estimator_.landmarks_, scaled, atol=1e-12)
    assert alarms(detector, 1000 + 50 * gaussian(2000, 12, 1)) < 0.025


def test_many_rows_take_landmarks_and_a_model_that_does_not_grow():
    detector, new = NoveltyDetector().fit(correlated(2500)), correlated(3000, 1)
    assert detector.estimator_.landmarks_.shape == (500, 8)
    assert 0.003 < alarms(detector, new) < 0.02
    assert alarms(detector, biased(new, 3, 2)) > 0.99


def test_the_kernel_finds_what_no_linear_distance_can():
    detector = NoveltyDetector().fit(ring(300))
    assert_array_equal(detector.predict([[0, 0], [0.5, 0.5], [0, 1]]), [-1, -1, 1])


@pytest.mark.parametrize("noise", [0.002, 0.05])
@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_small_bias_is_found_among_sensors_that_agree_closely(noise, memory):
    rows = series(1500, 3, memory) @ gaussian(3, 30, 1) + noise * gaussian(1500, 30, 2)
    detector, new = NoveltyDetector().fit(rows[:500]), rows[500:]
    faults = biased(new, 2, 15 * noise)
    assert alarms(detector, new) < 0.03
    assert alarms(detector, faults) > 0.99
    assert_array_equal(detector.contributions(faults[:20]).argmax(axis=1), 2)


def test_a_broken_balance_alarms_but_rounding_and_gaps_do_not():
    rows = gaussian(1400, 4) @ np.c_[np.eye(4), np.ones(4)]
    detector, new = NoveltyDetector().fit(rows[:400]), rows[400:]
    assert alarms(detector, biased(new, 1, 0.05)) == 1
    for harmless in new.astype("f4"), new.round(3), with_gaps(new, 0.1):
        assert alarms(detector, harmless) <= alarms(detector, new) + 0.002


def test_shuffle_suits_sorted_rows():
    rows, new = X[X[:, 0].argsort()], correlated(1000, 1)
    detector = NoveltyDetector(shuffle=True).fit(rows)
    assert alarms(detector, new) < 0.03
    assert alarms(detector, biased(new, 3, 3)) > 0.9
    assert NoveltyDetector(shuffle=True).fit(rows).limit_ == detector.limit_


def test_standardising_finds_a_fault_in_a_small_column():
    units = np.array([1e-3, *[100] * 7])
    faults = biased(correlated(200, 1), 0, 6) * units
    assert alarms(NoveltyDetector().fit(X * units), faults) == 1
    assert alarms(NoveltyDetector(standardize=False).fit(X * units), faults) < 0.05


@dtypes
def test_offsets_units_constant_columns_and_sparse_storage_change_no_score(dtype):
    expected = DETECTOR.score_samples(NEW)
    for change in (
        lambda A: A + 100,
        lambda A: A * np.finfo(dtype).max ** 0.9,
        lambda A: np.column_stack([A, np.full(len(A), 0.1)]),
        lambda A: sparse.csr_array(np.column_stack([A, np.full(len(A), 0.1)])),
    ):
        detector = NoveltyDetector().fit(change(X).astype(dtype))
        scores = detector.score_samples(change(NEW).astype(dtype))
        assert scores.dtype == dtype
        assert_close(scores, expected, TOLERANCE[dtype])


def test_very_wide_rows_score_alike_dense_and_sparse():
    rows = np.random.default_rng(0).poisson(0.2, (105, 1100)).astype(float)
    train, new = rows[:100], biased(rows[100:], 7, 80)
    dense, stored = (NoveltyDetector().fit(A) for A in (train, sparse.csr_array(train)))
    assert_allclose(
        stored.score_samples(sparse.csr_array(new)), dense.score_samples(new)
    )
    assert alarms(stored, new) == 1
    assert stored.contributions(sparse.csr_array(new[:1])).argmax() == 7


@dtypes
def test_predict_agrees_with_the_decision_function_at_the_limit(dtype):
    def along(sizes):
        return np.outer(sizes, np.eye(8)[0]).astype(dtype)

    low, high = 0, 9
    for _ in range(60):
        middle = (low + high) / 2
        novel = DETECTOR.predict(along([middle]))[0] == -1
        low, high = (low, middle) if novel else (middle, high)
        assert novel == (DETECTOR.decision_function(along([middle]))[0] < 0)


def test_a_new_rate_gives_the_limit_of_a_refit_and_leaves_the_original():
    refitted = NoveltyDetector(false_alarm_rate=0.1).fit(X)
    changed = DETECTOR.with_false_alarm_rate(0.1)
    assert changed.get_params() == refitted.get_params()
    assert changed.limit_ == -changed.offset_ == refitted.limit_ < DETECTOR.limit_
    assert_array_equal(changed.predict(NEW), refitted.predict(NEW))
    assert DETECTOR.false_alarm_rate == 0.01
    for rate in 0, 1, "low", np.nan:
        with pytest.raises(ValueError, match="false_alarm_rate"):
            DETECTOR.with_false_alarm_rate(rate)


def test_too_few_rows_warn_and_take_the_largest_held_out_score():
    with pytest.warns(UserWarning, match="98 held-out rows .* needs 99 rows"):
        assert (NoveltyDetector().fit_predict(X[:98]) == 1).all()
    assert (NoveltyDetector().fit_predict(X[:100]) == -1).sum() == 1
    with pytest.raises(ValueError, match="at least 3"):
        NoveltyDetector().fit(X[:2])


def test_files_and_pickles_keep_every_answer(tmp_path):
    rows = np.column_stack([X, np.ones(len(X))])
    new = np.column_stack([3 * NEW, np.arange(len(NEW)) % 2])
    new[::3, 2] = np.nan
    detector = NoveltyDetector().fit(rows)
    detector.save(tmp_path / "model.npz")
    unpickled = pickle.loads(pickle.dumps(detector))
    for copy in kpca.load(tmp_path / "model.npz"), unpickled:
        for name in "score_samples", "decision_function", "predict", "contributions":
            assert_array_equal(getattr(copy, name)(new), getattr(detector, name)(new))
        changed = [d.with_false_alarm_rate(0.2) for d in (copy, detector)]
        assert_array_equal(*(d.decision_function(new) for d in changed))
    assert_array_equal(unpickled.estimator_.eigenvalues_, detector.model_.eigenvalues)
    assert b"KernelPCA" not in pickle.dumps(detector)


def test_a_version_1_detector_keeps_its_score(request):
    model = kpca.load(request.path.parent / "data/v1_detector.npz")
    rows = gaussian(50, 3)
    assert_array_equal(model.score_samples(rows), -model.reconstruction_error(rows))
    assert_array_equal(model.decision_function(rows) < 0, model.predict(rows) == -1)
    with pytest.raises(ValueError, match="Fit it again"):
        model.with_false_alarm_rate(0.1)


def test_a_plain_model_has_no_score():
    with pytest.raises(ValueError, match="NoveltyDetector"):
        KernelPCA(2).fit(X).model_.score_samples(NEW)


def settings(kernel, **others):
    return KernelPCA(0.95, kernel=kernel, gamma="median", **others)


MODELS = {
    "default": None,
    **{name: settings(name) for name in ("rbf", "laplacian", "matern", "poly")},
    **{name: KernelPCA(0.95, kernel=name) for name in ("linear", "cosine")},
    "whole span": KernelPCA(),
    "nystrom": settings("rbf", method="nystrom", n_basis=50),
    "fourier": settings("rbf", method="fourier", n_basis=200),
    "gamma by column": KernelPCA(20, kernel="rbf", gamma=np.linspace(0, 0.2, 8)),
    "sum": KernelPCA(20, kernel=RBF(3.0) + DotProduct()),
    "blockwise": KernelPCA(
        20, kernel=kpca.blockwise(lambda A, B: 1 / (9 + cdist(A, B)))
    ),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_kernel_finds_ranks_and_names_a_biased_sensor(model):
    detector, columns = NoveltyDetector(model).fit(X), np.arange(40) % 8
    sizes = [10, -50, 5e4, 1e9]
    scores = [detector.score_samples(biased(NEW, columns, size)) for size in sizes]
    assert (scores[0] < detector.offset_).all()
    assert (np.diff(scores, axis=0) < 0).all()
    for size in sizes:
        shares = detector.contributions(biased(NEW, columns, size))
        assert_array_equal(shares.argmax(axis=1), columns)
        assert_allclose(shares.sum(axis=1), 1)
        assert shares.min() >= 0


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2"])
def test_kernels_on_counts_get_them_as_given(kernel):
    counts = np.random.default_rng(0).poisson(np.arange(1, 7), (340, 6)).astype(float)
    model = KernelPCA(kernel=kernel, gamma=0.1 if kernel == "chi2" else None)
    detector, faults = (
        NoveltyDetector(model).fit(counts[:300]),
        biased(counts[300:], 2, 30),
    )
    assert_array_equal(detector.estimator_.X_fit_, counts[:300])
    faults[::2, 0] = np.nan
    assert alarms(detector, faults) == 1
    assert_array_equal(detector.contributions(faults).argmax(axis=1), 2)


def test_a_callable_gets_bits_as_given():
    def shared(x, y):
        return (x & y).sum() / max(1, (x | y).sum())

    bits = np.random.default_rng(0).random((40, 12)) < np.repeat([0.9, 0.05], 6)
    detector = NoveltyDetector(KernelPCA(kernel=shared), false_alarm_rate=0.1).fit(bits)
    assert alarms(detector, ~bits[:5]) == 1
    assert (
        detector.contributions(np.c_[bits[:1, :6], np.ones((1, 6))])[0, 6:].sum() > 0.9
    )


def test_a_callable_on_row_numbers_is_judged_by_its_table_alone():
    rows = np.vstack([correlated(140), biased(correlated(10, 1), 0, 6)])
    table, numbers = np.exp(-0.1 * cdist(rows, rows) ** 2), np.arange(150)[:, None]
    model = KernelPCA(kernel=lambda i, j: table[int(i[0]), int(j[0])])
    detector = NoveltyDetector(model, false_alarm_rate=0.05).fit(numbers[:100])
    assert alarms(detector, numbers[100:140]) < 0.2
    assert alarms(detector, numbers[140:]) == 1


def test_rows_may_be_objects():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdef"), 5)) for _ in range(60)]
    model = KernelPCA(kernel=lambda a, b: len(set(a) & set(b)))
    detector = NoveltyDetector(model, false_alarm_rate=0.1).fit(words)
    assert alarms(detector, words) < 0.1
    assert alarms(detector, ["abxyz", "abcz"]) == 1
    with pytest.raises(ValueError, match="objects"):
        detector.contributions(["abcd"])


def test_contributions_are_the_falls_when_each_cell_is_left_out():
    row = biased(biased(NEW[:1], 2, 3), 5, 2)
    without = np.where(np.eye(8), np.nan, row)
    falls = (DETECTOR.score_samples(without) - DETECTOR.score_samples(row)).clip(0)
    assert_allclose(DETECTOR.contributions(row)[0], falls / falls.sum())
    assert falls.argmax() in (2, 5)


def test_a_frame_in_gives_labelled_contributions():
    names = list("abcdefgh")
    frame = pd.DataFrame(NEW, pd.date_range("2020", periods=40), names)
    detector = NoveltyDetector().fit(pd.DataFrame(X, columns=names))
    expected = pd.DataFrame(DETECTOR.contributions(NEW), frame.index, names)
    for model in detector, detector.model_:
        pd.testing.assert_frame_equal(model.contributions(frame), expected, atol=1e-6)
        assert model.contributions(pl.DataFrame(NEW, names)).columns == names


def test_the_given_estimator_is_cloned_and_fitted_to_all_the_rows():
    model = KernelPCA(2, kernel="rbf")
    detector = NoveltyDetector(model).fit(X)
    assert not hasattr(model, "n_features_in_")
    assert detector.estimator_.eigenvectors_.shape == (300, 2)


@pytest.mark.parametrize(
    "parameters",
    [
        {"false_alarm_rate": 0},
        {"false_alarm_rate": 1},
        {"standardize": "yes"},
        {"shuffle": 3},
        {"screen": None},
        {"estimator": PCA()},
        {"estimator": KernelPCA(kernel="precomputed")},
        {"estimator": KernelPCA(kernel="sigmoid")},
    ],
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        NoveltyDetector(**parameters).fit(X)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_only_true_copies_share_a_place_among_the_blocks(form):
    bits = np.unpackbits(np.arange(4096, dtype=">u2")[:, None].view("u1"), axis=1)
    rows = np.column_stack([bits, np.full(len(bits), 2.0**70)])
    rows[-1] = np.where(rows[5] == 0, -0.0, rows[5])
    places = block_places(form(rows), shuffle=False)
    assert places[-1] == places[5]
    assert len(np.unique(places)) == len(rows) - 1
