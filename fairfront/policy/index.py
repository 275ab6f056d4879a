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
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fairfront.data.basis import Basis
from fairfront.data.column_roles import (
    as_columns,
    column_position,
    excluded_features,
    monotone_signs,
    read_monotone,
)
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.data.sampling import sample_rows, uniform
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
from fairfront.models.limits import WithLimits
from fairfront.models.scorecard import Scorecard
from fairfront.policy.applicants import Scorer
from fairfront.policy.directions import Directions, clear_signs, marginal_signs
from fairfront.policy.rule import (
    CutoffRule,
    DecisionModel,
    GivenEstimates,
    LearntEstimates,
    PricedRule,
)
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
# A score that clearly misses the real rates by more than this moves the cut that pays most.
_MISCALIBRATED = 0.02
_MANY_TIED, _TIE_BREAK = 0.002, 1e-4  # a share of the rows; a weight, in spreads of the score
_FOLD_SEED = 0xF01D_5EED  # far from the seeds by which rows are drawn


@dataclass(frozen=True, eq=False)
class Index:
    """A class's columns, as the search needs them.

    Attributes
    ----------
    score, lower, upper : shape (n_columns,)
        The weights that give the class's own most accurate ranking, and the bounds on any weights.
    rule : callable
        From weights and a cut-off to the rule that is deployed.
    clues : array of bool
        The mapped features from which a batch's rates may be estimated.
    priced : bool
        Whether the columns begin with the expected payoff and each resource's use.
    unseen : callable, optional
        A block's columns from learners that did not see it.
    """

    scorer: Scorer
    score: Floats
    lower: Floats
    upper: Floats
    rule: Callable[[Floats, float], DecisionModel]
    clues: Bools
    notes: list[Note]
    priced: bool
    project: Callable[[Floats], Floats] | None = None
    unseen: Callable[[Block], Floats] | None = None
    fixed_scale: bool = False

    def untied_score(self, columns: Floats) -> Floats:
        """The class's own weights. If they tie many rows, the signed columns break the ties."""
        ranking = columns @ self.score
        largest = np.unique(ranking, return_counts=True)[1].max()
        if not self.priced or self.project or largest <= max(1, _MANY_TIED * len(ranking)):
            return self.score
        signs = (self.score == 0) * (1.0 * (self.upper > 0) - (self.lower < 0))
        spread = np.where(np.ptp(columns, axis=0), columns.std(axis=0), np.inf)
        nudge = _TIE_BREAK * (ranking.std() or 1) * signs / spread
        return np.asarray(np.clip(self.score + nudge, self.lower, self.upper))


def given_signs(hypothesis: Hypothesis, encoder: Encoder) -> Ints:
    """For each encoded feature, the direction that the user gave it, or 0."""
    signs = monotone_signs(encoder, read_monotone(getattr(hypothesis, "monotone", None)))
    if _takes_bounds(hypothesis):
        for k, (low, high) in _bounds_by_position(hypothesis, encoder).items():
            signs[k] = 1 if low >= 0 else -1 if high <= 0 else 0
    return signs


def directions_of(
    hypothesis: Hypothesis, problem: Problem, amounts: Amounts, labels: bool, reversible: Any
) -> Directions:
    """The user's directions, and those that the data show. A payoff or a use is given none.

    Without ``labels``, outcomes are drawn by the user's score.
    """
    encoder = problem.sample.encoder
    owners, given = encoder.owners, given_signs(hypothesis, encoder)
    free = _reversible_features(encoder, reversible)
    (alone, beside), turns = np.zeros((2, len(owners)), np.intp), np.zeros(len(owners), bool)
    if not (isinstance(hypothesis, Boosted | Scorecard) or _takes_bounds(hypothesis)):
        return Directions(given, alone, beside, turns, free)
    rows = sample_rows(problem.sample, 0, min(2 * _LEAST_ROWS, 4e6 / len(owners)))
    X, label, read = rows.X.toarray(), rows.positive / rows.weight, np.ones(len(owners), bool)
    if isinstance(hypothesis, Around):
        # The score would absorb the effect of every other column.
        columns = hypothesis.fit_columns(problem.sample)[0]
        read[columns.score] = False
        rising = not columns.calibration or columns.calibration.rising
        alone[columns.score] = beside[columns.score] = 1 if rising else -1
        if not labels:
            label = (uniform(rows.index, 1) < columns.scores(rows.X)).astype(float)
    numeric = np.array([column.levels is None for column in encoder.columns])[owners]
    numeric &= read & (np.diff(owners, prepend=-1) > 0) & ~_of_amounts(encoder, amounts)
    numeric[excluded_features(encoder, hypothesis.unread)] = False
    if numeric.any():
        at = np.flatnonzero(numeric[read])
        beside[numeric], turns[numeric] = clear_signs(
            X[:, read], owners[read], at, label, rows.weight
        )
        alone[numeric] = marginal_signs(X[:, numeric], label, rows.weight)
    return Directions(given, alone, beside * (given == 0), turns, free)


