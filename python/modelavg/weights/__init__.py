"""The weight methods. Each asks a `Study` for fits, and none fits, predicts or prints.

`registry` lists them. Those that minimise a criterion share `simplex`, the one solver, and those
that refine their candidates on the way share `working_set`, the one loop around it.
"""
