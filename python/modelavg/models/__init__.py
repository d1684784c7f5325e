"""What is particular to survival, smooth, mismeasured and imputed data."""
