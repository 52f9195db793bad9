"""Searches for the rows that lie closest to points in feature space."""
