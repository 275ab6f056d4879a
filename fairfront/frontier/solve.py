"""The two entry points: solve for one γ or one limit, or trace the whole frontier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from fairfront.data.passes import Job, running
from fairfront.data.sample import Sample, read_sample
from fairfront.errors import Note, check_whole, unusable
from fairfront.frontier.limit import read_choice
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import Frontier, Solution
from fairfront.frontier.rule import Point, read_gain
from fairfront.frontier.search import Certify, Trace, out_of_time, search
from fairfront.metrics.gaps import Gaps, read_notion, small_cell_notes
from fairfront.metrics.intervals import estimation_notes
from fairfront.metrics.losses import Loss, unscaled_scaling
from fairfront.models.base import Hypothesis, Problem, read_hypothesis
from fairfront.solvers.backend import Solvers, TimeLimitError
from fairfront.solvers.restrictions import GAP_LABEL

UserFunction = Callable[[float, float], float]
# Below this, tol² is smaller than the error of a solved loss.
_LEAST_TOL = 1e-5
_MAX_POINTS = 1000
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
    solvers: Solvers  # its clock started when the options were read
    continuous: bool = False

    @classmethod
    def read(
        cls,
        hypothesis: object,
        loss: object,
        notion: str | None,
        gain: str | None = None,
        scaling: UserFunction | None = None,
        tol: float = 1e-4,
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
        outcome: str = "binary",
    ) -> Self:
        family = read_hypothesis(hypothesis)
        chosen = family.read_loss(loss, outcome == "continuous")
        notion, continuous = read_notion(notion, outcome)
        read_gain(gain, single=True)
        if not (isinstance(tol, Real) and _LEAST_TOL <= tol <= 0.1):
            raise unusable("tol", tol, f"Pass a number from {_LEAST_TOL} to 0.1.")
        solvers = Solvers(solver, solver_options, time_limit)
        return cls(family, chosen, notion, gain, scaling, float(tol), solvers, continuous)

    def prepare(
        self, X: Any, A: Any, y: Any, sample_weight: Any, pos_label: Any, job: Job | None = None
    ) -> tuple[Sample, Setting]:
        """Read the data, and settle the options that depend on it: the gain and the scaling."""
        family = self.hypothesis.record()
        family = replace(family, bounded=family.bounded and not self.continuous)
        people = {"sample_weight": sample_weight, "pos_label": pos_label}
        people["continuous"] = self.continuous
        sample = read_sample(
            X, A, y, **people, use_group=family.use_group, unread=self.hypothesis.unread, job=job
        )
        sample = replace(sample, notes=(*sample.notes, *estimation_notes(sample.counts.attributes)))
        gaps = Gaps.checked(self.notion, sample.counts)
        gain = read_gain(self.gain, gaps.single)
        scaling = unscaled_scaling(self.loss, gaps.eta, self.scaling, sample.counts.unit)
        return sample, Setting(family, self.loss, gaps, gain, scaling, self.tol)


def solve_gamma_fair(
    X: Any,
    A: Any,
    y: Any,
    gamma: float | None = None,
    *,
    max_gap: float | None = None,
    max_loss_increase: float | None = None,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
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
        Labels with two values, or numbers if the outcome is continuous.
    gamma : float
        The exchange rate, from 0 to infinity. Smaller demands more fairness.
    max_gap : float
        In place of ``gamma``: the most accurate model whose absolute imbalance is at most this.
    max_loss_increase : float
        In place of ``gamma``: the least imbalanced model whose loss exceeds the most accurate
        one's by at most this. With either limit, the solution's ``gamma`` is the least at which
        the model is not disqualified, and the certificate is for that γ.
    hypothesis : str or hypothesis class
        "linear", "logistic", or any other class, such as ``Logistic(max_norm=1)``.
    loss : "squared", "log", SquaredLoss or LogLoss, optional
        By default log loss for the logistic class, and squared loss for the others.
    outcome : "binary" or "continuous"
        A continuous outcome is an amount, such as a wage. It takes squared loss, and ``Linear``,
        ``Boosted`` or ``Around``. Gaps are then in its units, and losses in their square.
    notion : str
        "equal_opportunity" (the default), "predictive_equality", "equalized_odds" or
        "demographic_parity". For a continuous outcome, name "demographic_parity", which compares
        mean predictions, or "mean_residual", which compares means of prediction less outcome.
    gain : "directed" or "absolute", optional
        By default directed for a single gap, and absolute for several.
    scaling : callable, optional
        Your own ``f(gamma, cost)``, which must not fall as either argument grows.
    sample_weight : shape (n,), optional
        A weight of 2 is the row twice, and 0 drops it.
    pos_label : optional
        The positive label. Needed unless the labels are 0/1, −1/+1 or booleans.
    tol : float
        The most by which any challenger may exceed the rule, in units of imbalance; for a
        continuous outcome, in its standard deviations.
    solver : str, optional
        Any installed cvxpy solver that can take the programs. The default is Clarabel, which also
        takes over any program that another solver gets wrong, with a note.
    solver_options : dict, optional
        That solver's own settings.
    time_limit : float, optional
        Seconds for the whole call. Past them, a ``SolverError`` says how far the search got. The
        clock is read between steps, so a long one, such as fitting trees, can overrun it.
    progress : bool, optional
        By default a bar appears only at a terminal, during long work.

    Returns
    -------
    Solution

    Raises
    ------
    InputError, InfeasibleError, SolverError
    """
    choice = read_choice(gamma, max_gap, max_loss_increase)
    options = Options.read(
        hypothesis, loss, notion, gain, scaling, tol, solver, solver_options, time_limit, outcome
    )
    with running(progress) as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label, job)
        goal = Certify((setting.question(choice),))
        frontier = explore(options, sample, setting, goal, job)
        return frontier.select(gamma, max_gap=max_gap, max_loss_increase=max_loss_increase)


