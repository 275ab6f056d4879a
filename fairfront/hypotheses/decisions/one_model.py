"""Policies that are one model of a class with coefficients, and one cut-off."""

from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.errors import InputError
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.decisions.cutting import cut, threshold
from fairfront.hypotheses.decisions.family import Applicants, Quota, RuleFamily
from fairfront.hypotheses.decisions.moves import MOVED, Moves, nearness
from fairfront.hypotheses.decisions.rules import CutoffRule
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.oracle import Oracle
from fairfront.measures.parity import Prices
from fairfront.messages import Note, Option

_BOOSTED = Option("hypothesis", "boosted")
ONE_CUTOFF = Note(
    "one_cutoff",
    "The policy is one model and one cut-off, so it cannot rank rows by their own payoffs or "
    "costs. {boosted} and {around} can.",
    boosted=_BOOSTED,
    around=Option("Around"),
)


class OneModelFamily(RuleFamily):
    """Moves of the class's most accurate model, which also values every rule once calibrated."""

    prices_cost = False

    def __init__(self, problem: Problem, amounts: Amounts, quota: Quota, oracle: Oracle) -> None:
        baseline, basis = oracle.baseline().model, oracle.basis
        if basis is None or not isinstance(baseline, LinearModel):
            text = "This class has no coefficients to make a policy of. Use {option}."
            raise InputError(text, option=_BOOSTED)
        self._baseline: LinearModel = baseline
        raw = Applicants.of(problem.sample.blocks(), replace(baseline, link="identity"), amounts)
        index, weight = raw.chance, raw.weight
        mean = float(weight @ index)
        level, slope = _calibration(index - mean, raw)
        # Packed coefficients give the index at the packing's origin, which is no row's.
        origin = replace(baseline, link="identity").score_mapped(
            Matrix.of(basis.packing.shift[None])
        )
        packed = np.append(
            level + slope * (origin - mean), slope * baseline.coef * basis.packing.unit
        )
        self.chance = LinearModel.unpack(baseline.inputs, basis.packing, packed, "logistic")
        worth = raw.stakes.worth(self.chance.score_mapped(raw.X))
        self._cutoff, free = _reference_cut(index, worth, raw, quota)
        kernel = nearness(index - self._cutoff, weight)
        self.margin_unit, at_cut = _local_line(index - self._cutoff, worth, weight * kernel)
        self._at_cut = 0.0 if free else max(at_cut, 0) if quota.approval_rate is None else at_cut
        gain, bounded = np.full(len(index), self.margin_unit), baseline.link == "clip"
        self._moves = Moves(
            problem, basis, oracle.restrictions, baseline, mean, kernel, gain, bounded
        )
        self.notes = (*oracle.notes, MOVED, *[ONE_CUTOFF] * bool(amounts.columns))

    def rule(self, prices: Prices) -> CutoffRule:
        model = (
            self._moves.model(prices.multipliers) if prices.multipliers.any() else self._baseline
        )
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
    index: Floats, worth: Floats, rows: Applicants, quota: Quota
) -> tuple[float, bool]:
    """The most accurate model's best cut-off, and whether no limit on volume moved it."""
    if rows.weight @ np.broadcast_to(rows.stakes.positive - rows.stakes.negative, len(index)) <= 0:
        raise InputError(
            "With these {payoffs}, approving a positive is worth no more than approving a "
            "negative, so a higher score is no reason to approve. Check them, and {label}.",
            payoffs=Option("payoffs"),
            label=Option("pos_label"),
        )
    order = np.argsort(-index)
    best = int(np.argmax(np.append(0, np.cumsum((rows.weight * worth)[order]))))
    if best == len(index):
        free = float(index.min() - 1e-6 * (1 + np.ptp(index)))
    else:
        free = threshold(index, rows.weight, float(rows.weight[order[:best]].sum()))
    moved, _ = cut(index - free, rows.weight, rows.cost, quota, prices_cost=False)
    return free + moved, quota.approval_rate is None and not moved


def _local_line(index: Floats, worth: Floats, weight: Floats) -> tuple[float, float]:
    """The slope of the worth in the index, and its value at an index of 0."""
    centred = index - weight @ index
    slope = float((weight * centred) @ worth / (weight @ centred**2 or 1.0))
    slope = slope if slope > 1e-12 * np.abs(worth).max() else 1.0
    near = np.argsort(np.abs(index))[: max(2, round(len(index) ** 0.5))]
    return slope, float(np.average(worth[near] - slope * index[near], weights=weight[near]))
