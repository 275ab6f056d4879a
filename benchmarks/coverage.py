"""How often the 95% intervals of evaluate and cross_validate hold the true figure.

    python -m benchmarks.coverage [--quick]

Samples are drawn from a large fixed population, whose own figures are the truth. Those come from
NumPy and scikit-learn. The exit status is 1 if any coverage is below 93% beyond simulation noise.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy.special import softmax
from scipy.stats import binom, rankdata
from sklearn.metrics import roc_auc_score

import fairfront as ff
from fairfront.evaluation import cross_validate as fold_fits
from fairfront.metrics.gaps import NOTIONS

POPULATION = 100_000
ROWS = 1000
THRESHOLD = 0.5
GAMMAS = (0.0, 0.03, np.inf)
FOLDS = 5
CLUE = 1.3  # tells two groups apart with an AUC of 0.9


@dataclass(frozen=True)
class Case:
    name: str
    n_groups: int = 2
    shift: float = 0.8
    notion: str = "equal_opportunity"
    weighted: bool = False
    estimator: str | None = None  # of groups that are given as probabilities
    cross_validated: bool = True


CASES = (
    Case("two groups"),
    Case("weights", weighted=True),
    Case("weighted est.", estimator="weighted", cross_validated=False),
    Case("regression", estimator="regression", cross_validated=False),
    Case("4 groups, odds", n_groups=4, notion="equalized_odds"),
    Case("4 equal groups", n_groups=4, shift=0.0, notion="equalized_odds", cross_validated=False),
)


class Population:
    def __init__(self, case):
        self.case = case
        self.X, self.A, self.y, self.bayes = ff.datasets.make_synthetic(
            POPULATION, 3, n_groups=case.n_groups, shift=case.shift
        )
        rng = np.random.default_rng(1)
        self.weight = np.ones(POPULATION)
        if case.weighted:  # they go with the label and the score, as a survey's may
            self.weight = rng.lognormal(0, 0.5, POPULATION) * (1 + self.y) * (0.5 + self.bayes)
        self.member = np.eye(case.n_groups)[self.A]
        # A clue to the group, such as a name, which says nothing more about the person.
        clue = rng.normal(size=self.member.shape) + CLUE * self.member
        self.probabilities = softmax(CLUE * clue + np.log(self.member.mean(axis=0)), axis=1)
        if case.estimator == "weighted":  # it estimates the means of the mixed groups
            self.member = self.probabilities

    def draw(self, rng):
        rows = rng.integers(POPULATION, size=ROWS)
        A = self.A[rows]
        if self.case.estimator:
            A = ff.GroupProbabilities(self.probabilities[rows], estimator=self.case.estimator)
        return (
            rows,
            A,
            self.y[rows],
            {"notion": self.case.notion, "sample_weight": self.weight[rows]},
        )

    def means(self, values, among=1.0):
        weight = self.weight * among
        return (weight * values) @ self.member / (weight @ self.member)

    def gap(self, scores):
        strata = [self.means(scores, np.isin(self.y, s)) for s in NOTIONS[self.case.notion]]
        single = len(strata) == 1 and self.case.n_groups == 2
        return strata[0][1] - strata[0][0] if single else np.ptp(strata, axis=1).max()

    def loss(self, scores):
        return np.average((scores - self.y) ** 2, weights=self.weight)

    def auc(self, scores, rows=slice(None), among=1.0):
        return roc_auc_score(self.y[rows], scores[rows], sample_weight=(self.weight * among)[rows])

    def rates(self, approved):
        return {
            "approval_rate": self.means(approved),
            "true_positive_rate": self.means(approved, self.y),
            "false_positive_rate": self.means(approved, 1 - self.y),
            "bad_rate": self.means(1 - self.y, approved),
        }


def holds(low, truth, high):
    return bool(low - 1e-12 <= truth <= high + 1e-12)


def in_direction(population, result, gap):
    """The true gap, signed as the result signs it."""
    return -gap if result.gaps.single and result.gaps.sign > 0 else gap


def cover_evaluate(population, runs, rng):
    scores, hits = population.bayes, defaultdict(list)
    groups = population.rates(scores >= THRESHOLD)
    approved = groups["approval_rate"]
    groups["mean_score_positives"] = population.means(scores, population.y)
    groups["auc"] = [population.auc(scores, among=column) for column in population.member.T]
    overall = {
        "loss": population.loss(scores),
        "auc": population.auc(scores),
        "approval_ratio": approved.min() / approved.max(),
    }
    gap = population.gap(scores)
    for _ in range(runs):
        rows, A, y, options = population.draw(rng)
        result = ff.evaluate(scores[rows], A, y, threshold=THRESHOLD, **options)
        table = result.to_frame()
        for name, truth in (overall | {"imbalance": in_direction(population, result, gap)}).items():
            hits[name].append(holds(table.low[name], truth, table.high[name]))
        for name, truth in groups.items():
            ends = (result.by_group[f"{name}_{end}"] for end in ("low", "high"))
            hits[f"group {name}"] += map(holds, next(ends), truth, next(ends))
        # At a fixed approval rate the intervals speak of the cut that was found.
        result = ff.evaluate(scores[rows], A, y, approval_rate=0.3, **options)
        truth, table = population.means(scores >= result.threshold), result.by_group
        hits["group approval_rate, top 30%"] += map(
            holds, table.approval_rate_low, truth, table.approval_rate_high
        )
    return hits


def with_fold_frontiers(*args, **options):
    """cross_validate's result, and each fold's frontier, which the result does not keep."""
    frontiers, explore = [], fold_fits.explore

    def recording(*given):
        frontiers.append(explore(*given))
        return frontiers[-1]

    with mock.patch.object(fold_fits, "explore", recording):
        return ff.cross_validate(*args, cv=FOLDS, **options), frontiers[-FOLDS:]


def cover_cross_validate(population, runs, rng):
    """The truth is that of the folds' models, averaged on the population. Each ranks by itself."""
    hits = defaultdict(list)
    # The population's rows are in random order, so this deals one model to each person.
    dealt = np.arange(POPULATION) % FOLDS, np.arange(POPULATION)
    for seed in range(runs):
        rows, A, y, options = population.draw(rng)
        options |= {"gain": "absolute", "seed": seed}
        result, frontiers = with_fold_frontiers(population.X[rows], A, y, GAMMAS, **options)
        for gamma, row in zip(GAMMAS, result.to_frame().itertuples(), strict=True):
            models = [frontier.select(gamma).model for frontier in frontiers]
            scores = np.array([model.predict_score(population.X) for model in models])
            truths = {
                "imbalance": in_direction(
                    population, result.baseline, population.gap(scores.mean(axis=0))
                ),
                "loss": np.mean([population.loss(own) for own in scores]),
                "auc": population.auc(rankdata(scores, axis=1)[dealt]),
            }
            for name, truth in truths.items():
                low, high = getattr(row, f"{name}_low"), getattr(row, f"{name}_high")
                hits[f"{name}, γ = {gamma:g}"].append(holds(low, truth, high))
    return hits


def report(title, found):
    """Print a table of coverage by figure and case, and say whether all of it is acceptable."""
    print(f"\n{title:<32}" + "".join(f"{name:>16}" for name in found))
    for figure in next(iter(found.values())):
        print(f"{figure:<32}" + "".join(f"{np.mean(h[figure]):>16.1%}" for h in found.values()))
    every = [hits for case in found.values() for hits in case.values()]
    return all(binom.cdf(sum(hits), len(hits), 0.93) > 0.001 for hits in every)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="few runs, to check that it works")
    runs, folded_runs = (20, 2) if parser.parse_args().quick else (1000, 200)
    rng, populations = np.random.default_rng(0), [Population(case) for case in CASES]
    given = {p.case.name: cover_evaluate(p, runs, rng) for p in populations}
    passed = report(f"evaluate, {runs} runs", given)
    sys.stdout.flush()
    fitted = [p for p in populations if p.case.cross_validated]
    held_out = {p.case.name: cover_cross_validate(p, folded_runs, rng) for p in fitted}
    passed &= report(f"cross_validate, {folded_runs} runs", held_out)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
