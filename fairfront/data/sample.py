"""A validated sample: blocks of encoded rows, and what is known of them all.

:func:`read_sample` is the way in. It cuts the inputs into pieces, validates each as a
:class:`Part`, surveys the parts to fix the groups, labels and columns, and encodes each part as a
:class:`Block`. It then refuses any copy of the label or the group among the columns.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.cohorts import (
    EVERYONE,
    NEGATIVES,
    POSITIVES,
    GroupCounts,
    is_known,
    ordered_groups,
    spread_over_cells,
)
from fairfront.data.column_roles import excluded_features
from fairfront.data.columns import Column, Tally, column_names, tally_columns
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
from fairfront.data.copies import Copies, find_copies
from fairfront.data.encoding import Encoder, check_width, checked_features
from fairfront.data.groups import (
    Attribute,
    Group,
    Membership,
    Titles,
    assumed_outcome,
    attribute_columns,
    check_count,
    in_order,
    read_membership,
    split_groups,
)
from fairfront.data.numerals import outwards
from fairfront.data.passes import Job, LocalRows, Piece, Rows, T, add, pieces
from fairfront.errors import Hint, InputError, Note, Option
from fairfront.linalg.basis import Profile
from fairfront.linalg.matrix import Floats, Ints, Matrix, Sparse, scale_rows

# Rounding moves a mean by less than this share of the feature's size; another row order, by more.
_SAME = 1e-9
# Stands for ``y`` where no outcome is known. Everyone then counts as positive.
NO_OUTCOMES = object()
# Of each block, so many rows show whether a column is in the order of a continuous outcome.
_ORDERED_ROWS = 200
_ORDERED_VALUES = 20  # with fewer values in that order, the column may be an honest grade
CONTINUOUS = Option("outcome", "continuous")
_NOT_TWO = (
    "{y} must hold two labels, but holds {n:,}, such as {labels}. For an amount, like a wage, "
    "give {option}. Policies and audits need two labels, so for them cut it at a threshold."
)


@dataclass(frozen=True)
class Part:
    """Validated rows, without those of weight zero.

    ``y`` holds positions in ``labels``, or a continuous outcome's values if there are no labels.
    """

    X: Any
    A: Membership
    y: Any
    labels: list[Any]
    weight: Floats
    index: Ints
    n_rows: int


def _converted(piece: Piece) -> Piece:
    """Put ``X``, ``A``, ``y`` and any ``sample_weight`` in standard containers, and align them."""
    start, given = piece
    readers = {"X": as_features, "A": as_frame}
    converted = {name: readers.get(name, as_column)(values, name) for name, values in given.items()}
    check_width(converted["X"].shape[1])
    check_aligned(given, converted, start)
    return start, converted


def _read_pieces(X: Any, A: Any, y: Any, sample_weight: Any, job: Job) -> Rows[Piece]:
    """Cut the inputs into pieces of rows that line up, in memory or on Dask."""
    inputs = {"X": X, "A": A} if y is NO_OUTCOMES else {"X": X, "A": A, "y": y}
    if sample_weight is not None:
        inputs["sample_weight"] = sample_weight
    if any(is_dask(values) for values in inputs.values()):
        # Dask is optional, and is there if its collections are.
        from fairfront.data.dask_rows import dask_rows

        return dask_rows(inputs, job).derive(_converted)
    return LocalRows(list(pieces(*_converted((0, inputs)))))


def _without(held: list[int], piece: Piece) -> Piece:
    """Leave the columns at these positions out of a data frame ``X``."""
    start, inputs = piece
    X = inputs["X"].set_axis(column_names(inputs["X"]), axis=1)
    return start, {**inputs, "X": X.drop(columns=X.columns[held])}


def _factorized(y: Any, start: int) -> tuple[Ints, list[Any]]:
    """Each row's position among the distinct labels, and those labels."""
    codes, values = factorize(y, "y")
    refuse(codes < 0, "{y} is missing", "Drop the rows that have no label.", start, y=Option("y"))
    if len(values) > 10:
        shown = [python_scalar(value) for value in values[:3]]
        raise InputError(_NOT_TWO, n=len(values), labels=shown, option=CONTINUOUS)
    return codes, [python_scalar(value) for value in values]


