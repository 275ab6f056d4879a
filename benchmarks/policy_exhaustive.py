"""Every selection of a dozen rows, against a policy's figures and its upper bound."""

from itertools import product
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
    options |= {"confidence": None, "min_group_size": 0}

    every = np.array(list(product([0, 1], repeat=_ROWS)), dtype=float)
    rates = np.array([every[:, group == g].mean(axis=1) for g in (False, True)])
    allowed = (rates.min(axis=0) >= ratio * rates.max(axis=0) - 1e-12) & every.any(axis=1)
    allowed &= rate is None or every.mean(axis=1) == rate
    worth = 2 * X["s"].to_numpy() - 1
    values = every @ worth / _ROWS

    # Ranking by the score alone is always allowed.
    lowest = np.where(every > 0, worth, np.inf).min(axis=1)
    by_score = lowest > np.where(every > 0, -np.inf, worth).max(axis=1)
    plain = values[allowed & by_score].max(initial=-np.inf)
    try:
        policy = ff.solve_policy(X, group, y, min_ratio=ratio, **options)
    except ff.InfeasibleError:
        # With no approval rate, a policy is refused if no approval pays.
        missed = plain > -np.inf and (rate is not None or worth.max() > 0)
        return Checked(False, (f"{seed}: a cut of the score is feasible",) if missed else ())
    decided = (every == policy.decide(X)).all(axis=1)
    failures = {
        "a selection beats the bound": values[allowed].max() > policy.upper_bound + 1e-9,
        "a cut of the score is better": plain > policy.value + 1e-12,
        "the decisions miss the target or the rate": not allowed[decided].all(),
        "the decisions have another value": abs(values[decided][0] - policy.value) > 1e-12,
    }
    return Checked(True, tuple(f"{seed}: {what}" for what, failed in failures.items() if failed))
