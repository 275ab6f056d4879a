"""The held-out figures of an audit's candidates."""

import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.disqualification.held_out import PairedComparison
from fairfront.hypotheses.correction.fitting import RECIPES, Corrector
from fairfront.measures import uncertainty
from fairfront.measures.losses import row_losses, unscaled_scaling
from fairfront.measures.paired import paired_means

_FIGURES = [name + end for name in ("imbalance", "gain", "cost") for end in ("", "_low", "_high")]


def judge(corrector: Corrector, held_out: Floats) -> tuple[pd.DataFrame, bool]:
    """The table that ``Audit.candidates`` describes, and whether the given scores have a gap."""
    gaps, given, block, loss = corrector.gaps, corrector.given, corrector.block, corrector.loss
    rows = []
    losses, scaling = row_losses(loss, given, block), unscaled_scaling(loss, gaps.eta)
    for scores in held_out:
        means = paired_means(gaps, block.cells, given, scores)
        cost = uncertainty.weighted_mean(block.weight, row_losses(loss, scores, block) - losses)
        duel = PairedComparison(gaps, means, cost)
        own = uncertainty.Moments.of(block.cells, scores).means(gaps.members)
        left, paid = uncertainty.imbalance(gaps, own), cost.times(loss.scale)
        gain = gaps.imbalance(means.value[: len(gaps.share)]) - left.value
        bound = duel.gamma_lower_bound(scaling, len(held_out))
        rows.append((*left.triple, gain, *duel.gain_interval, *paid.triple, bound))
    names = pd.Index([recipe.name for recipe in RECIPES], name="candidate")
    return pd.DataFrame(rows, index=names, columns=[*_FIGURES, "gamma_lower_bound"]), duel.has_gap
