"""The family of rules that each hypothesis class offers to the search for a policy.

=================== =========================== ===============================================
family              class                       how it narrows a gap
=================== =========================== ===============================================
``PricedFamily``    ``Boosted``, ``Around``     charges each row for its estimated group
``LimitedFamily``   ``Around`` with limits      shifts the user's score, within the limits
``OneModelFamily``  any class with coefficients moves the most accurate model, within its class
=================== =========================== ===============================================
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit

from fairfront.data.basis import Basis
from fairfront.data.sampling import sample_rows, stratified_folds
from fairfront.errors import InputError, Note, Option, SolverError
from fairfront.linalg.matrix import Floats, Matrix, scale_rows
from fairfront.models.around import Around
from fairfront.models.around_model import AroundColumns, AroundModel
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.boosted import Boosted
from fairfront.models.features import Inputs
from fairfront.models.fitted import LinearModel
from fairfront.models.learners.crossfit import proxy_note, proxy_tasks
from fairfront.models.learners.estimates import FOLDS
from fairfront.models.learners.training import Standardised, Task, as_sparse, fit_ridge
from fairfront.policy.applicants import Applicants, RuleFamily
from fairfront.policy.cutoffs import cut, threshold
from fairfront.policy.program import Nearest
from fairfront.policy.rule import (
    CutoffRule,
    GivenEstimates,
    LearntEstimates,
    PricedRule,
    rule_features,
)
from fairfront.policy.terms import Amounts, Prices, Terms
from fairfront.solvers.backend import FEASIBLE, LOCK
from fairfront.solvers.coefficients import Coordinates
from fairfront.solvers.restrictions import Restrictions

_NOT_MONOTONE = Note.warning(
    "monotone_chance_only",
    "{option} binds the chance of a good outcome. The decisions are sure to follow it only under "
    "demographic parity, with payoffs and cost that are numbers. A class with coefficients always "
    "keeps its limits.",
    option=Option("monotone"),
)

_MOVED = Note(
    "moved_by_group",
    "The group is not an input, but the coefficients are moved by a regression of the group on the "
    "features, which then act as a proxy for it.",
)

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

# A linear model's scores are held in [0, 1] by adding the rows furthest outside, a few at a time.
_MOST_ROUNDS, _ROWS_A_ROUND = 100, 100
# A logistic model of the group gains next to nothing from more rows than this for each feature.
_ROWS_A_FEATURE, _LEAST_ROWS = 500, 20_000


def family_of(hypothesis: Hypothesis, problem: Problem, terms: Terms) -> RuleFamily:
    """Fit what a class needs, and give the rules that its policy is chosen from."""
    if isinstance(hypothesis, Boosted):
        return _boosted_family(hypothesis, problem, terms.amounts)
    if not isinstance(hypothesis, Around):
        return OneModelFamily(hypothesis, problem, terms)
    columns, notes = hypothesis.fit_columns(problem.sample)
    if hypothesis.coef_bounds or hypothesis.constraints or hypothesis.max_norm:
        family: RuleFamily = LimitedFamily(hypothesis, problem, columns, terms)
    else:
        family = free_family(problem, columns, terms.amounts)
    family.notes += tuple(note for note in notes if note.level == "warning")
    return family


class PricedFamily(RuleFamily):
    """Approve when ``payoff − contrasts·λ − μ·cost > τ``: the linear program's own dual rule."""

    def __init__(self, inputs: Inputs, amounts: Amounts) -> None:
        first = np.eye(len(inputs.names))[0]
        self.outcome_model = LinearModel(inputs, first, 0 * first, 0.0, "identity")
        self._amounts = amounts

    def rule(self, prices: Prices) -> PricedRule:
        model = self.outcome_model
        charges = np.append(0, prices.multipliers), prices.approval, prices.spending
        return PricedRule(model.inputs, model, *charges, amounts=self._amounts)

    def scores(self, multipliers: Floats, rows: Applicants) -> Floats:
        return np.asarray(rows.payoff - rows.X.dense @ np.append(0, multipliers))

    def contrasts(self, rows: Applicants) -> Floats:
        return rows.X.dense[:, 1:]


def _boosted_family(hypothesis: Boosted, problem: Problem, amounts: Amounts) -> RuleFamily:
    """The priced rules, with the probability and the contrasts from cross-fitted learners."""
    fit = hypothesis.fit_learners(problem)
    family = PricedFamily(Inputs(problem.sample.encoder, LearntEstimates(fit.learners)), amounts)
    family.out_of_fold = lambda block: rule_features(fit.out_of_fold(block))
    family.notes = fit.notes
    if hypothesis.monotone and (fit.learners.notion != "demographic_parity" or amounts.columns):
        family.notes = (_NOT_MONOTONE, *fit.notes)
    return family


