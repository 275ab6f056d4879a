"""Fairness notions, their gaps in a sample, and the sentences that summaries say about them.

Each notion compares the groups' mean scores within some classes of people, its strata.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairfront.data.groups import Group, Titles, group_name
from fairfront.data.sample import GroupCounts
from fairfront.errors import InputError, Note
from fairfront.linalg.matrix import Bools, Floats
from fairfront.text import listing

# An imbalance this small is zero: it has no direction, and nothing disqualifies it.
ZERO = 1e-6

# Each stratum is the set of labels among whom the groups are compared.
NOTIONS: dict[str, tuple[tuple[int, ...], ...]] = {
    "equal_opportunity": ((1,),),
    "predictive_equality": ((0,),),
    "equalized_odds": ((1,), (0,)),
    "demographic_parity": ((0, 1),),
}
_PEOPLE = {(1,): "positives", (0,): "negatives", (0, 1): "everyone"}

# A mean over fewer rows than this is noisy enough for a warning.
SMALL_CELL = 100
# A figure about fewer people than this comes close to describing one of them.
FEW = 10
# Scores whose standard deviation is below this share of the labels' rank almost nobody.
_FLAT_SCORES = 0.05


def check_notion(notion: object) -> None:
    if not isinstance(notion, str) or notion not in NOTIONS:
        raise InputError(f"notion={notion!r} is unknown. Use one of {listing(NOTIONS)}.")


@dataclass(frozen=True)
class Gaps:
    """The gaps of one notion in one sample.

    A *mean* is a group's mean score within a stratum; mean ``s * n_groups + g`` belongs to stratum
    ``s`` and group ``g``. Means are linear in the scores, and a gap is the difference of two in
    one stratum. A single gap is signed: ``sign · (means[0] − means[1])``. With several, the
    imbalance is the widest.
    """

    notion: str
    counts: GroupCounts
    sign: float = 1.0

    @classmethod
    def checked(cls, notion: str, counts: GroupCounts) -> "Gaps":
        """Make the gaps of a notion, refusing one for which some group has nobody to compare."""
        check_notion(notion)
        gaps = cls(notion, counts)
        if not gaps.share.all():
            group, stratum = gaps.cell(int(gaps.share.argmin()))
            wanted = " or ".join(repr(counts.labels[y]) for y in stratum)
            raise InputError(
                "Group {group!r} of {A} has no {people} (rows with {y} = {wanted} and a positive "
                "weight), so {name} is undefined for it. Merge it with another group, drop it, or "
                "choose another {notion}.",
                group=group,
                people=_PEOPLE[stratum].replace("everyone", "members"),
                wanted=wanted,
                name=notion,
            )
        return gaps

    @property
    def strata(self) -> tuple[tuple[int, ...], ...]:
        return NOTIONS[self.notion]

    @property
    def n_groups(self) -> int:
        return len(self.counts.groups)

    @property
    def single(self) -> bool:
        """Whether there is only one gap, which then has a sign."""
        return len(self.strata) == 1 and self.n_groups == 2

    @cached_property
    def members(self) -> Floats:
        """Which of the sample's cells make up each mean: 0/1, means by cells."""
        labels = [[y in stratum for y in (0, 1)] for stratum in self.strata]
        return np.vstack([np.kron(np.eye(self.n_groups), row) for row in labels])

    @cached_property
    def share(self) -> Floats:
        """The share of the sample's weight behind each mean."""
        return self.members @ self.counts.share

    @cached_property
    def averaging(self) -> Floats:
        """The map from weighted sums over cells to means."""
        return np.asarray(self.members / self.share[:, None])

    @property
    def eta(self) -> float:
        """η, the least share behind any mean, which scales γ."""
        return float(self.share.min())

    def cell(self, mean: int) -> tuple[Group, tuple[int, ...]]:
        """Return the group and the stratum of a mean."""
        stratum, group = divmod(mean, self.n_groups)
        return self.counts.groups[group], self.strata[stratum]

    def people(self, mean: int) -> str:
        """The stratum of a mean, in words."""
        return _PEOPLE[self.cell(mean)[1]]

    def describe(self, mean: int, *, titled: bool = False) -> str:
        """Say whose mean this is: "Female positives", or "positives of group 0".

        If ``titled``, a code comes with its column: "positives with sex = 0". The names of columns
        in results are not titled, because programs read them.
        """
        group, stratum = self.cell(mean)
        titles = self.counts.titles if titled else Titles()
        name, people = group_name(group, titles, brief=True), _PEOPLE[stratum]
        if len(stratum) > 1:
            return name
        if name == group_name(group):
            return f"{name} {people}"
        return f"{people} {'with' if titles.pairs(group) else 'of'} {name}"

    def widest(self, means: Floats) -> tuple[int, int]:
        """The higher and the lower mean of the widest gap."""
        table = means.reshape(len(self.strata), self.n_groups)
        stratum = int(np.ptp(table, axis=1).argmax())
        order = np.argsort(table[stratum], kind="stable") + stratum * self.n_groups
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


