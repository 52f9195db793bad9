"""Classes that the pickles in tests/data refer to. Their names must not change."""

from scipy.spatial.distance import cdist

from kpca import KernelPCA


class CauchyKernelPCA(KernelPCA):
    def _get_kernel(self, X, Y=None):
        squared_distances = cdist(X, X if Y is None else Y, "sqeuclidean")
        return 1 / (1 + self.gamma_ * squared_distances)