def free_family(problem: Problem, columns: AroundColumns, amounts: Amounts) -> RuleFamily:
    """With no limits, the linear program's own rule, with ridge logistic models of the group."""
    gaps, encoder = problem.gaps, problem.sample.encoder
    most = max(_LEAST_ROWS, _ROWS_A_FEATURE * len(encoder.feature_names))
    drawn = sample_rows(problem.sample, 0, most, least_in_cell=most / (8 * gaps.n_groups))
    X = columns.regressors(columns.transform(drawn.X))
    standardised = Standardised(as_sparse(X))
    tasks = proxy_tasks(gaps, drawn, partial(_task, width=X.width))
    proxies, scores, importances = [], [], []
    for task in tasks.values():
        coef, importance = fit_ridge(standardised, task)
        coef[:, 0] -= coef[:, 1:] @ standardised.centre
        proxies.append(coef.mean(axis=0))
        scores.append(expit(X.affine(coef.T)[task.rows, task.fold]))
        importances.append(importance)
    shares = gaps.share.reshape(-1, gaps.n_groups)
    features = GivenEstimates(columns, gaps.notion, shares, np.array(proxies))
    family = PricedFamily(Inputs(encoder, features), amounts)
    _take_score(family, columns, proxy_note(gaps, encoder, tasks, scores, importances))
    return family


def _take_score(family: RuleFamily, columns: AroundColumns, proxy: Note) -> None:
    """Record that the family takes the user's score as the probability of a good outcome."""
    family.notes = (_SCORE_AS_GIVEN, proxy, *columns.calibration_notes)
    family.given_score = None if columns.calibration else columns.name


def _task(part: Floats, whole: Floats, width: int) -> Task:
    none = np.zeros(len(whole), np.intp)
    task = Task.of(none, np.zeros(width, np.intp), lambda: None, part, whole, np.arange(width))
    shuffled = np.random.default_rng(0).permutation(len(task.rows))
    return replace(task, fold=stratified_folds(task.target, FOLDS, shuffled))


class Moves:
    """How a model's coefficients should move to narrow the gaps in its decisions.

    Only rows near the cut change their decision. Moving the model's index by ``Δ·x`` there loses
    value in proportion to ``E[k·(Δ·x)²]`` and moves each group's rate by ``E[k·c·Δ·x]``, for a
    ``kernel`` ``k`` about the cut and the rate's true contrast ``c``. So the best move for given
    multipliers is the kernel-weighted regression of the priced contrast on ``x``, brought back
    within the class's limits.

    Moves begin at ``start``, whose mean index is given. ``gain`` is how much each row's expected
    payoff rises with its index. If ``bounded``, the index is held in [0, 1] on the training rows.
    """

    def __init__(
        self,
        problem: Problem,
        basis: Basis,
        restrictions: Restrictions | None,
        start: LinearModel,
        mean_index: float,
        kernel: Floats,
        gain: Floats,
        bounded: bool = False,
    ) -> None:
        self._blocks, self._packing = basis.rows.map(lambda block: block), basis.packing
        self._like, self._restrictions, self._bounded = start, restrictions, bounded
        if restrictions:
            coordinates = restrictions.coordinates
        else:
            with LOCK:
                n_rows = problem.sample.counts.n_rows
                coordinates = Coordinates(basis, start.inputs.names, n_rows, False)
        self._start = np.append(mean_index, start.coef * coordinates.unit)
        self._to_packed = coordinates.to_packed
        metric, cell_sums = self._local_sums(kernel, gain)
        moments = problem.gaps.averaging @ cell_sums
        self._direction = -linalg.solve(metric, moments.T, assume_a="pos")
        self._nearest = Nearest(metric, coordinates, restrictions, problem.solvers)
        self._known: dict[bytes, LinearModel] = {}

    def _local_sums(self, kernel: Floats, gain: Floats) -> tuple[Floats, Floats]:
        """The regression's Gram matrix and its sums by cell, for standardised coefficients."""
        weight = np.concatenate([block.weight for block in self._blocks])
        unit = float((weight * kernel) @ gain**2) or 1.0
        grams, sums, end = [], [], 0
        for block in self._blocks:
            rows = slice(end, end := end + len(block.index))
            pull = kernel[rows] * gain[rows] / unit
            grams.append(block.X.gram(block.weight * pull * gain[rows]))
            sums.append(block.X.sums(scale_rows(block.cells, pull).T.tocsr()))
        # One row of prior for each coefficient keeps the regression from fitting noise.
        width, effective_rows = len(self._start), (weight @ kernel) ** 2 / (weight**2 @ kernel**2)
        ridge = np.diag(np.append(1e-9, np.full(width - 1, width / effective_rows)))
        return self._to_packed.T @ sum(grams) @ self._to_packed + ridge, sum(sums) @ self._to_packed

    def per_multiplier(self, X: Matrix) -> Floats:
        """Rows by rates: how a unit of each multiplier moves the index, if no limit binds."""
        return self._packing.pack(X).affine(self._to_packed @ self._direction)

    def model(self, multipliers: Floats) -> LinearModel:
        """The model that these multipliers lead to. The same ones always give the same model."""
        if (key := multipliers.tobytes()) not in self._known:
            standard = self._within_limits(self._start + self._direction @ multipliers)
            like, packed = self._like, self._to_packed @ standard
            model = like.unpack(like.inputs, self._packing, packed, like.link)
            if self._restrictions:
                model = replace(model, coef=self._restrictions.clip(model.coef))
            self._known[key] = model
        return self._known[key]

    def _within_limits(self, wanted: Floats) -> Floats:
        """The standardised coefficients of the class's model that is nearest to those wanted."""
        for _ in range(_MOST_ROUNDS):
            standard = self._nearest.solve(wanted)
            if not self._bounded or not len(outside := self._outside(standard)):
                return standard
            self._nearest.bound_scores(outside)
        text = "Scores still left [0, 1] after many rounds. Try {option}."
        raise SolverError(text, option=Option("hypothesis", "logistic"))

    def _outside(self, standard: Floats) -> Floats:
        """The standardised rows whose scores are furthest outside [0, 1]."""
        furthest = []
        for block in self._blocks:
            excess = np.abs(block.X.affine(self._to_packed @ standard) - 0.5) - 0.5
            rows = np.flatnonzero(excess > 10 * FEASIBLE)
            rows = rows[np.argsort(-excess[rows])[:_ROWS_A_ROUND]]
            furthest.append(np.column_stack([np.ones(len(rows)), block.X.take(rows).toarray()]))
        return np.asarray(np.unique(np.vstack(furthest), axis=0) @ self._to_packed)


