"""Gradients by the columns, for each metric, and the explanations built on them."""
