"""Evaluators of f(X, basis): on the CPU's tiles, on a GPU, or by a Python callable.

Back ends compute a `Formula`, and know nothing of named kernels. The folder may use
`_kernels` and every folder below that.
"""
