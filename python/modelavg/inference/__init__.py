"""Uncertainty: the full model, intervals, the bootstrap, and comparisons on held-out rows."""
