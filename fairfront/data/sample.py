"""A validated sample: blocks of encoded rows, and what is known of them all.

:func:`read_sample` is the way in. It cuts the inputs into pieces, validates each as a
part, surveys the parts to fix the groups, labels and columns, and encodes each part as a
:class:`Block`. It then refuses any copy of the label or the group among the columns.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data import containers
from fairfront.data.cohorts import EVERYONE, GroupCounts, is_known, spread_over_cells
from fairfront.data.column_checks import protected_notes
from fairfront.data.column_roles import excluded_columns
from fairfront.data.columns import Column, column_names, column_notes, tally_columns
from fairfront.data.containers import as_numbers, is_dask, refuse
from fairfront.data.copies import Copies, find_copies
from fairfront.data.encoding import Encoder, check_width, checked_features
from fairfront.data.groups import (
    Attribute,
    Group,
    Membership,
    Titles,
    assumed_outcome,
    attribute_columns,
    in_order,
    ordered_groups,
    read_membership,
    split_groups,
)
from fairfront.data.numerals import outwards
from fairfront.data.passes import Job, LocalRows, Piece, Rows, T, add, pieces
from fairfront.errors import Hint, InputError, Note, Option
from fairfront.linalg.basis import Profile
from fairfront.linalg.matrix import Floats, Ints, Matrix, Sparse, divide_rows, scale_rows

# Rounding moves a mean by less than this share of the feature's size; another row order, by more.
_SAME = 1e-9
# Stands for ``y`` where no outcome is known. Everyone then counts as positive.
NO_OUTCOMES = object()
CONTINUOUS = Option("outcome", "continuous")
_NOT_TWO = (
    "{y} must hold two labels, but holds {n:,}, such as {labels}. For an amount, like a wage, "
    "give {option}. Policies and audits need two labels, so for them cut it at a threshold."
)


@dataclass(frozen=True)
class Block:
    """Some encoded rows. Weights are shares of the whole sample, and none is zero.

    Attributes
    ----------
    cells : CSR, shape (m, n_cells)
        Each row's weight, spread over the cells of :mod:`fairfront.data.cohorts`.
    weight, positive : shape (m,)
        The weight in all, and the part of it with label 1: the weight times the outcome.
    index : shape (m,)
        Each row's position in the user's input.
    """

    X: Matrix
    cells: Sparse
    weight: Floats
    positive: Floats
    index: Ints

    @property
    def outcomes(self) -> Floats:
        """Each row's label as 0 or 1, or its continuous outcome."""
        return self.positive / self.weight

    def take(self, rows: Ints | slice) -> "Block":
        per_row: tuple[Any, ...] = self.cells, self.weight, self.positive, self.index
        return Block(self.X.take(rows), *(values[rows] for values in per_row))

    def cell_sums(self) -> Floats:
        """Return the weighted sum of each feature in each cell, as cells by features."""
        return self.X.sums(self.cells.T)[:, 1:]

    def cell_sizes(self, with_products: bool) -> tuple[Floats, Floats, Floats]:
        """Return these rows' ``share``, ``rows`` and ``products``, as ``GroupCounts`` has them."""
        by_cell, products = self.cells.T, np.empty((0, 0))
        if with_products:
            products = (by_cell @ scale_rows(self.cells, 1 / self.weight)).toarray()
        return by_cell.sum(axis=1), by_cell @ (1 / self.weight), products

    def reweighted(self, factor: Floats | float) -> "Block":
        """Multiply the weights by one factor, or by one for each row."""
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
class ScoredBlock(Block):
    """Rows whose corrected score is ``score + reach · shift``, for a shift linear in ``X``."""

    score: Floats
    reach: Floats


