"""Simulated applicants whose true groups are known, and the terms that each is solved under."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import fairfront as ff


class People(NamedTuple):
    X: pd.DataFrame
    A: Any  # what the policy is told of the groups
    y: np.ndarray
    groups: tuple[np.ndarray, ...]  # the true codes of each attribute
    weight: np.ndarray | None = None

    def ratio(self, approved: np.ndarray) -> float:
        """The least ratio of one true group's approval rate to another's, in any attribute."""
        weight = np.ones(len(approved)) if self.weight is None else self.weight
        rates = [np.bincount(g, weight * approved) / np.bincount(g, weight) for g in self.groups]
        return float(min(rate.min() / rate.max() for rate in rates))


def _with_outcome(X: pd.DataFrame, rng, *groups: np.ndarray) -> People:
    """Add ``chance``, the true probability of a good outcome, and draw that outcome."""
    X = X.assign(chance=expit(1.5 * X["income"] - 0.5 * X["debt"] ** 2))
    return People(X, groups[0], (rng.random(len(X)) < X["chance"]).to_numpy(), groups)


def plain(n: int, rng, n_groups: int = 2) -> People:
    """Groups of unequal size and income, each with a noisy proxy."""
    sizes = np.arange(2, 2 + n_groups)
    group = rng.choice(n_groups, n, p=sizes / sizes.sum())
    X = pd.DataFrame({"income": rng.normal(size=n) + group / (n_groups - 1)})
    for g in range(1, n_groups):
        X[f"place{g}"] = 2.0 * (group == g) + rng.normal(size=n)
    return _with_outcome(X.assign(debt=rng.normal(size=n)), rng, group)


def unscored(n: int, rng) -> People:
    """Two groups, with no score: the class must learn one."""
    people = plain(n, rng)
    return people._replace(X=people.X.drop(columns="chance"))


def attributes(n: int, rng) -> People:
    """Three attributes, whose poorer sides hold 50%, 30% and 20% of the people."""
    groups = [1 * (rng.random(n) > share) for share in (0.5, 0.3, 0.2)]
    X = pd.DataFrame({f"place{k}": 2.0 * g + rng.normal(size=n) for k, g in enumerate(groups)})
    X = X.assign(income=rng.normal(size=n) + 0.7 * sum(groups) - 0.8, debt=rng.normal(size=n))
    given = ff.Attributes(dict(zip(("sex", "race", "age"), groups, strict=True)))
    return _with_outcome(X, rng, *groups)._replace(A=given)


def estimated(n: int, rng) -> People:
    """Calibrated probabilities with an AUC of 0.92, from a clue that says nothing else."""
    people = plain(n, rng)
    share = expit(logit(0.6) + 2 * (rng.normal(size=n) + 2 * people.A) - 2)
    given = ff.GroupProbabilities(np.column_stack([1 - share, share]), groups=["a", "b"])
    return people._replace(A=given)


def weighted(n: int, rng) -> People:
    """Log-normal weights, tripled for the poorest of the poorer group."""
    people = plain(n, rng)
    poorest = (people.A == 0) & (people.X["income"].to_numpy() < -1)
    return people._replace(weight=rng.lognormal(size=n) * np.where(poorest, 3, 1))


def tied(n: int, rng) -> People:
    """Only 30 distinct rows."""
    X, group, *_ = plain(n, rng)
    ends = {"income": (-2, 2), "place1": (0, 2), "debt": (0, 1)}
    X = pd.DataFrame({name: X[name].round().clip(*ends[name]) for name in ends})
    return _with_outcome(X, rng, group)


def wide(n: int, rng) -> People:
    """A hundred columns: the three of two groups, ten weak proxies, and noise."""
    people = unscored(n, rng)
    more = rng.normal(size=(n, 97))
    more[:, :10] += 0.3 * people.A[:, None]
    return people._replace(X=people.X.join(pd.DataFrame(more).add_prefix("x")))


def marks(n: int, rng) -> People:
    """Two marks and no proxy. With their directions kept, no ratio passes that of grades alone."""
    group = 1 * (rng.random(n) > 0.3)
    X = pd.DataFrame({"test": rng.normal(1.0 * group), "grades": rng.normal(0.15 * group)})
    return People(X, group, rng.logistic(size=n) < X.sum(axis=1).to_numpy() - 0.8, (group,))


def borrowers(n: int, rng) -> People:
    """Two groups, and four things that an approval uses. Three of them go with the group."""
    people = plain(n, rng)
    poorer = people.A == 0
    uses = {
        "amount": rng.lognormal(1 + 0.2 * people.X["income"], 0.4),
        "hours": rng.uniform(1, 3, n) + 0.5 * poorer,
        "north": 1.0 * (rng.random(n) < 0.3 + 0.2 * poorer),
        "review": 1.0 * (rng.random(n) < 0.25),
    }
    return people._replace(X=people.X.assign(**uses))


class Scenario(NamedTuple):
    draw: Callable[[int, Any], People]
    rows: int
    hypothesis: str = "around"
    rarity: int = 1  # a slow scenario gets one run for this many of the others'
    population: int = 200_000

    def solve(self, people: People, **terms: Any) -> ff.Policy:
        chosen = ff.Around("chance") if self.hypothesis == "around" else self.hypothesis
        terms = {"min_ratio": 0.8, "confidence": 0.95, "approval_rate": 0.5} | terms
        return ff.solve_policy(*people[:3], hypothesis=chosen, sample_weight=people.weight, **terms)


SCENARIOS = {
    "two groups": Scenario(plain, 2000),
    "three attributes": Scenario(attributes, 3000),
    "estimated groups": Scenario(estimated, 3000),
    "heavy weights": Scenario(weighted, 3000),
    "tied rows": Scenario(tied, 2000),
    "100 coefficients": Scenario(wide, 2000, "logistic", 8, 100_000),
    "default class": Scenario(unscored, 1500, "boosted", 5, 50_000),
    "four groups": Scenario(partial(plain, n_groups=4), 3000, rarity=5),
}
# Tables that are meant to be too small for the target.
TOO_SMALL = {
    "two groups": Scenario(plain, 150),
    "four groups": Scenario(partial(plain, n_groups=4), 500),
    "three attributes": Scenario(attributes, 400),
    "two marks": Scenario(marks, 800, "logistic"),
}
