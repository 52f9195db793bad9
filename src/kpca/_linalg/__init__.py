"""Operators, eigensolvers, their cost model, and products with blocks of vectors.

Nothing here knows of kernels. The folder may use `_data` and every folder below that.
"""
