"""A validated sample: blocks of encoded rows, and what is known of them all."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.column_checks import Repeats
from fairfront.data.columns import Column, Reading, Readings, Tally, named_columns, tally
from fairfront.data.containers import (
    as_column,
    as_features,
    as_frame,
    as_numbers,
    check_aligned,
    factorize,
    is_dask,
    python_scalar,
    refuse,
    stored_index,
    take,
)
from fairfront.data.encoding import Encoder, check_width, checked_features
from fairfront.data.groups import (
    Group,
    Membership,
    Titles,
    assumed_outcome,
    check_count,
    in_order,
    read_membership,
    split_groups,
)
from fairfront.data.passes import Job, LocalRows, Piece, Rows, pieces
from fairfront.errors import Hint, InputError, Note, Option
from fairfront.linalg.basis import Profile
from fairfront.linalg.matrix import Floats, Ints, Matrix, Sparse, scale_rows
from fairfront.text import listing

# Rounding moves a mean by less than this share of the feature's size; another row order, by more.
_SAME = 1e-9


_Counts = tuple[Floats, Floats, Profile, Floats | None]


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


def checked_parts(X: Any, A: Any, y: Any, sample_weight: Any, job: Job) -> Rows[Part]:
    values, names = split_groups(A)
    given = {"X": X, "A": values, "y": y}
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    if any(is_dask(values) for values in given.values()):
        # Dask is optional, and is there if its collections are.
        from fairfront.data.dask_rows import dask_rows

        return dask_rows(given, job).derive(_converted).derive(partial(check_part, names))
    return LocalRows(list(pieces(0, convert(given)))).derive(partial(check_part, names))


def _converted(piece: Piece) -> Piece:
    return piece[0], convert(piece[1], piece[0])


def check_part(names: tuple[Group, ...] | None, piece: Piece) -> Part:
    """Validate the rows that begin at a given row. ``names`` marks ``A`` as probabilities."""
    start, given = piece
    A = read_membership(given["A"], names, start)
    y, labels = factorize(given["y"], "y")
    refuse(y < 0, "{y} is missing", "Drop the rows that have no label.", start, y=Option("y"))
    if len(labels) > 10:
        raise InputError(
            "{y} must hold two labels, but holds {n:,}, such as {labels}. "
            "If it is continuous, cut it at a threshold.",
            n=len(labels),
            labels=[python_scalar(value) for value in labels[:3]],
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
    return Part(X, A, y, [python_scalar(value) for value in labels], weight, index, n)


@dataclass(frozen=True)
class Block:
    """Some encoded rows. Weights are shares of the whole sample, and none is zero.

    Attributes
    ----------
    cells : CSR, shape (m, 2 * n_groups)
        Each row's weight, spread over the cells; cell ``2g + y`` is group ``g`` with label ``y``.
    weight, positive : shape (m,)
        The weight in all, and the part of it with label 1.
    index : shape (m,)
        Each row's position in the user's input.
    """

    X: Matrix
    cells: Sparse
    weight: Floats
    positive: Floats
    index: Ints

    def take(self, rows: Ints | slice) -> "Block":
        per_row: tuple[Any, ...] = self.cells, self.weight, self.positive, self.index
        return Block(self.X.take(rows), *(values[rows] for values in per_row))

    def cell_sums(self) -> Floats:
        return self.X.sums(self.cells.T.tocsr())[:, 1:]

    def reweighted(self, factor: Floats | float) -> "Block":
        cells = scale_rows(self.cells, np.broadcast_to(factor, self.weight.shape))
        weight, positive = self.weight * factor, self.positive * factor
        return replace(self, cells=cells, weight=weight, positive=positive)

    @staticmethod
    def stack(*blocks: "Block") -> "Block":
        return Block(
            Matrix.stack([block.X for block in blocks]),
            sp.vstack([block.cells for block in blocks], format="csr"),
            np.concatenate([block.weight for block in blocks]),
            np.concatenate([block.positive for block in blocks]),
            np.concatenate([block.index for block in blocks]),
        )


@dataclass(frozen=True)
class GroupCounts:
    """The size of each cell, as a share of the weight and in rows; cell ``2g + y``."""

    groups: tuple[Group, ...]
    labels: tuple[Any, Any]  # negative, positive
    share: Floats
    rows: Floats
    n_rows: int  # of the input, with those of weight zero
    titles: Titles = field(default_factory=Titles)

    @property
    def group_rows(self) -> Floats:
        return np.asarray(self.rows.reshape(-1, 2).sum(axis=1))

    @property
    def base_rate(self) -> float:
        return float(self.share[1::2].sum())


@dataclass(frozen=True)
class Sample:
    rows: Rows[Block]
    counts: GroupCounts
    encoder: Encoder
    profile: Profile
    notes: tuple[Note, ...]
    cell_sums: Floats | None  # of the features, for rows that are read anew in each pass
    mapped: bool = False  # whether the features were made from the user's, which takes time

    def check_unchanged(self, cell_sums: Floats) -> None:
        """Refuse rows whose features summed to something else in a later pass."""
        if self.cell_sums is None:
            return
        size = np.maximum(np.abs(self.profile.low), np.abs(self.profile.high))
        if (np.abs(cell_sums - self.cell_sums) > _SAME * np.outer(self.counts.share, size)).any():
            raise InputError(
                "The input gave other rows when they were read again. A join, a shuffle or a "
                "random step can do that. Take {X}, {A} and {y} from one table, after {how}"
                "writing it to Parquet.",
                how=Hint(".persist() or after "),
            )

    def checked_map(self, fn: Callable[[Block], Block]) -> list[Block]:
        """``rows.map``, in a pass that also checks that the rows are still the same."""
        if self.cell_sums is None:
            return self.rows.map(fn)
        blocks, sums = zip(*self.rows.map(lambda b: (fn(b), b.cell_sums())), strict=True)
        self.check_unchanged(np.sum(sums, axis=0))
        return list(blocks)

    def with_rows(self, rows: Rows[Block]) -> "Sample":
        """The same people with other features. ``encoder`` still describes the user's columns."""
        _, _, profile, sums = rows.fold(partial(_count, not rows.in_memory), _merge_counts)
        return replace(self, rows=rows, profile=profile, cell_sums=sums, mapped=True)

    def blocks(self) -> list[Block]:
        """All the rows, brought into this process."""
        return self.rows.map(lambda block: block)


