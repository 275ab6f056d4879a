"""The held-out figures of an audit's candidates."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.data.sample import Block
from fairfront.disqualification.held_out import PairedComparison
from fairfront.hypotheses.correction.fitting import RECIPES, Corrector
from fairfront.measures import uncertainty
from fairfront.measures.losses import Loss, row_losses, unscaled_scaling
from fairfront.measures.notions import Gaps
from fairfront.measures.paired import paired_means

_FIGURES = [name + end for name in ("imbalance", "gain", "cost") for end in ("", "_low", "_high")]


@dataclass(frozen=True)
class Trial:
    """Given scores and each candidate's, on rows that the candidates were not fitted to.

    ``held_out`` is candidates by rows. ``fits`` is candidates by fits by rows: the score that
    each fold's fit gives to every row. A single fit, judged on other rows, is its only entry.
    """

    people: Block
    given: Floats
    held_out: Floats
    fits: Floats
    gaps: Gaps
    loss: Loss

    @classmethod
    def cross_fitted(cls, corrector: Corrector) -> "Trial":
        folds, given = corrector.folds, corrector.given
        fits = np.array([[c.scores for c in corrector.fit(k)] for k in range(folds.max() + 1)])
        held_out, fits = fits[folds, :, np.arange(len(folds))].T, fits.swapaxes(0, 1)
        return cls(corrector.block, given, held_out, fits, corrector.gaps, corrector.loss)

    def comparison(self, k: int) -> PairedComparison:
        """The given scores against one candidate's.

        Two rows of different folds each help to fit the other's score, so their errors covary,
        and a variance taken row by row leaves that out. It is at most the variance that the fits'
        own noise adds to the rows, which the jackknife over the folds measures. For a refit of
        scores that are already good, it is nearly half of the cost's whole variance.
        """
        people, scores, fits = self.people, self.held_out[k], self.fits[k]
        extra = row_losses(self.loss, scores, people) - row_losses(self.loss, self.given, people)
        cost = uncertainty.weighted_mean(people.weight, extra)
        losses = row_losses(self.loss, fits, people)
        noise = losses - losses.mean(axis=0)
        shared = np.square((noise - (noise @ people.weight)[:, None]) * people.weight).sum()
        means = paired_means(self.gaps, people.cells, self.given, scores, fits - fits.mean(axis=0))
        cost = uncertainty.Estimate.normal(cost.value, math.sqrt(cost.se**2 + shared))
        return PairedComparison(self.gaps, means, cost)

    def judge(self) -> tuple[pd.DataFrame, bool]:
        """The table that ``Audit.candidates`` describes, and whether the scores have a gap."""
        scaling, rows = unscaled_scaling(self.loss, self.gaps.eta), []
        for paired in map(self.comparison, range(len(RECIPES))):
            left, paid = paired.imbalance, paired.cost.times(self.loss.scale)
            gain = self.gaps.imbalance(paired.means.value[: len(self.gaps.share)]) - left.value
            bound = paired.gamma_lower_bound(scaling, len(RECIPES))
            rows.append((*left.triple, gain, *paired.gain_interval, *paid.triple, bound))
        names = pd.Index([recipe.name for recipe in RECIPES], name="candidate")
        return pd.DataFrame(rows, names, [*_FIGURES, "gamma_lower_bound"]), paired.has_gap
