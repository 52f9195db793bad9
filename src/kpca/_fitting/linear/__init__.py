"""The exact fit for the linear and cosine kernels: PCA, in each column's own scale."""