def _check(layout: tuple[Attribute, ...], continuous: bool, piece: Piece) -> Part:
    """Validate the rows that begin at a given row."""
    start, inputs = piece
    A = read_membership(inputs["A"], layout, start)
    y = inputs.get("y", np.ones(len(inputs["A"]), dtype=bool))
    y, labels = (as_numbers(y, "y", start), []) if continuous else _factorized(y, start)
    X = checked_features(inputs["X"], start)
    n = len(y)
    weight, index = np.ones(n), np.arange(start, start + n)
    if "sample_weight" in inputs:
        weight = as_numbers(inputs["sample_weight"], "sample_weight", start)
        remedy = "Use weights of 0 or more."
        refuse(weight < 0, "{name} is negative", remedy, start, name=Option("sample_weight"))
    if not weight.all():
        keep = np.flatnonzero(weight)
        X, y, weight, index = take(X, keep), y[keep], weight[keep], index[keep]
        A = Membership(A.groups, A.shares[keep])
    return Part(X, A, y, labels, weight, index, n)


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
        return self.X.sums(self.cells.T.tocsr())[:, 1:]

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


class Amounts(NamedTuple):
    """The range, weight, mean and variance of some rows' outcomes."""

    low: float = np.inf
    high: float = -np.inf
    weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, y: Floats, weight: Floats) -> "Amounts":
        if not len(y):
            return cls()
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.average(y, weights=weight)
            variance = np.average((y - mean) ** 2, weights=weight)
        return cls(*map(float, (y.min(), y.max(), weight.sum(), mean, variance)))

    def merge(self, other: "Amounts") -> "Amounts":
        """Pool about the means, since raw squares would lose an outcome that is far from zero."""
        weight = self.weight + other.weight
        share, step = other.weight / (weight or 1), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step * step) + share * other.variance
        ends = min(self.low, other.low), max(self.high, other.high)
        return Amounts(*ends, weight, self.mean + share * step, variance)

    def spread(self) -> float:
        """The standard deviation, which must be usable as a unit."""
        if self.low == self.high or not 1e-200 < self.variance < 1e200:
            raise InputError(
                "{y} runs from {low:g} to {high:g}. A continuous outcome must vary, by amounts of "
                "ordinary size: check the column, or change its unit.",
                low=self.low,
                high=self.high,
            )
        return float(np.sqrt(self.variance))


@dataclass(frozen=True)
class _Survey:
    """What must be known of all parts before any can be encoded. ``named`` marks a data frame."""

    n_rows: int
    amounts: Amounts
    labels: set[Any]
    groups: set[Group]
    tallies: list[Tally]
    named: bool

    @classmethod
    def of(cls, part: Part) -> "_Survey":
        labels = (
            {part.labels[k] for k in np.flatnonzero(np.bincount(part.y))} if part.labels else set()
        )
        tallies, named = tally_columns(part.X, part.weight), isinstance(part.X, pd.DataFrame)
        amounts = Amounts.of(part.y, part.weight)
        return cls(part.n_rows, amounts, labels, part.A.present(), tallies, named)

    def merge(self, other: "_Survey") -> "_Survey":
        labels, groups = self.labels | other.labels, self.groups | other.groups
        check_count(len(groups))
        tallies = list(map(Tally.__add__, self.tallies, other.tallies))
        rows, amounts = self.n_rows + other.n_rows, self.amounts.merge(other.amounts)
        return _Survey(rows, amounts, labels, groups, tallies, self.named)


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
    read = partial(encode_sample, X, A, y, sample_weight, pos_label, job=job, continuous=continuous)
    sample = read(use_group)
    # Interactions split each column among the groups, which would hide a copy.
    copies = copied_columns(read() if use_group == "interactions" else sample)
    if not sample.encoder.given:
        # Nothing was left out: an array must keep its width, and a table needs some column.
        copies = copies._replace(of_group=sorted({*copies.of_group, *attribute_columns(X, A)}))
    names = [column.name for column in sample.encoder.columns]
    ignored = sample.encoder.owners[excluded_features(sample.encoder, unread)]
    of_label, of_group = ([names[k] for k in columns if k not in ignored] for columns in copies)
    if of_label:
        raise InputError(
            "{X} holds the label, or nearly, as {columns}. A model that reads the outcome is of no "
            "use on new people. Leave out whatever was recorded after the decision.",
            columns=of_label,
        )
    if of_group and not use_group:
        raise InputError(
            "{X} holds the group, or nearly, as {columns}, so no model of it would be group-blind. "
            "Leave that out. To read the group on purpose, solve for a linear or logistic model "
            "with {use_group}.",
            columns=of_group,
        )
    return sample


