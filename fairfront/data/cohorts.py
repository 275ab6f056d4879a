"""Who is in a sample, and how sums over its rows become sums over cohorts of people.

Passes over the rows keep their sums by *cell*: one for each group and label. Each row's weight is
spread over the cells. A *cohort* is one group's people with some labels, such as the women who
repaid, and its sum is a linear function of the cells' sums. Only this module knows their order.

A continuous outcome has the two ends of its range as its labels. A row is shared between them
so that their mean is its outcome, and so the cells' sums give every sum with the outcome too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.groups import UNKNOWN, Attribute, Group, Member, Titles, group_name
from fairfront.errors import InputError
from fairfront.linalg.matrix import Bools, Floats, Ints, Sparse, scale_rows

Labels = tuple[int, ...]
NEGATIVES, POSITIVES, EVERYONE = (0,), (1,), (0, 1)

# Probabilities that explain less than this share of the variance of some group's membership make
# its estimate over ten times as noisy as known groups would, and as sensitive to their errors.
_LEAST_EXPLAINED = 0.01
# Such a group is left out of the others' regression, and its people then blur their estimates.
# An estimate stands if other groups' means make up no more than this share of it.
_MOST_BLUR = 0.1
_RIDGE = 1e-6  # keeps a regression finite where one column of probabilities follows from the others


class Cohort(NamedTuple):
    """The people of one group who have one of these labels."""

    group: Group
    labels: Labels


def spread_over_cells(shares: Sparse, weight: Floats, positive: Floats) -> Sparse:
    """Rows by cells, from each row's shares in the groups, its weight and its positive part."""
    parts = [scale_rows(shares, part).data for part in (weight - positive, positive)]
    columns = 2 * shares.indices[:, None] + np.arange(2, dtype=shares.indices.dtype)
    values = np.column_stack(parts).ravel(), columns.ravel(), 2 * shares.indptr
    cells = sp.csr_array(values, shape=(len(weight), 2 * shares.shape[1]))
    cells.eliminate_zeros()
    return cells.copy()  # which frees the room of the zeros


def over_positives(cell_sums: Any) -> Any:
    """The sum over everyone with the positive label, from sums whose first axis is the cells."""
    return cell_sums[1::2].sum(axis=0)


def split_by_label(cells: Sparse) -> tuple[Sparse, Sparse]:
    """Rows by groups, twice: the rows' parts as negatives, and as positives."""
    return cells[:, ::2], cells[:, 1::2]


def is_known(group: Group) -> bool:
    """Whether this is a group to compare, and not an attribute's blanks."""
    return not isinstance(group, Member) or group.group != UNKNOWN


def group_index(groups: Iterable[Group]) -> pd.Index:
    """The index of a table by group. Under ``Attributes`` it is (attribute, group)."""
    listed = list(groups)
    if isinstance(listed[0], Member):
        members: list[Any] = listed
        # One level cannot hold both True and 1, and a code must not turn into a boolean.
        if any(group in (0, 1) and not isinstance(group, bool) for _, group in members):
            members = [(name, int(g) if isinstance(g, bool) else g) for name, g in members]
        return pd.MultiIndex.from_tuples(members, names=Member._fields)
    return pd.Index(listed, name="group", tupleize_cols=False)


