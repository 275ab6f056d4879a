"""Approval policies: their terms, their rules, the search for one, and the result."""
