"""Fitted learners: what they estimate for any rows, why, and their saved record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from scipy.special import expit

from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.data.sampling import uniform
from fairfront.errors import Message, Note
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.features import FeatureMap, Winsoriser, average_row, column_effects, summing
from fairfront.models.learners.forest import Forest, contributions, expected_logit
from fairfront.models.reasons import Reference, lengthened, secants
from fairfront.models.records import Record, require, saved_as_base64, saved_as_list

FOLDS = 5
# No learner is surer than this, which keeps every logit finite.
_SUREST = 1e-6
# How far inside (0, 1) scores are held. It is less than the solvers' own tolerance, so it moves no
# figure that they prove.
_MARGIN = 1e-9


class Pair(Record):
    """A ridge logistic model and a forest for each fold, all for one probability.

    ``ridge`` has shape (FOLDS, 1 + n_features). It applies to ``[1, winsorised X − centre]``.
    """

    ridge: Annotated[Floats, saved_as_base64("<f8", FOLDS, -1)]
    forests: list[Forest]

    def check(self, width: int) -> None:
        """Refuse a saved pair that is not one of ``width`` features."""
        require(self.ridge.shape[1] == 1 + width, "a ridge model does not match the features")
        require(len(self.forests) == FOLDS, f"there must be {FOLDS} forests to a learner")
        for forest in self.forests:
            forest.check(width)


@dataclass(frozen=True, eq=False)
class Estimates:
    """What the learners make of some rows. The first axis is ridge, then trees.

    Attributes
    ----------
    p : shape (2, n)
        ``P(y = 1 | x)``, or the mean of a standardised continuous outcome.
    q : shape (2, n, n_strata, n_groups)
        ``P(group | x, stratum)``.
    """

    p: Floats
    q: Floats
    strata: tuple[tuple[int, ...], ...]
    shares: Floats  # of the sample, by stratum and group

    @classmethod
    def of(cls, p: Floats, q: Floats, notion: str, shares: Floats, partition: bool = True) -> Self:
        """Estimates from the learnt groups' probabilities, which in a ``partition`` sum to 1.

        The last axis of ``q`` holds each stratum's :func:`learnt_groups` in turn.
        """
        q = q.reshape(*p.shape, len(shares), q.shape[-1] // len(shares))
        if partition:
            q = np.concatenate([1 - q, q], axis=-1) if q.shape[-1] == 1 else q
            q = q / q.sum(axis=-1, keepdims=True)
        return cls(p, q, NOTIONS[notion], shares)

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


class Learners(Record):
    """Learners of the label and the group. They hold no training rows.

    Attributes
    ----------
    notion : str
        The notion of fairness, which sets the strata.
    shares : shape (n_strata, n_groups)
        Each cell's share of the training sample.
    winsoriser, centre
        The ridge models read features that are clipped by the first, less the second.
    outcome : Pair
        For ``P(y = 1 | x)``.
    proxies : list of Pair
        For ``P(group | x, stratum)``: each stratum's :func:`learnt_groups` in turn.
    partition : bool
        Whether everyone is in exactly one of the groups.
    continuous : bool
        Whether the outcome is. Its learners' "logits" are then their standardised predictions.
    """

    notion: str
    shares: Annotated[Floats, saved_as_list()]
    winsoriser: Winsoriser = Field(alias="fences")
    centre: Annotated[Floats, saved_as_list()]
    outcome: Pair
    proxies: list[Pair]
    partition: bool = True
    continuous: bool = False

    @property
    def pairs(self) -> list[Pair]:
        """The learners of the label, and then those of the groups."""
        return [self.outcome, *self.proxies]

    def predict(self, X: Matrix, fold: int | None = None) -> Estimates:
        """The estimates of one fold's learners; by default, as for new rows, the folds' mean."""
        folds = list(range(FOLDS)) if fold is None else [fold]
        responses = self.responses(self.logits(X, folds))
        return self.estimates(np.array([by_fold.mean(axis=1) for by_fold in responses]))

    def responses(self, logits: Iterable[Floats]) -> Iterator[Floats]:
        """What the logits of each of :attr:`pairs` stand for: probabilities, or predictions."""
        return (z if self.continuous and k == 0 else expit(z) for k, z in enumerate(logits))

    def logits(self, X: Matrix, folds: list[int]) -> Iterator[Floats]:
        """For each of :attr:`pairs` in turn, the logits by learner, fold and row."""
        clipped = self.winsoriser.clip(X)
        dense, sparse_at = clipped.dense - self.centre[clipped.dense_at], clipped.sparse_at
        centred = Matrix(dense, clipped.sparse, clipped.dense_at, sparse_at)
        for pair in self.pairs:
            coef = pair.ridge[folds].T
            # Centring would fill the sparse columns, so their centre is taken off afterwards.
            ridge = (centred.affine(coef) - self.centre[sparse_at] @ coef[1 + sparse_at]).T
            yield np.array([ridge, [pair.forests[k].logit(X) for k in folds]])

    def estimates(self, probabilities: Floats) -> Estimates:
        """Estimates from probabilities by pair, learner and row."""
        p, *q = np.clip(probabilities, _SUREST, 1 - _SUREST)
        p = probabilities[0] if self.continuous else p
        return Estimates.of(p, np.stack(q, axis=-1), self.notion, self.shares, self.partition)

    def record(self) -> dict[str, Any]:
        """Plain JSON values."""
        return self.model_dump(by_alias=True)

    @classmethod
    def read(cls, record: object, width: int) -> Self:
        """Learners of ``width`` features from their record, or a ``ValueError``."""
        saved = cls.model_validate(record)
        require(saved.notion in NOTIONS, "the learners' notion is unknown")
        n_strata = len(NOTIONS[saved.notion])
        n_groups, spare = divmod(len(saved.shares), n_strata)
        usable = n_groups > 1 and not spare and all(1e-300 < share <= 1 for share in saved.shares)
        require(usable, "the groups' shares are wrong")
        expected = n_strata * len(learnt_groups(n_groups, saved.partition))
        require(len(saved.proxies) == expected, "the learners do not match the groups")
        require(len(saved.centre) == width, "the centre does not match the features")
        Winsoriser.read(saved.winsoriser, width)  # checks it
        for pair in saved.pairs:
            pair.check(width)
        return saved.model_copy(update={"shares": saved.shares.reshape(n_strata, n_groups)})


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Learners, with the rows that they were fitted on and the fold that held each one out."""

    learners: Learners
    index: Ints  # those rows' positions in the input, rising
    fold: Ints
    seed: int
    notes: tuple[Note, ...] = ()

    def out_of_fold(self, block: Block) -> Estimates:
        """Estimates for a block of training rows, each from learners that did not see it."""
        place = np.minimum(np.searchsorted(self.index, block.index), len(self.index) - 1)
        # No learner saw a row outside the sample. Using one fold keeps it like the rows inside.
        spare = (uniform(block.index, self.seed + 1) * FOLDS).astype(np.intp)
        fold = np.where(self.index[place] == block.index, self.fold[place], spare)
        rows = [np.flatnonzero(fold == k) for k in range(FOLDS)]
        parts = [self.learners.predict(block.X.take(rows[k]), k) for k in range(FOLDS)]
        back = np.argsort(np.concatenate(rows))
        p = np.concatenate([part.p for part in parts], axis=1)[:, back]
        return replace(parts[0], p=p, q=np.concatenate([part.q for part in parts], axis=1)[:, back])