@dataclass(frozen=True)
class _Survey:
    """What must be known of all parts before any can be encoded."""

    n_rows: int
    weight: float
    labels: set[Any]
    groups: set[Group]
    width: int
    tallies: list[Tally] | None
    repeats: list[Repeats]  # of a dense array's columns

    @classmethod
    def of(cls, part: Part) -> "_Survey":
        tallies = None
        if isinstance(part.X, pd.DataFrame):
            tallies = [tally(values, name, part.weight) for name, values in named_columns(part.X)]
        labels = {part.labels[k] for k in np.flatnonzero(np.bincount(part.y))}
        weight = float(part.weight.sum())
        repeats = list(map(Repeats.of, part.X.T)) if isinstance(part.X, np.ndarray) else []
        return cls(part.n_rows, weight, labels, part.A.present(), part.X.shape[1], tallies, repeats)

    def merge(self, other: "_Survey") -> "_Survey":
        labels, groups = self.labels | other.labels, self.groups | other.groups
        check_count(len(groups))
        tallies = self.tallies and list(map(Tally.__add__, self.tallies, other.tallies or []))
        rows, weight = self.n_rows + other.n_rows, self.weight + other.weight
        repeats = list(map(Repeats.__add__, self.repeats, other.repeats))
        return _Survey(rows, weight, labels, groups, self.width, tallies, repeats)


