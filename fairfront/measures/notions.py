"""Fairness notions. Each compares the groups' mean scores within some classes of people."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.groups import Group, label, spoken
from fairfront.data.sample import Census
from fairfront.errors import InputError
from fairfront.messages import listing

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
    census: Census
    sign: float = 1.0

    @classmethod
    def checked(cls, notion: str, census: Census) -> "Gaps":
        check_notion(notion)
        gaps = cls(notion, census)
        if not gaps.share.all():
            group, stratum = gaps.cell(int(gaps.share.argmin()))
            wanted = " or ".join(repr(census.labels[y]) for y in stratum)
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
        return len(self.census.groups)

    @property
    def single(self) -> bool:
        return len(self.strata) == 1 and self.n_groups == 2

    @cached_property
    def members(self) -> Floats:
        """Which of the sample's cells make up each mean: 0/1, means by cells."""
        labels = [[y in stratum for y in (0, 1)] for stratum in self.strata]
        return np.vstack([np.kron(np.eye(self.n_groups), row) for row in labels])

    @cached_property
    def share(self) -> Floats:
        return self.members @ self.census.share

    @cached_property
    def averaging(self) -> Floats:
        """The map from weighted sums over cells to means."""
        return np.asarray(self.members / self.share[:, None])

    @property
    def eta(self) -> float:
        return float(self.share.min())

    def cell(self, mean: int) -> tuple[Group, tuple[int, ...]]:
        stratum, group = divmod(mean, self.n_groups)
        return self.census.groups[group], self.strata[stratum]

    def people(self, mean: int) -> str:
        """The stratum of a mean, in words."""
        return _PEOPLE[self.cell(mean)[1]]

    def name(self, group: Group) -> str:
        """Text speaks for itself, but a code such as 0 needs its column's name."""
        codes = group if isinstance(group, tuple) else (group,)
        plain = all(isinstance(code, str) and any(map(str.isalpha, code)) for code in codes)
        return label(group) if plain else self.census.titles.group(group)

    def describe(self, mean: int, *, titled: bool = False) -> str:
        """A cell in words. Names of columns in results are not ``titled``: programs read them."""
        group, stratum = self.cell(mean)
        name, people = self.name(group) if titled else spoken(group), _PEOPLE[stratum]
        if len(stratum) > 1:
            return name
        if name == label(group):
            return f"{name} {people}"
        return f"{people} {'of' if name == spoken(group) else 'with'} {name}"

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
