"""Fitted learners: what they estimate for any rows, and their record."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit

from fairfront.data.encoding import Encoder
from fairfront.errors import Message
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.features import (
    Record,
    Winsoriser,
    WinsoriserRecord,
    average_row,
    column_effects,
    require,
    summing,
)
from fairfront.models.learners.forest import (
    Forest,
    ForestRecord,
    contributions,
    expected_logit,
    pack,
    unpack,
)
from fairfront.models.reasons import Reference

FOLDS = 5
# No learner is surer than this, which keeps every logit finite.
_SUREST = 1e-6
# Less than the solvers' own tolerance, so it moves no figure that they prove.
_MARGIN = 1e-9

# A secant over a shorter step than this would be mostly rounding.
_LEAST_STEP = 1e-8


class PairRecord(Record):
    ridge: str
    forests: list[ForestRecord]


class LearnersRecord(Record):
    notion: str
    shares: list[float]
    fences: WinsoriserRecord
    centre: list[float]
    outcome: PairRecord
    proxies: list[PairRecord]


@dataclass(frozen=True, eq=False)
class Pair:
    """A ridge logistic model and a forest for each fold, all for one probability.

    ``ridge`` has shape (FOLDS, 1 + n_features). It applies to ``[1, fenced X − centre]``.
    """

    ridge: Floats
    forests: tuple[Forest, ...]

    def record(self) -> PairRecord:
        forests = [forest.record() for forest in self.forests]
        return PairRecord(ridge=pack(self.ridge, "<f8"), forests=forests)

    @classmethod
    def read(cls, record: PairRecord, width: int) -> Self:
        require(len(record.forests) == FOLDS, f"there must be {FOLDS} forests to a learner")
        ridge = unpack(record.ridge, "<f8", (FOLDS, 1 + width), "a ridge model")
        return cls(ridge, tuple(Forest.read(forest, width) for forest in record.forests))


@dataclass(frozen=True, eq=False)
class Estimates:
    """What the learners make of some rows. The first axis is ridge, then trees.

    Attributes
    ----------
    p : shape (2, n)
        ``P(y = 1 | x)``.
    q : shape (2, n, n_strata, n_groups)
        ``P(group | x, stratum)``.
    """

    p: Floats
    q: Floats
    strata: tuple[tuple[int, ...], ...]
    shares: Floats  # of the sample, by stratum and group

    @classmethod
    def of(cls, p: Floats, q: Floats, notion: str, shares: Floats) -> Self:
        """The last axis of ``q`` holds each stratum's :func:`learnt_groups` in turn."""
        q = q.reshape(*p.shape, len(shares), q.shape[-1] // len(shares))
        q = np.concatenate([1 - q, q], axis=-1) if q.shape[-1] == 1 else q
        return cls(p, q / q.sum(axis=-1, keepdims=True), NOTIONS[notion], shares)

    @property
    def s(self) -> Floats:
        """The mean of the two ``p``."""
        return np.asarray(self.p.mean(axis=0))

    def d(self) -> Floats:
        """``P(cell | x) / P(cell)`` for each mean of ``Gaps``, shape (n, n_means).

        ``E[h·d[:, m]]`` estimates mean ``m`` of any ``h(x)`` without the group, so a gap's contrast
        is the difference of two columns.
        """
        s = self.s
        within = np.column_stack([sum((1 - s, s)[y] for y in labels) for labels in self.strata])
        ratios = within[:, :, None] * self.q.mean(axis=0) / self.shares
        return np.asarray(ratios.reshape(len(s), self.shares.size))


@dataclass(frozen=True, eq=False)
class Learners:
    """Learners of the label and the group. They hold no training rows.

    ``proxies`` has, for each stratum in turn, each group against the rest; of two, the second only.
    """

    notion: str
    shares: Floats
    fences: Winsoriser
    centre: Floats
    outcome: Pair
    proxies: tuple[Pair, ...]

    def predict(self, X: Matrix, fold: int | None = None) -> Estimates:
        """The estimates of one fold's learners; by default, as for new rows, the folds' mean."""
        folds = list(range(FOLDS)) if fold is None else [fold]
        fenced = self.fences.clip(X)
        dense, own = fenced.dense - self.centre[fenced.dense_at], fenced.sparse_at
        centred = Matrix(dense, fenced.sparse, fenced.dense_at, own)

        def chance(pair: Pair) -> Floats:
            coef = pair.ridge[folds].T
            ridge = (centred.affine(coef) - self.centre[own] @ coef[1 + own]).T
            logits = np.array([ridge, [pair.forests[k].logit(X) for k in folds]])
            return np.asarray(expit(logits).mean(axis=1))

        return self.estimates(
            chance(self.outcome), np.stack([chance(pair) for pair in self.proxies], axis=-1)
        )

    def estimates(self, p: Floats, q: Floats) -> Estimates:
        """From each learner's probabilities: ``q`` has shape (2, n, len(proxies))."""
        p, q = (np.clip(own, _SUREST, 1 - _SUREST) for own in (p, q))
        return Estimates.of(p, q, self.notion, self.shares)

    def record(self) -> dict[str, Any]:
        """Plain JSON values."""
        return LearnersRecord(
            notion=self.notion,
            shares=self.shares.ravel().tolist(),
            fences=self.fences.record(),
            centre=self.centre.tolist(),
            outcome=self.outcome.record(),
            proxies=[pair.record() for pair in self.proxies],
        ).model_dump()

    @classmethod
    def read(cls, record: object, width: int) -> Self:
        """Learners of ``width`` features from their record, or a ``ValueError``."""
        saved = LearnersRecord.model_validate(record)
        require(saved.notion in NOTIONS, "the learners' notion is unknown")
        n_strata = len(NOTIONS[saved.notion])
        n_groups, spare = divmod(len(saved.shares), n_strata)
        usable = n_groups > 1 and not spare and all(1e-300 < share <= 1 for share in saved.shares)
        require(usable, "the groups' shares are wrong")
        expected = n_strata * len(learnt_groups(n_groups))
        require(len(saved.proxies) == expected, "the learners do not match the groups")
        require(len(saved.centre) == width, "the centre does not match the features")
        return cls(
            saved.notion,
            np.reshape(saved.shares, (n_strata, n_groups)),
            Winsoriser.read(saved.fences, width),
            np.array(saved.centre),
            Pair.read(saved.outcome, width),
            tuple(Pair.read(pair, width) for pair in saved.proxies),
        )


def learnt_groups(n_groups: int) -> range:
    """The groups that get a learner. Of two, one is the other's complement."""
    return range(n_groups == 2, n_groups)


def interior(scores: Floats) -> Floats:
    """Clipped to just inside (0, 1), so that no log loss is infinite."""
    return np.clip(scores, _MARGIN, 1 - _MARGIN)


# Each column's effect on a score that is made from the learners' estimates.
#
# Every learner's logit is a sum over the columns: exactly for ridge, and by LightGBM's
# contributions for trees. Each sum is then multiplied by the score's slope in that logit, between
# the reference and the row. The slopes are secants, so the effects add up to the score's whole
# change.


@dataclass(frozen=True)
class LearntEffects:
    """``columns`` makes a feature map's columns from the estimates."""

    learners: Learners
    encoder: Encoder
    columns: Callable[[Estimates], Matrix]

    def reference(self) -> Reference:
        words = Message("every learner at its average log odds in training")
        return Reference(self._mapped(expit(self._start).mean(axis=2)), words)

    def effects(self, X: Matrix, coef: Floats) -> Floats:
        fenced, features = self.learners.fences.clip(X), X.toarray().T.copy()
        logits = np.array([self._logits(pair, X, fenced) for pair in self._pairs])
        start, end = expit(self._start).mean(axis=2), expit(logits).mean(axis=2)
        by_chance = secants(lambda at: self._mapped(at).affine(np.append(0, coef)), start, end)
        step = _lengthened(logits - self._start)
        slopes = by_chance[:, :, None] * (expit(self._start + step) - expit(self._start)) / step
        ridge, trees = np.zeros((len(X), len(self.encoder.columns))), np.zeros_like(features)
        for pair, (of_ridge, of_trees) in zip(self._pairs, slopes / FOLDS, strict=True):
            for k, forest in enumerate(pair.forests if of_ridge.any() or of_trees.any() else ()):
                own = column_effects(self.encoder, fenced, pair.ridge[k, 1:], self._average)
                ridge += of_ridge[k, :, None] * own
                trees += of_trees[k] * contributions(forest, features)
        return np.asarray(ridge + trees.T @ summing(self.encoder))

    @cached_property
    def _pairs(self) -> list[Pair]:
        return [self.learners.outcome, *self.learners.proxies]

    @cached_property
    def _average(self) -> Floats:
        fences = self.learners.fences
        return np.clip(average_row(self.encoder), fences.low, fences.high)

    @cached_property
    def _start(self) -> Floats:
        """The reference's logits, by pair, learner and fold, for one row."""
        at = np.append(1, self._average - self.learners.centre)
        logits = [[p.ridge @ at, list(map(expected_logit, p.forests))] for p in self._pairs]
        return np.array(logits)[..., None]

    def _logits(self, pair: Pair, X: Matrix, fenced: Matrix) -> list[object]:
        centre = self.learners.centre
        ridge = pair.ridge[:, :1] + pair.ridge[:, 1:] @ (fenced.toarray() - centre).T
        return [ridge, [forest.logit(X) for forest in pair.forests]]

    def _mapped(self, chances: Floats) -> Matrix:
        """From probabilities by pair, learner and row."""
        return self.columns(self.learners.estimates(chances[0], np.moveaxis(chances[1:], 0, -1)))


def _lengthened(step: Floats) -> Floats:
    return np.where(np.abs(step) < _LEAST_STEP, _LEAST_STEP, step)


def secants(value: Callable[[Floats], Floats], start: Floats, end: Floats) -> Floats:
    """The slope in each input as they move to ``end`` in turn. The last axis is the rows.

    It is the mean over an order of the inputs and its reverse.
    """
    step, slopes = _lengthened(end - start), np.zeros_like(end)
    inputs = list(np.ndindex(end.shape[:-1]))
    for order in (inputs, inputs[::-1]):
        at = np.broadcast_to(start, end.shape).copy()
        before = value(at)
        for k in order:
            at[k] += step[k]
            after = value(at)
            slopes[k] += (after - before) / step[k] / 2
            before = after
    return slopes
