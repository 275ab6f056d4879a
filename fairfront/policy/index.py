"""The columns of the index that each hypothesis class offers, and the limits on their weights.

======================== =====================================================================
class                    columns
======================== =====================================================================
``Boosted``, ``Around``  the expected payoff, each use, the estimated contrasts, directed numbers
``Around`` with limits   the expected payoff, each use, and the features within those limits
a class of coefficients  its features, within its limits
======================== =====================================================================
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fairfront.data.basis import Basis
from fairfront.data.column_roles import as_columns, excluded_features
from fairfront.data.sample import Block
from fairfront.data.sampling import as_sample, sample_rows, uniform
from fairfront.errors import InputError, Note, Option, SolverError
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix
from fairfront.metrics.calibration import CALIBRATE, calibration_error, residual_sums
from fairfront.models.around import Around
from fairfront.models.around_model import AroundColumns, AroundModel
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.boosted import Boosted, BoostedOracle
from fairfront.models.features import Inputs, Winsoriser
from fairfront.models.fitted import LinearModel
from fairfront.models.learners.crossfit import proxy_note, proxy_tasks
from fairfront.models.learners.estimates import FOLDS
from fairfront.models.learners.training import Standardised, Task, as_sparse, fit_ridge
from fairfront.policy.applicants import Scorer
from fairfront.policy.directions import Directions
from fairfront.policy.rule import (
    CutoffRule,
    DecisionModel,
    GivenEstimates,
    LearntEstimates,
    PricedRule,
)
from fairfront.policy.selection import Rankings
from fairfront.policy.terms import Amounts, Terms
from fairfront.solvers.backend import FEASIBLE, LOCK, Solvers, holds
from fairfront.solvers.coefficients import Coordinates
from fairfront.solvers.restrictions import Restrictions

_BOOSTED = Option("hypothesis", "boosted")
ONE_CUTOFF = Note(
    "one_cutoff",
    "The policy is one model and one cut-off, so it cannot rank rows by their own payoffs or "
    "costs. {boosted} and {around} can.",
    boosted=_BOOSTED,
    around=Option("Around"),
)
_SCORE_AS_GIVEN = Note(
    "score_taken_as_given",
    "The chance of a good outcome comes from your score, so the expected payoffs and the bound are "
    "only as right as it is.",
)
_UNCALIBRATED = (
    "The scores in {name!r} miss the real rate of the good outcome by about {error:.2f}, so the "
    "expected payoffs are off too, though the ranking is not. {calibrate} corrects that."
)
_SEEN_OUTCOMES = Note(
    "learners_saw_rows",
    "The learners have seen these rows' outcomes, so the real payoffs and the bad rates flatter "
    "the policy. {option} gives fair ones.",
    option=Option("validation"),
)

# A linear model's scores are held in [0, 1] by adding the rows furthest outside, a few at a time.
_MOST_ROUNDS, _ROWS_A_ROUND = 100, 100
# At a corner of the limits the solver can stall short of its usual gap, and any near member serves.
_ROUGHLY = {"reduced_tol_gap_abs": 1e-4, "reduced_tol_gap_rel": 1e-4, "reduced_tol_feas": 1e-4}
# A logistic model gains next to nothing from more rows than this for each feature.
_ROWS_A_FEATURE, _LEAST_ROWS = 500, 20_000
_ENOUGH_ROWS = 40_000  # for a calibration, or for the few weights of a boosted model
# A score that clearly misses the real rates by more than this moves the cut that pays most.
_MISCALIBRATED = 0.02
_MANY_TIED, _TIE_BREAK = 0.002, 1e-4  # a share of the rows; a weight, in spreads of the score
_FOLD_SEED = 0xF01D_5EED  # far from the seeds by which rows are drawn


@dataclass(frozen=True, eq=False)
class Index:
    """A class's columns, as the search needs them.

    Attributes
    ----------
    rule : callable
        From coefficients and a cut-off to the rule that is deployed.
    clues : array of bool
        The mapped features from which a batch's rates may be estimated.
    unseen : callable, optional
        A block's columns from learners that did not see it.
    """

    inputs: Inputs
    scorer: Scorer
    rankings: Rankings
    rule: Callable[[Floats, float], DecisionModel]
    clues: Bools
    notes: list[Note]
    unseen: Callable[[Block], Floats] | None = None

    def untied(self, columns: Floats) -> Rankings:
        """The rankings. If the class's own score ties many rows, signed columns break the ties."""
        own = self.rankings
        ranking = columns @ own.score
        largest = np.unique(ranking, return_counts=True)[1].max()
        if not own.priced or own.project or largest <= max(1, _MANY_TIED * len(ranking)):
            return own
        signs = (own.score == 0) * (1.0 * (own.upper > 0) - (own.lower < 0))
        spread = np.where(np.ptp(columns, axis=0), columns.std(axis=0), np.inf)
        nudge = _TIE_BREAK * (ranking.std() or 1) * signs / spread
        return replace(own, score=np.clip(own.score + nudge, own.lower, own.upper))


