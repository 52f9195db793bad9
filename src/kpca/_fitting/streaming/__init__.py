"""Approximate fits, from rows in memory, in batches or on Dask.

A `survey` of the rows chooses the features, a `sketch` holds their sums, and `solve`
turns those into a model. A `stream` does so as batches arrive.
"""
