"""Fairness notions, their gaps in a sample, and the sentences that summaries say about them.

Each notion compares the groups' mean scores within some classes of people, its strata.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from fairfront.data.cohorts import (
    EVERYONE,
    NEGATIVES,
    POSITIVES,
    Cohort,
    GroupCounts,
    Labels,
    is_known,
)
from fairfront.data.groups import Attribute, Group, Member, Titles, group_name
from fairfront.data.sample import CONTINUOUS, Block
from fairfront.errors import InputError, Note, Option, unusable
from fairfront.linalg.matrix import Bools, Floats, Ints
from fairfront.text import listing, money

# An imbalance this small is zero: it has no direction, and nothing disqualifies it.
ZERO = 1e-6

# Each stratum is the set of labels among whom the groups are compared.
NOTIONS: dict[str, tuple[Labels, ...]] = {
    "equal_opportunity": (POSITIVES,),
    "predictive_equality": (NEGATIVES,),
    "equalized_odds": (POSITIVES, NEGATIVES),
    "demographic_parity": (EVERYONE,),
    "mean_residual": (EVERYONE,),
}
# The notions of a continuous outcome, and what each takes the groups' means of.
AVERAGED = {"demographic_parity": "prediction", "mean_residual": "residual"}
_PEOPLE: dict[Labels, str] = {POSITIVES: "positives", NEGATIVES: "negatives", EVERYONE: "everyone"}

# A mean over fewer rows than this is noisy enough for a warning.
SMALL_CELL = 100
# A group with fewer rows than this sets no verdict.
MIN_GROUP_SIZE = 30
# A figure about fewer people than this comes close to describing one of them.
FEW = 10
# Scores whose standard deviation is below this share of the labels' rank almost nobody.
_FLAT_SCORES = 0.05


def check_notion(notion: object, continuous: bool = False) -> None:
    if continuous and notion not in list(AVERAGED):
        raise InputError(
            "For a continuous outcome, name one of two notions. {parity} compares the groups' mean "
            "predictions, even where their outcomes differ. {residual} compares their means of "
            "prediction less outcome: who is under- or over-predicted. Closing one gap can widen "
            "the other.",
            parity=Option("notion", "demographic_parity"),
            residual=Option("notion", "mean_residual"),
        )
    if not continuous and notion == "mean_residual":
        raise InputError("{given} needs {also}.", given=Option("notion", notion), also=CONTINUOUS)
    if not continuous and notion not in (known := [n for n in NOTIONS if n != "mean_residual"]):
        raise InputError(f"notion={notion!r} is unknown. Use one of {listing(known)}.")


def read_notion(notion: str | None, outcome: object) -> tuple[str, bool]:
    """Check the two options together. Return the notion, and whether the outcome is continuous."""
    if not isinstance(outcome, str) or outcome not in ("binary", "continuous"):
        raise unusable("outcome", outcome, "Pass 'binary' or 'continuous'.")
    continuous = outcome == "continuous"
    notion = "equal_opportunity" if notion is None and not continuous else notion
    check_notion(notion, continuous)
    return str(notion), continuous


class Comparison(NamedTuple):
    """The means of one attribute's groups in one stratum, and that of its reference, if any."""

    attribute: Attribute
    means: Ints
    reference: int | None

    @property
    def bands(self) -> list[Ints]:
        """The sets of means that must lie close together: all, or each with the reference."""
        if self.reference is None:
            return [self.means]
        return [np.sort([k, self.reference]) for k in self.means if k != self.reference]


