"""From a table or arrays to the one design that all candidates share."""
