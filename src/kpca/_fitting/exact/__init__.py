"""The exact fit: a kernel matrix's eigenvectors, in as few passes as will do.

`training` prepares the rows for `fit`. `solvers` adds the two eigensolvers that start
from a Cholesky `factor` on a `pool` of landmarks: `low_rank`, and block Davidson.
"""
