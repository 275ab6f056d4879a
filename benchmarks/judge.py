"""Put fairfront's answers to one problem before the exhaustive search."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

import fairfront as ff
from benchmarks.definition import ZERO, Cells, Definition
from benchmarks.exhaustive import Family, Models, boosted_limits, family, join, search
from benchmarks.problems import Problem
from fairfront.data.sample import read_sample

GAMMAS = (0.002, 0.02, 0.1, 0.4)
POINT_COUNTS = (4, 8, 16, 32)
TARGET = 1e-6  # the most by which a grid model may beat a frontier point, in loss
TOL = 1e-4  # fairfront's default
_ROUNDING = 1e-9
_BOUND_SLACK = 1e-6  # how far a returned model may lie outside its class


class Finding(NamedTuple):
    """Something wrong. It is ``promised`` unless fairfront claimed only a local optimum."""

    check: str
    size: float
    where: str
    promised: bool = True


class Choice(NamedTuple):
    """One answer of ``solve_gamma_fair``, less the most accurate grid model that is fair."""

    gain: str
    gamma: float
    regret: float
    distance: float  # in absolute imbalance


@dataclass
class Answers:
    frontier: ff.Frontier | None = None
    solved: dict[tuple[str, float], ff.Solution] = field(default_factory=dict)
    selected: dict[tuple[str, float], ff.Solution] = field(default_factory=dict)
    coarse: dict[int, ff.Frontier] = field(default_factory=dict)
    errors: list[Finding] = field(default_factory=list)


@dataclass
class Verdict:
    problem: Problem
    findings: list[Finding]
    errors: np.ndarray = field(default_factory=lambda: np.zeros(0))  # each point less the grid
    choices: list[Choice] = field(default_factory=list)
    scopes: list[str] = field(default_factory=list)
    by_count: dict[int, tuple[float, float]] = field(default_factory=dict)
    balanced: int = 0  # global certificates whose bound on violations holds by definition
    nonconvex: bool = False
    traced: Models | None = None
    grid: Models | None = None


def judge(problem: Problem, gammas=GAMMAS, counts=()) -> Verdict:
    return examine(problem, ask(problem, gammas, counts))


def ask(problem: Problem, gammas=GAMMAS, counts=()) -> Answers:
    """Trace the frontier, and solve for each gain and γ, with fairfront's defaults."""
    answers = Answers()

    def attempt(where: str, job, *more, **options):
        try:
            result = job(problem.X, problem.A, problem.y, *more, **problem.options, **options)
        except ff.SolverError as error:
            answers.errors.append(Finding("solver error", np.nan, f"{where}: {error}"))
            return None
        for note in result.notes:
            if "failed and is left out" in note:
                answers.errors.append(Finding("failed point", np.nan, f"{where}: {note}", False))
        return result

    answers.frontier = attempt("trace", ff.trace_frontier)
    single = Cells.count(problem.X, *problem.people).single
    for gain in ("directed", "absolute") if single else ("absolute",):
        for gamma in gammas:
            if solution := attempt(f"{gain} γ={gamma}", ff.solve_gamma_fair, gamma, gain=gain):
                answers.solved[gain, gamma] = solution
            if answers.frontier:
                answers.selected[gain, gamma] = answers.frontier.select(gamma, gain=gain)
    for count in counts:
        if frontier := attempt(f"{count} points", ff.trace_frontier, count, gain="absolute"):
            answers.coarse[count] = frontier
    return answers


