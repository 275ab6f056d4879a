"""Fitted decision rules. A row is approved when its margin is above 0.

A ``CutoffRule`` is one model and one cut-off. A ``PricedRule`` corrects each row's expected payoff.
It usually reads a feature map whose first column is the probability of a positive label, and whose
others estimate the *contrasts*: how much a row counts in each group's rate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from fairfront.data.containers import as_features, is_dask
from fairfront.data.encoding import Encoder
from fairfront.errors import Message
from fairfront.linalg.matrix import Bools, Floats, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.around_model import AroundColumns
from fairfront.models.boosted_model import LearntColumns
from fairfront.models.features import (
    FeatureMap,
    Inputs,
    Winsoriser,
    average_row,
    column_effects,
    summing,
)
from fairfront.models.fitted import Fitted, LinearModel, in_slabs
from fairfront.models.learners.estimates import (
    Estimates,
    Learners,
    LearntFeatures,
    interior,
    learnt_groups,
)
from fairfront.models.reasons import Explanation, secants
from fairfront.models.records import require, restore
from fairfront.policy.terms import BUDGET, Amounts

_AT_CUT = Message("the average of the training rows at the cut")


def _feature_names(n_rates: int) -> tuple[str, ...]:
    return ("chance", *(f"contrast {k}" for k in range(n_rates)))


def _features(estimates: Estimates, probability: Floats | None) -> Matrix:
    """The probability, then each rate's contrast.

    Contrasts come from the proxy alone, so that no directed column reaches them through the
    probability. Without one, the columns are those of format 2.
    """
    if probability is None:
        return Matrix.of(np.column_stack([estimates.s, estimates.d()]))
    contrasts = estimates.q.mean(axis=0) / estimates.shares
    return Matrix.of(np.c_[probability, contrasts.reshape(-1, estimates.shares.size)])


@dataclass(frozen=True, eq=False)
class LearntEstimates(LearntFeatures):
    """The probability and the contrasts, both from cross-fitted learners.

    ``score`` holds the intercept and weights of the boosted class's most accurate model, and
    ``ranges`` those of its columns if it is monotone.
    """

    score: Floats | None = None
    ranges: Floats | None = None

    kind = "learnt_chances"

    @classmethod
    def from_params(
        cls,
        encoder: Encoder,
        /,
        learners: dict[str, Any],
        score: list[float] | None = None,
        ranges: list[list[list[float]]] | None = None,
    ) -> Self:
        arrays = (None if values is None else np.array(values) for values in (score, ranges))
        return cls(Learners.read(learners, len(encoder.feature_names)), *arrays)

    def params(self) -> dict[str, Any]:
        return {"learners": self.learners.record()} | _listed(score=self.score, ranges=self.ranges)

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return _feature_names(self.learners.shares.size)

    def columns(self, estimates: Estimates) -> Matrix:
        if self.score is None:
            return _features(estimates, None)
        columns = LearntColumns(self.learners, 0, self.ranges).columns(estimates)
        return _features(estimates, interior(columns.affine(self.score)))


def _listed(**arrays: Floats | None) -> dict[str, Any]:
    """Those of the arrays that are there, as a file holds them."""
    return {name: values.tolist() for name, values in arrays.items() if values is not None}


@dataclass(frozen=True, eq=False)
class GivenEstimates(FeatureMap):
    """The user's score as the probability, with contrasts from logistic models of the group.

    ``proxies`` holds a logistic model's intercept and coefficients for each learnt group.
    ``partition`` says whether everyone is in one of the groups. Format 2 has None.
    """

    columns: AroundColumns
    notion: str
    shares: Floats  # by stratum and group
    proxies: Floats
    partition: bool | None

    kind = "given_chances"

    def check(self, X: Any) -> None:
        self.columns.check(X)

    def guesses(self, encoder: Encoder, X: Any) -> Iterator[tuple[Bools, str]]:
        return self.columns.guesses(encoder, X)

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return _feature_names(self.shares.size)

    def transform(self, X: Matrix) -> Matrix:
        return self.from_parts(self._parts(X))

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """Each logit is a sum over the columns, and counts by the slope in it."""
        average, affine = Matrix.of(average_row(encoder)[None]), np.append(0, coef)
        ends = self._parts(average), self._parts(X)
        slopes = secants(lambda parts: self.from_parts(parts).affine(affine), *ends)
        moved = self._regressors(X).toarray() - self._regressors(average).toarray()
        effects = moved * (slopes[1:].T @ self.proxies[:, 1:])
        scores = self.columns.scores(X) - self.columns.scores(average)
        effects[:, self.columns.score] += slopes[0] * scores
        return np.asarray(effects @ summing(encoder))

    def _regressors(self, X: Matrix) -> Matrix:
        return self.columns.regressors(self.columns.transform(X))

    def _parts(self, X: Matrix) -> Floats:
        """The score and then each proxy's logit, by rows."""
        return np.vstack([self.columns.scores(X), self._regressors(X).affine(self.proxies.T).T])

    def from_parts(self, parts: Floats) -> Matrix:
        q = expit(np.clip(parts[1:].T, -30, 30))
        whole = self.partition is not False
        estimates = Estimates.of(parts[:1], q[None], self.notion, self.shares, whole)
        return _features(estimates, None if self.partition is None else parts[0])

    def params(self) -> dict[str, Any]:
        return {
            "columns": self.columns.params(),
            "notion": self.notion,
            "shares": self.shares.ravel().tolist(),
            "proxies": self.proxies.ravel().tolist(),
            "partition": self.partition,
        }

    @classmethod
    def from_params(
        cls,
        encoder: Encoder,
        /,
        columns: dict[str, Any],
        notion: str,
        shares: list[float],
        proxies: list[float],
        partition: bool | None = None,
    ) -> Self:
        require(notion in NOTIONS, "the notion is unknown")
        table = np.reshape(shares, (len(NOTIONS[notion]), -1))
        require(table.min() > 0, "the shares are wrong")
        n_learnt = len(learnt_groups(table.shape[1], partition is not False))
        shape = len(table) * n_learnt, 1 + len(encoder.feature_names)
        require(len(proxies) == np.prod(shape), "the proxies do not match the groups and features")
        around = restore(AroundColumns, encoder, AroundColumns.kind, columns)
        return cls(around, notion, table, np.reshape(proxies, shape), partition)