@dataclass(frozen=True)
class Sample:
    """The encoded rows of a job, with what is known of them all.

    Attributes
    ----------
    notes
        What the user should know about how the input was read.
    cell_sums : shape (n_cells, p)
        The weighted sums of the features, to tell whether rows that are read anew in each pass
        have changed. It is empty for rows in memory.
    mapped : bool
        Whether the features were computed from the user's, so that they are worth storing.
    """

    rows: Rows[Block]
    counts: GroupCounts
    encoder: Encoder
    profile: Profile
    notes: tuple[Note, ...]
    cell_sums: Floats
    mapped: bool = False

    def check_unchanged(self, cell_sums: Floats) -> None:
        """Refuse rows whose features summed to something else in a later pass."""
        if not self.cell_sums.size:
            return
        size = np.maximum(np.abs(self.profile.low), np.abs(self.profile.high))
        if (np.abs(cell_sums - self.cell_sums) > _SAME * np.outer(self.counts.share, size)).any():
            raise InputError(
                "The input gave other rows when they were read again. A join, a shuffle or a "
                "random step can do that. Take {X}, {A} and {y} from one table, after {how}"
                "writing it to Parquet.",
                how=Hint(".persist() or after "),
            )

    def checked_map(self, fn: Callable[[Block], T]) -> list[T]:
        """``rows.map``, in a pass that also checks that the rows are still the same."""
        if not self.cell_sums.size:
            return self.rows.map(fn)
        results, sums = zip(*self.rows.map(lambda b: (fn(b), b.cell_sums())), strict=True)
        self.check_unchanged(np.sum(sums, axis=0))
        return list(results)

    def with_rows(self, rows: Rows[Block]) -> "Sample":
        """The same people with other features. ``encoder`` still describes the user's columns."""
        _, profile, sums = _totals(rows)
        return replace(self, rows=rows, profile=profile, cell_sums=sums, mapped=True)

    def blocks(self) -> list[Block]:
        """All the rows, brought into this process."""
        return self.rows.map(lambda block: block)


def read_sample(
    X: Any,
    A: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    use_group: str | None = None,
    unread: Iterable[Any] = (),
    job: Job | None = None,
    continuous: bool = False,
) -> Sample:
    """Read the rows that a model is fitted to, and refuse the columns that it must not read.

    Those are copies of the label and, without ``use_group``, of the group. ``unread`` gives the
    columns that the model ignores in any case, as ``exclude`` does.
    """
    sample = encode_sample(X, A, y, sample_weight, pos_label, None, job, continuous)
    of_label, of_group = copied_columns(sample)
    if not sample.encoder.given:
        # Nothing was left out: an array must keep its width, and a table needs some column.
        of_group = sorted({*of_group, *attribute_columns(X, A)})
    ignored = excluded_columns(sample.encoder, unread)
    read = {k: name for k, name in enumerate(sample.encoder.names) if k not in ignored}
    refuse_label_copies([read[k] for k in of_label if k in read])
    if not use_group and (columns := [read[k] for k in of_group if k in read]):
        raise InputError(
            "{X} holds the group, or nearly, as {columns}. Leave that out or, to read the group on "
            "purpose, solve for a linear or logistic model with {use_group}.",
            columns=columns,
        )
    others = protected_notes(name for k, name in read.items() if k not in of_group)
    sample = replace(sample, notes=(*sample.notes, *others))
    return _using_group(sample, use_group) if use_group else sample


def refuse_label_copies(columns: list[str]) -> None:
    if columns:
        raise InputError(
            "{X} holds the label, or nearly, as {columns}. A model that reads the outcome is of no "
            "use on new people. Leave out whatever was recorded after the decision.",
            columns=columns,
        )


def copied_columns(sample: Sample) -> Copies:
    """Find the columns that copy the label or the group."""
    rows = sample.rows.derive(lambda b: (b.X, divide_rows(b.cells, b.weight), b.outcomes))
    return find_copies(rows, sample.counts, sample.encoder, sample.profile)


