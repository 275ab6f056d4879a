"""The two entry points: solve for one γ, or trace the whole frontier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from fairfront.data.column_roles import group_notes
from fairfront.data.groups import GroupProbabilities
from fairfront.data.passes import Job, running
from fairfront.data.sample import Sample, read_sample
from fairfront.errors import Note, unusable
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import Frontier, Solution
from fairfront.frontier.rule import Point, read_gain, read_gamma
from fairfront.frontier.search import Certify, Trace, search
from fairfront.metrics.gaps import Gaps, check_notion, small_cell_notes
from fairfront.metrics.losses import Loss, unscaled_scaling
from fairfront.models.base import Hypothesis, Problem, read_hypothesis
from fairfront.solvers.backend import Solvers, read_solver

UserFunction = Callable[[float, float], float]
# Below this, tol² is smaller than the error of a solved loss.
_LEAST_TOL = 1e-5
_MAX_POINTS = 1000
_ESTIMATED = Note(
    "estimated_groups_in_fit",
    "Groups are given as probabilities. The gap and the certificate are about the weighted groups, "
    "and the gap between the true groups may be larger.",
)
_FAILED = "The point for {target} failed and is left out. {why}"


@dataclass(frozen=True)
class Options:
    """The options that the jobs share, checked as far as they can be without the data."""

    hypothesis: Hypothesis
    loss: Loss
    notion: str
    gain: str | None
    scaling: UserFunction | None
    tol: float
    solver: str | None

    @classmethod
    def read(
        cls,
        hypothesis: object,
        loss: object,
        notion: str,
        gain: str | None = None,
        scaling: UserFunction | None = None,
        tol: float = 1e-4,
        solver: object = None,
    ) -> Self:
        family = read_hypothesis(hypothesis)
        chosen = family.read_loss(loss)
        check_notion(notion)
        read_gain(gain, single=True)
        if not (isinstance(tol, Real) and _LEAST_TOL <= tol <= 0.1):
            raise unusable("tol", tol, f"Pass a number from {_LEAST_TOL} to 0.1.")
        return cls(family, chosen, notion, gain, scaling, float(tol), read_solver(solver))

    def prepare(
        self, X: Any, A: Any, y: Any, sample_weight: Any, pos_label: Any, job: Job | None = None
    ) -> tuple[Sample, Setting]:
        """Read the data, and settle the options that depend on it: the gain and the scaling."""
        family = self.hypothesis.record()
        use_group = family.use_group
        sample = read_sample(
            X, A, y, sample_weight=sample_weight, pos_label=pos_label, use_group=use_group, job=job
        )
        if isinstance(A, GroupProbabilities):
            sample = replace(sample, notes=(*sample.notes, _ESTIMATED))
        gaps = Gaps.checked(self.notion, sample.counts)
        gain = read_gain(self.gain, gaps.single)
        scaling = unscaled_scaling(self.loss, gaps.eta, self.scaling)
        return sample, Setting(family, self.loss, gaps, gain, scaling, self.tol)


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
    with running(progress) as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label, job)
        goal = Certify((setting.rule(gamma),))
        return explore(options, sample, setting, goal, job).select(gamma)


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
    usable = n_points is None or (isinstance(n_points, Integral) and 2 <= n_points <= _MAX_POINTS)
    if not usable:
        raise unusable("n_points", n_points, f"Pass a whole number from 2 to {_MAX_POINTS:,}.")
    options = Options.read(hypothesis, loss, notion, gain, scaling, tol, solver)
    with running(progress, n_points, "points") as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label, job)
        goal = Trace(setting.scaling, setting.directed, n_points)
        return explore(options, sample, setting, goal, job)


def explore(
    options: Options, sample: Sample, setting: Setting, goal: Certify | Trace, job: Job
) -> Frontier:
    """Search the class until the goal is met, and gather the points in the user's units of loss."""
    problem = Problem(sample, setting.gaps, options.loss, Solvers(options.solver), options.tol, job)
    oracle = options.hypothesis.start(problem)
    explorer = search(oracle, goal, options.tol, job.tick)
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
        for point in explorer.points
    )
    unfairness, _ = explorer.curve.unfairness(0, setting.scaling, setting.directed)
    failures = explorer.failures.items()
    notes = (
        *small_cell_notes(setting.gaps),
        *sample.notes,
        *group_notes(sample),
        *points[0].model.inputs.features.notes,
        *oracle.notes,
        *(Note.warning("failed_point", _FAILED, target=str(t), why=why) for t, why in failures),
    )
    setting = replace(setting, gaps=oracle.gaps)
    own_score = Point(*oracle.own_score) if oracle.own_score else None
    radius = oracle.restrictions.radius if oracle.restrictions else 0.0
    return Frontier(points, unfairness, notes, setting, explorer.curve, own_score, radius or None)
