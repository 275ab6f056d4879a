"""Solve for one γ, or trace the whole frontier."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

from fairfront.data.recodings import group_notes
from fairfront.data.sample import Sample
from fairfront.data.storing import storing
from fairfront.data.threads import threads_over_parts
from fairfront.disqualification.rule import read_gamma
from fairfront.errors import unusable
from fairfront.hypotheses.base import Hypothesis, Problem
from fairfront.jobs.options import Options, UserFunction
from fairfront.measures.losses import Loss
from fairfront.programs.solvers import Solvers
from fairfront.results import summaries
from fairfront.results.frontier import Frontier, FrontierDetails, Solution
from fairfront.results.points import FrontierPoint, Setting
from fairfront.search.certifying import Certify
from fairfront.search.loop import search
from fairfront.search.progress import counting
from fairfront.search.tracing import Trace

_MAX_POINTS = 1000


def solve_gamma_fair(
    X: Any,
    A: Any,
    y: Any,
    gamma: float,
    *,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the most accurate model in a class that no member of the class disqualifies.

    ``h'`` disqualifies ``h`` when ``I(h) − I(h') > f_γ(max(L(h') − L(h), 0))``, for the mean loss
    ``L`` and the imbalance ``I``: the gap between the groups' mean scores.

    Parameters
    ----------
    X : array, sparse array or table, shape (n, n_columns)
        Features. A table may hold text, categories, booleans and missing values.
    A : shape (n,) or (n, k), or GroupProbabilities
        Each row's group. Several columns give their intersections.
    y : shape (n,)
        Labels with two values.
    gamma : float
        The exchange rate, from 0 to infinity. Smaller demands more fairness.
    hypothesis : str or hypothesis class
        "linear", "logistic", or any other class, such as ``Logistic(max_norm=1)``.
    loss : "squared", "log", SquaredLoss or LogLoss, optional
        By default log loss for the logistic class, and squared loss for the others.
    notion : str
        "equal_opportunity", "predictive_equality", "equalized_odds" or "demographic_parity".
    gain : "directed" or "absolute", optional
        By default directed for a single gap, and absolute for several.
    scaling : callable, optional
        Your own ``f(gamma, cost)``, which must not fall as either argument grows.
    sample_weight : shape (n,), optional
        A weight of 2 is the row twice, and 0 drops it.
    pos_label : optional
        The positive label. Needed unless the labels are 0/1, −1/+1 or booleans.
    tol : float
        The most by which any challenger may exceed the rule, in units of imbalance.
    solver : "CLARABEL", "OSQP" or "ECOS", optional
        Clarabel takes over any program that the chosen solver gets wrong, with a note.
    progress : bool, optional
        By default a bar appears only at a terminal, during long work.

    Returns
    -------
    Solution

    Raises
    ------
    InputError, InfeasibleError, SolverError
    """
    gamma = read_gamma(gamma)
    options = Options.read(hypothesis, loss, notion, gain, scaling, tol, solver)
    with counting(progress, None, "points") as tick, threads_over_parts(), storing():
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        goal = Certify((setting.rule(gamma),))
        return explore(options, sample, setting, goal, tick).select(gamma)


def trace_frontier(
    X: Any,
    A: Any,
    y: Any,
    n_points: int | None = None,
    *,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    progress: bool | None = None,
) -> Frontier:
    """Trace ``F(t) = min {L(h) : I(h) ≤ t}``, to look at or to select from for many γ.

    Parameters
    ----------
    n_points : int, optional
        How many points, from 2 to 1,000; fewer come back only if the frontier is too short for
        them. By default 25 lie between the most accurate model and balance, and up to 35 more go
        where the bounds are loosest.

    The other parameters are those of :func:`solve_gamma_fair`.

    Returns
    -------
    Frontier
    """
    if n_points is not None and not (
        isinstance(n_points, Integral) and 2 <= n_points <= _MAX_POINTS
    ):
        raise unusable("n_points", n_points, f"Pass a whole number from 2 to {_MAX_POINTS:,}.")
    options = Options.read(hypothesis, loss, notion, gain, scaling, tol, solver)
    with counting(progress, n_points, "points") as tick, threads_over_parts(), storing():
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        goal = Trace(setting.scaling, setting.gain == "directed", n_points)
        return explore(options, sample, setting, goal, tick)


def explore(
    options: Options,
    sample: Sample,
    setting: Setting,
    goal: Certify | Trace,
    tick: Callable[[], object],
) -> Frontier:
    """Run a search over the class's programs, and gather its points."""
    problem = Problem(
        sample, setting.gaps, options.loss, Solvers(options.solver), options.tol, tick
    )
    oracle = options.hypothesis.start(problem)
    found = search(oracle, goal, options.tol, tick)
    scale = options.loss.scale
    points = tuple(
        FrontierPoint(
            scale * point.loss,
            point.imbalance,
            scale * point.multiplier,
            point.model,
            options.hypothesis.shadow_prices({name: scale * p for name, p in point.prices.items()}),
            point.figures,
        )
        for point in found.points
    )
    unfairness, _ = found.curve.unfairness(0, setting.scaling, setting.gain == "directed")
    notes = (
        *summaries.small_cell_notes(setting.gaps),
        *sample.notes,
        *group_notes(sample),
        *points[0].model.inputs.features.notes,
        *oracle.notes,
        *(summaries.failed_point(*failure) for failure in found.failures.items()),
    )
    kept = FrontierDetails(replace(setting, gaps=oracle.gaps), found.curve)
    return Frontier(points, unfairness, notes, kept)
