"""Cut the user's input into parts of equal rows, and validate each part."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fairfront.data import containers
from fairfront.data.arrays import Floats, Ints
from fairfront.data.containers import as_numbers, is_dask, plain, refuse, take
from fairfront.data.encoding import check_width, checked_features
from fairfront.data.groups import Group, Membership, read_membership, split
from fairfront.data.rows import PART_ROWS, LocalRows, Rows
from fairfront.errors import InputError
from fairfront.messages import Option

Piece = tuple[int, dict[str, Any]]  # the first row's position, and each input's rows from there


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
    readers = {"X": containers.as_features, "A": containers.as_frame}
    converted = {
        name: readers.get(name, containers.as_column)(values, name)
        for name, values in given.items()
    }
    check_width(converted["X"].shape[1])
    containers.check_aligned(given, converted, start)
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
    return LocalRows(list(pieces(0, convert(given)))).derive(partial(check_part, names))


def _converted(piece: Piece) -> Piece:
    return piece[0], convert(piece[1], piece[0])


def pieces(start: int, given: dict[str, Any]) -> Iterator[Piece]:
    """Rows that begin at ``start``, cut into parts."""
    n = given["X"].shape[0]
    for first in range(0, max(n, 1), PART_ROWS):
        rows = slice(first, first + PART_ROWS)
        yield (
            start + first,
            {k: take(v, rows) for k, v in given.items()} if n > PART_ROWS else given,
        )


def check_part(names: tuple[Group, ...] | None, piece: Piece) -> Part:
    """Validate the rows that begin at a given row. ``names`` marks ``A`` as probabilities."""
    start, given = piece
    A = read_membership(given["A"], names, start)
    y, labels = containers.factorize(given["y"], "y")
    refuse(y < 0, "{y} is missing", "Drop the rows that have no label.", start, y=Option("y"))
    if len(labels) > 10:
        raise InputError(
            "{y} must hold two labels, but holds {n:,}, such as {labels}. "
            "If it is continuous, cut it at a threshold.",
            n=len(labels),
            labels=[plain(value) for value in labels[:3]],
        )
    X = checked_features(given["X"], start)
    n = len(y)
    weight, index = np.ones(n), np.arange(start, start + n)
    if "sample_weight" in given:
        weight = as_numbers(given["sample_weight"], "sample_weight", start)
        remedy = "Use weights of 0 or more."
        refuse(weight < 0, "{name} is negative", remedy, start, name=Option("sample_weight"))
    if not weight.all():
        keep = np.flatnonzero(weight)
        X, y, weight, index = take(X, keep), y[keep], weight[keep], index[keep]
        A = Membership(A.groups, A.shares[keep])
    return Part(X, A, y, [plain(value) for value in labels], weight, index, n)