def column_names(encoder: Encoder, features: Bools) -> list[str]:
    """The user's column for each of these encoded features."""
    return [encoder.columns[k].name for k in encoder.owners[features]]


def _takes_bounds(hypothesis: Hypothesis) -> bool:
    """Whether the class has ``coef_bounds`` on the encoded features themselves."""
    plain = type(hypothesis).feature_map is Hypothesis.feature_map
    return isinstance(hypothesis, Around) or (isinstance(hypothesis, WithLimits) and plain)


def _bounds_by_position(hypothesis: Any, encoder: Encoder) -> dict[int, tuple[float, float]]:
    """The user's bounds. The class itself refuses any that name no feature."""
    names, bounds = encoder.plain_features, hypothesis.coef_bounds or {}
    return {
        k: (-np.inf if low is None else low, np.inf if high is None else high)
        for k, name in enumerate(names)
        for feature, (low, high) in bounds.items()
        if feature in (name, k, k - len(names))
    }


def _of_amounts(encoder: Encoder, amounts: Amounts) -> Bools:
    """The features of the columns that a payoff or a use is read from."""
    return np.isin(encoder.owners, encoder.owners[amounts.lines(encoder)[:, 1:].any(axis=0)])


def _directed(hypothesis: Any, encoder: Encoder, signs: Ints) -> Any:
    """The class, held to these directions as well as to its own."""
    more = np.flatnonzero((signs != 0) & (given_signs(hypothesis, encoder) == 0)).tolist()
    if not more:
        return hypothesis
    if not _takes_bounds(hypothesis):
        named = {encoder.columns[encoder.owners[k]].name: int(signs[k]) for k in more}
        return replace(hypothesis, monotone=read_monotone(hypothesis.monotone) | named)
    bounds, known = dict(hypothesis.coef_bounds or {}), _bounds_by_position(hypothesis, encoder)
    for k in more:
        low, high = known.get(k, (None, None))
        bounds[k] = (0, high) if signs[k] > 0 else (low, 0)
    return replace(hypothesis, coef_bounds=bounds)


def index_of(
    hypothesis: Hypothesis, problem: Problem, terms: Terms, signs: Ints, doubtful: Bools
) -> Index:
    """Fit what a class needs. ``signs`` holds each encoded feature's direction.

    The ``doubtful`` features count no more than they do in the class's own score.
    """
    encoder, amounts = problem.sample.encoder, terms.amounts
    if not isinstance(hypothesis, Boosted | Around):
        return _model_index(_directed(hypothesis, encoder, signs), problem, amounts, doubtful)
    # Payoffs and uses say what a decision is worth, and were not offered as clues to the group.
    barred = column_names(encoder, _of_amounts(encoder, amounts) | doubtful)
    hypothesis = replace(hypothesis, exclude=[*as_columns(hypothesis.exclude), *barred])
    slope_signs = signs.copy()
    slope_signs[excluded_features(encoder, hypothesis.exclude)] = 0
    if isinstance(hypothesis, Boosted):
        return _boosted_index(_directed(hypothesis, encoder, signs), problem, amounts, slope_signs)
    columns, notes = _score_columns(hypothesis, problem, terms)
    slope_signs[columns.score] = 0
    if hypothesis.coef_bounds or hypothesis.constraints or hypothesis.max_norm:
        index = _limited_index(
            _directed(hypothesis, encoder, slope_signs), problem, amounts, columns
        )
    else:
        index = _proxy_index(problem, amounts, columns, signs, slope_signs)
    return replace(index, notes=notes + index.notes)