def trace_frontier(
    X: Any,
    A: Any,
    y: Any,
    n_points: int | None = None,
    *,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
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
    if n_points is not None:
        remedy = f"Pass a whole number from 2 to {_MAX_POINTS:,}."
        check_whole("n_points", n_points, remedy, 2, _MAX_POINTS)
    options = Options.read(
        hypothesis, loss, notion, gain, scaling, tol, solver, solver_options, time_limit, outcome
    )
    with running(progress, n_points, "points") as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label, job)
        goal = Trace(setting.scaling, setting.directed, n_points)
        return explore(options, sample, setting, goal, job)


def explore(
    options: Options, sample: Sample, setting: Setting, goal: Certify | Trace, job: Job
) -> Frontier:
    """Search the class until the goal is met, and gather the points in the user's units."""
    solvers = options.solvers.fresh()
    problem = Problem(sample, setting.gaps, options.loss, solvers, options.tol, job)
    try:
        solvers.check_time()
        oracle = options.hypothesis.start(problem)
    except TimeLimitError as error:
        raise out_of_time(error, None) from error
    explorer = search(oracle, goal, options.tol, job.tick, solvers.check_time)
    scale, unit = setting.loss_unit, setting.unit
    points = []
    for point in explorer.points:
        shown = point.prices if options.hypothesis.shows_prices else {}
        prices = {name: scale * price for name, price in shown.items() if name != GAP_LABEL}
        multiplier = scale / unit * float(point.prices.get(GAP_LABEL, point.multiplier))
        figures = scale * point.loss, unit * point.imbalance, multiplier
        points.append(FrontierPoint(*figures, point.model, prices, point.figures))
    unfairness, _ = explorer.curve.unfairness(0, setting.scaling, setting.directed)
    failures = [(t.in_units(unit, scale), why) for t, why in explorer.failures.items()]
    notes = (
        *small_cell_notes(setting.gaps),
        *sample.notes,
        *points[0].model.inputs.features.notes,
        *oracle.notes,
        *(Note.warning("failed_point", _FAILED, target=str(t), why=why) for t, why in failures),
    )
    setting = replace(setting, gaps=oracle.gaps)
    own_score = Point(*oracle.own_score) if oracle.own_score else None
    radius = (oracle.restrictions.radius or None) if oracle.restrictions else None
    return Frontier(tuple(points), unfairness, notes, setting, explorer.curve, own_score, radius)