def examine(problem: Problem, answers: Answers) -> Verdict:
    verdict = Verdict(problem, list(answers.errors))
    solutions = list(answers.solved.values())
    frontier = answers.frontier or next((s.frontier for s in solutions), None)
    if frontier is None:
        return verdict
    members = _oriented_family(problem, frontier.baseline)
    traced = _remeasure(members, frontier.points, verdict, "trace")
    # The grid is told where to look closely, and never which models were found there.
    near = [s.imbalance + step for s in solutions for step in (0, 2.5 * TOL)]
    grid = search(members, np.concatenate([traced.imbalance, near]))
    verdict.traced, verdict.grid = traced, grid
    _check_frontier(members, frontier, traced, grid, verdict)
    if (wrong := abs(frontier.eta / members.cells.eta - 1)) > _ROUNDING:
        verdict.findings.append(Finding("misreported", wrong, "η"))
    rate = (1 if members.log_loss else 2) / members.cells.eta
    for job, results in (("solve", answers.solved), ("select", answers.selected)):
        for (gain, gamma), solution in results.items():
            rule, where = Definition(gamma, rate, gain == "directed"), f"{job} {gain} γ={gamma}"
            own = traced
            if job == "solve":
                own = _remeasure(members, solution.frontier.points, verdict, where)
            # A finite grid may lack the one witness against a model, so fairfront's challenge too.
            rivals = join(grid._replace(theta=grid.theta[:0]), own)
            _check_certificate(solution, rule, grid, rivals, verdict, where)
            if job == "solve":
                _check_choice(solution, rule, grid, rivals, verdict, where)
                _check_floor(solution, grid, verdict, where)
    verdict.by_count = _coarse_errors(answers.coarse, grid)
    verdict.nonconvex = members.logistic and _dent(grid) > 1e-3
    return verdict


def _oriented_family(problem: Problem, baseline) -> Family:
    """The problem's class, signed as fairfront signs it: the baseline's gap is not negative."""
    group = problem.A if problem.kind == "tabular" else None
    cells = Cells.count(_columns(problem, baseline.model), *problem.people, group)
    members = family(problem.kind, cells, len(problem.y))
    if members.measure(_values(problem.kind, cells, [baseline.model]))[1][0] < 0:
        return replace(members, cells=replace(cells, contrasts=-cells.contrasts))
    return members


def _columns(problem: Problem, model) -> np.ndarray:
    """What the class is linear in. Learnt columns and caps define it, so are taken as given."""
    features = model.inputs.features
    if problem.kind == "boosted":
        sample = read_sample(problem.X, problem.A, problem.y, sample_weight=problem.weight)
        return np.vstack([b.X.toarray() for b in features.transform_training(sample).blocks()])
    if problem.kind == "around":
        s, caps = problem.X[:, 0], features.winsoriser
        x = np.column_stack([np.log(s / (1 - s)), problem.X[:, 1:]])
        return np.column_stack([s, x.clip(caps.low, caps.high)])
    return problem.X


def _values(kind: str, cells: Cells, models: list) -> np.ndarray:
    """What the family's design would give for these models, by cell and model."""
    if kind == "tabular":
        return np.column_stack([m.predict_score(cells.X, cells.group) for m in models])
    X = cells.X[:, 1:] if kind == "around" else cells.X
    return X @ np.array([m.coef for m in models]).T + [m.intercept for m in models]


def _remeasure(members: Family, points, verdict: Verdict, where: str) -> Models:
    """The points' figures from their models, which must be in the class and as reported."""
    cells, kind, models = members.cells, verdict.problem.kind, [p.model for p in points]
    values, outside = _values(kind, cells, models), 0.0
    if kind in ("linear", "tabular", "mixture", "boosted"):
        outside, values = max(-values.min(), values.max() - 1), np.clip(values, 0, 1)
    if kind == "around":
        s = cells.X[:, :1]
        outside = np.maximum(values * s, values * (s - 1)).max() - 1
    if kind == "mixture":
        coef, intercept = np.array([m.coef for m in models]), [m.intercept for m in models]
        outside = max(-coef.min(), *np.abs(coef.sum(axis=1) - 1), *np.abs(intercept))
    if kind == "boosted":
        coef = np.array([m.coef for m in models])
        low, high = boosted_limits(len(verdict.problem.y), coef.shape[1])
        outside = max(outside, np.max(low - coef), np.max(coef - high))
    if outside > _BOUND_SLACK:
        verdict.findings.append(Finding("outside the class", outside, where))
    measured = np.array(members.measure(values))
    stated = np.array([(p.loss, p.imbalance) for p in points]).T
    if not (wrong := np.max(np.abs(stated - measured) / np.maximum(1, np.abs(measured)))) <= 1e-8:
        verdict.findings.append(Finding("misreported", wrong, where))
    return Models(np.zeros((0, len(points))), *measured)