def encode_sample(
    X: Any,
    A: Any,
    y: Any,
    sample_weight: Any,
    pos_label: Any,
    use_group: str | None = None,
    job: Job | None = None,
    continuous: bool = False,
) -> Sample:
    """Validate and encode the user's input, in two passes. The input is never changed."""
    if continuous and pos_label is not None:
        text = "With {option} no label is positive. Leave out {pos_label}."
        raise InputError(text, option=CONTINUOUS)
    (values, layout), titles = split_groups(A), Titles.of(A, y)
    inputs, (given, held) = _read_pieces(X, values, y, sample_weight, job), _left_out(X, A)
    parts = inputs.derive(partial(_validated, layout, held, continuous))
    survey = _Survey(*parts.fold(_Survey.of, add))
    if not survey.n_rows:
        raise InputError("{X}, {A} and {y} have no rows. Pass one row per person.", X=Option("X"))
    if not 0 < survey.weight < np.inf:
        how = "is zero in every row" if survey.weight == 0 else "overflows when summed"
        raise InputError("{sample_weight} {how}. Pass positive weights of ordinary size.", how=how)
    if continuous:
        labels, spread = range_and_spread(survey.moments)
    else:
        present = {0, 1} if y is NO_OUTCOMES else set(survey.labels)
        labels, spread = _order_labels(present, pos_label, titles), None
    groups = ordered_groups(layout, set(survey.groups))
    columns = tuple(Column.from_tally(tally, survey.n_rows) for tally in survey.tallies)
    encoder = Encoder(columns, bool(survey.frames), tuple(filter(is_known, groups)), None, given)
    check_width(len(encoder.feature_names))
    rows = parts.derive(partial(_encode, encoder, groups, labels, survey.weight))
    unmixes = any(attribute.estimator == "regression" for attribute in layout)
    (share, size, products), profile, sums = _totals(rows, unmixes)
    counts = GroupCounts(
        groups, labels, share, size, survey.n_rows, titles, layout, products, spread
    )
    notes = list(column_notes(X, survey.tallies))
    if held:
        text = "{X} holds the group, as {columns}. That was left out, so no model reads it."
        notes.insert(0, Note("group_excluded", text, columns=[given[k] for k in held]))
    encoder = encoder if encoder.named else _with_ranges(encoder, profile)
    sample = Sample(rows, counts, encoder, profile, tuple(notes), sums)
    return _using_group(sample, use_group) if use_group else sample


def _read_pieces(X: Any, A: Any, y: Any, sample_weight: Any, job: Job | None) -> Rows[Piece]:
    """Cut the inputs into pieces of rows that line up, in memory or on Dask."""
    inputs = {"X": X, "A": A} if y is NO_OUTCOMES else {"X": X, "A": A, "y": y}
    if sample_weight is not None:
        inputs["sample_weight"] = sample_weight
    if any(map(is_dask, inputs.values())):
        # Dask is optional, and is there if its collections are.
        from fairfront.data.dask_rows import dask_rows

        return dask_rows(inputs, job or Job()).derive(_converted)
    return LocalRows(list(pieces(*_converted((0, inputs)))))


def _converted(piece: Piece) -> Piece:
    """Put ``X``, ``A``, ``y`` and any ``sample_weight`` in standard containers, and align them."""
    start, given = piece
    readers = {"X": containers.as_features, "A": containers.as_frame}
    converted = {name: readers.get(name, containers.as_column)(given[name], name) for name in given}
    check_width(converted["X"].shape[1])
    containers.check_aligned(given, converted, start)
    return start, converted


def _left_out(X: Any, A: Any) -> tuple[tuple[str, ...], list[int]]:
    """If a table holds attributes beside other columns: all its names, and their positions."""
    width = len(getattr(X, "columns", ()))
    if width and 0 < len(held := attribute_columns(X, A)) < width:
        return tuple(column_names(X if is_dask(X) else containers.as_features(X))), held
    return (), []


@dataclass(frozen=True)
class _Part:
    """Validated rows, without those of weight zero.

    ``y`` holds positions in ``labels``, or a continuous outcome's values if ``labels`` is None.
    """

    X: Any
    A: Membership
    y: Any
    labels: list[Any] | None
    weight: Floats
    index: Ints
    n_rows: int


def _validated(layout: tuple[Attribute, ...], held: list[int], amount: bool, piece: Piece) -> _Part:
    """Validate a piece, without the columns of ``X`` that are ``held``. ``y`` may be an amount."""
    start, inputs = piece
    X, A, n = inputs["X"], read_membership(inputs["A"], layout, start), len(inputs["A"])
    if held:
        X = X.set_axis(names := column_names(X), axis=1).drop(columns=[names[k] for k in held])
    y = inputs.get("y", np.ones(n, dtype=bool))
    y, labels = (as_numbers(y, "y", start), None) if amount else _factorized(y, start)
    X, weight, index = checked_features(X, start), np.ones(n), np.arange(start, start + n)
    if "sample_weight" in inputs:
        weight = as_numbers(inputs["sample_weight"], "sample_weight", start)
        remedy = "Use weights of 0 or more."
        refuse(weight < 0, "{name} is negative", remedy, start, name=Option("sample_weight"))
    if not weight.all():
        keep = np.flatnonzero(weight)
        X, y, weight, index = containers.take(X, keep), y[keep], weight[keep], index[keep]
        A = Membership(A.groups, A.shares[keep])
    return _Part(X, A, y, labels, weight, index, n)


