"""The points of a frontier, the settings under which they were found, and notes on a choice."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairfront.errors import InputError, Note, Option
from fairfront.frontier.certificate import Certificate, Curve
from fairfront.frontier.limit import GapLimit, Limit, LossLimit
from fairfront.frontier.rule import DIRECTED, Point, Rule, read_gain
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps, is_flat
from fairfront.metrics.losses import Loss, Scaling, unscaled_scaling
from fairfront.models.base import ClassRecord, ScoreSums
from fairfront.models.fitted import Model
from fairfront.text import round_down


@dataclass(frozen=True)
class FrontierPoint(Point):
    """A model on the frontier, with figures computed from its real scores.

    Attributes
    ----------
    loss, imbalance : float
        The imbalance is signed so that the baseline's is not negative.
    multiplier : float
        The shadow price of fairness: the loss saved for each unit of imbalance allowed.
    model : Model
    shadow_prices : dict
        For each constraint by its label, the loss saved for each unit that it is relaxed.
    """

    multiplier: float
    model: Model
    shadow_prices: dict[str, float | Floats] = field(repr=False, compare=False)
    sums: ScoreSums = field(repr=False, compare=False)


@dataclass(frozen=True)
class Setting:
    """What a frontier was solved for. Its ``scaling`` takes a ``Curve``'s figures.

    Those, and ``tol``, are standardised. Users get gaps times :attr:`unit`, and losses times
    :attr:`loss_unit`.
    """

    hypothesis: ClassRecord
    loss: Loss
    gaps: Gaps
    gain: str
    scaling: Scaling
    tol: float

    @property
    def title(self) -> str:
        return f"{self.hypothesis}, {method_title(self.loss, self.gaps)}"

    @property
    def directed(self) -> bool:
        return self.gain == "directed"

    @property
    def unit(self) -> float:
        return self.gaps.counts.unit

    @property
    def loss_unit(self) -> float:
        return self.loss.scale * self.unit**2

    def judged_by(self, gain: str | None, scaling: object = None) -> "Setting":
        """This setting, with the gain and the scaling replaced where they are given."""
        other = replace(self, gain=read_gain(self.gain if gain is None else gain, self.gaps.single))
        if other.directed and not self.directed:
            text = "This frontier stops at zero gap. Trace it again with {directed}, to go past."
            raise InputError(text, directed=DIRECTED)
        if scaling is None:
            return other
        return replace(
            other, scaling=unscaled_scaling(self.loss, self.gaps.eta, scaling, self.unit)
        )

    def rule(self, gamma: float) -> Rule:
        return Rule(gamma, self.scaling, self.directed)

    def question(self, choice: dict[str, float]) -> Rule | Limit:
        """What chooses a point: the γ or the limit that ``read_choice`` gave."""
        if "gamma" in choice:
            return self.rule(choice["gamma"])
        if "max_gap" in choice:
            return GapLimit(choice["max_gap"] / self.unit, self.rule(0.0))
        return LossLimit(choice["max_loss_increase"] / self.loss_unit, self.rule(0.0))

    def means(self, point: FrontierPoint) -> Floats:
        """The point's means that the notion compares: of scores, or of residuals."""
        return self.mean_scores(point) - self.mean_outcomes * self.gaps.of_residuals

    def mean_scores(self, point: FrontierPoint) -> Floats:
        return self.gaps.counts.origin + self.unit * self.gaps.averaging @ point.sums.cell_sums

    @property
    def mean_outcomes(self) -> Floats:
        return self.gaps.counts.origin + self.unit * self.gaps.mean_outcomes

    @cached_property
    def large(self) -> Gaps:
        """The gaps that a verdict speaks of. The search counts tiny groups too."""
        return self.gaps.preferring_large()

    def large_means(self, point: FrontierPoint) -> Floats:
        return self.means(point)[[cohort in self.large.cohorts for cohort in self.gaps.cohorts]]

    def large_gap(self, point: FrontierPoint, baseline: FrontierPoint) -> float:
        """The point's imbalance without tiny groups, signed so that the baseline's is positive."""
        if self.large.groups == self.gaps.groups:
            return point.imbalance
        return self.large.oriented(self.large_means(baseline)).imbalance(self.large_means(point))

    def both_gaps(self, point: FrontierPoint) -> dict[str, float]:
        """For a continuous outcome, the size of the point's widest gap under each notion."""
        scores = self.mean_scores(point)
        means = {"prediction_gap": scores, "residual_gap": scores - self.mean_outcomes}
        gaps = {name: abs(self.gaps.imbalance(values)) for name, values in means.items()}
        return gaps if self.gaps.counts.continuous else {}


def method_title(loss: Loss, gaps: Gaps) -> str:
    """Name the loss and the notion, as in "log loss, equal opportunity"."""
    scale = f" × {loss.scale:g}" if loss.scale != 1 else ""
    return f"{loss.name.replace('zero_one', '0/1')} loss{scale}, {gaps.notion.replace('_', ' ')}"


def choice_notes(
    setting: Setting, curve: Curve, point: FrontierPoint, k: int, asked: Option, proved: Certificate
) -> Iterator[Note]:
    """What to know about point ``k``, which the option ``asked`` chose: why, and any weakness."""
    if curve.is_end(k):
        reach = "is" if curve.optima_are_global else "seems"
        text = f"Balance {reach} out of reach. This is the class's fairest model, at every γ."
        yield Note("balance_out_of_reach", text, proved=curve.optima_are_global)
    elif k == 0 and len(curve.loss) > 1:
        least, _ = curve.unfairness(0, setting.scaling, setting.directed)
        text = "{asked} changed nothing."
        if 0 < least < np.inf:
            text += f" A γ from 0 to {round_down(least):g} would, as would a {{max_gap}} under "
            text += f"{round_down(point.imbalance):g}."
        yield Note("baseline_chosen", text, asked=asked, gamma=least)
    elif k == 0:
        text = "{asked} changed nothing: no fairer model was found than the most accurate one."
        yield Note("no_fairer_model", text, asked=asked)
    if is_flat(spread := setting.unit * point.sums.spread, setting.gaps):
        text = (
            "The scores are nearly constant (standard deviation {spread:.2g}), so the gap is "
            "small because the model says little. Use better features, or a larger γ."
        )
        yield Note.warning("flat_scores", text, spread=spread)
    if setting.gaps.counts.products.size:
        gaps = replace(setting.gaps, counts=setting.gaps.counts.weighted())
        weighted = gaps.imbalance(replace(setting, gaps=gaps).means(point))
        text = "Weighting by the probabilities gives a gap of {weighted:z.4f}, not {gap:z.4f}."
        yield Note("weighted_estimate", text, weighted=weighted, gap=point.imbalance)
    if setting.tol * setting.unit < (margin := proved.max_violation) < np.inf:
        text = "This is certified only to {margin:.1e}. {solve_gamma_fair} with {at} tightens that."
        yield Note("loose_certificate", text, margin=margin, at=asked)
    if proved.scope == "local":
        text = "For a proof that covers a whole class, use {boosted}, or {Around} on your score."
        yield Note("local_certificate", text, boosted=Option("hypothesis", "boosted"))
