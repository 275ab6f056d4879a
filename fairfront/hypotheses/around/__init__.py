"""The convex class of corrections to a given score."""
