"""Judging given scores and fitted models: evaluate, compare, cross_validate and audit.

Every figure comes from ``evaluate.measure``. Whatever is judged on other rows goes through
``held_out.HeldOut``, which gives a ``BeforeAfter``. ``reanalysis`` does the work behind a report.
"""
