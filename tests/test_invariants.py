"""Changes to the input that must leave the result alone, on drawn problems."""

from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from reference import DTYPES, KERNELS, SOLVERS, TOLERANCE, assert_close
from scipy.sparse import csr_array

from kpca import KernelPCA

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)

STATIONARY = ["rbf", "laplacian"]
METHODS = ["exact", "nystrom", "fourier"]


@dataclass
class Problem:
    X: np.ndarray
    new: np.ndarray
    settings: dict
    seed: int

    @property
    def rng(self):
        return np.random.default_rng(self.seed)

    @property
    def tolerance(self):
        return TOLERANCE[self.X.dtype.type]

    def model(self, **changes):
        return KernelPCA(**self.settings | changes)

    def assert_unchanged_by(self, change, order=slice(None), factor=1, **changes):
        """Up to each component's sign, and where gaps pin the components down."""
        count = self.settings["n_components"]
        values = self.model(n_components=count + 1).fit(self.X).eigenvalues_
        assume(-np.diff(values).max() > 0.01 * values[0])
        expected = self.model().fit(self.X).transform(self.new)
        changed = self.model(**changes).fit(change(self.X[order]))
        scores = changed.transform(change(self.new)) / factor
        assert_close(changed.eigenvalues_ / factor**2, values[:-1], self.tolerance)
        signs = np.sign((scores * expected).sum(axis=0))
        assert_close(scores * signs, expected, self.tolerance)


@st.composite
def problems(draw, kernels=KERNELS, methods=METHODS, sparse=False):
    """Sizes fall on both sides of a tile's 192 rows and a slice's 128 columns."""
    method = draw(st.sampled_from(methods))
    allowed = {"fourier": STATIONARY, "nystrom": set(KERNELS) - {"sigmoid"}}
    kernel = draw(
        st.sampled_from([k for k in kernels if k in allowed.get(method, [k])])
    )
    rows = draw(st.integers(20, 60) | st.integers(185, 200) | st.integers(380, 420))
    width = draw(st.integers(4, 20) | st.integers(125, 135))
    seed = draw(st.integers(0, 2**16))
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows + 30, width)) * (0.1 + 0.7 ** np.arange(width))
    if sparse:
        X[:, 2:] *= rng.random((rows + 30, width - 2)) < 0.03
    # Multiples of 1/256, so that even float32 holds them exactly after a shift.
    X = (np.round(256 * X) / 256).astype(draw(st.sampled_from(DTYPES)))
    parameters = {
        "n_components": draw(st.integers(1, 3)),
        "kernel": kernel,
        "gamma": draw(st.sampled_from([1e-9, 0.01, 0.2])),
        "eigen_solver": draw(st.sampled_from(SOLVERS)),
        "method": method,
        "n_basis": draw(st.sampled_from([16, 200])),
        "landmarks": "uniform",
    }
    return Problem(X[:rows], X[rows:], parameters, seed)


@seeded
@given(problems(["linear", *STATIONARY]), st.floats(0, 1))
def test_shifting_the_rows(problem, reach):
    dtype, width = problem.X.dtype, problem.X.shape[1]
    limit = 1 / (1024 * np.finfo(dtype).eps)
    shift = np.round(problem.rng.uniform(-1, 1, width) * limit**reach).astype(dtype)
    problem.assert_unchanged_by(lambda X: X + shift)


@seeded
@given(problems([k for k in KERNELS if k != "laplacian"], ["exact", "nystrom"]))
def test_rotating_the_rows(problem):
    rotation = np.linalg.qr(problem.rng.standard_normal([problem.X.shape[1]] * 2))[0]
    problem.assert_unchanged_by(lambda X: (X @ rotation).astype(X.dtype))


@seeded
@given(problems())
def test_permuting_the_rows(problem):
    problem.settings["landmarks"] = problem.X[: problem.settings["n_basis"]]
    problem.assert_unchanged_by(np.asarray, problem.rng.permutation(len(problem.X)))


@seeded
@given(problems(), st.floats(-12, 12))
def test_scaling_the_rows_against_gamma(problem, exponent):
    scale, kernel = 10**exponent, problem.settings["kernel"]
    problem.assert_unchanged_by(
        lambda X: X * scale,
        factor=scale if kernel == "linear" else 1,
        gamma=problem.settings["gamma"] / scale ** (1 if kernel == "laplacian" else 2),
    )


@seeded
@given(problems(sparse=True))
def test_sparse_rows_against_dense(problem):
    problem.assert_unchanged_by(csr_array)
    for fit_form, new_form in (csr_array, np.asarray), (np.asarray, csr_array):
        model = problem.model().fit(fit_form(problem.X))
        expected = model.transform(fit_form(problem.new))
        assert_close(
            model.transform(new_form(problem.new)), expected, problem.tolerance
        )


@seeded
@given(problems())
def test_fit_transform_against_fit_then_transform(problem):
    expected = problem.model().fit(problem.X).transform(problem.X)
    assert_close(problem.model().fit_transform(problem.X), expected, problem.tolerance)


@seeded
@given(problems())
def test_one_row_against_a_batch(problem):
    model = problem.model().fit(problem.X)
    singly = np.vstack([model.transform(row[None]) for row in problem.new])
    batch = model.transform(np.vstack([problem.X, problem.new]))[len(problem.X) :]
    assert_close(singly, batch, problem.tolerance / 100)


@seeded
@given(problems(sparse=True), st.integers(0, 30), st.floats(1, 30), st.booleans())
def test_a_far_outlier_leaves_its_neighbours_alone(problem, place, exponent, sparse):
    form = csr_array if sparse else np.asarray
    if problem.settings["kernel"] == "poly":
        exponent /= 4  # so that its cube is finite
    model = problem.model().fit(form(problem.X))
    batch = np.insert(problem.new, place, 10**exponent, axis=0)
    neighbours = np.delete(model.transform(form(batch)), place, axis=0)
    assert_close(
        neighbours, model.transform(form(problem.new)), problem.tolerance / 100
    )
