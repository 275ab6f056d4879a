"""A fitted boosted model, and the columns that it makes from the learners' estimates.

Let ``s = P(y = 1 | x)``, and write a gap as ``E[c·h]``, where the *contrast* ``c`` depends on a
row's group and label. Under squared loss, the group-blind score ``h`` with the least ``L + λI`` is
``s − λ·d/2``, where ``d = E[c | x]``. The columns span that score for every λ, and its
recalibrations. The same holds with ``s = E[y | x]`` for a continuous outcome, which has no bounds
to bend the columns by. Nothing here needs a solver.

``Boosted`` takes ``s`` as the mean of its two learners' chances ``p``, and estimates ``d`` from
their chances of the group. With ``v = s(1 − s)``, the class is the combinations of these columns
that stay in [0, 1]::

    1,  s,  v,  v·logit s,  p_trees − p_ridge,  v·d_ridge,  v·d_trees,  s·d,  (1 − s)·d

The first five recalibrate the score. The last four narrow the gap, and are repeated for each
further gap. Under ``monotone``, ``v·(2s − 1)`` replaces ``v·logit s``. The score is linear in the
weights, so the class is convex and its certificate is global.

Bounds on the weights curb overfitting. On ``n`` rows, with ``r = √n / 50``, the weight of ``s`` is
in [0, 1 + r], and that of ``p_trees − p_ridge`` is within ±(1 + r)/2. The constant is free, and the
others are within ±r.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import logit

from fairfront.data.encoding import Encoder
from fairfront.data.groups import group_name
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import assign_folds, sample_rows
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.fitted import LinearModel
from fairfront.models.learners.estimates import (
    FOLDS,
    CrossFit,
    Estimates,
    Learners,
    LearntFeatures,
    interior,
)
from fairfront.models.records import require

# The estimate s and its variance v = s(1 − s), as polynomials in s.
S = Polynomial([0.0, 1.0])
V = S * (1 - S)
# The columns that recalibrate s in a monotone class. Otherwise the third is v·logit s, whose slope
# has no bound.
CALIBRATION = (S, V, V * (2 * S - 1))
# The columns that read no proxy: those, and then the difference between the two learners.
N_PLAIN = len(CALIBRATION) + 1


class Term(NamedTuple):
    """One column for each contrast: ``shape(s) · d``, with ``d`` from a mix of the learners."""

    name: str
    shape: Polynomial
    mix: tuple[float, float]  # ridge, trees


TERMS = (
    Term("v·d_ridge", V, (1.0, 0.0)),
    Term("v·d_trees", V, (0.0, 1.0)),
    Term("s·d", S, (0.5, 0.5)),
    Term("(1 − s)·d", 1 - S, (0.5, 0.5)),
)
_CONTINUOUS_TERMS = (Term("d_ridge", S**0, (1.0, 0.0)), Term("d_trees", S**0, (0.0, 1.0)))


class Contrast(NamedTuple):
    """The gap between a group and the largest of its stratum. These span all the gaps."""

    stratum: int
    group: int
    against: int
    within: Polynomial  # P(stratum | x)


@dataclass(frozen=True, eq=False)
class LearntColumns(LearntFeatures):
    """The feature map from a row's features to the boosted class's columns.

    ``seed`` finds the training rows' folds again. ``ranges`` is for a monotone class only. It has
    shape (2, 2, n_contrasts), and holds the least and the greatest of :meth:`ratios` in training,
    by learner. New rows are clipped to them, so that monotonicity holds there too.
    """

    seed: int
    ranges: Floats | None = None

    kind = "boosted"

    @property
    def terms(self) -> tuple[Term, ...]:
        return _CONTINUOUS_TERMS if self.learners.continuous else TERMS

    @property
    def n_plain(self) -> int:
        """How many columns read no proxy. The last is the difference between the two learners."""
        return 2 if self.learners.continuous else N_PLAIN

    @cached_property
    def contrasts(self) -> list[Contrast]:
        contrasts = []
        for t, labels in enumerate(NOTIONS[self.learners.notion]):
            shares = self.learners.shares[t]
            largest, within = int(shares.argmax()), sum(((1 - S, S)[y] for y in labels), 0 * S)
            others = (g for g in range(len(shares)) if g != largest)
            contrasts += [Contrast(t, g, largest, within) for g in others]
        return contrasts

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        third = "v·logit s" if self.ranges is None else "v·(2s − 1)"
        strata = NOTIONS[self.learners.notion]
        plain, among = ["s"], [""]
        if not self.learners.continuous:
            plain, among = ["s", "v", third], [f", y = {' or '.join(map(str, y))}" for y in strata]
        cells = [group_name(encoder.groups[c.group]) + among[c.stratum] for c in self.contrasts]
        proxies = (f"{term.name} [{cell}]" for cell in cells for term in self.terms)
        return (*plain, "p_trees − p_ridge", *proxies)

    def ratios(self, estimates: Estimates) -> Floats:
        """Each ``d`` without its factor ``P(stratum | x)``: learners by rows by contrasts."""
        scaled = estimates.q / estimates.shares
        stratum, group, against = np.array([c[:3] for c in self.contrasts]).T
        ratios: Floats = scaled[:, :, stratum, group] - scaled[:, :, stratum, against]
        return ratios if self.ranges is None else np.clip(ratios, *self.ranges[:, :, None])

    def columns(self, estimates: Estimates) -> Matrix:
        """The ``n_plain`` columns of the label's estimate, then the ``terms`` of each contrast."""
        s, ratios = estimates.s, self.ratios(estimates)
        columns, v = [s, estimates.p[1] - estimates.p[0]], s * (1 - s)
        if not self.learners.continuous:
            columns[1:1] = v, v * logit(s) if self.ranges is None else CALIBRATION[2](s)
        shapes = [term.shape(s) for term in self.terms]
        for k, contrast in enumerate(self.contrasts):
            ridge, trees = contrast.within(s) * ratios[:, :, k]
            for shape, term in zip(shapes, self.terms, strict=True):
                columns.append(shape * (term.mix[0] * ridge + term.mix[1] * trees))
        return Matrix.of(np.column_stack(columns))

    def transform_training(self, sample: Sample) -> Sample:
        # A saved model holds only the seed, from which the same rows and folds are drawn again.
        rows = sample_rows(sample, self.seed)
        fold = assign_folds(sample.counts, [rows], FOLDS, self.seed)
        return self.out_of_fold(sample, CrossFit(self.learners, rows.index, fold, self.seed))

    def out_of_fold(self, sample: Sample, fit: CrossFit) -> Sample:
        """The training sample in these columns, each row's from learners that did not see it."""

        def mapped(block: Block) -> Block:
            return replace(block, X=self.columns(fit.out_of_fold(block)))

        return sample.with_rows(sample.rows.derive(mapped).stored())

    def params(self) -> dict[str, Any]:
        ranges = None if self.ranges is None else self.ranges.ravel().tolist()
        return {"learners": self.learners.record(), "seed": self.seed, "ranges": ranges}

    @classmethod
    def from_params(
        cls, encoder: Encoder, /, learners: dict[str, Any], seed: int, ranges: list[float] | None
    ) -> Self:
        features = cls(Learners.read(learners, len(encoder.feature_names)), seed)
        require(seed >= 0, "the seed is negative")
        require(features.learners.shares.shape[1] == len(encoder.groups), "the groups do not match")
        if ranges is None:
            return features
        require(len(ranges) == 4 * len(features.contrasts), "the ranges do not match the groups")
        return replace(features, ranges=np.reshape(ranges, (2, 2, -1)))


@dataclass(frozen=True, eq=False, repr=False)
class BoostedModel(LinearModel):
    """A model of the boosted class. ``coef`` weighs the learnt columns in ``feature_names``."""

    kind = "boosted_model"

    def score_mapped(self, X: Matrix) -> Floats:
        scores = super().score_mapped(X)
        return scores if self.link == "identity" else interior(scores)

    def __repr__(self) -> str:
        return f"<boosted model of {len(self.inputs.encoder.columns)} columns>"