def read_sample(
    X: Any,
    A: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    use_group: str | None = None,
    job: Job | None = None,
) -> Sample:
    """Validate and encode the user's input, in two passes. The input is never changed."""
    parts = checked_parts(X, A, y, sample_weight, job or Job())
    survey = parts.fold(_Survey.of, _Survey.merge)
    if not survey.n_rows:
        raise InputError("{X}, {A} and {y} have no rows. Pass one row per person.", X=Option("X"))
    if not 0 < survey.weight < np.inf:
        how = "is zero in every row" if survey.weight == 0 else "overflows when summed"
        raise InputError("{sample_weight} {how}. Pass positive weights of ordinary size.", how=how)
    labels = _order_labels(survey.labels, pos_label)
    groups = in_order(split_groups(A)[1] or survey.groups)
    if len(groups) < 2:
        raise InputError(
            "{A} holds one group only, {group!r}. A gap needs at least two: "
            "check the column, and any filter or weights applied to the rows.",
            group=groups[0],
        )
    if survey.tallies is None:
        columns = tuple(Column(f"x{k}") for k in range(survey.width))
    else:
        read = Readings.of(X)
        columns = tuple(
            Column.from_tally(sums, survey.n_rows, read.get(sums.name, Reading()))
            for sums in survey.tallies
        )
    encoder = Encoder(columns, survey.tallies is not None, groups, use_group)
    check_width(len(encoder.feature_names))
    rows = parts.derive(partial(_encode, encoder, labels[1], survey.weight))
    share, count, profile, sums = rows.fold(partial(_count, not rows.in_memory), _merge_counts)
    counts = GroupCounts(groups, labels, share, count, survey.n_rows, Titles.of(A, y))
    if survey.tallies is None:
        encoder = _measured(encoder, profile)
    doubts = (note for k, own in enumerate(survey.repeats) for note in own.notes(f"x{k}"))
    notes = (*doubts, *_notes(X, survey.tallies or []))
    # In Python 1 is positive by convention, so only a name that suggests otherwise is worth a word.
    assumed = assumed_outcome(counts.titles.outcome or "", labels[1], labels[0])
    if pos_label is None and assumed.level == "warning":
        notes = (assumed, *notes)
    return Sample(rows, counts, encoder, profile, notes, sums)


def _measured(encoder: Encoder, profile: Profile) -> Encoder:
    """Give an array's columns their training means and ranges."""
    width = len(encoder.columns)
    means = profile.mean[:width]
    spans: list[Any] = list(zip(profile.low.tolist(), profile.high.tolist(), strict=True))[:width]
    if encoder.use_group == "interactions":
        # Each column is split among the groups, whose ranges say little of its own.
        count = len(encoder.groups)
        means, spans = profile.mean[:-count].reshape(count, width).sum(axis=0), [None] * width
    own = zip(encoder.columns, means.tolist(), spans, strict=True)
    return replace(encoder, columns=tuple(replace(c, average=(m,), span=s) for c, m, s in own))


def _order_labels(found: set[Any], pos_label: Any) -> tuple[Any, Any]:
    labels = in_order(found)
    if len(labels) != 2:
        remedy = "Recode it to two" if len(labels) > 2 else "Include rows of both classes"
        found_text = f"{len(labels)}: {listing(labels)}. {remedy}"
        raise InputError("{y} must hold two labels, but holds {rest}.", rest=found_text)
    if pos_label is None:
        if found not in ({0, 1}, {-1, 1}):
            raise InputError(
                "{y} holds {labels}, and which is positive is not obvious. "
                "Name it with {pos_label}.",
                labels=list(labels),
            )
        pos_label = 1
    if not isinstance(pos_label, Hashable) or pos_label not in labels:
        given = Option("pos_label", pos_label)
        raise InputError("{given} is not in {y}. Use one of {known}.", given=given, known=[*labels])
    return (labels[0], labels[1]) if labels[1] == pos_label else (labels[1], labels[0])