@dataclass(frozen=True)
class Gaps:
    """The gaps of one notion in one sample.

    A *mean* is the mean score of one of the ``cohorts``: each stratum's ``groups`` in turn. Means
    are linear in the scores, and a gap is the difference of two that are compared. A single gap
    is signed: ``sign · (means[0] − means[1])``. With several, the imbalance is the widest. Under
    "mean_residual" each mean is of the score less the outcome, which only adds an :attr:`offset`.
    """

    notion: str
    counts: GroupCounts
    groups: tuple[Group, ...]
    sign: float = 1.0

    @classmethod
    def of(cls, notion: str, counts: GroupCounts) -> "Gaps":
        """The gaps between all known groups, even those that have nobody in some stratum."""
        return cls(notion, counts, tuple(filter(is_known, counts.groups)))

    @classmethod
    def checked(cls, notion: str, counts: GroupCounts, min_group_size: float = 0) -> "Gaps":
        """The gaps between all known groups with at least this many rows in each stratum."""
        check_notion(notion, counts.continuous)
        every = cls.of(notion, counts)
        gaps = every.large(min_group_size) if min_group_size else every.preferring_large(0)
        if not gaps.groups:
            raise InputError(
                "No two groups of {A} that {name} compares have {least:g} rows each. Add rows, "
                "merge small groups, or lower {min_group_size}.",
                name=notion,
                least=min_group_size,
            )
        return gaps.on(counts)

    def large(self, least: float) -> "Gaps":
        """The gaps among the groups with this many effective rows in each stratum, if any.

        A group that cannot be estimated is never among them.
        """
        sizes = self.effective_rows.reshape(-1, self.n_groups).min(axis=0).round(6)
        return self.only(set(compress(self.groups, sizes >= least)) - set(self.inestimable))

    def preferring_large(self, least: float = MIN_GROUP_SIZE) -> "Gaps":
        """As :meth:`large`, but with the small groups too if no two are that large."""
        return next((gaps for gaps in (self.large(least), self.large(0)) if gaps.groups), self)

    @property
    def inestimable(self) -> list[Group]:
        """The weak groups, and those whose estimate leaves nobody in some stratum."""
        emptied = compress(self.cohorts, (self.share <= 0) & (self.rows > 0))
        lost = {*self.counts.weak_groups, *(group for group, _ in emptied)}
        return [group for group in self.groups if group in lost]

    def only(self, groups: Container[Group]) -> "Gaps":
        """The gaps among these groups. An attribute needs two of them, and any reference."""
        remaining: list[Group] = []
        for attribute in self.counts.attributes:
            members = [group for group in self.groups if attribute.holds(group) and group in groups]
            has_reference = (attribute.name, attribute.reference) in members
            if len(members) > 1 and (has_reference or attribute.reference is None):
                remaining += members
        return replace(self, groups=tuple(remaining))

    def on(self, counts: GroupCounts) -> "Gaps":
        """The same gaps among other rows, which must have somebody in each cohort."""
        gaps = replace(self, counts=counts)
        absent = [cohort for cohort in self.cohorts if cohort.group not in counts.groups]
        if not absent and gaps.share.min() > 0:
            return gaps
        group, stratum = absent[0] if absent else gaps.cohorts[gaps.share.argmin()]
        raise InputError(
            "Group {group!r} of {A} has no {people} (rows with {y} = {wanted} and a positive "
            "weight){estimated}, so {name} is undefined for it. Merge it with another group, drop "
            "it, or choose another {notion}.",
            group=group_name(group) if isinstance(group, Member) else group,
            people=_PEOPLE[stratum].replace("everyone", "members"),
            wanted="any value"
            if counts.continuous
            else " or ".join(repr(counts.labels[y]) for y in stratum),
            estimated=", by the estimate" if counts.estimated else "",
            name=self.notion,
        )

    @property
    def strata(self) -> tuple[Labels, ...]:
        return NOTIONS[self.notion]

    @property
    def n_groups(self) -> int:
        return len(self.groups)

    @property
    def single(self) -> bool:
        """Whether there is only one gap, which then has a sign."""
        return len(self.cohorts) == 2

    @property
    def is_partition(self) -> bool:
        """Whether everyone is in exactly one of the groups that are compared."""
        return len(self.counts.attributes) == 1 and self.groups == self.counts.groups

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """Whose mean each is."""
        return [Cohort(group, labels) for labels in self.strata for group in self.groups]

    @cached_property
    def positions(self) -> Ints:
        """Where each of the compared groups is among all the groups of ``counts``."""
        return np.array([self.counts.groups.index(group) for group in self.groups], dtype=np.intp)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        comparisons = []
        for first in range(0, len(self.cohorts), self.n_groups):
            for attribute in self.counts.attributes:
                means = first + np.flatnonzero(list(map(attribute.holds, self.groups)))
                wanted = attribute.name, attribute.reference
                reference = first + self.groups.index(wanted) if wanted in self.groups else None
                if len(means):
                    comparisons.append(Comparison(attribute, means, reference))
        return comparisons

    @cached_property
    def bands(self) -> list[Ints]:
        """Sets of means. The absolute imbalance is the greatest range within one of them."""
        return [band for comparison in self.comparisons for band in comparison.bands]

    @cached_property
    def pairs(self) -> Ints:
        """The two means of every gap, each gap once, shape (n_gaps, 2)."""
        return np.array([pair for band in self.bands for pair in combinations(band, 2)])

    @cached_property
    def members(self) -> Floats:
        """The map from sums over cells to sums over cohorts. Estimated groups are unmixed."""
        return np.vstack([self.counts.unmixed(labels)[self.positions] for labels in self.strata])

    @cached_property
    def mixed_members(self) -> Floats:
        """The same with rows counted by their probabilities, so that no part is negative."""
        return np.vstack([self.counts.members(labels)[self.positions] for labels in self.strata])

    @cached_property
    def rows(self) -> Floats:
        """The number of rows behind each mean."""
        return self.mixed_members @ self.counts.rows

    @cached_property
    def effective_rows(self) -> Floats:
        """The number of rows of known groups that would give each mean as precisely."""
        if not self.counts.products.size:
            return self.rows
        squares = np.diag(self.members @ self.counts.products @ self.members.T)
        spread = squares * (self.mixed_members @ self.counts.share)
        ratio = np.maximum(self.share, 0) ** 2 / np.where(spread > 0, spread, np.inf)
        return np.asarray(self.rows * np.minimum(ratio, 1))

    @cached_property
    def share(self) -> Floats:
        """The share of the sample's weight behind each mean."""
        return self.members @ self.counts.share

    @cached_property
    def averaging(self) -> Floats:
        """The map from weighted sums over cells to means."""
        return np.asarray(self.members / self.share[:, None])

    @property
    def of_residuals(self) -> bool:
        return self.notion == "mean_residual"

    @property
    def mean_outcomes(self) -> Floats:
        """Each cohort's mean outcome, standardised."""
        return self.averaging @ (self.counts.share * self.counts.cell_outcomes)

    @cached_property
    def offset(self) -> Floats:
        """The means of a standardised score of 0."""
        return -self.mean_outcomes * self.of_residuals

    def means(self, cell_sums: Floats) -> Floats:
        """The means, from the sums by cell of scores in the outcome's own units."""
        counts = self.counts
        outcomes = counts.origin + counts.unit * self.mean_outcomes
        return np.asarray(self.averaging @ cell_sums - outcomes * self.of_residuals)

    @property
    def averaged(self) -> str:
        """What each mean is of, in a word."""
        return AVERAGED[self.notion] if self.counts.continuous else "score"

    @property
    def not_averaged(self) -> str:
        """What the other notion of a continuous outcome averages."""
        return "prediction" if self.of_residuals else "residual"

    @property
    def spec(self) -> str:
        """The format of these gaps."""
        return gap_spec(self.counts.unit)

    def name(self, group: Group) -> str:
        """A group's brief name, for a list or a table."""
        return group_name(group, self.counts.titles, brief=True)

    def values(self, scores: Floats, people: Block) -> Floats:
        """What the notion averages, for each of these people: the score, or its residual."""
        return scores - people.outcomes if self.of_residuals else scores

    def mean_square(self, high: Any, low: Any) -> Any:
        """``E[c²]``, or a bound on it, where the gap between two means is ``E[c·score]``."""
        if not self.counts.products.size:
            return 1 / self.share[high] + 1 / self.share[low]
        products = self.averaging @ self.counts.products @ self.averaging.T
        return products[high, high] + products[low, low] - 2 * products[high, low]

    def largest_coefficient(self, multipliers: Floats) -> float:
        """A bound on ``|c|`` over the rows, where ``multipliers @ means`` is ``E[c·score]``."""
        sizes = self.counts.by_label(np.abs(multipliers @ self.averaging))
        attributes = self.counts.attributes
        by_attribute = [sizes[self.counts.of_attribute(each)].max(axis=0) for each in attributes]
        return float(np.sum(by_attribute, axis=0).max()) / len(attributes) ** 2

    @cached_property
    def eta(self) -> float:
        """η, which scales γ: the least share behind any mean.

        The anchor at γ = 1 needs ``η ≤ 2/E[c²]`` for every gap, which only unmixing can break.
        """
        least = float(self.share.min())
        if not self.counts.products.size:
            return least
        return min(least, 2 / float(self.mean_square(*self.pairs.T).max()))

    def multiplier(self, multipliers: Floats) -> float:
        """The least ``λ`` with ``multipliers @ means ≤ λ·|I|``, if each comparison's sum to 0."""
        total = 0.0
        for _, means, reference in self.comparisons:
            if reference is None:
                total += np.maximum(multipliers[means], 0).sum()
            else:
                total += np.abs(multipliers[means[means != reference]]).sum()
        return float(total)

    def people(self, mean: int) -> str:
        """The stratum of a mean, in words."""
        return _PEOPLE[self.cohorts[mean][1]]

    def describe(self, mean: int, *, titled: bool = False) -> str:
        """Say whose mean this is: "Female positives", or "positives of group 0".

        If ``titled``, a code comes with its column: "positives with sex = 0". The names of columns
        in results are not titled, because programs read them.
        """
        group, stratum = self.cohorts[mean]
        titles = self.counts.titles if titled else Titles()
        name, people = group_name(group, titles, brief=True), _PEOPLE[stratum]
        if len(stratum) > 1:
            return name
        if name == group_name(group) and not isinstance(group, Member):
            return f"{name} {people}"
        return f"{people} {'with' if titles.pairs(group) else 'of'} {name}"

    def widest(self, means: Floats) -> tuple[int, int]:
        """The higher and the lower mean of the widest gap."""
        band = max(self.bands, key=lambda band: np.ptp(means[band]))
        order = band[np.argsort(means[band], kind="stable")]
        return int(order[-1]), int(order[0])

    def direction(self, means: Floats) -> Floats:
        """The weights ``d`` on the means for which ``d @ means`` is the imbalance."""
        if self.single:
            return np.array([self.sign, -self.sign])
        weights = np.zeros(len(means))
        weights[list(self.widest(means))] = 1, -1
        return weights

    def imbalance(self, means: Floats) -> float:
        return float(self.direction(means) @ means)

    def oriented(self, means: Floats) -> "Gaps":
        """These gaps, signed so that the imbalance of the given means is not negative."""
        return replace(self, sign=-1.0 if self.single and means[0] < means[1] else 1.0)


