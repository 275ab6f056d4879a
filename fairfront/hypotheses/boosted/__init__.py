"""The convex class over cross-fitted learners."""
