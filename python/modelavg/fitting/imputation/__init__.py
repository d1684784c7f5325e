"""Fills in missing covariates, several times over."""
