"""Data to try fairfront on. Nothing is downloaded."""

from fairfront.datasets._adult import load_adult
from fairfront.datasets._synthetic import make_synthetic

__all__ = ["load_adult", "make_synthetic"]
