"""Policies against populations whose truth is known: confidence, rows needed, and batches.

Every sample has a seed of its own, so a longer benchmark begins with the runs of a shorter one.
"""

from functools import cache, partial
from itertools import product
from zlib import crc32

import numpy as np
from scipy.stats import binomtest

import fairfront as ff
from benchmarks import page
from benchmarks.policy_populations import SCENARIOS, TOO_SMALL, People, Scenario, borrowers

_RATIO, _CONFIDENCE = 0.8, 0.95
_FACTOR, _MOSTLY = 1.5, 0.8  # the rows needed must be within this factor, this often
_MOST_ROWS = 50_000  # a larger number of rows needed is not tried, and counts as wrong
_BATCHES, _BATCH_ROWS, _BATCH_SLACK = 20, 500, 0.02
# What each applicant may use on average. Approving the better half would pass all four.
_ALLOWED = {"amount": 1.4, "hours": 0.9, "north": 0.15, "review": 0.09}


def _rng(*keys) -> np.random.Generator:
    return np.random.default_rng(crc32(repr(keys).encode()))


@cache
def _everyone(name: str) -> People:
    return SCENARIOS[name].draw(SCENARIOS[name].population, _rng(name, "population"))


def true_ratio(name: str, seed: int, run: int) -> float | None:
    """The population's ratio under a policy from a fresh sample, or None if that is refused."""
    scenario = SCENARIOS[name]
    try:
        policy = scenario.solve(scenario.draw(scenario.rows, _rng(name, seed, run)))
    except ff.InfeasibleError:
        return None
    return _everyone(name).ratio(policy.decide(_everyone(name).X))


def confidence(given) -> page.Section:
    """How often the population's ratio falls short. A refusal is no success, so it is left out."""
    rows, failures = [], []
    for name in given.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        runs = max((8 if given.quick else given.runs) // scenario.rarity, 1)
        found = [given.remember(true_ratio, name, given.seed, run) for run in range(runs)]
        ratios = np.array([ratio for ratio in found if ratio is not None])
        row = [name, scenario.hypothesis, f"{scenario.rows:,}", runs, runs - len(ratios)]
        if not len(ratios):
            rows.append([*row, "", "", ""])
            failures.append(f"{name}: every run was refused")
            continue
        short = int(np.sum(ratios < _RATIO))
        low, high = binomtest(short, len(ratios)).proportion_ci()
        share = f"{short / len(ratios):.1%} ({low:.1%} to {high:.1%})"
        rows.append([*row, short, share, f"{ratios.mean():.3f}"])
        if low > 1 - _CONFIDENCE:
            failures.append(f"{name}: short in {short} of {len(ratios)} runs")
    header = ["scenario", "class", "rows", "runs", "refused", "short", "share (95% interval)"]
    return page.Section(page.table([*header, "mean ratio"], rows), tuple(failures))


def follow_advice(name: str, seed: int, run: int) -> dict:
    """Ask with too few rows, then with fresh samples around the number that the refusal gives."""
    scenario, rng = TOO_SMALL[name], _rng(name, "advice", seed, run)

    def ask(n: float) -> dict:
        try:
            scenario.solve(scenario.draw(round(n), rng))
        except ff.InfeasibleError as error:
            return {"refused": True, "said": error.message.fields.get("rows_needed")}
        return {"refused": False, "said": None}

    first = ask(scenario.rows)
    if not (said := first["said"]) or said > _MOST_ROWS:
        return first | {"accepted": [False] * 3}
    sizes = said / _FACTOR, said, said * _FACTOR
    return first | {"accepted": [not ask(n)["refused"] for n in sizes]}


def rows_needed(given) -> page.Section:
    """A number is right if two thirds of it are refused and one and a half times it accepted."""
    rows, failures, runs = [], [], 1 if given.quick else 10
    for name, scenario in TOO_SMALL.items():
        found = [given.remember(follow_advice, name, given.seed, run) for run in range(runs)]
        told = [run for run in found if run["said"]]
        said = [run["said"] for run in told]
        accepted = np.array([run["accepted"] for run in told], dtype=bool).reshape(-1, 3)
        right = int(np.sum(~accepted[:, 0] & accepted[:, 2]))
        refused = sum(run["refused"] for run in found)
        span = f"{min(said):,} to {max(said):,}" if said else ""
        counts = [*accepted.sum(axis=0), right]
        rows.append([name, scenario.rows, f"{refused} of {runs}", len(told), span, *counts])
        if right < _MOSTLY * refused:
            failures.append(f"{name}: {right} of {refused} refusals gave the right number of rows")
    header = ["scenario", "rows", "refused", "gave a number", "rows said", "accepted at ⅔ of it"]
    return page.Section(page.table([*header, "at it", "at 1.5 times", "right"], rows), (*failures,))


def _batch(policy: ff.Policy, people: People, scale: float) -> tuple[float, float, bool]:
    """The true ratio, the fullest limit's share used, and whether the count was exact."""
    limits = {name: scale * most * len(people.X) for name, most in _ALLOWED.items()}
    count = round(0.38 * scale * len(people.X))
    chosen = policy.select(people.X, count, limits)
    used = max(people.X[name][chosen].sum() / most for name, most in limits.items())
    return people.ratio(chosen), used, chosen.sum() == count


def batches(given) -> page.Section:
    """``select`` under the limits of training, and under limits and a count a third lower."""
    rows, failures, n = [], [], 4000
    past = borrowers(n, _rng("past", given.seed))
    limits = {name: (name, most * n) for name, most in _ALLOWED.items()}

    @cache
    def policy(kind: str) -> ff.Policy:
        people = past if kind == "around" else past._replace(X=past.X.drop(columns="chance"))
        return Scenario(borrowers, n, kind).solve(people, approval_rate=None, limits=limits)

    for kind, scale in product(("around", "boosted", "logistic"), (1, 2 / 3)):
        rngs = map(partial(_rng, "batch", given.seed), range(2 if given.quick else _BATCHES))
        found = [_batch(policy(kind), borrowers(_BATCH_ROWS, rng), scale) for rng in rngs]
        ratios, used, exact = np.transpose(found)
        broken = int(np.sum((used > 1 + 1e-12) | (exact == 0)))
        mean = f"{ratios.mean():.3f} ± {ratios.std(ddof=1) / np.sqrt(len(ratios)):.3f}"
        row = [kind, f"{scale:.0%}", f"{broken} of {len(found)}", f"{used.mean():.1%}", mean]
        rows.append([*row, f"{ratios.min():.2f}", int(np.sum(ratios < _RATIO))])
        if broken or ratios.mean() < _RATIO - _BATCH_SLACK:
            failures.append(f"{kind}, limits at {scale:.0%}: {broken} broken, mean ratio {mean}")
    header = ["class", "limits", "broken", "fullest limit", "mean true ratio", "lowest"]
    return page.Section(page.table([*header, "batches under 0.8"], rows), tuple(failures))