def format_gap(imbalance: float, unit: float = 1.0) -> str:
    """Write a gap, with "0" for one that counts as zero. ``unit`` is that of ``GroupCounts``."""
    if (size := abs(imbalance) / unit) <= ZERO:
        return "0"
    return format(imbalance, gap_spec(unit) if round(size, 5) >= 1e-3 else ".1e")


def gap_spec(unit: float) -> str:
    """The format of a gap, which shows it to a ten-thousandth of the unit's first digit."""
    return f"z,.{max(4 - int(np.floor(np.log10(unit))), 0)}f"


def is_flat(spread: float, gaps: Gaps) -> bool:
    """Whether scores with this standard deviation are too alike to rank people."""
    rate = gaps.counts.base_rate
    return bool(spread < _FLAT_SCORES * (gaps.counts.spread or np.sqrt(rate * (1 - rate))))


def opening(gaps: Gaps) -> str:
    """Write the first sentences of a summary: whose data, and which outcome."""
    counts, titles = gaps.counts, gaps.counts.titles
    by = " and ".join(titles.groups)
    grouped = f"grouped by {by}" if by else f"in {gaps.n_groups} groups"
    outcome = f"The good outcome is taken to be {titles.label(counts.labels[1])}."
    if counts.continuous:
        outcome = (
            f"Gaps are in the units of {titles.outcome or 'the outcome'}, which has a mean of "
            f"{money(counts.origin)} and a standard deviation of {money(counts.unit)}."
        )
    return f"{counts.rows.sum():,.0f} people, {grouped}. {outcome}"


