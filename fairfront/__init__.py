"""fairfront."""