def format_gap(imbalance: float) -> str:
    """Write a gap, with "0" for one that counts as zero."""
    size = abs(imbalance)
    return "0" if size <= ZERO else f"{imbalance:.4f}" if size >= 1e-3 else f"{imbalance:.1e}"


def is_flat(spread: float, gaps: Gaps) -> bool:
    """Whether scores with this standard deviation are too alike to rank people."""
    rate = gaps.counts.base_rate
    return bool(spread < _FLAT_SCORES * np.sqrt(rate * (1 - rate)))


def opening(gaps: Gaps) -> str:
    """Write the first sentences of a summary: whose data, and which outcome."""
    counts, titles = gaps.counts, gaps.counts.titles
    by = " and ".join(titles.groups)
    grouped = f"grouped by {by}" if by else f"in {gaps.n_groups} groups"
    return (
        f"{counts.rows.sum():,.0f} people, {grouped}. "
        f"The good outcome is taken to be {titles.label(counts.labels[1])}."
    )


def among_whom(gaps: Gaps, k: int) -> str:
    """Write the stratum of mean ``k`` in the user's terms, as "people with repaid = 1"."""
    counts, stratum = gaps.counts, gaps.cell(k)[1]
    if len(stratum) > 1:
        return "everyone"
    return f"people with {counts.titles.label(counts.labels[stratum[0]])}"


def direction(gaps: Gaps) -> str:
    """Write the sentence that says what the sign of a gap means."""
    if not gaps.single:
        return "Each gap is the model's widest."
    group = gaps.cell(int(gaps.sign > 0))[0]
    lower = group_name(group, gaps.counts.titles, brief=True)
    return f"A positive gap scores {lower} lower, among {among_whom(gaps, 0)}."


def eta_line(gaps: Gaps) -> str:
    """Write the sentence that gives η and the cell that sets it."""
    k, titles = int(gaps.share.argmin()), gaps.counts.titles
    smallest = gaps.describe(k)
    if titles.groups:
        smallest = f"{group_name(gaps.cell(k)[0], titles)}, among {among_whom(gaps, k)}"
    return f"η = {gaps.eta:.4g}, the share of the smallest cell ({smallest}), which scales γ."


def small_groups(gaps: Gaps) -> Bools:
    """The groups with a handful of people of either label, whose rates would expose them."""
    rows = gaps.counts.rows.reshape(-1, 2).round(6)
    return np.asarray(((rows > 0) & (rows < FEW)).any(axis=1))


def small_cell_notes(gaps: Gaps) -> list[Note]:
    """Warn of the means that rest on fewer than ``SMALL_CELL`` rows."""
    rows = gaps.members @ gaps.counts.rows
    small = [k for k in np.argsort(rows, kind="stable").tolist() if round(rows[k]) < SMALL_CELL]
    if not small:
        return []
    listed = ", ".join(f"{gaps.describe(k, titled=True)} ({rows[k]:.0f})" for k in small[:4])
    more = f" and {len(small) - 4} more" if len(small) > 4 else ""
    text = (
        "Small cells, in rows: {listed}. Their mean scores are noisy, so the gap may not hold on "
        "new people."
    )
    cells = [(gaps.describe(k), round(rows[k], 6)) for k in small]
    return [Note.warning("small_cells", text, listed=listed + more, cells=cells)]
