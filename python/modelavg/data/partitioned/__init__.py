"""Fits on Dask. Workers run the core's own passes, and only their sums travel."""
