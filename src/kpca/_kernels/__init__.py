"""One small frozen class for each kernel, and the `Formula` that back ends compute.

No code outside this folder compares a kernel's name. It may use `_linalg` and every
folder below that.
"""
