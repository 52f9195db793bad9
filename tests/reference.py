"""Kernel PCA straight from its formulas, in long double. Nothing here uses kpca."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import gammainc, gammaincc

KERNELS = ["linear", "poly", "rbf", "laplacian", "sigmoid", "cosine"]
MORE_KERNELS = [
    *({"kernel": "matern", "kernel_params": {"nu": nu}} for nu in (0.5, 1.5, 2.5)),
    *(
        {"kernel": "rational_quadratic", "kernel_params": {"alpha": a}}
        for a in (1, 0.4)
    ),
    {"kernel": "tanimoto"},
    {"kernel": "chi2"},
]
SOLVERS = ["auto", "dense", "arpack"]
DTYPES = [np.float64, np.float32]
TOLERANCE = {np.float64: 1e-6, np.float32: 2e-3}


def gaussian(rows, columns, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, columns))


def kernel_matrix(
    X,
    Y,
    kernel="linear",
    gamma=None,
    degree=3,
    coef0=1,
    kernel_params=(),
    less_one=False,
):
    """`less_one` takes 1 from a kernel of distances, with no loss of digits."""
    X, Y = np.asarray(X, np.longdouble), np.asarray(Y, np.longdouble)
    if gamma is None:
        gamma = 1 if kernel == "chi2" else 1 / X.shape[1]
    exp, options = np.expm1 if less_one else np.exp, dict(kernel_params)

    def distances(term):
        return np.array([(gamma * term(x, Y)).sum(axis=1) for x in X])

    def square(x, y):
        return (x - y) ** 2

    if kernel == "rbf":
        return exp(-distances(square))
    if kernel == "laplacian":
        return exp(-distances(lambda x, y: abs(x - y)))
    if kernel == "chi2":
        return exp(-distances(lambda x, y: square(x, y) / (x + y).clip(1e-300)))
    if kernel == "rational_quadratic":
        alpha = options.get("alpha", 1)
        return exp(-alpha * np.log1p(distances(square) / alpha))
    if kernel == "matern":
        return matern(distances(square), options.get("nu", 1.5), less_one)
    if kernel == "tanimoto":
        apart = np.array([square(x, Y).sum(axis=1) for x in X])
        return (not less_one) - apart / (apart + X @ Y.T).clip(1e-300)
    if kernel == "cosine":
        X, Y = (A / np.sqrt((A * A).sum(axis=1))[:, None].clip(1e-300) for A in (X, Y))
    if kernel == "poly":
        return (gamma * X @ Y.T + coef0) ** degree
    return np.tanh(gamma * X @ Y.T + coef0) if kernel == "sigmoid" else X @ Y.T


def matern(squares, nu, less_one):
    """It is a mix of incomplete gamma functions, which SciPy has to full precision."""
    r = np.sqrt(4 * nu * squares).astype(float)
    share = gammainc if less_one else gammaincc
    mix = {0.5: [1, 0, 0], 1.5: [0, 1, 0], 2.5: [0, 1 / 3, 2 / 3]}[nu]
    value = sum(part * share(order, r) for order, part in enumerate(mix, 1))
    return np.longdouble(-value if less_one else value)


class Reference:
    def __init__(self, X, n_components, **kernel):
        self.X, self.kernel = X, kernel
        self.K = self.values(X, X)
        centred = self.centre(self.K)
        values, vectors = np.linalg.eigh(centred.astype(float))
        self.spectrum = values[::-1]
        # This is the sum of the positive eigenvalues, of which shares are taken.
        self.trace = float(centred.trace() - values[values < -1e-12 * values[-1]].sum())
        self.eigenvalues = self.spectrum[:n_components]
        vectors = vectors[:, ::-1][:, :n_components]
        largest = vectors[abs(vectors).argmax(axis=0), range(vectors.shape[1])]
        self.eigenvectors = vectors * np.sign(largest)
        self.alphas = self.eigenvectors / np.sqrt(self.eigenvalues)

    def values(self, X, Y):
        # Centring removes a constant. Leaving it out keeps the digits of a tiny gamma.
        return kernel_matrix(X, Y, **self.kernel, less_one=True)

    def centre(self, K):
        return K - K.mean(axis=1)[:, None] - self.K.mean(axis=0) + self.K.mean()

    def transform(self, X):
        return (self.centre(self.values(X, self.X)) @ self.alphas).astype(float)

    def distance(self, X, Z):
        """Squared, in feature space, from each row to the point with scores z."""
        own = self.values(X, X).diagonal()
        centred = own - 2 * self.values(X, self.X).mean(axis=1) + self.K.mean()
        return (centred + (Z * (Z - 2 * self.transform(X))).sum(axis=1)).astype(float)

    def reconstruction_error(self, X):
        return self.distance(X, self.transform(X))


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected entry."""
    expected = np.asarray(expected, float)
    assert np.shape(actual) == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def inverse_quadratic(x, y, width=1.0):
    """A callable kernel. The pickles in tests/data name it, so it must stay here."""
    return 1 / (1 + (x - y) @ (x - y) / width)
