"""Exact fits on one CUDA device."""

from measure import Row, clusters, same, timed

from kpca import KernelPCA


def gpu():
    """RBF, float32, 32 columns, 8 components. Needs a CUDA device with 45 GB."""
    import torch

    def fit(X):
        return KernelPCA(8, kernel="rbf").fit(X).eigenvalues_.cpu()

    def recipe(X):
        """Store the centred matrix, and take its randomised SVD."""
        norms = (X * X).sum(1)
        K = (X @ X.T).mul_(2).sub_(norms).sub_(norms[:, None]).div_(X.shape[1]).exp_()
        K -= K.mean(0)
        K -= K.mean(1, keepdim=True)
        return torch.svd_lowrank(K, q=24, niter=4)[1][:8].cpu()

    rows = clusters(100_000, 32, "float32")
    X = torch.asarray(rows, device="cuda")
    seconds, values = timed(lambda: fit(X))
    same(values, KernelPCA(8, kernel="rbf").fit(rows).eigenvalues_, 1e-4)
    peer, expected = timed(lambda: recipe(X))
    same(values, expected, 1e-2)
    yield Row("100,000 rows", seconds, peer, 10, "stored matrix and svd_lowrank")
    X = torch.asarray(clusters(1_000_000, 32, "float32"), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    seconds, _ = timed(lambda: fit(X), 2)
    note = f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
    yield f"| 1,000,000 rows | {seconds:.1f} s | | | 4 s, 8 GB | {note} |"
