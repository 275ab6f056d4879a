"""Losses, gaps, decisions and calibration, with their intervals."""
