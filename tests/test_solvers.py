"""The eigensolvers, on matrices whose spectra are known."""

import pickle

import numpy as np
import pytest
from reference import assert_close, gaussian

from kpca import KernelPCA
from kpca._linalg.operator import Matrix
from kpca._linalg.request import Request
from kpca._linalg.spectrum import solve

SIZE = 400
AXES = np.linalg.qr(gaussian(SIZE, SIZE))[0]
RANKS = np.arange(SIZE)
SPECTRA = {
    "falling": 0.8**RANKS,
    "flat": 2 - RANKS / SIZE,
    "low rank": (RANKS < 3) * (3.0 - RANKS),
    "repeated": 1 / (1 + RANKS // 11),
    "indefinite": 1 - RANKS / 40,
    "huge": 1e200 * 0.8**RANKS,
    "tiny": 1e-200 * 0.8**RANKS,
}


class Counted(Matrix):
    products = 0

    def __matmul__(self, vectors):
        self.products += 1
        return super().__matmul__(vectors)


@pytest.mark.parametrize("solver", ["auto", "dense", "arpack"])
@pytest.mark.parametrize("count", [1, 12, 30])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_largest_pairs_are_found(name, count, solver):
    matrix = AXES * SPECTRA[name] @ AXES.T
    values, vectors, _ = solve(Matrix(matrix), Request(count, solver), definite=False)
    assert_close(values, SPECTRA[name][:count], 1e-9)
    assert_close(matrix @ vectors, vectors * values, 1e-7)
    assert_close(vectors.T @ vectors, np.eye(count), 1e-9)


def test_a_looser_tolerance_takes_fewer_products():
    tight, loose = (Counted(AXES / (1 + RANKS) @ AXES.T) for _ in range(2))
    solve(tight, Request(8, "arpack"), definite=True)
    solve(loose, Request(8, "arpack", tol=1e-2), definite=True)
    assert loose.products < tight.products < 20


def test_a_solve_that_does_not_converge_raises():
    matrix = AXES * SPECTRA["flat"] @ AXES.T
    with pytest.raises(RuntimeError, match=r"did not converge.*max_iter=1"):
        KernelPCA(5, kernel="precomputed", eigen_solver="arpack", max_iter=1).fit(
            matrix
        )


@pytest.mark.parametrize(
    ("shape", "parameters", "expected"),
    [
        ((300, 20), {}, "lapack"),
        ((1200, 20), {"n_components": 300}, "lapack"),
        ((1600, 20), {"n_components": None}, "lapack"),
        ((1600, 20), {"eigen_solver": "dense"}, "lapack"),
        ((20, 20), {"eigen_solver": "lanczos"}, "lapack"),
        ((300, 20), {"eigen_solver": "arpack"}, "lanczos"),
        ((2000, 20), {}, "lanczos"),
        ((2000, 20), {"eigen_solver": "low_rank"}, "lanczos"),
        ((6000, 20), {"kernel": "sigmoid", "eigen_solver": "davidson"}, "lanczos"),
        ((6000, 20), {"n_components": 40}, "lanczos"),
        ((6000, 8), {}, "davidson"),
        ((2000, 8), {"eigen_solver": "davidson"}, "davidson"),
        ((2000, 4), {"kernel": "poly"}, "low_rank"),
        ((2000, 2), {"n_components": None}, "low_rank"),
        ((2000, 20), {"kernel": "linear"}, "lapack"),
        ((2000, 20), {"method": "nystrom", "n_basis": 100}, "lapack"),
    ],
    ids=str,
)
def test_the_fit_names_the_solver_that_ran(shape, parameters, expected):
    model = KernelPCA(3, kernel="rbf").set_params(**parameters).fit(gaussian(*shape))
    assert model.solver_ == pickle.loads(pickle.dumps(model)).solver_ == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "sigmoid"])
def test_a_long_lapack_call_warns_first_and_names_n_components(kernel):
    model = KernelPCA(kernel=kernel, max_memory="10GB")
    with pytest.raises(UserWarning, match=r"n_components=None.*12,000 rows"):
        model.fit(gaussian(12_000, 20))


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("name", ["falling", "low rank", "repeated", "tiny"])
def test_a_share_takes_the_fewest_pairs_that_reach_it(name, solver):
    spectrum = SPECTRA[name]
    count = np.searchsorted(spectrum.cumsum(), 0.6 * spectrum.sum()) + 1
    values = solve(Matrix(AXES * spectrum @ AXES.T), Request(0.6, solver), True).values
    assert_close(values, spectrum[:count], 1e-9)


def test_lapack_finds_pairs_that_lie_beyond_the_head_of_the_reduction():
    matrix = np.diag(0.5**RANKS)
    matrix[-1, -1] = 3
    values, vectors, _ = solve(Matrix(matrix), Request(2, "dense"), definite=True)
    assert values == pytest.approx([3, 1])
    assert abs(vectors).argmax(axis=0).tolist() == [SIZE - 1, 0]
