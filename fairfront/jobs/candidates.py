"""The held-out figures of an audit's candidates."""

from collections.abc import Sequence

import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.disqualification.held_out import PairedComparison
from fairfront.hypotheses.correction.fitting import RECIPES, Corrector
from fairfront.measures import uncertainty
from fairfront.measures.losses import unscaled_scaling
from fairfront.measures.paired import paired_means


def paired_comparisons(corrector: Corrector, held_out: Floats) -> list[PairedComparison]:
    """The given scores against each row of held-out scores."""
    gaps, given = corrector.gaps, corrector.given
    losses = corrector.row_losses(given)
    return [
        PairedComparison(
            gaps,
            paired_means(gaps, corrector.members, given, scores),
            uncertainty.weighted_mean(
                corrector.block.weight, corrector.row_losses(scores) - losses
            ),
        )
        for scores in held_out
    ]


def lower_bounds(corrector: Corrector, comparisons: Sequence[PairedComparison]) -> list[float]:
    """Each candidate's lower bound on the effective unfairness of the given scores."""
    scaling = unscaled_scaling(corrector.loss, corrector.gaps.eta)
    return [comparison.gamma_lower_bound(scaling, len(comparisons)) for comparison in comparisons]


def tabulate(
    corrector: Corrector, held_out: Floats, comparisons: Sequence[PairedComparison]
) -> pd.DataFrame:
    """The table that ``Audit.candidates`` describes."""
    gaps, rows = corrector.gaps, []
    for scores, comparison, bound in zip(
        held_out, comparisons, lower_bounds(corrector, comparisons), strict=True
    ):
        means = uncertainty.group_means(gaps, corrector.block.cells, scores)
        after, cost = (
            uncertainty.imbalance(gaps, means),
            comparison.cost.times(corrector.loss.scale),
        )
        gain = gaps.imbalance(comparison.means.value[: len(gaps.share)]) - after.value
        left, paid = ((figure.value, figure.low, figure.high) for figure in (after, cost))
        rows.append((*left, gain, *comparison.gain_interval, *paid, bound))
    figures = [
        name + end for name in ("imbalance", "gain", "cost") for end in ("", "_low", "_high")
    ]
    names = pd.Index([recipe.name for recipe in RECIPES], name="candidate")
    return pd.DataFrame(rows, index=names, columns=[*figures, "gamma_lower_bound"])