def copied_columns(sample: Sample) -> Copies:
    """Find the columns that copy the label or the group, in one pass."""
    counts, known = sample.counts, np.flatnonzero(list(map(is_known, sample.counts.groups)))
    labels = [np.ones(len(counts.groups)) @ counts.members(y) for y in (NEGATIVES, POSITIVES)]
    classes = np.vstack([np.divide(labels, len(counts.attributes)), counts.members(EVERYONE)])
    attributes = [2 + np.intersect1d(counts.of_attribute(a), known) for a in counts.attributes]
    rows = sample.rows.derive(partial(_with_classes, sp.csr_array(classes.T)))
    copies = find_copies(rows, attributes, sample.encoder, sample.profile)
    return copies._replace(of_label=_copies_of_amount(sample)) if counts.continuous else copies


def _copies_of_amount(sample: Sample) -> list[int]:
    """The columns that rise or fall with a continuous outcome throughout, as its logarithm does.

    Arrays are not searched, since scikit-learn's checks fit a regressor to one of its columns.
    """
    if not sample.encoder.named:
        return []
    rows = sample.rows.fold(_spread_rows, Block.stack)
    owners = sample.encoder.owners
    steps = np.diff(rows.X.toarray()[np.argsort(rows.outcomes), : len(owners)], axis=0)
    fewer, more = np.sort([(steps > 0).sum(axis=0), (steps < 0).sum(axis=0)], axis=0)
    # Rows with equal outcomes may be in order for another reason, as when the file is sorted.
    varied = len(np.unique(rows.outcomes)) >= _ORDERED_VALUES
    return [int(k) for k in owners[(fewer == 0) & (more >= _ORDERED_VALUES) & varied]]


