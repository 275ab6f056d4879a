"""The cvxpy programs, and the only place that calls a solver."""
