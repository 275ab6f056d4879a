"""The Adult census data, shipped in the package."""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import pandas as pd

from fairfront.errors import InputError

_GROUPS = ("sex", "race")


class Dataset(NamedTuple):
    """Features, groups and labels. Unpacks as ``X, A, y``."""

    X: pd.DataFrame
    A: pd.Series | pd.DataFrame
    y: pd.Series


def load_adult(*, group: str | Sequence[str] = "sex", raw: bool = False) -> Dataset:
    """Load all 48,842 rows of Adult.

    Credit: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository,
    doi:10.24432/C5XW20, CC BY 4.0.

    Parameters
    ----------
    group : "sex", "race" or a list of both
        What to return as ``A``. Neither is ever a feature, nor is the census weight.
    raw : bool
        Keep text columns as text. By default they are one-hot, with ``?`` as a level.

    Returns
    -------
    X, A, y
        ``y`` is 1 where income exceeds $50,000.
    """
    names = [group] if isinstance(group, str) else list(group)
    if not names or not set(names) <= set(_GROUPS):
        raise InputError(f"group={group!r} is unknown. Use 'sex', 'race' or a list of both.")
    with resources.files("fairfront.datasets").joinpath("adult.csv.xz").open("rb") as file:
        table = pd.read_csv(file, compression="xz")
    X = table.drop(columns=[*_GROUPS, "fnlwgt", "income"])
    return Dataset(
        X if raw else pd.get_dummies(X, prefix_sep="=", dtype=float),
        table[group if isinstance(group, str) else names],
        (table["income"] == ">50K").astype(int),
    )