def index_of(
    hypothesis: Hypothesis, problem: Problem, terms: Terms, directions: Directions
) -> Index:
    """Fit what a class needs to offer its columns, within the directions."""
    encoder, amounts = problem.sample.encoder, terms.amounts
    if not isinstance(hypothesis, Boosted | Around):
        return _model_index(directions.imposed_on(hypothesis), problem, amounts, directions.barred)
    # Payoffs and uses say what a decision is worth, and were not offered as clues to the group.
    barred = directions.by_name(amounts.features(encoder) | directions.barred)
    hypothesis = replace(hypothesis, exclude=[*as_columns(hypothesis.exclude), *barred])
    signs = directions.kept  # of the numbers that may enter the index themselves
    signs[excluded_features(encoder, hypothesis.exclude)] = 0
    if isinstance(hypothesis, Boosted):
        estimates = _boosted_estimates(directions.imposed_on(hypothesis), problem)
        return _contrast_index(estimates, problem, amounts, signs)
    columns, notes = _score_columns(hypothesis, problem, terms)
    signs[columns.score] = 0
    if hypothesis.coef_bounds or hypothesis.constraints or hypothesis.given_norm:
        limited = directions.imposed_on(hypothesis, signs != 0)
        index = _limited_index(limited, problem, amounts, columns)
    else:
        estimates = _given_estimates(columns, problem, directions.kept != 0)
        index = _contrast_index(estimates, problem, amounts, signs)
    return replace(index, notes=notes + index.notes)


# Boosted and Around: the expected payoff, with corrections


def _priced_index(
    model: LinearModel, amounts: Amounts, caps: Winsoriser, contrasts: Ints, units: Floats | Ints
) -> Index:
    """The index of a ``PricedRule``: the payoff, the uses, some contrasts and some features.

    ``contrasts`` are positions among the model's mapped features. Each encoded feature is measured
    in its entry of ``units``, and left out if that is 0. It counts for people, in that unit.
    """
    inputs, at = model.inputs, np.flatnonzero(units)
    sizes = 1, len(amounts.uses), len(contrasts), len(at)

    def scorer(X: Matrix, mapped: Matrix) -> tuple[Floats, Floats]:
        probability, stakes = model.score_mapped(mapped), amounts.of(inputs.encoder, X)
        features = caps.clip(X).affine(np.eye(1 + X.width)[:, 1 + at] * units[at])
        payoff = stakes.expected_payoff(probability)
        return probability, np.c_[payoff, stakes.uses.T, mapped.dense[:, contrasts], features]

    def deployed(coef: Floats, cutoff: float) -> PricedRule:
        weight, uses, proxies, features = np.split(coef, np.cumsum(sizes[:-1]))
        penalties, slopes = np.zeros(len(inputs.names)), np.zeros(len(units))
        penalties[contrasts], slopes[at] = -proxies, features * units[at]
        terms = float(weight[0]), penalties, slopes, caps, -uses, cutoff
        return PricedRule(inputs, model, *terms, amounts=amounts)

    signs = np.repeat([1, -1, 0, 1], sizes)
    lower, upper = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    rankings = Rankings(np.eye(len(signs))[0], lower, upper, priced=True)
    clues = np.isin(np.arange(len(inputs.names)), contrasts)
    return Index(inputs, scorer, rankings, deployed, clues, [])


class _Estimates(NamedTuple):
    """A feature map that gives the probability and then the contrasts; the same out of fold."""

    features: LearntEstimates | GivenEstimates
    out_of_fold: Callable[[Block], Matrix]
    notes: list[Note]


