"""Measure policies against peers, on simulated populations, by exhaustive search, and for speed.

Run ``python -m benchmarks.policies [PART ...] [--data FOLDER] [--quick]``.
"""

import argparse
import json
import sys
import time
import tracemalloc
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

import fairfront as ff
from benchmarks import data, page, policy_exhaustive, policy_peers

_MOST_EXCESS = 0.006
_MOST_FITS = 10
_RATIO, _CONFIDENCE = 0.8, 0.95


def peers(given) -> page.Section:
    """Held-out error at each peer's own held-out ratio of approval rates, or gap in TPR."""
    known = json.loads(given.cache.read_text()) if given.cache and given.cache.exists() else {}
    found = []
    for notion, name in product(policy_peers.ASKED, data.available(given.data)):
        splits = policy_peers.splits(data.load(name, given.data))
        for k, (train, test) in enumerate(islice(splits, 1 if given.quick else None)):
            path = _held_out_path(train, test, notion)
            for peer in policy_peers.PEERS:
                if (key := f"{name}/{k}/{notion}/{peer}") not in known:
                    known[key] = policy_peers.held_out(peer, train, test, notion)
                error, *rates = known[key]
                fairness = min(rates) / max(rates) if "parity" in notion else -np.ptp(rates)
                # Our first rule that is as fair, so that the test labels pick no lucky one.
                for ours in path["error"][path["fairness"] >= fairness].iloc[:1]:
                    found.append((notion, name, peer, abs(fairness), error, ours))
    if given.cache:
        given.cache.write_text(json.dumps(known))
    keys = ["notion", "data", "peer"]
    splits = pd.DataFrame(found, columns=[*keys, "its ratio or gap", "its error", "ours"])
    table = splits.groupby(keys, sort=False).mean()
    table["difference"] = excess = table["ours"] - table["its error"]
    table = table.map("{:.4f}".format).assign(splits=splits.groupby(keys).size()).reset_index()
    means = excess.groupby(["notion", "peer"]).mean()
    failures = [*excess[excess > _MOST_EXCESS].items(), *means[means >= 0].items()]
    return page.Section(
        page.table(table.columns, table.to_numpy()),
        tuple(f"{', '.join(key)}: error {value:+.4f}" for key, value in failures),
    )


def _held_out_path(train, test, notion: str) -> pd.DataFrame:
    target = "min_ratio" if "parity" in notion else "max_gap"
    options = {target: policy_peers.ASKED[notion], "notion": notion, "validation": tuple(test)}
    path = ff.solve_policy(*train, **options).to_frame()
    fairness = path["validation_ratio"] if "parity" in notion else -path["validation_gap"]
    # With payoffs of 1 and −1, the error is the share of positives less the real payoff.
    error = test.y.mean() - path["validation_realised_value"]
    return pd.DataFrame({"fairness": fairness, "error": error})


