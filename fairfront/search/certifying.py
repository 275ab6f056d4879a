"""Solve just the points that decide each γ."""

from typing import NamedTuple

import numpy as np

from fairfront.disqualification.certificate import PASSING, fair_limit, loosest, violation
from fairfront.disqualification.rule import Point, Rule
from fairfront.errors import SolverError
from fairfront.messages import Option
from fairfront.search.explorer import SAME_IMBALANCE, Explorer
from fairfront.search.local_optima import (
    MAX_RANDOM_STARTS,
    is_proved,
    prove,
    restart,
    restart_at_random,
)
from fairfront.search.tracing import find_peak

_MAX_STEPS = 400
_MAX_HALVINGS = 14  # which take a distance of 1 to under the default tol
# Distances under the fair limit, in units of tol.
_CLOSE, _PROMISED = 0.5, 2  # where a choice needs no better, and the most that the docs allow
_CANDIDATES = (0.2, 0.4, 1.5)  # two tries that are close, then one that keeps the promise


class Certify(NamedTuple):
    rules: tuple[Rule, ...]
    choices_only: bool = False  # skips the effective unfairness and global proofs of local optima


def certify(explorer: Explorer, goal: Certify) -> None:
    """Make the scan's choice hold to within ``tol`` for each rule, or raise ``SolverError``."""
    for rule in goal.rules:
        if not goal.choices_only:
            find_peak(explorer, rule.scaling, rule.directed)
        _close_in(explorer, rule)
        if is_proved(explorer, rule):
            continue
        for _ in range(MAX_RANDOM_STARTS):
            if not restart_at_random(explorer, rule.directed):
                break
            _close_in(explorer, rule)
        while restart(explorer, explorer.new_deciders(rule)):
            _close_in(explorer, rule)
        if explorer.oracle.lower_bounds and not goal.choices_only:
            prove(explorer, explorer.oracle.lower_bounds, rule)
            _close_in(explorer, rule)


def _close_in(explorer: Explorer, rule: Rule) -> None:
    """Witnesses lower the limit on a fair imbalance, and the floor clears the point under it."""
    tol = explorer.tol
    for _ in range(_MAX_STEPS):
        curve, (k, choice) = explorer.curve, explorer.choice(rule)
        limit = fair_limit(curve, rule, curve.floor, tol)
        if k is None or choice.imbalance < limit - _CLOSE * tol:
            # Challenge the best that could still be fair before spending a solve on it.
            best = Point(float(curve.floor(np.array([limit]))[0]), limit)
            loose = loosest(curve, best, rule, curve.floor)
            if loose.size > _CLOSE * tol and explorer.visit(loose.imbalance):
                continue
            if any(explorer.visit(limit - under * tol) for under in _CANDIDATES):
                continue
            if k is None:
                break
        loose = loosest(curve, choice, rule, curve.floor)
        if loose.size <= PASSING * tol:
            loose = violation(curve, choice, rule, curve.floor, tol)
            as_promised = choice.imbalance >= limit - _PROMISED * tol or not curve.optima_are_global
            if loose.size <= tol and as_promised:
                return
        # If the loosest place has been tried, move from it towards the points on either side.
        away = curve.imbalance - loose.imbalance
        above = away[away > SAME_IMBALANCE].min(initial=choice.imbalance - loose.imbalance)
        sides = [above, *away[away < -SAME_IMBALANCE][:1]]
        steps = (side * (1 - 0.5**n) for n in range(_MAX_HALVINGS) for side in sides)
        if not any(explorer.visit(float(loose.imbalance + step)) for step in steps):
            break
    raise SolverError(
        "No model could be certified to within {tol}. Raise it, or change γ a little."
        + " The last failure: {why}" * bool(explorer.failures),
        tol=Option("tol", tol),
        why=next(reversed(explorer.failures.values()), None),
    )