def _contrast_index(
    estimates: _Estimates, problem: Problem, amounts: Amounts, signs: Ints
) -> Index:
    """The correction is made of the estimated contrasts, and of the numbers that have signs."""
    inputs, gaps = Inputs(problem.sample.encoder, estimates.features), problem.gaps
    first, rows = np.eye(len(inputs.names))[0], sample_rows(problem.sample, 0, _LEAST_ROWS)
    model = LinearModel(inputs, first, 0 * first, 0.0, "identity")
    means = np.arange(len(gaps.cohorts))
    # Where the groups hold everyone, the first one's contrast follows from the others'.
    contrasts = 1 + (means[means % gaps.n_groups > 0] if gaps.is_partition else means)
    caps = Winsoriser.of(rows.X, rows.weight)
    index = _priced_index(model, amounts, caps, contrasts, signs)

    def unseen(block: Block) -> Floats:
        return index.scorer(block.X, estimates.out_of_fold(block))[1]

    return replace(index, notes=estimates.notes, unseen=unseen)


def _boosted_estimates(hypothesis: Boosted, problem: Problem) -> _Estimates:
    """The probability is the class's most accurate score, and the contrasts are its proxy's."""
    fit = hypothesis.fit_learners(problem)
    some = as_sample(problem.sample, [sample_rows(problem.sample, 0, _ENOUGH_ROWS)])
    problem = replace(problem, sample=some, gaps=problem.gaps.on(some.counts))
    best: Any = BoostedOracle(problem, fit, bool(hypothesis.monotone)).baseline().model
    score = np.append(best.intercept, best.coef)
    features = LearntEstimates(fit.learners, score, best.inputs.features.ranges)
    notes = [*fit.notes, _SEEN_OUTCOMES]
    return _Estimates(features, lambda block: features.columns(fit.out_of_fold(block)), notes)


def _score_columns(
    hypothesis: Around, problem: Problem, terms: Terms
) -> tuple[AroundColumns, list[Note]]:
    """Read the user's score. It is calibrated if it is off and its size decides who is approved."""
    columns, notes = hypothesis.fit_columns(problem.sample)
    rows = sample_rows(problem.sample, 0, _ENOUGH_ROWS)
    error = calibration_error(residual_sums(columns.scores(rows.X), rows.weight, rows.positive))
    unlabelled = np.array_equal(2 * rows.positive, rows.weight)
    if error > _MISCALIBRATED and not (hypothesis.calibrate or unlabelled):
        varying = any(isinstance(amount, str | list) for amount in terms.amounts.listed)
        if varying or terms.approval_rate is None:
            columns = replace(hypothesis, calibrate=True).fit_columns(problem.sample)[0]
        elif error > 3 * _MISCALIBRATED:
            fields = {"name": columns.name, "error": error, "calibrate": CALIBRATE}
            notes.append(Note.warning("uncalibrated", _UNCALIBRATED, **fields))
    warnings = [note for note in notes if note.level == "warning"]
    return columns, [*warnings, _SCORE_AS_GIVEN, *columns.calibration_notes]


def _given_estimates(columns: AroundColumns, problem: Problem, directed: Bools) -> _Estimates:
    """The contrasts come from ridge logistic models of the group, which read no directed number."""
    gaps, encoder = problem.gaps, problem.sample.encoder
    most = max(_LEAST_ROWS, _ROWS_A_FEATURE * len(directed))
    drawn = sample_rows(problem.sample, 0, most, least_in_cell=most / (8 * gaps.n_groups))
    standardised = Standardised(as_sparse(columns.regressors(columns.transform(drawn.X))))
    free = np.flatnonzero(~np.isin(encoder.owners, encoder.owners[directed]))
    task = partial(Task.of, _folds(drawn), 0 * directed, lambda: None, features=free)
    tasks = proxy_tasks(gaps, drawn, task)
    coefs, importances = zip(*map(partial(fit_ridge, standardised), tasks.values()), strict=True)
    coef = np.array(coefs)  # by proxy, fold and feature
    coef[..., 0] -= coef[..., 1:] @ standardised.centre
    shares = (gaps.mixed_members @ gaps.counts.share).reshape(-1, gaps.n_groups)
    features = GivenEstimates(columns, gaps.notion, shares, coef.mean(axis=1), gaps.is_partition)

    def logits(block: Block) -> Floats:
        X, at = columns.regressors(columns.transform(block.X)), np.arange(len(block.index))
        return np.array([X.affine(folds.T)[at, _folds(block)] for folds in coef])

    def out_of_fold(block: Block) -> Matrix:
        return features.from_parts(np.vstack([columns.scores(block.X), logits(block)]))

    scores = [z[task.rows] for z, task in zip(logits(drawn), tasks.values(), strict=True)]
    note = proxy_note(gaps, encoder, tasks, scores, importances)
    return _Estimates(features, out_of_fold, [note])


def _folds(block: Block) -> Ints:
    return (FOLDS * uniform(block.index, _FOLD_SEED)).astype(np.intp)


# Coefficients within limits


