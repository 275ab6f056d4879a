"""Judging given scores and fitted models: evaluate, compare, cross_validate and audit."""
