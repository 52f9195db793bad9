"""Threads, memory budgets, progress bars and warnings. It may use only `_native`."""