@dataclass(frozen=True, eq=False, repr=False)
class DecisionModel(Fitted):
    """A deterministic rule that reads ``X`` alone.

    Attributes
    ----------
    amounts : Amounts
        The payoffs and uses that it reads.
    at_cut : shape (n_columns,), optional
        Each column's effect in a row at the cut, from which reasons are measured. Format 2 has
        none, and measures them from the average row.
    """

    amounts: Amounts = field(default=Amounts(), kw_only=True)
    at_cut: Floats | None = field(default=None, kw_only=True)

    def margin(self, X: Any) -> Floats:
        """How far each row is above the cut. Lazy if ``X`` is a Dask collection.

        Rows that :meth:`unfamiliar` names are refused, since a margin's sign is a decision.
        """
        if is_dask(X):
            from fairfront.data.dask_rows import lazy_scores

            return cast(Floats, lazy_scores(self._margin_piece, {"X": X}))
        return in_slabs(self.margin_encoded, self.encode(X))

    def encode(self, X: Any, *, deciding: bool = True) -> Matrix:
        """Check and encode rows. If nobody is decided, a guess only brings a warning."""
        self._check(table := as_features(X))
        return self.inputs.encoder.transform(table, deciding=deciding)

    def _check(self, X: Any) -> None:
        self.inputs.features.check(table := as_features(X))
        self.amounts.refuse_unusable(table)

    def _margin_piece(self, X: Any, A: Any) -> Floats:
        return self.margin(X)

    def margin_encoded(self, X: Matrix) -> Floats:
        return self.margin_mapped(X, self.inputs.features.transform(X))

    def margin_mapped(self, X: Matrix, mapped: Matrix) -> Floats:
        """The margins of encoded rows whose mapped features are already known."""
        raise NotImplementedError

    def explanation(self) -> Explanation:
        """The margin as a sum over the user's columns, so that whoever is declined has a reason."""
        plain, at_cut = self._from_average(), self.at_cut
        if at_cut is None:
            return plain
        value = plain.value + float(at_cut.sum())
        if abs(value) < 1e-9 * np.abs(at_cut).sum():
            value = 0.0  # the rest is rounding
        return Explanation(lambda X: plain.effects(X) - at_cut, value, "margin", _AT_CUT)

    def _from_average(self) -> Explanation:
        raise NotImplementedError

    def measured_from(self, at_cut: list[float] | None) -> Self:
        fits = at_cut is None or len(at_cut) == len(self.inputs.encoder.columns)
        require(fits, "at_cut does not match the columns")
        return replace(self, at_cut=None if at_cut is None else np.array(at_cut))


