"""Where to solve next."""
