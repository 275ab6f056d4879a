"""The points of a frontier, and the settings under which they were found."""

from dataclasses import dataclass, field

from fairfront.data.arrays import Floats
from fairfront.disqualification.rule import Point, Rule
from fairfront.hypotheses.base import ClassRecord
from fairfront.hypotheses.models import Model
from fairfront.hypotheses.oracle import Figures
from fairfront.measures.losses import Loss
from fairfront.measures.notions import Gaps
from fairfront.measures.scalings import Scaling
from fairfront.results.details import Detailed, details


@dataclass(frozen=True)
class FrontierPoint(Point, Detailed[Figures]):
    """A model on the frontier, with figures computed from its real scores.

    Attributes
    ----------
    loss, imbalance : float
        The imbalance is signed so that the baseline's is not negative.
    multiplier : float
        The shadow price of fairness: the loss saved for each unit of imbalance allowed.
    model : Model
    shadow_prices : dict
        For each constraint by its label, the loss saved for each unit that it is relaxed. At a
        kink of the loss the saving may be less.
    """

    multiplier: float
    model: Model
    shadow_prices: dict[str, float | Floats] = field(repr=False, compare=False)
    _details: Figures = field(repr=False, compare=False)


@dataclass(frozen=True)
class Setting:
    """The question that was asked. ``scaling`` takes costs before the loss's scale."""

    hypothesis: ClassRecord
    loss: Loss
    gaps: Gaps
    gain: str
    scaling: Scaling
    tol: float

    @property
    def title(self) -> str:
        return f"{self.hypothesis}, {title(self.loss, self.gaps)}"

    @property
    def directed(self) -> bool:
        return self.gain == "directed"

    def rule(self, gamma: float) -> Rule:
        return Rule(gamma, self.scaling, self.directed)

    def means(self, point: FrontierPoint) -> Floats:
        return self.gaps.averaging @ details(point).cell_sums


def title(loss: Loss, gaps: Gaps) -> str:
    scale = f" × {loss.scale:g}" * (loss.scale != 1)
    return f"{loss.name.replace('zero_one', '0/1')} loss{scale}, {gaps.notion.replace('_', ' ')}"
