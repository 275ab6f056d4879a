"""Every selection of a dozen rows, against a policy's value and its upper bound."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import fairfront as ff

_ROWS = 12


class Checked(NamedTuple):
    feasible: bool
    failures: tuple[str, ...]


def check(seed: int) -> Checked:
    rng = np.random.default_rng(seed)
    group, y = rng.permutation(_ROWS) < rng.integers(4, 7), rng.permutation(_ROWS) < _ROWS // 2
    noise = rng.normal(size=(2, _ROWS))
    X = pd.DataFrame({"proxy": 1.5 * group + noise[0], "s": expit(0.6 - 1.2 * group + noise[1])})
    rate, ratio = (None, 0.5, 0.25, 0.75)[seed % 4], rng.choice([0.6, 0.8, 0.9])
    options = {"hypothesis": ff.Around("s"), "approval_rate": rate}

    every = np.array(list(product([0, 1], repeat=_ROWS)), dtype=float)
    rates = np.array([every[:, group == g].mean(axis=1) for g in (False, True)])
    allowed = (rates.min(axis=0) >= ratio * rates.max(axis=0) - 1e-12) & every.any(axis=1)
    allowed &= rate is None or every.mean(axis=1) == rate
    worth = 2 * X["s"].to_numpy() - 1
    values = every @ worth / _ROWS

    # The family is given by the estimated contrasts, which every policy of these rows shares.
    inputs = ff.solve_policy(X, group, y, max_gap=1, **options).search.rule.inputs
    contrasts = inputs.features.transform(inputs.encoder.transform(X)).toarray()[:, 1:]
    members = _family(worth, contrasts, group, ratio, rate)
    in_family = np.array([row.tobytes() in members for row in every.astype(bool)])
    best = values[allowed & in_family].max(initial=-np.inf)
    try:
        policy = ff.solve_policy(X, group, y, min_ratio=ratio, **options)
    except ff.InfeasibleError:
        return Checked(False, (f"{seed}: a rule of the family is feasible",) * bool(best > -np.inf))
    failures = {
        "a selection beats the bound": values[allowed].max() > policy.upper_bound,
        "another rule of the family is best": abs(policy.value - best) > 1e-12,
        "the decisions have another value": abs(policy.decide(X) @ worth / _ROWS - best) > 1e-12,
    }
    return Checked(True, tuple(f"{seed}: {what}" for what, failed in failures.items() if failed))


def _family(worth, contrasts, group, ratio, rate) -> set[bytes]:
    """The selections at every multiplier, found between all the crossings of two rows or zero."""

    def select(scores):
        return scores > (0 if rate is None else np.sort(scores)[-1 - round(rate * _ROWS)])

    standing = [(select(worth)[group == g].mean(), worth[group == g].mean()) for g in (False, True)]
    high = int(standing[1] > standing[0])
    slope = ratio * contrasts[:, high] - contrasts[:, 1 - high]
    lines = [*zip(worth, slope, strict=True), (0, 0)]
    crossings = [(a - b) / (c - d) for (a, c), (b, d) in combinations(lines, 2)]
    edges = np.sort([0, *(t for t in crossings if t > 0)])
    between = [0, *(edges[1:] + edges[:-1]) / 2, 2 * edges[-1] + 1]
    return {select(worth - t * slope).tobytes() for t in between}
