"""Measure policies against peers, on simulated populations, by exhaustive search, and for speed.

Run ``python -m benchmarks.policies [PART ...] [--data FOLDER] [--quick]``.
"""

import argparse
import json
import sys
import time
import tracemalloc
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import fairfront as ff
from benchmarks import data, page, policy_exhaustive, policy_peers
from benchmarks.policy_populations import SCENARIOS
from benchmarks.policy_simulation import batches, confidence, rows_needed

_MOST_EXCESS = 0.006  # of held-out error, over a peer's
_MOST_SLACK = 0.001  # and over the class's own score
_MOST_FITS = 10


@cache
def _splits(name: str, folder: Path | None) -> list[tuple[data.Data, data.Data]]:
    return list(policy_peers.splits(data.load(name, folder)))


def _each_split(given):
    return product(data.available(given.data), range(1 if given.quick else policy_peers.SPLITS))


def _held_out_path(given, name: str, k: int, notion: str, reversible: bool) -> pd.DataFrame:
    """Each rule's held-out error and fairness. The table is empty if the target is refused."""

    def path(*_key) -> dict[str, list]:
        train, test = _splits(name, given.data)[k]
        options = {"min_ratio" if "parity" in notion else "max_gap": policy_peers.ASKED[notion]}
        options |= {"notion": notion, "confidence": None, "reversible": reversible or ()}
        try:
            rules = ff.solve_policy(*train, validation=tuple(test), **options).to_frame()
        except ff.InfeasibleError:
            return {"fairness": [], "error": [], "chosen": []}
        # Approving all or none has no gap, so it would stand in wherever no real rule is as fair.
        rules = rules[rules["chosen"] | rules["approval_rate"].between(0.01, 0.99)]
        fairness = rules["validation_ratio"] if "parity" in notion else -rules["validation_gap"]
        # With payoffs of 1 and −1, the error is the share of positives less the real payoff.
        error = test.y.mean() - rules["validation_realised_value"]
        return rules[["chosen"]].assign(fairness=fairness, error=error).to_dict("list")

    return pd.DataFrame(given.remember(path, name, k, notion, reversible))


def peers(given) -> page.Section:
    """Held-out error at each peer's own held-out ratio of approval rates, or gap in TPR."""

    def theirs(name: str, k: int, notion: str, peer: str) -> list[float]:
        return policy_peers.held_out(peer, *_splits(name, given.data)[k], notion)

    found = []
    for notion, (name, k) in product(given.notions or policy_peers.ASKED, _each_split(given)):
        path = _held_out_path(given, name, k, notion, reversible=True)
        for peer in policy_peers.PEERS:
            error, *rates = given.remember(theirs, name, k, notion, peer)
            fairness = min(rates) / max(rates) if "parity" in notion else -np.ptp(rates)
            # Our first rule that is as fair, so that the test labels pick no lucky one.
            for ours in path["error"][path["fairness"] >= fairness].iloc[:1]:
                found.append((notion, name, peer, abs(fairness), error, ours))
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


def directions(given) -> page.Section:
    """The held-out error and ratio of the chosen rule, with directions kept and reversible."""
    found: dict[str, list] = {}
    for name, k in _each_split(given):
        paths = [_held_out_path(given, name, k, "demographic_parity", way) for way in (False, True)]
        pairs = found.setdefault(name, [])
        if not any(path.empty for path in paths):
            pairs.append([path.loc[path["chosen"], ["error", "fairness"]] for path in paths])
    rows = []
    for name, pairs in found.items():
        figures = np.reshape(pairs, (-1, 4))
        cost = pd.Series(figures[:, 0] - figures[:, 2])
        means = [f"{mean:.4f}" for mean in figures.mean(axis=0)]
        rows.append([name, len(pairs), *means, f"{cost.mean():+.4f} ± {cost.sem():.4f}"])
    header = ["data", "splits not refused", "error, kept", "ratio", "error, reversible", "ratio"]
    return page.Section(page.table([*header, "cost"], rows))


def slack(given) -> page.Section:
    """A policy whose target does not bind, against the class's most accurate model."""

    def errors(name: str, k: int, kind: str) -> list[float]:
        train, test = _splits(name, given.data)[k]
        options = {"hypothesis": kind, "notion": "demographic_parity"}
        policy = ff.solve_policy(*train, min_ratio=0.01, **options)
        model = ff.solve_gamma_fair(*train, max_gap=1, **options).model
        # The same cut is the one that approves as many of the training rows.
        scores, count = np.sort(model.predict_score(train.X)), policy.decide(train.X).sum()
        plain = model.predict_score(test.X) > scores[-count - 1 :][:2].mean()
        return [float(np.mean(approved != test.y)) for approved in (policy.decide(test.X), plain)]

    rows, failures = [], []
    for name, kind in product(data.available(given.data), ("boosted", "logistic")):
        splits = range(1 if given.quick else 2)
        ours, plain = np.transpose([given.remember(errors, name, k, kind) for k in splits])
        excess = ours - plain
        means = f"{ours.mean():.4f}", f"{plain.mean():.4f}", f"{excess.mean():+.4f}"
        rows.append([name, kind, *means, f"{excess.min():+.4f} to {excess.max():+.4f}"])
        if excess.mean() > _MOST_SLACK:
            failures.append(f"{name}, {kind}: error {excess.mean():+.4f} with no binding target")
    header = ["data", "class", "policy", "the class's score", "difference", "in single splits"]
    return page.Section(page.table(header, rows), tuple(failures))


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


PARTS = {
    part.__name__: part
    for part in (exhaustive, speed, slack, peers, directions, confidence, rows_needed, batches)
}


def remembering(path: Path | None):
    """A way to call a function once for each key, so that a stopped benchmark can go on."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    known = dict(map(json.loads, lines))

    def remember(function, *key):
        if (name := repr((function.__name__, *key))) not in known:
            known[name] = function(*key)
            if path:
                with path.open("a") as file:
                    print(json.dumps([name, known[name]]), file=file)
        return known[name]

    return remember


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policies", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds COMPAS and German")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="keeps finished runs")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, help="for confidence")
    parser.add_argument("--notions", nargs="+", choices=policy_peers.ASKED, help="for peers")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated samples")
    parser.add_argument("--runs", type=int, default=400, help="simulated runs")
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"{min(unknown)!r} is not a part. Choose from {', '.join(PARTS)}.")
    failures, given.remember = [], remembering(given.cache)
    for part in given.parts or PARTS:
        section = PARTS[part](given)
        print(f"\n{part}, on {page.hardware()}:\n\n{section.markdown}", flush=True)
        failures += section.failures
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
