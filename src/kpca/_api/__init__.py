"""The public estimators and functions, and the rules for their parameters.

This is the only folder that imports scikit-learn. It may use every folder below it, and
holds no arithmetic of its own.
"""