def _priced_index(rule: PricedRule, contrasts: Ints, slope_signs: Ints, notes: list[Note]) -> Index:
    """The index of rules like this one: payoff, uses, some contrasts, some signed features."""
    at, ends = np.flatnonzero(slope_signs), np.cumsum([1, len(rule.prices), len(contrasts)])

    def deployed(coef: Floats, cutoff: float) -> PricedRule:
        weight, uses, proxies, features = np.split(coef, ends)
        penalties, slopes = np.zeros(len(rule.penalties)), np.zeros(len(slope_signs))
        penalties[contrasts], slopes[at] = -proxies, features
        weights = {"weight": float(weight[0]), "penalties": penalties, "slopes": slopes}
        return replace(rule, prices=-uses, approval_price=cutoff, **weights)  # type: ignore[arg-type]

    signs = np.concatenate([[1], -np.ones(len(rule.prices)), 0 * contrasts, slope_signs[at]])
    bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    scorer = partial(_priced_columns, rule, contrasts, at)
    clues = np.isin(np.arange(len(rule.penalties)), contrasts)
    return Index(scorer, np.eye(len(signs))[0], *bounds, deployed, clues, notes, True)


def _priced_columns(
    rule: PricedRule, contrasts: Ints, at: Ints, X: Matrix, mapped: Matrix | None = None
) -> tuple[Floats, Floats]:
    mapped = rule.inputs.features.transform(X) if mapped is None else mapped
    probability = rule.outcome_model.score_mapped(mapped)
    stakes = rule.amounts.of(rule.inputs.encoder, X)
    features = rule.caps.clip(X).affine(np.eye(1 + X.width)[:, 1 + at])
    payoff = stakes.expected_payoff(probability)
    return probability, np.c_[payoff, stakes.uses.T, mapped.dense[:, contrasts], features]


def _uncorrected(model: LinearModel, amounts: Amounts, caps: Winsoriser) -> PricedRule:
    """The rule that approves whoever pays, by this model."""
    zeros = np.zeros(len(model.coef)), np.zeros(len(caps.low)), caps, np.zeros(len(amounts.uses))
    return PricedRule(model.inputs, model, 1.0, *zeros, 0.0, amounts=amounts)


def _contrast_index(
    features: LearntEstimates | GivenEstimates,
    out_of_fold: Callable[[Block], Matrix],
    problem: Problem,
    amounts: Amounts,
    slope_signs: Ints,
    notes: list[Note],
) -> Index:
    """The index of a feature map that gives the probability, and then the contrasts."""
    inputs, gaps = Inputs(problem.sample.encoder, features), problem.gaps
    first, rows = np.eye(len(inputs.names))[0], sample_rows(problem.sample, 0, _LEAST_ROWS)
    model = LinearModel(inputs, first, 0 * first, 0.0, "identity")
    rule = _uncorrected(model, amounts, Winsoriser.of(rows.X, rows.weight))
    means = np.arange(len(gaps.cohorts))
    # Where the groups hold everyone, the first one's contrast follows from the others'.
    contrasts = 1 + (means[means % gaps.n_groups > 0] if gaps.is_partition else means)
    columns = partial(_priced_columns, rule, contrasts, np.flatnonzero(slope_signs))
    index = _priced_index(rule, contrasts, slope_signs, notes)
    return replace(index, unseen=lambda block: columns(block.X, out_of_fold(block))[1])


def _boosted_index(
    hypothesis: Boosted, problem: Problem, amounts: Amounts, slope_signs: Ints
) -> Index:
    """The probability is the class's most accurate score, and the contrasts are its proxy's."""
    fit = hypothesis.fit_learners(problem)
    best: Any = BoostedOracle(problem, fit, bool(hypothesis.monotone)).baseline().model
    score = np.append(best.intercept, best.coef)
    features = LearntEstimates(fit.learners, score, best.inputs.features.ranges)

    def out_of_fold(block: Block) -> Matrix:
        return features.columns(fit.out_of_fold(block))

    notes = [*fit.notes, _SEEN_OUTCOMES]
    return _contrast_index(features, out_of_fold, problem, amounts, slope_signs, notes)


def _score_columns(
    hypothesis: Around, problem: Problem, terms: Terms
) -> tuple[AroundColumns, list[Note]]:
    """Read the user's score. It is calibrated if it is off and its size decides who is approved."""
    columns, notes = hypothesis.fit_columns(problem.sample)
    rows = sample_rows(problem.sample, 0, 2 * _LEAST_ROWS)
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


def _proxy_index(
    problem: Problem, amounts: Amounts, columns: AroundColumns, signs: Ints, slope_signs: Ints
) -> Index:
    """The contrasts come from ridge logistic models of the group, which read no directed number."""
    gaps, encoder = problem.gaps, problem.sample.encoder
    most = max(_LEAST_ROWS, _ROWS_A_FEATURE * len(signs))
    drawn = sample_rows(problem.sample, 0, most, least_in_cell=most / (8 * gaps.n_groups))
    X = columns.regressors(columns.transform(drawn.X))
    standardised = Standardised(as_sparse(X))
    free = np.flatnonzero(~np.isin(encoder.owners, encoder.owners[signs != 0]))
    tasks = proxy_tasks(
        gaps, drawn, partial(Task.of, _folds(drawn), 0 * signs, lambda: None, features=free)
    )
    coefs, importances = zip(
        *(fit_ridge(standardised, task) for task in tasks.values()), strict=True
    )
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
    notes = [proxy_note(gaps, encoder, tasks, scores, importances)]
    return _contrast_index(features, out_of_fold, problem, amounts, slope_signs, notes)


