"""How often the audit is wrong, on populations whose truth is known, and how long it takes.

Run ``python -m benchmarks.audit_simulation``. Every rate outside its target is printed, and so is
coverage over 97%, which costs power but breaks no promise. Of so many rates some stray by chance,
so the status is 1 only if a rate's exact 99.9% interval lies wholly outside its target.
``--only POPULATION ROWS RUNS`` repeats one case's coverage with more runs.
"""

import argparse
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.stats import binomtest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

import fairfront as ff
from benchmarks import data
from benchmarks.audit_populations import BAYES, PENALTY, POPULATIONS, score
from benchmarks.speed import newton
from fairfront.data.sample import read_sample
from fairfront.data.sampling import make_folds
from fairfront.evaluation.audit import N_FOLDS
from fairfront.evaluation.correction import RECIPES, Corrector, Trial
from fairfront.metrics.gaps import Gaps

RUNS = {1_000: 800, 20_000: 400}
QUICK_RUNS = {1_000: 20, 20_000: 2}
# Coverage needs the most runs, and only the Bayes predictor. The others join every fourth run.
EVERY = 4
MOST_FITS = 15
CONFIDENCE = 0.999
CONSERVATIVE = 0.97
TARGETS = {
    "false alarms": (0, 0.05),
    "found": (0.95, 1),
    "coverage": (0.93, 1),
}


def audited_models(population):
    """Each model's coefficients, and the questions to put to its audit as (table, column, γ)."""
    halfway = population.nearest(BAYES, population.imbalance(BAYES) / 2)
    own = population.effective_unfairness
    # Overconfident, so that a refit costs nothing and any false gain is a false alarm.
    balanced = population.nearest(2 * BAYES, 0)
    alarm = "false alarms"
    return [
        (BAYES, [(alarm, "Bayes, γ = 1", 1.0), (alarm, "Bayes, own γ̂", own(BAYES))]),
        (halfway, [(alarm, "half the gap, own γ̂", own(halfway))]),
        (balanced, [(alarm, "balanced, γ = 0.01", 0.01)]),
        (BAYES + PENALTY, [("found", "penalty on a proxy, γ = 1", 1.0)]),
    ]


def true_figures(population, corrector):
    """The true gaps and cost of each candidate: averages over the models of its five folds."""
    given = score(BAYES, population.points)
    gaps, losses = [], []
    for fold in range(N_FOLDS):
        models = [corrector.model(correction) for correction in corrector.fit(fold)]
        # The given scores are logistic in X, so their corrections are too.
        coefs = [m.score_coef * BAYES + np.append(m.intercept, m.coef) for m in models]
        scores = np.column_stack([score(coef, population.points) for coef in coefs])
        gaps.append(population.gaps(scores))
        losses.append([population.loss(column) for column in scores.T])
    return population.gaps(given), np.mean(gaps, axis=0), np.mean(losses, axis=0)


def covered(population, corrector, table):
    """Whether each 95% interval of an audit of the Bayes predictor holds its true value."""
    before, after, cost = true_figures(population, corrector)
    if len(before) == 1:
        sign = -corrector.gaps.sign  # the population subtracts the first group from the second
        before, after = sign * before[0], sign * after[0]
    else:
        before, after = np.abs(before).max(), np.abs(after).max(axis=0)
    truth = {"imbalance": after, "gain": before - after, "cost": cost}
    return {
        name: list((table[f"{name}_low"] <= value) & (value <= table[f"{name}_high"]))
        for name, value in truth.items()
    }


def one_sample(population, models, n, run, rng):
    """Audit every model on one sample, and yield (table, column, candidate, outcome).

    These are the steps of ``audit`` without its decision tables, which take most of its time and
    do not enter the verdict. The first run of each case checks that the two agree.
    """
    X, A, y, weight = population.draw(n, rng)
    A = ff.GroupProbabilities(A, estimator=population.estimator) if population.estimator else A
    sample = read_sample(X, A, y, sample_weight=weight)
    gaps = Gaps.checked(population.notion, sample.counts)
    folds = make_folds(sample, gaps.cohorts, N_FOLDS, seed=0)
    for coef, questions in models:
        corrector = Corrector(sample, score(coef, X), folds, gaps, ff.SquaredLoss())
        corrector.fit = cache(corrector.fit)  # the true figures are of the same fits
        candidates, _ = Trial.cross_fitted(corrector).judge()
        bound = candidates["gamma_lower_bound"].max()
        if run == 0:
            whole = ff.audit(score(coef, X), X, A, y, notion=gaps.notion, sample_weight=weight)
            np.testing.assert_allclose(bound, whole.gamma_lower_bound, rtol=1e-9)
        for table, column, gamma in questions:
            yield table, column, "best", bound > gamma
        if coef is BAYES:
            hits = covered(population, corrector, candidates)
            for column, found in hits.items():
                for recipe, hit in zip(RECIPES, found, strict=True):
                    yield "coverage", column, recipe.name, hit