def population(n: int, n_groups: int, rng) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Unequal groups, each with a noisy proxy. ``chance`` is the true chance of a good outcome."""
    group = rng.choice(n_groups, n, p=np.arange(2, 2 + n_groups) / np.arange(2, 2 + n_groups).sum())
    X = pd.DataFrame({"income": rng.normal(size=n) + group / (n_groups - 1)})
    for g in range(1, n_groups):
        X[f"place{g}"] = 2.0 * (group == g) + rng.normal(size=n)
    X["debt"] = rng.normal(size=n)
    X["chance"] = expit(1.5 * X["income"] - 0.5 * X["debt"] ** 2)
    return X, group, (rng.random(n) < X["chance"]).to_numpy()


def confidence(given) -> page.Section:
    """How often the population's ratio falls short, and what the margin costs."""
    # Class, groups, rows, people in the population, and one run in how many is also made with no
    # margin. Boosted is slower to fit and to apply.
    settings = [
        ("around", 2, 4000, 100_000, 8),
        ("around", 4, 6000, 100_000, 8),
        ("boosted", 2, 4000, 25_000, 16),
    ]
    rows, failures = [], []
    for name, n_groups, n, people, fewer in settings:
        rng, runs = np.random.default_rng(n_groups), 32 if given.quick else given.runs
        everyone, groups, _ = population(people, n_groups, rng)
        around, worth = name == "around", 2 * everyone["chance"].to_numpy() - 1
        options = {"hypothesis": ff.Around("chance") if around else name, "approval_rate": 0.5}
        found = {None: [], _CONFIDENCE: []}
        for run in range(runs):
            X, A, y = population(n, n_groups, rng)
            X = X if around else X.drop(columns="chance")
            # The runs without a margin only show what it costs, so fewer of them will do.
            for level in [_CONFIDENCE, None][: 1 + (run < runs / fewer)]:
                try:
                    policy = ff.solve_policy(X, A, y, min_ratio=_RATIO, confidence=level, **options)
                except ff.InfeasibleError:
                    continue
                approved = policy.decide(everyone)
                rates = np.bincount(groups, approved) / np.bincount(groups)
                found[level].append((rates.min() / rates.max(), np.mean(approved * worth)))
        (ratios, values), (plain_ratios, plain_values) = (
            np.transpose(found[k]) for k in (_CONFIDENCE, None)
        )
        short = int(np.sum(ratios < _RATIO))
        rows.append([
            name, n_groups, f"{n:,}", f"{short} of {runs}", runs - len(ratios),
            f"{ratios.mean():.3f}",
            f"{1 - values.mean() / plain_values.mean():.1%}",
            f"{np.sum(plain_ratios < _RATIO)} of {len(plain_ratios)}",
        ])  # fmt: skip
        if binom.sf(short - 1, runs, 1 - _CONFIDENCE) < 0.025:
            failures.append(f"{name}, {n_groups} groups: short in {short} of {runs} runs")
        print(rows[-1], file=sys.stderr, flush=True)
    header = [
        "class",
        "groups",
        "rows",
        "short",
        "refused",
        "mean ratio",
        "value lost",
    ]
    return page.Section(page.table([*header, "short with no margin"], rows), tuple(failures))


def exhaustive(given) -> page.Section:
    checks = [policy_exhaustive.check(seed) for seed in range(20 if given.quick else 400)]
    failures = tuple(failure for check in checks for failure in check.failures)
    feasible = sum(check.feasible for check in checks)
    text = f"{len(checks)} problems, {feasible} of them feasible: {len(failures)} disagreements."
    return page.Section(text, failures)


def speed(given) -> page.Section:
    """CPU time, and the peak of allocated memory beyond the input."""
    rows, fits = [], 0.0
    for n in (20_000, 40_000) if given.quick else (250_000, 1_000_000):
        X, A, y, _ = ff.datasets.make_synthetic(n, 50)
        start = time.process_time()
        model = LogisticRegression().fit(X, y)
        fit = time.process_time() - start
        X = np.column_stack([model.predict_proba(X)[:, 1], X])
        options = {"min_ratio": 0.95, "hypothesis": ff.Around(0), "approval_rate": 0.3}
        start = time.process_time()
        path = ff.solve_policy(X, A, y, **options).to_frame()
        fits = (seconds := time.process_time() - start) / fit
        tracemalloc.start()
        ff.solve_policy(X, A, y, **options)
        peak = tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
        rows.append(
            [f"{n:,}", len(path), f"{seconds:.2f}", f"{fit:.2f}", f"{fits:.1f}", f"{peak:.2f}"]
        )
    header = ["rows", "rules", "CPU seconds", "one logistic fit", "fits", "memory over that of X"]
    failures = (f"the path took {fits:.1f} fits",) * (fits > _MOST_FITS and not given.quick)
    return page.Section(page.table(header, rows), failures)


PARTS = {part.__name__: part for part in (exhaustive, speed, peers, confidence)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policies", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds COMPAS and German")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="keeps the peers' figures")
    parser.add_argument("--runs", type=int, default=400, help="simulated runs")
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"{min(unknown)!r} is not a part. Choose from {', '.join(PARTS)}.")
    failures = []
    for part in given.parts or PARTS:
        section = PARTS[part](given)
        print(f"\n{part}, on {page.hardware()}:\n\n{section.markdown}", flush=True)
        failures += section.failures
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
