"""Users' arrays, frames and Dask collections, checked and read as rows.

It may use `_runtime` and `_native`.
"""