def lower_than(gaps: Gaps, means: Floats) -> str:
    """Say who is on each side of a continuous outcome's widest gap, with a model as the subject."""
    names = (gaps.cohorts[k][0] for k in gaps.widest(means))
    high, low = (group_name(group, gaps.counts.titles) for group in names)
    if gaps.of_residuals:
        return f"under-predicts {low} relative to {high}"
    return f"predicts less for {low} than for {high}"


def among_whom(gaps: Gaps, k: int) -> str:
    """Write the stratum of mean ``k`` in the user's terms, as "people with repaid = 1"."""
    counts, stratum = gaps.counts, gaps.cohorts[k][1]
    if len(stratum) > 1:
        return "everyone"
    return f"people with {counts.titles.label(counts.labels[stratum[0]])}"


def direction(gaps: Gaps) -> str:
    """Write the sentence that says what the sign of a gap means."""
    if not gaps.single:
        return "Each gap is the model's widest."
    lower = gaps.name(gaps.cohorts[int(gaps.sign > 0)].group)
    if gaps.counts.continuous:
        return f"A gap above zero means a lower mean {gaps.averaged} for {lower}."
    return f"A positive gap scores {lower} lower, among {among_whom(gaps, 0)}."


def eta_line(gaps: Gaps) -> str:
    """Write the sentence that gives η and the cell that sets it."""
    if gaps.eta < gaps.share.min():
        return f"η = {gaps.eta:.4g}, which scales γ. Estimating the groups makes it smaller."
    k, titles = int(gaps.share.argmin()), gaps.counts.titles
    smallest = gaps.describe(k)
    if titles.groups:
        smallest = f"{group_name(gaps.cohorts[k][0], titles)}, among {among_whom(gaps, k)}"
    return f"η = {gaps.eta:.4g}, the share of the smallest cell ({smallest}), which scales γ."