def _kernel(margins: Floats, weight: Floats) -> Floats:
    """A kernel with mean 1 that is widest at a margin of 0, and has long tails for long moves."""
    low, high = np.quantile(margins, [0.25, 0.75])
    width = 0.4 * (high - low) or float(np.std(margins)) or 1.0
    kernel = 1 / (1 + (margins / width) ** 2)
    return np.asarray(kernel / (weight @ kernel))


class OneModelFamily(RuleFamily):
    """Moves of the class's most accurate model, which also values every rule once calibrated."""

    prices_cost = False

    def __init__(self, hypothesis: Hypothesis, problem: Problem, terms: Terms) -> None:
        oracle = hypothesis.start(problem)
        baseline, basis = oracle.baseline().model, oracle.basis
        if basis is None or not isinstance(baseline, LinearModel):
            text = "This class has no coefficients to make a policy of. Use {option}."
            raise InputError(text, option=_BOOSTED)
        self._baseline: LinearModel = baseline
        # The index is the score before its link, so these rows' "probability" is the index.
        index_model, packing = replace(baseline, link="identity"), basis.packing
        rows = Applicants.of(index_model, terms.amounts, *problem.sample.blocks())
        index, weight = rows.probability, rows.weight
        mean = float(weight @ index)
        level, slope = _calibration(index - mean, rows)
        # Packed coefficients give the index at the packing's origin, which is no row's.
        origin = index_model.score_mapped(Matrix.of(packing.shift[None]))
        packed = np.append(level + slope * (origin - mean), slope * baseline.coef * packing.unit)
        self.outcome_model = LinearModel.unpack(baseline.inputs, packing, packed, "logistic")
        payoff = rows.stakes.expected_payoff(self.outcome_model.score_mapped(rows.X))
        self._cutoff, free = _reference_cut(index, payoff, rows, terms)
        kernel = _kernel(index - self._cutoff, weight)
        self.margin_unit, at_cut = _local_line(index - self._cutoff, payoff, weight * kernel)
        self._at_cut = 0.0 if free else max(at_cut, 0) if terms.approval_rate is None else at_cut
        gain, bounded = np.full(len(index), self.margin_unit), baseline.link == "clip"
        limits = oracle.restrictions
        self._moves = Moves(problem, basis, limits, baseline, mean, kernel, gain, bounded)
        self.notes = (*oracle.notes, _MOVED)
        if terms.amounts.columns:
            self.notes += (ONE_CUTOFF,)

    def rule(self, prices: Prices) -> CutoffRule:
        multipliers = prices.multipliers
        model = self._moves.model(multipliers) if multipliers.any() else self._baseline
        cutoff = self._cutoff + (prices.approval - self._at_cut) / self.margin_unit
        return CutoffRule(model.inputs, model, cutoff)

    def contrasts(self, rows: Applicants) -> Floats:
        return -self.margin_unit * self._moves.per_multiplier(rows.X)