def _spread_rows(block: Block) -> Block:
    return block.take(np.arange(0, len(block.X), len(block.X) // _ORDERED_ROWS + 1))


def _with_classes(classes: Sparse, block: Block) -> tuple[Matrix, Sparse]:
    """The features, and each row's share in the two labels and then in each group."""
    shares = scale_rows(block.cells, 1 / block.weight) @ classes
    # Dividing by the weight leaves rounding errors, which must not move a count past a limit.
    shares.data = shares.data.round(9)
    return block.X, shares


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
    values, layout = split_groups(A)
    if use_group and layout[0].name:
        raise InputError(
            "Under {Attributes} no model reads the group, and this class does. Use a group-blind "
            "one, or pass one column of groups.",
            Attributes=Option("Attributes"),
        )
    if continuous and pos_label is not None:
        raise InputError(
            "With {option} no label is positive. Leave out {pos_label}.", option=CONTINUOUS
        )
    inputs, given = _read_pieces(X, values, y, sample_weight, job or Job()), tuple[str, ...]()
    width = len(getattr(X, "columns", ()))
    held = attribute_columns(X, A) if width > 1 else []
    if 0 < len(held) < width:
        given = tuple(column_names(X if is_dask(X) else as_features(X)))
        inputs = inputs.derive(partial(_without, held))
    parts = inputs.derive(partial(_check, layout, continuous))
    survey = parts.fold(_Survey.of, _Survey.merge)
    amounts = survey.amounts
    if not survey.n_rows:
        raise InputError("{X}, {A} and {y} have no rows. Pass one row per person.", X=Option("X"))
    if not 0 < amounts.weight < np.inf:
        how = "is zero in every row" if amounts.weight == 0 else "overflows when summed"
        raise InputError("{sample_weight} {how}. Pass positive weights of ordinary size.", how=how)
    # The ends are rounded, since each is one person's outcome and results are saved.
    spread = amounts.spread() if continuous else None
    present = {0, 1} if y is NO_OUTCOMES else survey.labels
    labels = (
        outwards(amounts.low, amounts.high) if continuous else _order_labels(present, pos_label)
    )
    groups, titles = ordered_groups(layout, survey.groups), Titles.of(A, y)
    if pos_label is None and not continuous:
        # In Python 1 is positive by convention, so the note is not needed, but the check is.
        assumed_outcome(titles.outcome or "", labels[1], labels[0])
    columns = tuple(Column.from_tally(sums, survey.n_rows) for sums in survey.tallies)
    encoder = Encoder(columns, survey.named, tuple(filter(is_known, groups)), use_group, given)
    check_width(len(encoder.feature_names))
    rows = parts.derive(partial(_encode, encoder, groups, labels, amounts.weight))
    unmixes = any(attribute.estimator == "regression" for attribute in layout)
    (share, count, products), profile, sums = _totals(rows, unmixes)
    counts = GroupCounts(
        groups, labels, share, count, survey.n_rows, titles, layout, products, spread
    )
    if not survey.named:
        encoder = _measured(encoder, profile)
    notes = tuple(_notes(X, survey.tallies))
    if given:
        text = "{X} holds the group, as {columns}. That was left out, so no model reads it."
        notes = (Note("group_excluded", text, columns=[given[k] for k in held]), *notes)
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
    ranges = zip(encoder.columns, means.tolist(), spans, strict=True)
    return replace(encoder, columns=tuple(replace(c, average=(m,), span=s) for c, m, s in ranges))


def _order_labels(present: set[Any], pos_label: Any) -> tuple[Any, Any]:
    """Return the negative label and the positive one."""
    labels = in_order(present)
    if len(labels) > 2:
        raise InputError(_NOT_TWO, n=len(labels), labels=list(labels[:3]), option=CONTINUOUS)
    if len(labels) < 2:
        text = "{y} must hold two labels, but holds 1: {labels}. Include rows of both classes."
        raise InputError(text, labels=list(labels))
    if pos_label is None:
        if present not in ({0, 1}, {-1, 1}):
            raise InputError(
                "{y} holds {labels}, and which is positive is not obvious. "
                "Name it with {pos_label}.",
                labels=list(labels),
            )
        pos_label = 1
    if not isinstance(pos_label, Hashable) or pos_label not in labels:
        option = Option("pos_label", pos_label)
        raise InputError(
            "{given} is not in {y}. Use one of {known}.", given=option, known=[*labels]
        )
    return (labels[0], labels[1]) if labels[1] == pos_label else (labels[1], labels[0])


def _encode(
    encoder: Encoder, groups: tuple[Group, ...], labels: tuple[Any, Any], total: float, part: Part
) -> Block:
    """Encode a part. ``total`` is the weight of the whole sample."""
    shares = part.A.among(groups)
    weight = np.maximum(part.weight / total, 1e-200)  # so that dividing by it is safe
    low, high = labels
    if part.labels or not len(part.y):
        y = upper = np.array([value == high for value in part.labels], dtype=bool)[
            part.y.astype(np.intp)
        ]
    else:
        y, upper = part.y, (part.y - low) / (high - low)
    cells = spread_over_cells(shares, weight, weight * upper)
    return Block(encoder.encode(part.X, shares)[0], cells, weight, weight * y, part.index)


def _totals(rows: Rows[Block], with_products: bool = False) -> tuple[Any, Profile, Floats]:
    """In one pass: the sum of :meth:`Block.cell_sizes`, the profile, and ``Sample.cell_sums``."""
    in_memory = rows.in_memory

    def of_block(block: Block) -> tuple[Any, ...]:
        sums = np.empty(0) if in_memory else block.cell_sums()
        return *block.cell_sizes(with_products), Profile.of(block.X, block.weight), sums

    *sizes, profile, sums = rows.fold(of_block, add)
    return sizes, profile, sums


def _notes(X: Any, tallies: list[Tally]) -> Iterator[Note]:
    """Yield the notes on how the columns of a table were read."""
    if missing := [(sums.name, sums.missing_rows) for sums in tallies if sums.missing_rows]:
        text = (
            "Values are missing in {where}. Those rows were kept: a missing number is set to the "
            "column's mean, and being missing is a feature of its own from 10 rows."
        )
        where = ", ".join(f"{name!r} ({rows:,})" for name, rows in missing)
        yield Note("missing_values", text, where=where, columns=missing)
    yield from (note for sums in tallies for note in sums.notes())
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
    """Return the block with one row for each distinct row of features, and weights added up."""
    X, n = block.X, len(block.X)
    codes, distinct = pd.factorize(_fingerprint(X))
    if len(distinct) == n:
        return block
    first = np.empty(len(distinct), dtype=np.intp)
    first[codes[::-1]] = np.arange(n)[::-1]  # the last assignment wins, so it is the first row's
    # Equal fingerprints only suggest equal rows. A row that differs stays on its own.
    twins = X.take(first[codes])
    differs = (twins.dense != X.dense).any(axis=1)
    differs |= np.diff((twins.sparse != X.sparse).indptr) > 0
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
    """Project the rows on a random direction, so that equal rows get equal numbers."""
    direction = np.random.default_rng(0).uniform(1, 2, X.width)
    size = np.abs(X.dense[:1024]).max(axis=0, initial=0)
    # einsum, unlike BLAS, rounds every row in the same way.
    dense = np.einsum("ij,j->i", X.dense, direction[X.dense_at] / np.where(size > 0, size, 1))
    return np.asarray(dense + X.sparse @ direction[X.sparse_at])
