"""A novelty detector's fit: rows are screened, and held-out scores set the limit."""