def _calibration(centred: Floats, rows: Applicants) -> tuple[float, float]:
    """The intercept and slope of the logistic model of the label on this index alone."""
    spread = float(np.sqrt(rows.weight @ centred**2)) or 1.0
    z = centred / spread
    # A faint penalty on the slope keeps it finite if the labels are separated.
    penalty = 0.01 * float(rows.weight @ rows.weight)

    def loss(line: Floats) -> tuple[float, Floats]:
        logits = line[0] + line[1] * z
        value = rows.weight @ np.logaddexp(0, logits) - rows.positive @ logits
        residual = rows.weight * expit(logits) - rows.positive
        slope = np.array([residual.sum(), residual @ z + penalty * line[1]])
        return float(value + penalty * line[1] ** 2 / 2), slope

    level, slope = optimize.minimize(loss, [0.0, 1.0], jac=True, method="BFGS").x
    return float(level), float(slope / spread)


def _reference_cut(
    index: Floats, payoff: Floats, rows: Applicants, terms: Terms
) -> tuple[float, bool]:
    """The most accurate model's best cut-off, and whether no limit on volume moved it."""
    if rows.weight @ (rows.stakes.positive - rows.stakes.negative) <= 0:
        raise InputError(
            "With these {payoffs}, approving a positive is worth no more than approving a "
            "negative, so a higher score is no reason to approve. Check them, and {pos_label}.",
            payoffs=Option("payoffs"),
        )
    order = np.argsort(-index)
    best = int(np.argmax(np.append(0, np.cumsum((rows.weight * payoff)[order]))))
    if best == len(index):
        free = float(index.min() - 1e-6 * (1 + np.ptp(index)))
    else:
        free = threshold(index, rows.weight, float(rows.weight[order[:best]].sum()))
    moved, _ = cut(index - free, rows.weight, rows.stakes.cost, terms, prices_cost=False)
    return free + moved, terms.approval_rate is None and not moved


def _local_line(index: Floats, payoff: Floats, weight: Floats) -> tuple[float, float]:
    """The slope of the payoff in the index, and its value at an index of 0."""
    centred = index - weight @ index
    slope = float((weight * centred) @ payoff / (weight @ centred**2 or 1.0))
    slope = slope if slope > 1e-12 * np.abs(payoff).max() else 1.0
    near = np.argsort(np.abs(index))[: max(2, round(len(index) ** 0.5))]
    return slope, float(np.average(payoff[near] - slope * index[near], weights=weight[near]))


class LimitedFamily(RuleFamily):
    """Approve by the payoff at ``s + s(1 − s)·(b + w·x)``, with ``b`` and ``w`` in their limits."""

    def __init__(
        self, hypothesis: Around, problem: Problem, columns: AroundColumns, terms: Terms
    ) -> None:
        radius, radius_notes = hypothesis.fit_radius(problem, columns)
        inputs, basis, restrictions = hypothesis.shift_basis(problem, columns, radius)
        self._amounts, self._columns = terms.amounts, columns
        _take_score(self, columns, _MOVED)
        self.notes += tuple(radius_notes)
        no_shift = np.zeros(1 + len(inputs.names))
        self.outcome_model = start = AroundModel.unpack(inputs, basis.packing, no_shift, "clip")
        rows = Applicants.of(start, terms.amounts, *problem.sample.blocks())
        cost = rows.stakes.cost
        approval, spending = cut(rows.payoff, rows.weight, cost, terms, prices_cost=True)
        kernel = _kernel(rows.payoff - spending * cost - approval, rows.weight)
        self._moves = Moves(problem, basis, restrictions, start, 0.0, kernel, _gain(rows))

    def rule(self, prices: Prices) -> PricedRule:
        model = self._moves.model(prices.multipliers)
        charges = np.zeros(len(model.coef)), prices.approval, prices.spending
        return PricedRule(model.inputs, model, *charges, amounts=self._amounts)

    def contrasts(self, rows: Applicants) -> Floats:
        return -_gain(rows)[:, None] * self._moves.per_multiplier(self._columns.regressors(rows.X))


def _gain(rows: Applicants) -> Floats:
    """How much each row's expected payoff rises with the shift."""
    return (rows.stakes.positive - rows.stakes.negative) * rows.probability * (1 - rows.probability)
