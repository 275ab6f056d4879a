"""Losses, fairness notions and scalings."""
