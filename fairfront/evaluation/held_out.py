"""The user's own validation rows, on which a fit is judged and which never enter it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.column_checks import heard_by
from fairfront.data.column_roles import names_of
from fairfront.data.containers import as_features, as_frame, check_aligned, is_dask
from fairfront.data.sample import Block, GroupCounts
from fairfront.errors import InputError, Note, Option
from fairfront.evaluation.scores import gather, people_inputs, read_people


@dataclass(frozen=True)
class Validation:
    """The rows as they were given, and ``people``: those of positive weight, without features."""

    X: Any
    A: Any
    y: Any
    scores: Any  # an audit's; otherwise None
    people: Block
    counts: GroupCounts
    notes: tuple[Note, ...]


def read_validation(
    given: object,
    training: tuple[Any, Any, Any] | None,
    counts: GroupCounts,
    *,
    scored: bool = False,
) -> Validation:
    """Check ``(X, A, y)``, perhaps with weights last, and with scores first if ``scored``.

    ``training`` holds the fit's ``X``, ``y`` and ``sample_weight`` if they are at hand.
    ``counts`` is the fit's.
    """
    if not isinstance(given, tuple | list) or len(given) - scored not in (3, 4):
        raise InputError(
            "{validation} is not ({parts}). Pass those, and any weights last.",
            parts="scores, " * scored + "X, A, y",
        )
    X, A, y, weight = (*given[scored:], None)[:4]
    notes: list[Note] = []
    with on_validation(notes):
        people = people_inputs(A, y, weight)
        table = as_features(X)
        check_aligned({"X": X} | people, {"X": table} | people)
        sample = read_people(A, y, weight, counts.labels[1])
        for what in ("groups", "labels"):
            if (own := getattr(sample.counts, what)) != (known := getattr(counts, what)):
                raise InputError(
                    "The {what} are {own}, but those of the training rows are {known}. "
                    "Code both alike, and include rows of each.",
                    what=what,
                    own=list(own),
                    known=list(known),
                )
    if training and weight is None and training[2] is not None:
        text = "The training rows have weights, and {validation} has none, so its rows count alike."
        notes.append(Note.warning("unweighted_validation", text, validation=Option("validation")))
    notes += _overlap(training[:2], (table, y)) if training else []
    scores = given[0] if scored else None
    return Validation(X, A, y, scores, gather(sample), sample.counts, tuple(notes))


@contextmanager
def on_validation(notes: list[Note]) -> Iterator[None]:
    """For work on these rows: errors say whose they are, and warnings are added to ``notes``."""
    heard: list[Note] = []
    try:
        with heard_by(heard.append):
            yield
    except InputError as error:
        raise InputError("In {validation}: {why}", why=error.message) from error
    notes += [note.about("Validation rows") for note in dict.fromkeys(heard)]


def _overlap(training: tuple[Any, Any], validation: tuple[Any, Any]) -> list[Note]:
    """Different people can have equal rows, so a warning needs more of them than chance gives."""
    if any(map(is_dask, training)):
        text = "The training rows are not in memory, so {validation} was not searched for them."
        return [Note("overlap_unchecked", text, validation=Option("validation"))]
    tables = as_features(training[0]), validation[0]
    shared = sorted(set(names_of(tables[0])) & set(names_of(tables[1])))
    old, new = _row_hashes(tables[0], training[1], shared), _row_hashes(*validation, shared)
    # A new row matches a training row about as often as those match each other (Good and Turing).
    chance, count = old.duplicated(keep=False).mean(), int(new.isin(old).sum())
    spread = math.sqrt(len(new) * chance * (1 - chance) * (1 + 2 * len(new) / len(old)))
    if count <= len(new) * chance + 4 * spread:
        return []
    text = (
        "{rows:,} of the {total:,} rows of {validation} equal a training row in every feature and "
        "the outcome, where chance explains about {expected:,.0f}. Rows that the fit has seen "
        "flatter it, so keep each person in one of the two."
    )
    figures = {"rows": count, "total": len(new), "expected": len(new) * chance}
    return [Note.warning("validation_overlap", text, **figures)]


def _row_hashes(table: Any, y: Any, names: list[str]) -> pd.Series:
    """Equal for equal values, whatever the columns' order and types."""
    if isinstance(table, pd.DataFrame):
        table = table.set_axis(names_of(table), axis=1)[names]
    elif hasattr(table, "tocsr"):
        table = table @ np.random.default_rng(0).normal(size=table.shape[1])
    columns = [column for _, column in as_frame(table, "X").items()]
    columns.append(as_frame(y, "y").iloc[:, 0])
    plain = {
        k: c.to_numpy(float, na_value=np.nan)
        if c.dtype.kind in "biuf"
        else c.astype(str).to_numpy()
        for k, c in enumerate(columns)
    }
    return pd.util.hash_pandas_object(pd.DataFrame(plain), index=False)