def _factorized(y: Any, start: int) -> tuple[Ints, list[Any]]:
    """Each row's position among the distinct labels, and those labels."""
    codes, labels = containers.factorize(y, "y")
    refuse(codes < 0, "{y} is missing", "Drop the rows that have no label.", start, y=Option("y"))
    if len(labels) > 10:  # a few more than two may yet prove to be in rows of weight zero
        raise InputError(_NOT_TWO, n=len(labels), labels=labels[:3], option=CONTINUOUS)
    return codes, labels


class _Survey(NamedTuple):
    """What must be known of all parts before any can be encoded. Each field adds over the parts."""

    n_rows: int
    frames: int
    weight: float
    labels: Counter[Any]
    moments: list[Floats]
    groups: Counter[Group]
    tallies: Any  # an array, so that they add column by column

    @classmethod
    def of(cls, part: _Part) -> "_Survey":
        if part.labels is None:
            labels, moments = Counter[Any](), outcome_moments(part.y, part.weight)
        else:
            labels = Counter(part.labels[k] for k in np.flatnonzero(np.bincount(part.y)))
            moments = []
        frames, weight = int(isinstance(part.X, pd.DataFrame)), float(part.weight.sum())
        groups, tallies = Counter(part.A.present()), np.array(tally_columns(part.X, part.weight))
        return cls(part.n_rows, frames, weight, labels, moments, groups, tallies)


@np.errstate(over="ignore", invalid="ignore")
def outcome_moments(y: Floats, weight: Floats) -> list[Floats]:
    """The ends, weight, mean and variance of some outcomes, in a list that is empty if they are."""
    if not len(y):
        return []
    mean = np.average(y, weights=weight)
    variance = np.average((y - mean) ** 2, weights=weight)
    return [np.array([y.min(), y.max(), weight.sum(), mean, variance])]


@np.errstate(over="ignore", invalid="ignore")
def range_and_spread(moments: list[Floats]) -> tuple[tuple[float, float], float]:
    """Pool :func:`outcome_moments` into a range, and a standard deviation to use as a unit."""
    lows, highs, weights, means, variances = np.transpose(moments)
    shares, low, high = weights / weights.sum(), float(lows.min()), float(highs.max())
    # Raw squares would lose an outcome that is far from zero.
    variance = shares @ (variances + (means - shares @ means) ** 2)
    if low == high or not 1e-200 < variance < 1e200:
        text = (
            "{y} runs from {low:g} to {high:g}. A continuous outcome must vary, by amounts of "
            "ordinary size: check the column, or change its unit."
        )
        raise InputError(text, low=low, high=high)
    # The ends are rounded, since each is one person's outcome and results are saved.
    return outwards(low, high), float(np.sqrt(variance))


def _order_labels(present: set[Any], pos_label: Any, titles: Titles) -> tuple[Any, Any]:
    """Return the negative label and the positive one."""
    labels = list(in_order(present))
    if len(labels) > 2:
        raise InputError(_NOT_TWO, n=len(labels), labels=labels[:3], option=CONTINUOUS)
    if len(labels) < 2:
        text = "{y} must hold two labels, but holds 1: {labels}. Include rows of both classes."
        raise InputError(text, labels=labels)
    if pos_label is None:
        if present not in ({0, 1}, {-1, 1}):
            text = "{y} holds {labels}. Name the one that is positive with {pos_label}."
            raise InputError(text, labels=labels)
        # In Python 1 is positive by convention, so the note is not needed, but the check is.
        assumed_outcome(titles.outcome or "", labels[1], labels[0])
        pos_label = 1
    if not isinstance(pos_label, Hashable) or pos_label not in labels:
        text = "{given} is not in {y}. Use one of {known}."
        raise InputError(text, given=Option("pos_label", pos_label), known=labels)
    return (labels[0], labels[1]) if labels[1] == pos_label else (labels[1], labels[0])