@dataclass(frozen=True, eq=False, repr=False)
class PricedRule(DecisionModel):
    """The margin is ``weight·payoff − penalties·features + slopes·x − prices·uses − cut-off``.

    The payoff is the one expected at the probability that ``outcome_model`` gives. ``x`` is the
    encoded row, with outliers held within ``caps``. ``approval_price`` is the cut-off.
    """

    outcome_model: LinearModel
    weight: float
    penalties: Floats
    slopes: Floats
    caps: Winsoriser
    prices: Floats
    approval_price: float

    kind = "priced_rule"

    def margin_mapped(self, X: Matrix, mapped: Matrix) -> Floats:
        stakes = self.amounts.of(self.inputs.encoder, X)
        margins = self.weight * stakes.expected_payoff(self.outcome_model.score_mapped(mapped))
        margins -= mapped.affine(np.append(self.approval_price, self.penalties))
        margins += self.caps.clip(X).affine(np.append(0, self.slopes))
        return np.asarray(margins - self.prices @ stakes.uses)

    def _from_average(self) -> Explanation:
        """The product of a payoff's change and the probability's is shared evenly between them."""
        model, encoder = self.outcome_model, self.inputs.encoder
        average, slopes = average_row(encoder), self.amounts.lines(encoder)[:, 1:]
        usual = self.amounts.of(encoder, Matrix.of(average[None]))
        usual_probability = model.score_mapped(self.inputs.features.reference(encoder).mapped)
        capped = np.clip(average, self.caps.low, self.caps.high)
        of_probability = model.explanation()
        charged = self.inputs.explain(self.approval_price, self.penalties, "margin")

        def effects(X: Matrix) -> Floats:
            row, moved = self.amounts.of(encoder, X), of_probability.effects(X)
            unclipped, change = moved.sum(axis=1), model.score_encoded(X) - usual_probability
            # Where the probability is clipped, its effects shrink in proportion.
            clipped = np.abs(change - unclipped) > 1e-9
            shrink = np.divide(change, unclipped, out=np.ones(len(X)), where=clipped)
            gain = (row.positive - row.negative + usual.positive - usual.negative) / 2
            midway = (usual_probability + change / 2)[:, None]
            lines = *slopes[:2], self.prices @ slopes[2:]
            good, bad, used = (column_effects(encoder, X, line, average) for line in lines)
            payoff = (gain * shrink)[:, None] * moved + midway * good + (1 - midway) * bad
            total = self.weight * payoff - used
            total += column_effects(encoder, self.caps.clip(X), self.slopes, capped)
            if self.penalties.any():
                total -= charged.effects(X)
            return self._without_payoffs(total, np.abs(slopes[:2]).sum(axis=0) > 0)

        net = self.weight * usual.expected_payoff(usual_probability) - self.prices @ usual.uses
        value = float(net[0] + capped @ self.slopes - charged.value)
        return Explanation(effects, value, "margin", charged.reference)

    def _without_payoffs(self, effects: Floats, of_payoffs: Bools) -> Floats:
        """Under ``Around`` the payoffs set the score that a row needs, so that is the reason."""
        features, owners = self.inputs.features, self.inputs.encoder.owners
        around = features.columns if isinstance(features, GivenEstimates) else features
        if isinstance(around, AroundColumns) and self.at_cut is not None:
            payoffs = np.unique(owners[of_payoffs])
            moved, effects[:, payoffs] = effects[:, payoffs].sum(axis=1), 0
            effects[:, owners[around.score]] += moved
        return effects

    def params(self) -> dict[str, Any]:
        arrays = _listed(penalties=self.penalties, slopes=self.slopes, prices=self.prices)
        return {
            "chance": self.outcome_model.record(),
            "positive": self.amounts.positive,
            "negative": self.amounts.negative,
            "uses": list(map(list, self.amounts.uses.items())),
            "weight": self.weight,
            "caps": self.caps.model_dump(),
            "approval_price": self.approval_price,
            **arrays,
            **_listed(at_cut=self.at_cut),
        }

    @classmethod
    def from_params(
        cls,
        inputs: Inputs,
        chance: dict[str, Any],
        penalties: list[float],
        positive: float | str | list[float],
        negative: float | str | list[float],
        approval_price: float,
        weight: float = 1.0,
        slopes: list[float] | None = None,
        caps: dict[str, list[float]] | None = None,
        uses: list[list[float | str | list[float]]] | None = None,
        prices: list[float] | None = None,
        at_cut: list[float] | None = None,
        cost: float | str = 0.0,
        spending_price: float = 0.0,
    ) -> Self:
        """Format 2 has no slopes, and one resource: the last two parameters."""
        if uses is None or prices is None:
            uses, prices = [[BUDGET, cost]], [spending_price]
        zeros = [0.0] * len(inputs.encoder.plain_features)
        amounts = Amounts(positive, negative, {str(name): use for name, use in uses})
        sizes = len(penalties), len(slopes or zeros), len(prices)
        fits = sizes == (len(inputs.names), len(zeros), len(amounts.uses))
        require(fits, "the penalties, slopes or prices do not match the features")
        known = set(amounts.names) <= set(inputs.encoder.plain_features)
        require(known, "a payoff or cost is not among the columns")
        ends = Winsoriser.read(caps or {"low": zeros, "high": zeros}, len(zeros))
        terms = np.array(penalties), np.array(slopes or zeros), ends
        model, charges = _restored(inputs, chance), (np.array(prices), approval_price)
        return cls(inputs, model, weight, *terms, *charges, amounts=amounts).measured_from(at_cut)