class ClassLimits:
    """The limits of a class with coefficients, on the coefficients of its standardised features.

    If ``scored`` holds rows of those features, their scores must also lie in [0, 1].
    """

    def __init__(
        self,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        mean: float,
        scored: Floats | None = None,
    ) -> None:
        with LOCK:
            self._limits = restrictions or Restrictions(Coordinates(basis, inputs.names, 0, False))
            self._wanted = cp.Parameter(len(inputs.names))
        self.coordinates, self._mean, self._scored = self._limits.coordinates, mean, scored
        everything = np.full(len(inputs.names), np.inf)
        ends = [self._limits.clip(way * everything) * self.coordinates.unit for way in (-1, 1)]
        self.lower, self.upper = np.sort(ends, axis=0)
        self.curved = bool(self._limits.general or self._limits.radius or scored is not None)
        # A ranking has no scale, so signs alone allow it, once it is made small enough.
        self.is_cone = not self._limits.general and np.isin(ends, (-np.inf, 0, np.inf)).all()
        self._program = self._stated(self._limits.limits)

    def _stated(self, constraints: list[Any]) -> Any:
        with LOCK:
            standard = self.coordinates.standard
            # The mean score is all but free.
            moves = cp.hstack([1e-3 * (standard[:1] - self._mean), standard[1:] - self._wanted])
            return cp.Problem(cp.Minimize(cp.sum_squares(moves)), constraints)

    def project(self, wanted: Floats) -> Floats:
        return self.nearest(wanted)[1:]

    def nearest(self, wanted: Floats) -> Floats:
        """The mean score and the coefficients of the class's model that is nearest to these."""
        for _ in range(_MOST_ROUNDS):
            with LOCK:
                self._wanted.value = wanted
                try:
                    standard = Solvers().solve(self._program, self._accept)
                except SolverError:
                    standard = Solvers(options=_ROUGHLY).solve(self._program, self._accept)
            if self._scored is None:
                return standard
            excess = np.abs(standard[0] + self._scored @ standard[1:] - 0.5) - 0.5
            if excess.max() <= 10 * FEASIBLE:
                return standard
            outside = np.unique(self._scored[np.argsort(-excess)[:_ROWS_A_ROUND]], axis=0)
            with LOCK:
                scores = np.c_[np.ones(len(outside)), outside] @ self.coordinates.standard
                self._program = self._stated([*self._program.constraints, scores >= 0, scores <= 1])
        text = "Scores still left [0, 1] after many rounds. Try {option}."
        raise SolverError(text, option=Option("hypothesis", "logistic"))

    def _accept(self, converged: bool) -> Floats | None:
        # The rule is judged by its real decisions, so only membership of the class matters here.
        return self._limits.solved() if all(map(holds, self._program.constraints)) else None

    def member(self, coef: Floats) -> tuple[float, float]:
        """The mean score, and the factor on these coefficients, that put them in the class."""
        if not self.is_cone:
            return float(self.nearest(coef)[0]) if self.curved else self._mean, 1.0
        factor = 1 / max(1, float(np.linalg.norm(coef)) / (self._limits.radius or np.inf))
        if self._scored is None:
            return self._mean, factor
        scores = self._scored @ coef
        factor = min(factor, 1 / max(float(np.ptp(scores)), 1))
        return float(np.clip(self._mean, -factor * scores.min(), 1 - factor * scores.max())), factor


def _limited_index(
    hypothesis: Around, problem: Problem, amounts: Amounts, columns: AroundColumns
) -> Index:
    """The payoff gains ``g·w·x``, with ``w`` in its limits.

    A unit of ``w·x`` is one of log odds, and ``g`` is what that is worth on the average row.
    """
    radius, notes = hypothesis.fit_radius(problem, columns)
    inputs, basis, restrictions = hypothesis.shift_basis(problem, columns, radius)
    limits, width = ClassLimits(inputs, basis, restrictions, 0.0), len(inputs.names)
    model = AroundModel.unpack(inputs, basis.packing, np.zeros(1 + width), "clip")
    rows = sample_rows(problem.sample, 0, _LEAST_ROWS)
    s, stakes = columns.scores(rows.X), amounts.of(inputs.encoder, rows.X)
    gain = np.average((stakes.positive - stakes.negative) * s * (1 - s), weights=rows.weight)
    read = np.arange(width) != columns.score
    caps = Winsoriser(low=columns.winsoriser.low * read, high=columns.winsoriser.high * read)
    units = (gain or 1) / limits.coordinates.unit
    index = _priced_index(model, amounts, caps, np.arange(0), units)
    first, plain = 1 + len(amounts.uses), index.rankings

    def project(coef: Floats) -> Floats:
        return np.append(coef[:first], limits.project(coef[first:]))

    lower = np.concatenate([[1], plain.lower[1:first], limits.lower])
    upper = np.concatenate([[1], plain.upper[1:first], limits.upper])
    score = np.clip(project(plain.score).round(7) if limits.curved else plain.score, lower, upper)
    rankings = Rankings(score, lower, upper, True, project if limits.curved else None)
    clues = read & np.isinf(limits.lower) & np.isinf(limits.upper)
    return replace(index, rankings=rankings, clues=clues, notes=notes)


