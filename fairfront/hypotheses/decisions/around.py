"""Policies around a score that the user already has. The score itself values every rule."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.data.drawing import draw_rows
from fairfront.hypotheses.around.features import AroundColumns, AroundModel
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.decisions.cutting import cut
from fairfront.hypotheses.decisions.family import Applicants, Quota, RuleFamily
from fairfront.hypotheses.decisions.given_score import GivenChances
from fairfront.hypotheses.decisions.learnt import PricedFamily
from fairfront.hypotheses.decisions.moves import MOVED, Moves, nearness
from fairfront.hypotheses.decisions.rules import PricedRule
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.disclosure import Disclosure, auc, sharpest
from fairfront.hypotheses.learners.fitted import FOLDS, learnt_groups
from fairfront.hypotheses.learners.ridge import Standardised, fit_ridge
from fairfront.hypotheses.learners.task import Task, as_sparse
from fairfront.measures.parity import Prices
from fairfront.messages import Note
from fairfront.programs.restrictions import Restrictions

# A logistic model of the group gains next to nothing from more rows than this for each feature.
_ROWS_A_FEATURE, _LEAST_ROWS = 500, 20_000
_OWN = Note(
    "score_taken_as_given",
    "The chance of a good outcome comes from your score, so the expected payoffs and the bound are "
    "only as right as it is.",
)


def free_family(problem: Problem, columns: AroundColumns, amounts: Amounts) -> RuleFamily:
    """With no limits, the linear program's own rule, with ridge logistic models of the group."""
    gaps, encoder = problem.gaps, problem.sample.encoder
    most = max(_LEAST_ROWS, _ROWS_A_FEATURE * len(encoder.feature_names))
    drawn = draw_rows(problem.sample, 0, most, least_in_cell=most / (8 * gaps.n_groups))
    X = columns.regressors(columns.transform(drawn.X))
    standardised = Standardised(as_sparse(X))
    members = (drawn.cells @ gaps.members.T).reshape(len(X), -1, gaps.n_groups)
    proxies, means, disclosures = [], [], []
    for stratum in range(len(gaps.strata)):
        for group in learnt_groups(gaps.n_groups):
            task = _task(members[:, stratum, group], members[:, stratum].sum(axis=1), X.width)
            coef, importance = fit_ridge(standardised, task)
            coef[:, 0] -= coef[:, 1:] @ standardised.centre
            proxies.append(coef.mean(axis=0))
            unseen = expit(X.affine(coef.T)[task.rows, task.fold])
            told = auc(unseen, task.weight * task.target, task.weight * (1 - task.target))
            means.append(mean := stratum * gaps.n_groups + group)
            disclosures.append(Disclosure.of(gaps, encoder, mean, told, importance))
    shares = gaps.share.reshape(-1, gaps.n_groups)
    features = GivenChances(columns, gaps.notion, shares, np.array(proxies))
    family = PricedFamily(Inputs(encoder, features), amounts)
    k = sharpest(gaps, means, [own.auc for own in disclosures])
    _take_score(family, columns, disclosures[k].note)
    return family


def _take_score(family: RuleFamily, columns: AroundColumns, proxy: Note) -> None:
    family.notes = _OWN, proxy
    family.notes += columns.calibration_notes
    family.given_score = None if columns.calibration else columns.name


def _task(part: Floats, whole: Floats, width: int) -> Task:
    none = np.zeros(len(whole), np.intp)
    task = Task.of(none, np.zeros(width, np.intp), lambda: None, part, whole, np.arange(width))
    # Dealing the shuffled rows in order of their target stratifies the folds.
    shuffled = np.random.default_rng(0).permutation(len(task.rows))
    order = shuffled[np.argsort(task.target[shuffled], kind="stable")]
    return replace(task, fold=np.argsort(order) % FOLDS)


class LimitedFamily(RuleFamily):
    """Approve by the worth at ``s + s(1 − s)·(b + w·x)``, with ``b`` and ``w`` in their limits."""

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        amounts: Amounts,
        quota: Quota,
    ) -> None:
        assert isinstance(inputs.features, AroundColumns)
        self._amounts, self._columns = amounts, inputs.features
        _take_score(self, self._columns, MOVED)
        none = np.zeros(1 + len(inputs.names))
        self.chance = AroundModel.unpack(inputs, basis.packing, none, "clip")
        rows = Applicants.of(problem.sample.blocks(), self.chance, amounts)
        approval, spending = cut(rows.worth, rows.weight, rows.cost, quota, prices_cost=True)
        kernel = nearness(rows.worth - spending * rows.cost - approval, rows.weight)
        self._moves = Moves(problem, basis, restrictions, self.chance, 0.0, kernel, _gain(rows))

    def rule(self, prices: Prices) -> PricedRule:
        model = self._moves.model(prices.multipliers)
        terms = self._amounts, prices.approval, prices.spending
        return PricedRule(model.inputs, model, np.zeros(len(model.coef)), *terms)

    def contrasts(self, rows: Applicants) -> Floats:
        return -_gain(rows)[:, None] * self._moves.per_multiplier(self._columns.regressors(rows.X))


def _gain(rows: Applicants) -> Floats:
    """How much each row's worth rises with the shift."""
    return (rows.stakes.positive - rows.stakes.negative) * rows.chance * (1 - rows.chance)
