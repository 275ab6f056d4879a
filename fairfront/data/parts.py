"""Cut the user's input into parts of equal rows, and validate each part."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fairfront.data.arrays import Floats, Ints
from fairfront.data.containers import (
    as_column,
    as_features,
    as_frame,
    as_numbers,
    check_aligned,
    factorize,
    is_dask,
    plain,
    refuse,
    take,
)
from fairfront.data.encoding import check_width, checked_features
from fairfront.data.groups import Group, Membership, read_membership, split
from fairfront.data.rows import PART_ROWS, LocalRows, Rows
from fairfront.errors import InputError
from fairfront.messages import Message, Option


@dataclass(frozen=True)
class Part:
    """Validated rows, without those of weight zero. ``y`` holds positions in ``labels``."""

    X: Any
    A: Membership
    y: Ints
    labels: list[Any]
    weight: Floats
    index: Ints
    n_rows: int


def convert(given: dict[str, Any], start: int = 0) -> dict[str, Any]:
    """``X``, ``A``, ``y`` and perhaps ``sample_weight`` in standard containers, aligned."""
    readers = {"X": as_features, "A": as_frame}
    converted = {name: readers.get(name, as_column)(values, name) for name, values in given.items()}
    check_width(converted["X"].shape[1])
    check_aligned(given, converted, start)
    return converted


def checked_parts(X: Any, A: Any, y: Any, sample_weight: Any) -> Rows[Part]:
    values, names = split(A)
    given = {"X": X, "A": values, "y": y}
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    if any(is_dask(values) for values in given.values()):
        # Dask is optional, and is there if its collections are.
        from fairfront.data.cluster import dask_rows

        return dask_rows(given).derive(_converted).derive(partial(check_part, names))
    whole = convert(given)
    pieces = [
        (start, {name: _slice(values, start) for name, values in whole.items()})
        for start in range(0, max(len(whole["y"]), 1), PART_ROWS)
    ]
    return LocalRows(pieces).derive(partial(check_part, names))


def _converted(piece: tuple[int, dict[str, Any]]) -> tuple[int, dict[str, Any]]:
    return piece[0], convert(piece[1], piece[0])


def _slice(values: Any, start: int) -> Any:
    whole = values.shape[0] <= PART_ROWS
    return values if whole else take(values, slice(start, start + PART_ROWS))


def check_part(names: tuple[Group, ...] | None, piece: tuple[int, dict[str, Any]]) -> Part:
    """Validate the rows that begin at a given row. ``names`` marks ``A`` as probabilities."""
    start, given = piece
    A = read_membership(given["A"], names, start)
    y, labels = factorize(given["y"], "y")
    refuse(
        y < 0, Message("{y} is missing", y=Option("y")), "Drop the rows that have no label.", start
    )
    if len(labels) > 10:
        raise InputError(
            "{y} must hold two labels, but holds {labels:3} or more. "
            "If it is continuous, cut it at a threshold.",
            labels=[plain(value) for value in labels[:11]],
        )
    X = checked_features(given["X"], start)
    n = len(y)
    weight, index = np.ones(n), np.arange(start, start + n)
    if "sample_weight" in given:
        weight = as_numbers(given["sample_weight"], "sample_weight", start)
        problem = Message("{weights} is negative", weights=Option("sample_weight"))
        refuse(weight < 0, problem, "Use weights of 0 or more.", start)
    if not weight.all():
        keep = np.flatnonzero(weight)
        X, y, weight, index = take(X, keep), y[keep], weight[keep], index[keep]
        A = Membership(A.groups, A.shares[keep])
    return Part(X, A, y, [plain(value) for value in labels], weight, index, n)