@dataclass(frozen=True)
class GroupCounts:
    """The groups and labels of a sample, with the size of each cell.

    Attributes
    ----------
    labels
        The negative label, and the positive one; or the two ends of a continuous outcome.
    share, rows : shape (n_cells,)
        Each cell's part of the weight, and of the rows.
    n_rows
        Of the input, with those of weight zero.
    products : shape (n_cells, n_cells)
        The weighted products of the rows' parts in the cells. Only estimated groups need them.
    spread
        The standard deviation of a continuous outcome, and None for two labels.
    """

    groups: tuple[Group, ...]
    labels: tuple[Any, Any]
    share: Floats
    rows: Floats
    n_rows: int
    titles: Titles = field(default_factory=Titles)
    attributes: tuple[Attribute, ...] = (Attribute(),)
    products: Floats = field(default_factory=lambda: np.empty((0, 0)))
    spread: float | None = None

    @property
    def continuous(self) -> bool:
        return self.spread is not None

    @property
    def pos_label(self) -> Any:
        """That option, for reading other rows as these were read."""
        return None if self.continuous else self.labels[1]

    @property
    def unit(self) -> float:
        """What programs and tolerances count as 1: a continuous outcome's standard deviation."""
        return self.spread or 1.0

    @property
    def origin(self) -> float:
        """What programs count as 0: a continuous outcome's mean."""
        low, high = self.labels
        return float(low + (high - low) * self.base_rate) if self.continuous else 0.0

    def standardised(self, values: Floats) -> Floats:
        """Outcomes or predictions, in the programs' units."""
        return (values - self.origin) / self.unit

    @property
    def cell_outcomes(self) -> Floats:
        """The standardised outcome that each cell stands for."""
        ends = np.array(self.labels if self.continuous else EVERYONE)
        return np.tile(self.standardised(ends), len(self.groups))

    @property
    def base_rate(self) -> float:
        """The share of the weight that has the positive label."""
        return float(over_positives(self.share))

    @property
    def group_rows(self) -> Floats:
        return self.members(EVERYONE) @ self.rows

    @property
    def label_rows(self) -> Floats:
        """The number of negatives, and of positives. A continuous outcome has no rarer side."""
        positives = self.rows.sum() / 2 if self.continuous else over_positives(self.rows)
        return np.array([self.rows.sum() - positives, positives])

    @property
    def estimated(self) -> bool:
        """Whether any attribute is known only as probabilities."""
        return any(attribute.estimator for attribute in self.attributes)

    def weighted(self) -> Self:
        """The same people, with every estimated group weighted by its probabilities."""
        changed = (a._replace(estimator=a.estimator and "weighted") for a in self.attributes)
        return replace(self, attributes=tuple(changed))

    def of_attribute(self, attribute: Attribute) -> Ints:
        """The positions of an attribute's groups."""
        return np.flatnonzero(list(map(attribute.holds, self.groups)))

    def members(self, labels: Labels) -> Floats:
        """Groups by cells: the map to each group's sum among the people with these labels.

        A row counts in an estimated group by its probability. That suits counting and learning,
        but it mixes the groups, so every figure that is compared comes from :meth:`unmixed`.
        """
        chosen = [label in labels for label in EVERYONE]
        return np.kron(np.eye(len(self.groups)), chosen) * len(self.attributes)

    def unmixed(self, labels: Labels) -> Floats:
        """As :meth:`members`, with the regression estimate where an attribute asks for it."""
        return np.asarray(self._regression[0] @ self.members(labels))

    def by_label(self, cell_sums: Floats) -> Floats:
        """Each group's sum over its negatives and over its positives, shape (n_groups, 2)."""
        return np.column_stack([self.members(part) @ cell_sums for part in (NEGATIVES, POSITIVES)])

    @property
    def weak_groups(self) -> list[Group]:
        """The estimated groups that the probabilities barely tell from the rest."""
        return [self.groups[k] for k in self._regression[1]]

    @cached_property
    def _regression(self) -> tuple[Floats, list[int]]:
        """The unmixing, as groups by groups, and the positions of the weak groups.

        It is ``diag(BᵀW1) (BᵀWB)⁻¹`` for probabilities ``B`` and weights ``W``, if none is weak.
        """
        unmixing, everyone, weak = np.eye(len(self.groups)), self.members(EVERYONE), []
        for attribute in self.attributes:
            if attribute.estimator != "regression":
                continue
            present = (k for k in self.of_attribute(attribute) if everyone[k] @ self.share > 0)
            at = np.array([k for k in present if is_known(self.groups[k])], dtype=np.intp)
            share, gram = everyone[at] @ self.share, everyone[at] @ self.products @ everyone[at].T
            inverse, is_weak = _regress(gram, share)
            failed = [self.groups[k] for k in at[is_weak]]
            reference = attribute.name, attribute.reference
            if failed and (len(at) - len(failed) < 2 or reference in failed):
                raise InputError(
                    "The probabilities in {A} barely tell {groups} from the rest, which leaves "
                    "nothing to compare. Add their columns to others, or use better ones.",
                    groups=[group_name(group, Titles()) for group in failed],
                )
            unmixing[np.ix_(at, at)] = share[:, None] * inverse
            weak += at[is_weak].tolist()
        return unmixing, weak


def _regress(gram: Floats, share: Floats) -> tuple[Floats, Bools]:
    """The map from the groups' weighted sums to their means, and which groups are weak.

    A column that says next to nothing would pass its noise on to the other groups' estimates. For
    those, its people are taken to have the mean of the rest, and are shared out among them.
    """
    identity, included = np.eye(len(share)), np.ones(len(share), dtype=bool)
    while True:
        merging = np.where(included[:, None], identity, share / share[included].sum())[:, included]
        merged, root = merging.T @ gram @ merging, np.sqrt(share @ merging)
        explained, directions = np.linalg.eigh(merged / np.outer(root, root))
        if (explained >= _LEAST_EXPLAINED).all():
            break
        included[np.flatnonzero(included)[np.abs(directions[:, 0]).argmax()]] = False
    inverse = merging @ np.linalg.solve(merged, merging.T)
    # Row k of this product says how much of each group's true mean is in the estimate of group k.
    weak = ~included | (np.abs(inverse @ gram - identity).sum(axis=1) / 2 > _MOST_BLUR)
    # A weak group keeps its own coefficient, so that its noise shows wherever it is read.
    inverse[weak] = (1 + _RIDGE) * np.linalg.inv(gram + _RIDGE * np.diag(share))[weak]
    return inverse, weak