def _encode(encoder: Encoder, pos_label: Any, total: float, part: Part) -> Block:
    shares = part.A.among(encoder.groups)
    weight = np.maximum(part.weight / total, 1e-200)  # so that dividing by it is safe
    y = np.array([value == pos_label for value in part.labels], dtype=bool)[part.y]
    weighted = scale_rows(shares, weight)
    cell = 2 * shares.indices + np.repeat(y, np.diff(shares.indptr))
    shape = (len(y), 2 * len(encoder.groups))
    cells = sp.csr_array((weighted.data, cell, shares.indptr), shape=shape)
    return Block(encoder.encode(part.X, shares)[0], cells, weight, weight * y, part.index)


def _count(with_sums: bool, block: Block) -> _Counts:
    cells = block.cells.T
    rows = cells @ (1 / block.weight)
    sums = block.cell_sums() if with_sums else None
    return cells.sum(axis=1), rows, Profile.of(block.X, block.weight), sums


def _merge_counts(a: _Counts, b: _Counts) -> _Counts:
    sums = None if a[3] is None or b[3] is None else a[3] + b[3]
    return a[0] + b[0], a[1] + b[1], a[2].merge(b[2]), sums


def _notes(X: Any, tallies: list[Tally]) -> Iterator[Note]:
    if missing := [(sums.name, sums.missing_rows) for sums in tallies if sums.missing_rows]:
        text = (
            "Values are missing in {where}. No row was dropped: being missing is a feature of its "
            "own, and a missing number is set to the column's mean."
        )
        where = ", ".join(f"{name!r} ({rows:,})" for name, rows in missing)
        yield Note("missing_values", text, where=where, columns=missing)
    yield from (doubts := [note for sums in tallies for note in sums.doubts()])
    if is_dask(X) and any(note.code == "numbers_as_text" for note in doubts):
        text = "Dask's from_pandas turns columns of objects into text. Convert them before it."
        yield Note("dask_text", text)
    if indexed := stored_index(X):
        text = (
            "{X} stores {columns} as a pandas index, which is not used as a feature. "
            "To use it, call reset_index before the table is made."
        )
        yield Note.warning("stored_index", text, columns=indexed)
    if isinstance(X, pd.DataFrame) and (twice := X.columns[X.columns.duplicated()]).size:
        text = (
            "{X} has more than one column named {columns}. Each is a feature, the later ones "
            "with a suffix, and a limit on one does not bind the others. Drop any copy."
        )
        yield Note.warning("repeated_columns", text, columns=list(map(str, twice.unique())))


def merge_equal(block: Block) -> Block:
    """The block with one row for each distinct row of features."""
    X, n = block.X, len(block.X)
    codes, found = pd.factorize(_fingerprint(X))
    if len(found) == n:
        return block
    first = np.empty(len(found), dtype=np.intp)
    first[codes[::-1]] = np.arange(n)[::-1]
    # Equal fingerprints only suggest equal rows. A row that differs stays on its own.
    twins = X.take(first[codes])
    differs = (twins.dense != X.dense).any(axis=1) | (
        np.diff((twins.sparse != X.sparse).indptr) > 0
    )
    alone = np.flatnonzero(differs)
    codes[alone] = len(first) + np.arange(len(alone))
    first = np.concatenate([first, alone])
    gather = sp.csr_array((np.ones(n), (codes, np.arange(n))), shape=(len(first), n))
    return Block(
        X.take(first),
        gather @ block.cells,
        gather @ block.weight,
        gather @ block.positive,
        block.index[first],
    )


def _fingerprint(X: Matrix) -> Floats:
    direction = np.random.default_rng(0).uniform(1, 2, X.width)
    size = np.abs(X.dense[:1024]).max(axis=0, initial=0)
    # einsum, unlike BLAS, rounds every row in the same way.
    dense = np.einsum("ij,j->i", X.dense, direction[X.dense_at] / np.where(size > 0, size, 1))
    return np.asarray(dense + X.sparse @ direction[X.sparse_at])