def _encode(
    encoder: Encoder, groups: tuple[Group, ...], labels: tuple[Any, Any], total: float, part: _Part
) -> Block:
    """Encode a part. ``total`` is the weight of the whole sample."""
    weight = np.maximum(part.weight / total, 1e-200)  # so that dividing by it is safe
    low, high = labels
    if part.labels is None:
        y, upper = part.y, (part.y - low) / (high - low)
    else:
        y = upper = np.array([label == high for label in part.labels], dtype=bool)[part.y]
    cells = spread_over_cells(part.A.among(groups), weight, weight * upper)
    return Block(encoder.encode(part.X, None)[0], cells, weight, weight * y, part.index)


def _totals(rows: Rows[Block], with_products: bool = False) -> tuple[Any, Profile, Floats]:
    """In one pass: the sum of :meth:`Block.cell_sizes`, the profile, and ``Sample.cell_sums``."""
    in_memory = rows.in_memory

    def of_block(block: Block) -> tuple[Any, ...]:
        sums = np.empty(0) if in_memory else block.cell_sums()
        return *block.cell_sizes(with_products), Profile.of(block.X, block.weight), sums

    *sizes, profile, sums = rows.fold(of_block, add)
    return sizes, profile, sums


def _with_ranges(encoder: Encoder, profile: Profile) -> Encoder:
    """Give an array's columns their training means and ranges."""
    facts = zip(encoder.names, profile.mean.tolist(), profile.low, profile.high, strict=True)
    columns = (Column(name, (mean,), span=(float(a), float(b))) for name, mean, a, b in facts)
    return replace(encoder, columns=tuple(columns))


def _using_group(sample: Sample, use_group: str) -> Sample:
    """Add the features that are made from the group."""
    if sample.counts.attributes[0].name:
        raise InputError(
            "Under {Attributes} no model reads the group, and this class does. Use a group-blind "
            "one, or pass one column of groups.",
            Attributes=Option("Attributes"),
        )
    encoder = replace(sample.encoder, use_group=use_group)
    check_width(len(encoder.feature_names))
    members = sp.csr_array(sample.counts.members(EVERYONE).T)

    def widened(block: Block) -> Block:
        weights = block.cells @ members
        shares = divide_rows(weights, weights.sum(axis=1))
        return replace(block, X=encoder.with_group(block.X, shares))

    return replace(sample.with_rows(sample.rows.derive(widened)), encoder=encoder, mapped=False)


def merge_equal(block: Block) -> Block:
    """Return the block with one row for each distinct row of features, and weights added up."""
    X, rows = block.X, np.arange(len(block.X))
    codes, distinct = pd.factorize(_fingerprint(X))
    if len(distinct) == len(rows):
        return block
    first = np.empty(len(distinct), dtype=np.intp)
    first[codes[::-1]] = rows[::-1]  # the last assignment wins, so it is the first row's
    # Equal fingerprints only suggest equal rows. A row that differs stays on its own.
    twins = X.take(first[codes])
    differs = (twins.dense != X.dense).any(axis=1)
    differs |= np.diff((twins.sparse != X.sparse).indptr) > 0
    codes[differs] = len(first) + np.arange(differs.sum())
    first = np.concatenate([first, rows[differs]])
    gather = sp.csr_array((np.ones(len(rows)), (codes, rows)))
    cells, weight, positive = (gather @ v for v in (block.cells, block.weight, block.positive))
    return Block(X.take(first), cells, weight, positive, block.index[first])


def _fingerprint(X: Matrix) -> Floats:
    """Project the rows on a random direction, so that equal rows get equal numbers."""
    direction = np.random.default_rng(0).uniform(1, 2, X.width)
    size = np.abs(X.dense[:1024]).max(axis=0, initial=0)
    # einsum, unlike BLAS, rounds every row in the same way.
    dense = np.einsum("ij,j->i", X.dense, direction[X.dense_at] / np.where(size > 0, size, 1))
    return np.asarray(dense + X.sparse @ direction[X.sparse_at])