def learnt_groups(n_groups: int, partition: bool = True) -> range:
    """The groups that get a learner. Of two that hold everyone, one is the other's complement."""
    return range(1, 2) if partition and n_groups == 2 else range(n_groups)


def interior(scores: Floats) -> Floats:
    """Clipped to just inside (0, 1), so that no log loss is infinite."""
    return np.clip(scores, _MARGIN, 1 - _MARGIN)


@dataclass(frozen=True, eq=False)
class LearntFeatures(FeatureMap):
    """A feature map whose columns are made from the learners' estimates.

    It explains a score that is linear in those. Every learner's logit is a sum over the columns of
    ``X``: exactly for ridge, and by Shapley values for trees. Each term is multiplied by the
    score's slope in that logit. The slopes are secants between the reference and the row, so the
    effects add up to the score's whole change.
    """

    learners: Learners

    def columns(self, estimates: Estimates) -> Matrix:
        raise NotImplementedError

    def transform(self, X: Matrix) -> Matrix:
        return self.columns(self.learners.predict(X))

    def reference(self, encoder: Encoder) -> Reference:
        average = "output" if self.learners.continuous else "log odds"
        words = Message(f"every learner at its average {average} in training")
        responses = self._responses(self._reference_logits(encoder))
        return Reference(self._mapped(responses.mean(axis=2)), words)

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """Each column's effect on each row's score, shape (n_rows, n_columns)."""
        clipped, features = self.learners.winsoriser.clip(X), X.toarray().T.copy()
        logits = np.array(list(self.learners.logits(X, list(range(FOLDS)))))
        base, average = self._reference_logits(encoder), self._average(encoder)
        start, end = self._responses(base).mean(axis=2), self._responses(logits).mean(axis=2)
        # The chain rule: the score's slope in each probability, times that one's in its logits.
        outer = secants(lambda at: self._mapped(at).affine(np.append(0, coef)), start, end)
        step = lengthened(logits - base)
        slopes = outer[:, :, None] * (self._responses(base + step) - self._responses(base)) / step
        ridge, trees = np.zeros((len(X), len(encoder.columns))), np.zeros_like(features)
        for pair, (of_ridge, of_trees) in zip(self.learners.pairs, slopes / FOLDS, strict=True):
            for k, forest in enumerate(pair.forests if of_ridge.any() or of_trees.any() else ()):
                of_columns = column_effects(encoder, clipped, pair.ridge[k, 1:], average)
                ridge += of_ridge[k, :, None] * of_columns
                trees += of_trees[k] * contributions(forest, features)
        return np.asarray(ridge + trees.T @ summing(encoder))

    def _responses(self, logits: Floats) -> Floats:
        return np.array(list(self.learners.responses(logits)))

    def _reference_logits(self, encoder: Encoder) -> Floats:
        """By pair, learner and fold, for one row."""
        at = np.append(1, self._average(encoder) - self.learners.centre)
        logits = [[p.ridge @ at, [*map(expected_logit, p.forests)]] for p in self.learners.pairs]
        return np.array(logits)[..., None]

    def _average(self, encoder: Encoder) -> Floats:
        winsoriser = self.learners.winsoriser
        return np.clip(average_row(encoder), winsoriser.low, winsoriser.high)

    def _mapped(self, probabilities: Floats) -> Matrix:
        return self.columns(self.learners.estimates(probabilities))