def simulate(runs, only=None):
    """Outcomes by (table, population, rows, column, candidate)."""
    outcomes = defaultdict(list)
    for k, (name, population) in enumerate(POPULATIONS.items()):
        if only not in (None, name):
            continue
        models = [(BAYES, [])] if only else audited_models(population)
        for n, run in ((n, run) for n, count in runs.items() for run in range(count)):
            rng = np.random.default_rng([k, n, run])
            audited = models[:1] if run % EVERY else models
            for table, column, candidate, hit in one_sample(population, audited, n, run, rng):
                outcomes[table, name, n, column, candidate].append(hit)
        rates = {
            key[2:]: round(100 * np.mean(v), 1).item()
            for key, v in outcomes.items()
            if key[1] == name
        }
        print(f"{name}: {rates}", file=sys.stderr, flush=True)
    return outcomes


def tables(outcomes):
    """Each table's rates in %. A cell of coverage gives the least and greatest over candidates."""
    cells = defaultdict(list)
    for key, hits in outcomes.items():
        cells[key[:-1]].append(100 * np.mean(hits))
    columns = {table: defaultdict(dict) for table in TARGETS}
    for (table, name, n, column), rates in cells.items():
        columns[table][column][name, n] = span(rates)
    return {table: pd.DataFrame(own).to_string() for table, own in columns.items()}


def span(rates):
    return f"{min(rates):.1f}" + f" to {max(rates):.1f}" * (len(rates) > 1)


def remarks(outcomes):
    """Every rate outside its target and every conservative interval, as (verdict, its figures)."""
    for (table, name, n, column, candidate), hits in outcomes.items():
        least, most = TARGETS[table]
        rate = np.mean(hits)
        low, high = binomtest(int(sum(hits)), len(hits)).proportion_ci(CONFIDENCE)
        figures = f"{table}, {name}, {n:,} rows, {column}, {candidate}: {rate:.1%} of {len(hits)}"
        if not least <= rate <= most:
            verdict = "Missed" if high < least or low > most else "Off target, perhaps by chance"
            yield verdict, f"{figures} [{low:.1%}, {high:.1%}], target {least:.0%} to {most:.0%}"
        elif table == "coverage" and rate > CONSERVATIVE:
            yield "Conservative", figures


def status(found):
    for verdict, figures in sorted(found):
        print(f"{verdict}: {figures}")
    return int(any(verdict == "Missed" for verdict, _ in found))


def boosted_bounds(folder):
    """Audit a boosted model's out-of-fold scores on each public data set."""
    for name in data.available(folder):
        X, A, y = data.load(name, folder)
        model = HistGradientBoostingClassifier(random_state=0)
        scores = cross_val_predict(model, X.to_numpy(), y, cv=5, method="predict_proba")[:, 1]
        result = ff.audit(scores, X, A, y)
        print(
            f"{name}: gap {result.evaluation.imbalance:.3f}, "
            f"bound {result.gamma_lower_bound:.4f}, set by {result.chosen!r}"
        )


def adult_time(repeats):
    """The best time of an audit of Adult, and of one logistic fit on the same data."""
    X, A, y = ff.datasets.load_adult()
    values = X.to_numpy()
    model = HistGradientBoostingClassifier(max_iter=100 if repeats > 1 else 20, random_state=0)
    scores = cross_val_predict(model, values, y, cv=2, method="predict_proba")[:, 1]
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    triangle, order = qr(standard, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > 1e-8 * abs(triangle[0, 0])).sum())
    standard = np.ascontiguousarray(standard[:, np.sort(order[:rank])])
    jobs = [
        lambda: ff.audit(scores, X, A, y),
        lambda: newton().fit(standard, y),
    ]
    times = np.empty((repeats, len(jobs)))
    for index in np.ndindex(times.shape):
        start = time.process_time()
        jobs[index[1]]()
        times[index] = time.process_time() - start
    return times.min(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few runs of each case")
    parser.add_argument("--boosted", action="store_true", help="audit boosted models instead")
    parser.add_argument("--data", type=Path, help="a folder with compas.csv and german.data")
    parser.add_argument("--only", nargs=3, metavar=("POPULATION", "ROWS", "RUNS"))
    options, start = parser.parse_args(), time.process_time()
    quick = options.quick
    if options.boosted:
        boosted_bounds(options.data)
        return 0
    with threadpool_limits(1):
        if options.only:
            name, rows, runs = options.only
            outcomes = simulate({int(rows): int(runs)}, name)
            print(tables(outcomes)["coverage"])
            return status([*remarks(outcomes)])
        outcomes = simulate(QUICK_RUNS if quick else RUNS)
        audit, fit = adult_time(1 if quick else 5)
    for table, shown in tables(outcomes).items():
        print(f"\n{table}, %\n{shown}")
    print(f"\nAdult: audit {audit:.2f} s, one fit {fit:.2f} s, ratio {audit / fit:.2f}")
    print(f"Processor time: {time.process_time() - start:.0f} s")
    return status(
        [*remarks(outcomes), *[("Missed", "time on Adult")] * int(audit > MOST_FITS * fit)]
    )


if __name__ == "__main__":
    sys.exit(main())
