"""The public data sets. Each loader gives numeric features, a two-valued group and 0/1 labels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairfront.datasets import load_adult

FILES = {"COMPAS": "compas.csv", "German": "german.data"}
NAMES = ("Adult", *FILES)

_GERMAN_COLUMNS = (
    "account duration history purpose amount savings employment instalment status debtors "
    "residence property age plans housing credits job dependants telephone foreign outcome"
)
_COMPAS_FEATURES = (
    "sex age age_cat juv_fel_count juv_misd_count juv_other_count priors_count c_charge_degree"
)


class Data(NamedTuple):
    X: pd.DataFrame
    A: np.ndarray
    y: np.ndarray


def available(folder: Path | None) -> tuple[str, ...]:
    """The names that ``load`` can serve: Adult ships in the package, the others need a folder."""
    return NAMES if folder else NAMES[:1]


def load(name: str, folder: Path | None = None) -> Data:
    if name == "Adult":
        X, A, y = load_adult()
    elif folder is None:
        raise ValueError(f"{name} needs --data, a folder that holds {FILES[name]}.")
    else:
        X, A, y = {"COMPAS": _compas, "German": _german}[name](folder / FILES[name])
    X = pd.get_dummies(X, prefix_sep="=").astype(float).reset_index(drop=True)
    return Data(X, np.asarray(A, dtype=str), np.asarray(y, dtype=int))


def _compas(path: Path):
    """Black and white defendants. The positive label is no new offence within two years."""
    table = pd.read_csv(path)
    if "days_b_screening_arrest" in table:
        # ProPublica's file as published, to which they apply this filter.
        table = table[
            table["days_b_screening_arrest"].between(-30, 30)
            & (table["is_recid"] != -1)
            & (table["c_charge_degree"] != "O")
            & table["score_text"].notna()
        ]
    table = table[table["race"].isin(["African-American", "Caucasian"])]
    return table[_COMPAS_FEATURES.split()], table["race"], table["two_year_recid"] == 0


def _german(path: Path):
    """Applicants up to 25 and over 25. The positive label is good credit."""
    table = pd.read_csv(path, sep=" ", names=_GERMAN_COLUMNS.split())
    group = np.where(table["age"] > 25, "over 25", "up to 25")
    return table.drop(columns=["age", "outcome"]), group, table["outcome"] == 1
