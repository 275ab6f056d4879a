"""A validated sample, and the passes over its rows."""
