"""From rows to a `Model`: a folder for each kind of fit, and the parts that they share.

It may use `_model` and every folder below that.
"""