@dataclass(frozen=True, eq=False, repr=False)
class CutoffRule(DecisionModel):
    """One model and one cut-off. The margin is taken before the link, where no score saturates."""

    model: LinearModel
    index_cutoff: float

    kind = "cutoff_rule"

    @property
    def cutoff(self) -> float:
        """The score that a row must exceed."""
        logistic = self.model.link == "logistic"
        return float(expit(self.index_cutoff)) if logistic else self.index_cutoff

    def margin_mapped(self, X: Matrix, mapped: Matrix) -> Floats:
        return self.model.linear_part(mapped) - self.index_cutoff

    def _from_average(self) -> Explanation:
        of_model = self.model.explanation()
        return replace(of_model, value=of_model.value - self.index_cutoff, unit="margin")

    def params(self) -> dict[str, Any]:
        at_cut = _listed(at_cut=self.at_cut)
        return {"model": self.model.record(), "index_cutoff": self.index_cutoff} | at_cut

    @classmethod
    def from_params(
        cls,
        inputs: Inputs,
        model: dict[str, Any],
        index_cutoff: float,
        at_cut: list[float] | None = None,
    ) -> Self:
        return cls(inputs, _restored(inputs, model), index_cutoff).measured_from(at_cut)


def _restored(inputs: Inputs, record: dict[str, Any]) -> LinearModel:
    """Read the model inside a saved rule."""
    shaped = isinstance(record.get("kind"), str) and isinstance(record.get("params"), dict)
    require(shaped, "the rule's model needs a kind and params")
    return restore(LinearModel, inputs, record["kind"], record["params"])
