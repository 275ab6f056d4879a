"""Choose which rule on the path to deploy, or explain why none will do.

There is one way to choose for each kind of target: ``best_within`` a limit, ``best_fair`` for γ,
and ``last_shown`` for a limit with confidence. A rule's rates are a table of strata by groups.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from fairfront.errors import InfeasibleError, Option
from fairfront.frontier.rule import Rule
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Means
from fairfront.policy.terms import Parity, widest_gap

# The rows that are said to be needed would show the limit about this often.
_POWER = 0.8


def best_within(
    parity: Parity, rates: Floats, merits: Sequence[tuple[float, float]], gaps: Gaps
) -> int:
    """The baseline if it is within the limit, and otherwise the best rule that is."""
    meeting = [k for k, table in enumerate(rates) if parity.holds(table)]
    if not meeting:
        raise unreachable(parity, rates, gaps)
    return 0 if meeting[0] == 0 else max(meeting, key=merits.__getitem__)


def unreachable(parity: Parity, rates: Floats, gaps: Gaps) -> InfeasibleError:
    """The error for a target that no rule meets, with the best that can be reached."""
    if not rates[0].any():
        return InfeasibleError(
            "Even with no target the best rule approves nobody, and none on its path meets "
            "{target}. Check that {payoffs} make some approvals pay, that {approval_rate} or "
            "{budget} has room for some, and that the scores are not all tied.",
            target=_target(parity),
        )
    fairest = min(rates, key=parity.unfairness)
    least, (high, low) = parity.unfairness(fairest), gaps.widest(fairest.ravel())
    return InfeasibleError(
        "No group-blind rule on this class's path meets {target} under these terms. The best "
        "reachable is {shown:g}, with {low} furthest below {high}. Ask for that, merge small "
        "groups, or loosen the terms, the class's limits or the choice of features.",
        low=gaps.describe(low),
        high=gaps.describe(high),
        target=_target(parity),
        best=1 - least if parity.relative else least,
        # Rounded to the side that can be reached.
        shown=abs(parity.relative - math.ceil(least * 1e4 - 1e-9) / 1e4),
    )


def best_fair(rule: Rule, rates: Floats, values: Floats) -> int:
    """The most valuable rule that no other on the path disqualifies. Lost value is the cost."""
    gaps = np.array([widest_gap(table) for table in rates])
    order: list[int] = np.argsort(-values, kind="stable").tolist()
    return next(k for k in order if rule.margins(-values[k], gaps[k], -values, gaps).max() <= 0)


def last_shown(
    parity: Parity,
    confidence: float,
    traced: Floats,
    gaps: Gaps,
    means: Callable[[int], Means],
    n_rows: int,
) -> int:
    """Walk from a fair rule towards the baseline while held-out rows show that the limit holds.

    The order is fixed by the ``traced`` rates, before those rows are seen, and the walk stops at
    the first failure. So the probability of passing any rule that breaks the limit is at most that
    of passing the first such rule: ``1 − confidence``. ``means`` gives a rule's held-out rates.
    """
    rows = gaps.rows
    expected = [_expected_slack(parity, table, rows, confidence) for table in traced]
    shown = None
    for k in range(int(np.argmax(expected)), -1, -1):
        if not parity.least_slack(means(k), gaps.n_groups, confidence) >= 0:
            break
        shown = k
    if shown is not None:
        return shown
    # Blame the target if more rows would not help, and otherwise the number of rows.
    rows = means(0).effective_rows
    # With more rows, each gap could be narrower by what one row now accounts for.
    one_row = 1 / rows.reshape(traced[-1].shape)
    fairest = np.minimum(traced[-1] + one_row, traced[-1].max(axis=1, keepdims=True))
    if not parity.holds(fairest):
        raise unreachable(parity, traced, gaps)
    raise too_few_rows(parity, confidence, fairest, rows, n_rows)


def too_few_rows(
    parity: Parity, confidence: float, rates: Floats, rows: Floats, n_rows: int
) -> InfeasibleError:
    """The error that says about how many rows, in place of ``n_rows``, would show the target.

    ``rates`` are the fairest rule's, and ``rows`` the effective held-out rows behind each.
    """
    # Every ordered pair of groups must pass, so they share the probability of failing.
    pairs = rates.size * (rates.shape[1] - 1)
    level = float(ndtr(ndtri(confidence) + ndtri(1 - (1 - _POWER) / pairs)))
    factors = 1.1 ** np.arange(4, 150)
    enough = (f for f in factors if _expected_slack(parity, rates, f * rows, level) >= 0)
    if (factor := next(enough, None)) is None:
        return InfeasibleError(
            "No number of rows could show {target} at {confidence}, since the fairest rule has no "
            "room to spare. Ask for less.",
            target=_target(parity),
            confidence=Option("confidence", confidence),
        )
    return InfeasibleError(
        "{n_rows:,} rows are too few to show {target} on new people at {level}. About "
        "{rows_needed:,} are needed, with the groups in the same shares. Add rows, merge small "
        "groups, ask for less, or leave out {confidence} to meet the target on these rows only.",
        n_rows=n_rows,
        rows_needed=int(float(f"{factor * n_rows:.2g}")),
        target=_target(parity),
        level=Option("confidence", confidence),
    )


def assured(means: Means, n_groups: int) -> tuple[float, float]:
    """One-sided 95% bounds for a fixed rule on new people: the least ratio, and the largest gap."""
    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        holds = Parity.of_ratio(middle).least_slack(means, n_groups, 0.95) >= 0
        low, high = (middle, high) if holds else (low, middle)
    return low, -Parity().least_slack(means, n_groups, 0.95)


def _expected_slack(parity: Parity, rates: Floats, rows: Floats, confidence: float) -> float:
    """The confidence bound on the slack if independent rows showed exactly these rates."""
    flat = np.clip(rates.ravel(), 0, 1)
    means = Means(flat, np.diag(flat * (1 - flat) / rows), rows)
    return parity.least_slack(means, rates.shape[1], confidence)


def _target(parity: Parity) -> Option:
    return Option("min_ratio", parity.ratio) if parity.relative else Option("max_gap", parity.gap)