def small_groups(gaps: Gaps) -> Bools:
    """The groups with a handful of people of either label, whose rates would expose them."""
    counts = gaps.counts
    rows = counts.group_rows[:, None] if counts.continuous else counts.by_label(counts.rows)
    return np.asarray(((rows.round(6) > 0) & (rows.round(6) < FEW)).any(axis=1))


def small_cell_notes(gaps: Gaps) -> list[Note]:
    """Warn of groups that cannot be estimated, and of means on under ``SMALL_CELL`` rows."""
    rows, notes = gaps.effective_rows, []
    if weak := Gaps.of(gaps.notion, gaps.counts).inestimable:
        text = (
            "The probabilities say too little about {groups} for an estimate, so no gap, limit or "
            "verdict covers them. That does not clear them."
        )
        notes.append(Note.warning("weak_groups", text, groups=list(map(gaps.name, weak))))
    small = [k for k in np.argsort(rows, kind="stable").tolist() if round(rows[k]) < SMALL_CELL]
    if not small:
        return notes
    listed = ", ".join(f"{gaps.describe(k, titled=True)} ({rows[k]:.0f})" for k in small[:4])
    more = f" and {len(small) - 4} more" if len(small) > 4 else ""
    text = (
        f"Small cells, in {'effective ' if gaps.counts.products.size else ''}rows: {{listed}}. "
        "Their mean scores are noisy, so the gap may not hold on new people."
    )
    cells = [(gaps.describe(k), round(rows[k], 6)) for k in small]
    return [*notes, Note.warning("small_cells", text, listed=listed + more, cells=cells)]
