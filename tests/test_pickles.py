"""Pickles hold a public class and plain data, whatever the package's layout."""

import copy
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian, inverse_quadratic
from scipy.sparse import csr_matrix

from kpca import KernelPCA, NoveltyDetector

DATA_DIRECTORY = Path(__file__).parent / "data"
OUTPUTS = {
    f"{version}_{name}": outputs
    for version in ("v2", "v3")
    for name, outputs in json.loads(
        (DATA_DIRECTORY / f"pickle_{version}_outputs.json").read_bytes()
    ).items()
}
RECORDED_ROWS = np.array(OUTPUTS.pop("v2_rows"))
assert np.array_equal(OUTPUTS.pop("v3_rows"), RECORDED_ROWS)
X = gaussian(120, 3) * [3, 2, 1]
RBF = {"n_components": 2, "kernel": "rbf", "gamma": "median", "n_basis": 10}


class Subclass(KernelPCA):
    pass


def stream(method):
    return KernelPCA(**RBF, method=method).partial_fit(X[:60]).partial_fit(X[60:])


CASES = {
    "exact": lambda: KernelPCA(**RBF, fit_inverse_transform=True).fit(np.float32(X)),
    "linear": lambda: KernelPCA(2).fit(X),
    "sparse": lambda: KernelPCA(**RBF).fit(csr_matrix(X)),
    "frame": lambda: KernelPCA(**RBF).fit(pd.DataFrame(X, columns=list("abc"))),
    "callable": lambda: KernelPCA(2, kernel=inverse_quadratic).fit(X[:20]),
    "nystrom": lambda: KernelPCA(**RBF, method="nystrom").fit(X),
    "nystrom stream": lambda: stream("nystrom"),
    "fourier stream": lambda: stream("fourier"),
    "truncated": lambda: stream("nystrom").truncate(1),
    "subclass": lambda: Subclass(**RBF).fit(X),
    "model": lambda: KernelPCA(**RBF).fit(X).model_,
    "detector": lambda: NoveltyDetector(false_alarm_rate=0.1).fit(X),
}


def round_trip(fitted):
    """The unpickled object, and the names that its pickle takes from kpca."""
    names = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("kpca"):
                names.add(f"{module}.{name}")
            return super().find_class(module, name)

    return Watcher(io.BytesIO(pickle.dumps(fitted))).load(), names


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("case", CASES)
def test_a_pickle_names_only_public_classes_and_keeps_the_bits(case):
    fitted = CASES[case]()
    restored, names = round_trip(fitted)
    assert names <= {"kpca.KernelPCA", "kpca.NoveltyDetector", "kpca.Model"}
    assert type(restored) is type(fitted)
    method = "score_samples" if case == "detector" else "transform"
    for twin in restored, copy.deepcopy(fitted), copy.copy(fitted):
        assert_array_equal(getattr(twin, method)(X), getattr(fitted, method)(X))
    for name in dir(fitted):
        if name.endswith("_") and isinstance(getattr(fitted, name, 0), np.ndarray):
            assert_array_equal(
                getattr(restored, name), getattr(fitted, name), strict=True
            )


@pytest.mark.parametrize("method", ["nystrom", "fourier"])
def test_a_pickled_stream_goes_on_as_the_live_one(method):
    live = stream(method)
    restored, _ = round_trip(live)
    more = gaussian(50, 3, 1)
    assert_array_equal(
        restored.partial_fit(more).transform(X), live.partial_fit(more).transform(X)
    )


def test_the_training_rows_are_pickled_once():
    rows = gaussian(300, 200)
    assert len(pickle.dumps(KernelPCA(**RBF).fit(rows))) < 1.1 * rows.nbytes


def test_a_pickle_from_a_later_release_is_refused():
    state = KernelPCA(2).fit(X).__getstate__()
    state["kpca_state"]["kpca_version"] = 99
    with pytest.raises(ValueError, match=r"newer format, version 99. Upgrade kpca"):
        KernelPCA().__setstate__(state)


@pytest.mark.parametrize("name", ["exact", "stream", "detector"])
def test_version_2_pickles_give_their_recorded_outputs(name):
    """Never regenerate them: users hold such files."""
    recorded = json.loads((DATA_DIRECTORY / "pickle_v2.json").read_bytes())
    fitted = pickle.loads((DATA_DIRECTORY / "pickle_v2.pkl").read_bytes())[name]
    method = fitted.score_samples if name == "detector" else fitted.transform
    assert_close(method(recorded["rows"]), recorded[name], 1e-8)


def compute_output(estimator, output_name):
    match output_name:
        case "inverse_transform":
            return estimator.inverse_transform(estimator.transform(RECORDED_ROWS))
        case "transform_after_next_batch":
            batch = gaussian(12_000, 3)[-200:] * [3, 2, 1]
            # Reading an attribute fixes a stream's signs, so this reads a copy.
            dtype = copy.deepcopy(estimator).eigenvalues_.dtype
            return estimator.partial_fit(batch.astype(dtype)).transform(RECORDED_ROWS)
        case "score_samples_incomplete":
            incomplete_rows = RECORDED_ROWS.copy()
            incomplete_rows[[0, 2], [0, 2]] = np.nan
            return estimator.score_samples(incomplete_rows)
        case "limit_at_10_percent":
            return estimator.with_false_alarm_rate(0.1).limit_
    attribute = getattr(estimator, output_name)
    return attribute(RECORDED_ROWS) if callable(attribute) else attribute


@pytest.mark.parametrize("pickled_again", [False, True])
@pytest.mark.parametrize("name", OUTPUTS)
def test_stored_streams_detectors_and_subclasses_keep_every_output(name, pickled_again):
    """Earlier commits wrote these pickles and outputs. Never regenerate them."""
    serialized = (DATA_DIRECTORY / f"pickle_{name}.pkl").read_bytes()
    if pickled_again:
        serialized = pickle.dumps(pickle.loads(serialized))
    for output_name, expected in OUTPUTS[name].items():
        if output_name == "solver_":
            assert pickle.loads(serialized).solver_ == expected
            continue
        # That stream has float32 rows, whose sums depend on the instruction set.
        tolerance = 2e-3 if name == "v2_fourier_stream" else 1e-6
        if "nystrom_stream" in name:  # Reading it estimates new sums.
            tolerance = 0.1 if output_name == "approximation_error_" else 1e-3
        assert_allclose(
            compute_output(pickle.loads(serialized), output_name),
            expected,
            rtol=0,
            atol=tolerance * np.abs(expected).max(initial=0),
            err_msg=output_name,
        )


def collect_keys(state, prefix=""):
    keys = {prefix + key for key in state}
    for key, value in state.items():
        if isinstance(value, dict):
            keys |= collect_keys(value, f"{prefix}{key}/")
    return keys


class StateRecorder:
    """Stands in for a kpca class, and keeps the state as it was stored."""

    def __setstate__(self, state):
        self.state = state


class StateUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return StateRecorder if module == "kpca" else super().find_class(module, name)


@pytest.mark.parametrize("name", sorted(OUTPUTS.keys() - {"v2_subclass_kernel"}))
def test_pickling_a_fixture_again_writes_its_keys(name):
    serialized = (DATA_DIRECTORY / f"pickle_{name}.pkl").read_bytes()
    stored_state = StateUnpickler(io.BytesIO(serialized)).load().state
    new_state = pickle.loads(serialized).__getstate__()
    assert collect_keys(new_state) >= {
        key for key in collect_keys(stored_state) if not key.endswith("_doubt")
    }
