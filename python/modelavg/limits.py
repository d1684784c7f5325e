"""The largest jobs that are accepted. Each is checked before the work or the memory is spent."""

CANDIDATES = 2**22
"""Candidates in one fit."""
COEFFICIENTS = 2**27
"""Candidates times the columns that they use between them: 1 GiB of coefficients."""
MODEL_COLUMNS = 5_000
"""Columns that the candidates use between them, whose cross-products are held. The levels of all
fixed effects but the largest count among them."""
LEVELS = 5_000
"""Levels of one factor that is no fixed effect, or columns of one term."""
FIXED_LEVELS = 2**23
"""Levels of the largest fixed effect. With more, one level's part could pass for rounding."""
LEVEL_PRODUCTS = 2**27
"""The levels of the largest fixed effect times all other columns: 1 GiB of cross-products."""
EFFECTS = 2**30
"""Candidates times the levels of the fixed effects: 8 GiB of effects."""
BASIS_COLUMNS = 500
"""Columns from one spline or polynomial."""
TERMS = 1_000_000
"""Terms that a formula may expand to."""
GATHERED_ROWS = 20_000_000
"""Rows of a Dask table of which a column may be gathered, for knots, a scale or clusters."""
LARGEST_COUNT = 1e13
"""A count above this cannot be lowered by one within rounding."""
SMALLEST_AMOUNT = 1e-30
"""The largest value of a Poisson response must reach this."""
FARTHEST_AMOUNT = 1e60
"""A gamma or Tweedie response within this factor of one has means that the core can reach."""
SURVIVAL_CELLS = 2**28
"""Rows times the times of a table of survival curves: 2 GiB."""
LARGEST_OFFSET = 100.0
"""The size of an offset on a log or logit scale."""
SMALLEST_WEIGHT = 1e-12
"""A row's weight over the mean. A level of lighter rows would be taken for a repeat of others."""