def _check_frontier(members: Family, frontier, traced: Models, grid: Models, verdict) -> None:
    # The first point claims to be the most accurate at any imbalance.
    least = grid.least_loss(np.append(np.inf, traced.imbalance[1:]))
    # Unbounded scores go as far as losses of thousands, where only relative error has meaning.
    verdict.errors = (traced.loss - least) / np.maximum(traced.loss, 1)
    for point, error in zip(frontier.points, verdict.errors, strict=True):
        if error > TARGET:
            mild = point.multiplier <= members.cells.convex_to
            convex = not members.logistic or (members.log_loss and mild)
            side = "frontier past zero" if point.imbalance < -ZERO else "frontier"
            verdict.findings.append(Finding(side, error, f"I={point.imbalance:.6g}", convex))


def _check_choice(solution, rule, grid: Models, rivals: Models, verdict, where: str) -> None:
    if solution.certificate.max_violation > TOL:
        verdict.findings.append(Finding("over tol", solution.certificate.max_violation, where))
    k = rule.most_accurate_fair(grid.loss, grid.imbalance, rivals.loss, rivals.imbalance)
    regret = np.nan if k is None else solution.loss - grid.loss[k]
    distance = np.nan if k is None else abs(solution.imbalance) - abs(grid.imbalance[k])
    gain = "directed" if rule.directed else "absolute"
    verdict.choices.append(Choice(gain, rule.gamma, regret, distance))


def _check_floor(solution, grid: Models, verdict, where: str) -> None:
    """A false bound rarely shows in the certificate, so test the bound that it is drawn from."""
    # A gap of zero has no sign, so two searches need not agree on one.
    if solution.baseline.imbalance > TOL:
        floor = solution.frontier.curve.proved_floor(grid.imbalance + _ROUNDING)
        if (under := np.max((floor - grid.loss) / np.maximum(grid.loss, 1))) > TARGET:
            verdict.findings.append(Finding("floor", under, where))


def _check_certificate(solution, rule, grid: Models, rivals: Models, verdict, where: str) -> None:
    certificate = solution.certificate
    proved = certificate.scope == "global"
    verdict.scopes.append(certificate.scope)
    verdict.balanced += proved and abs(solution.imbalance) <= ZERO
    excess = rule.excess(solution.loss, solution.imbalance, rivals.loss, rivals.imbalance).max()
    for check, promised in (("max_violation", proved), ("global_violation", True)):
        if not excess <= (bound := getattr(certificate, check)) + _ROUNDING:
            verdict.findings.append(Finding(check, excess - bound, where, promised))
    floor = solution.loss - certificate.loss_gap
    better = grid.take(grid.loss < floor - _ROUNDING)
    k = rule.most_accurate_fair(better.loss, better.imbalance, rivals.loss, rivals.imbalance)
    if k is not None:
        verdict.findings.append(Finding("loss_gap", floor - better.loss[k], where, proved))


def _coarse_errors(frontiers: dict, grid: Models) -> dict[int, tuple[float, float]]:
    """The worst error between the points, as a share of the loss that the frontier spans.

    First for the best stored model within each imbalance, then for straight lines between them.
    """
    errors = {}
    for count, frontier in frontiers.items():
        imbalance, loss = np.array([(p.imbalance, p.loss) for p in frontier.points[::-1]]).T
        on = grid.take(np.unique(grid.best_within(np.linspace(imbalance[0], imbalance[-1], 400))))
        on = on.take(on.imbalance >= imbalance[0])
        if (span := loss[0] - loss[-1]) > 100 * TARGET and len(on.loss):
            stored = loss[np.searchsorted(imbalance, on.imbalance, side="right") - 1]
            line = np.interp(on.imbalance, imbalance, loss)
            errors[count] = (max(stored - on.loss) / span, max(np.abs(line - on.loss)) / span)
    return errors


def _dent(grid: Models) -> float:
    """How far the grid's frontier rises above a chord between two of its points."""
    levels = np.linspace(grid.imbalance.min(), grid.imbalance[grid.loss.argmin()], 41)
    loss = grid.least_loss(levels)
    return max(max(loss[k:-k] - (loss[: -2 * k] + loss[2 * k :]) / 2) for k in range(1, 21))
