"""Reads users' files. Each format gives its cells, and one tidying serves them all."""