def _model_index(
    hypothesis: Hypothesis, problem: Problem, amounts: Amounts, doubtful: Bools
) -> Index:
    """The class's own features. Its most accurate model, once calibrated, values every rule.

    The ``doubtful`` features count no more than they do in that model.
    """
    oracle = hypothesis.start(problem)
    best, basis = oracle.baseline().model, oracle.basis
    if basis is None or not isinstance(best, LinearModel):
        text = "This class has no coefficients to make a policy of. Use {option}."
        raise InputError(text, option=_BOOSTED)
    inputs, packing, rows = best.inputs, basis.packing, Block.stack(*problem.sample.blocks())
    centre, mapped = packing.shift + packing.unit * basis.mean, inputs.features.transform(rows.X)
    unit = np.where(basis.spread > 0, basis.spread, 1.0) * packing.unit
    mean, score = float(best.linear_part(Matrix.of(centre[None]))[0]), best.coef * unit
    intercept, slope = _calibration(best.linear_part(mapped) - mean, rows)

    def scorer(X: Matrix, mapped: Matrix) -> tuple[Floats, Floats]:
        columns = (mapped.toarray() - centre) / unit
        return expit(intercept + columns @ (slope * score)), columns

    scored = scorer(rows.X, mapped)[1] if best.link == "clip" else None
    limits = ClassLimits(inputs, basis, oracle.restrictions, mean, scored)

    def deployed(coef: Floats, cutoff: float) -> CutoffRule:
        if np.array_equal(coef, score):
            return CutoffRule(inputs, best, mean + cutoff)
        level, factor = limits.member(coef)
        packed = limits.coordinates.to_packed @ np.append(level, factor * coef)
        model = best.unpack(inputs, packing, packed, best.link)
        if oracle.restrictions:
            model = replace(model, coef=oracle.restrictions.clip(model.coef))
        return CutoffRule(inputs, model, level + factor * cutoff)

    # A payoff or a use keeps the weight that it has in the most accurate model.
    pinned = _moved_by(inputs, rows.X, amounts.features(inputs.encoder))
    lower, upper = (np.where(pinned, score, end) for end in (limits.lower, limits.upper))
    capped = _moved_by(inputs, rows.X, doubtful)
    lower = np.where(capped, np.maximum(lower, score.clip(max=0)), lower)
    upper = np.where(capped, np.minimum(upper, score.clip(min=0)), upper)
    notes = [*oracle.notes, ONE_CUTOFF] if pinned.any() else oracle.notes
    project = limits.project if limits.curved and not limits.is_cone else None
    rankings = Rankings(score, lower, upper, False, project, bool(score[pinned | capped].any()))
    return Index(inputs, scorer, rankings, deployed, np.isinf(lower) & np.isinf(upper), notes)


def _moved_by(inputs: Inputs, X: Matrix, features: Bools) -> Bools:
    """The mapped features that depend on these encoded ones."""
    some = X.take(np.arange(0, len(X), 1 + len(X) // 5000)).toarray()
    tables = some, np.where(features, np.roll(some, 1, axis=0), some)
    before, after = (inputs.features.transform(Matrix.of(table)).toarray() for table in tables)
    return np.asarray((before != after).any(axis=0))


def _calibration(centred: Floats, rows: Block) -> tuple[float, float]:
    """The intercept and slope of the logistic model of the label on this index alone."""
    spread = float(np.sqrt(rows.weight @ centred**2)) or 1.0
    # A faint penalty on the slope keeps it finite if the labels are separated.
    model = LogisticRegression(C=100 / (rows.weight @ rows.weight), tol=1e-8)
    weight = np.append(rows.positive, rows.weight - rows.positive).clip(0)
    model.fit(np.tile(centred / spread, 2)[:, None], np.repeat([1, 0], len(centred)), weight)
    return float(model.intercept_[0]), float(model.coef_[0, 0] / spread)