def _folds(block: Block) -> Ints:
    return (FOLDS * uniform(block.index, _FOLD_SEED)).astype(np.intp)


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
    caps = Winsoriser(columns.winsoriser.low * read, columns.winsoriser.high * read)
    rule = _uncorrected(model, amounts, caps)
    plain = _priced_index(rule, np.arange(0), np.ones(width, np.intp), notes)
    first = len(plain.score) - width
    unit = np.append(np.ones(first), gain / limits.coordinates.unit)

    def project(coef: Floats) -> Floats:
        return np.append(coef[:first], limits.project(coef[first:]))

    lower = np.concatenate([[1], plain.lower[1:first], limits.lower])
    upper = np.concatenate([[1], plain.upper[1:first], limits.upper])
    score = np.clip(project(plain.score).round(7) if limits.curved else plain.score, lower, upper)
    clues = read & np.isinf(limits.lower) & np.isinf(limits.upper)
    index = replace(plain, scorer=partial(_rescaled, plain.scorer, unit), clues=clues)
    index = replace(index, rule=lambda coef, cutoff: plain.rule(coef * unit, cutoff))
    within = project if limits.curved else None
    return replace(index, score=score, lower=lower, upper=upper, project=within)


def _rescaled(scorer: Scorer, unit: Floats, X: Matrix) -> tuple[Floats, Floats]:
    probability, columns = scorer(X)
    return probability, columns * unit


def _model_index(
    hypothesis: Hypothesis, problem: Problem, amounts: Amounts, doubtful: Bools
) -> Index:
    """The class's own features. Its most accurate model, once calibrated, values every rule."""
    oracle = hypothesis.start(problem)
    best, basis = oracle.baseline().model, oracle.basis
    if basis is None or not isinstance(best, LinearModel):
        text = "This class has no coefficients to make a policy of. Use {option}."
        raise InputError(text, option=_BOOSTED)
    inputs, packing, rows = best.inputs, basis.packing, Block.stack(*problem.sample.blocks())
    centre, mapped = packing.shift + packing.unit * basis.mean, inputs.features.transform(rows.X)
    unit = np.where(basis.spread > 0, basis.spread, 1.0) * packing.unit
    mean, score = float(best.linear_part(Matrix.of(centre[None]))[0]), best.coef * unit
    line = _calibration(best.linear_part(mapped) - mean, rows)
    scorer = partial(_model_columns, inputs, centre, unit, np.append(line[0], line[1] * score))
    scored = scorer(rows.X)[1] if best.link == "clip" else None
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
    pinned = _moved_by(inputs, rows.X, _of_amounts(inputs.encoder, amounts))
    lower, upper = (np.where(pinned, score, end) for end in (limits.lower, limits.upper))
    capped = _moved_by(inputs, rows.X, doubtful)
    lower = np.where(capped, np.maximum(lower, score.clip(max=0)), lower)
    upper = np.where(capped, np.minimum(upper, score.clip(min=0)), upper)
    notes = [*oracle.notes, ONE_CUTOFF] if pinned.any() else oracle.notes
    project = limits.project if limits.curved and not limits.is_cone else None
    clues, fixed_scale = np.isinf(lower) & np.isinf(upper), bool(score[pinned | capped].any())
    return Index(
        scorer, score, lower, upper, deployed, clues, notes, False, project, None, fixed_scale
    )


def _model_columns(
    inputs: Inputs, centre: Floats, unit: Floats, line: Floats, X: Matrix
) -> tuple[Floats, Floats]:
    columns = (inputs.features.transform(X).toarray() - centre) / unit
    return expit(line[0] + columns @ line[1:]), columns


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


def _reversible_features(encoder: Encoder, reversible: Any) -> Bools:
    """The encoded features of the columns whose direction the user allows to turn."""
    if isinstance(reversible, bool | np.bool_):
        return np.full(len(encoder.owners), reversible)
    columns = [column_position(encoder, name, "reversible") for name in as_columns(reversible)]
    return np.isin(encoder.owners, columns)
