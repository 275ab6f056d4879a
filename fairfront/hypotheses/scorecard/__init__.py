"""The logistic class over bins, and its table of points."""
