"""The logistic class, whose gaps are not convex in its coefficients."""
