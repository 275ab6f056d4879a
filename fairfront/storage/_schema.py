"""Version 1 of the file format, as ``docs/saving.md`` describes it.

Files in this format must load in every later release. Change nothing here that would refuse one
or alter its meaning, and add no field: add a version instead.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

_SPELLED = {"Infinity": math.inf, "-Infinity": -math.inf}


def _from_spelling(value: object) -> object:
    return _SPELLED.get(value, value) if isinstance(value, str) else value


def _spell(value: float) -> float | str:
    return value if math.isfinite(value) else "Infinity" if value > 0 else "-Infinity"


def _not_nan(value: float) -> float:
    _require(not math.isnan(value), "NaN is not a number that a result can hold")
    return value


def _typed(value: Any) -> Any:
    """JSON's own types keep groups and labels apart; an array is a tuple."""
    if isinstance(value, list | tuple):
        return tuple(_typed(item) for item in value)
    known = type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))
    _require(known, f"{value!r} is not text, a finite number, a boolean or an array of those")
    return value


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


# Strict JSON has no infinity, so it is spelled as text where one is allowed.
Extended = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(_from_spelling),
    AfterValidator(_not_nan),
    PlainSerializer(_spell),
]
Value = Annotated[Any, AfterValidator(_typed)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Gain = Literal["directed", "absolute"]
ScalingKind = Literal["standard", "custom"]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)


class NumberColumn(Record):
    type: Literal["number"] = "number"
    name: str
    fill: float
    missing_indicator: bool

    @property
    def width(self) -> int:
        return 1 + self.missing_indicator


class CategoryColumn(Record):
    type: Literal["category"] = "category"
    name: str
    levels: Annotated[list[str], Field(min_length=1)]
    unseen: list[float]

    @property
    def width(self) -> int:
        return 1 if len(self.levels) == 2 else len(self.levels)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _require(len(set(self.levels)) == len(self.levels), "a level is repeated")
        _require(len(self.unseen) == self.width, f"unseen must hold {self.width} number(s)")
        return self


class Encoding(Record):
    columns: list[Annotated[NumberColumn | CategoryColumn, Field(discriminator="type")]]
    match_by: Literal["name", "position"]
    groups: list[Value]
    use_group: Literal["intercept", "interactions"] | None

    @property
    def width(self) -> int:
        plain, groups = sum(column.width for column in self.columns), len(self.groups)
        if self.use_group == "interactions":
            return (plain + 1) * groups
        return plain + groups * (self.use_group is not None)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _require(len(set(self.groups)) == len(self.groups), "a group is repeated")
        return self


class LinearPredictor(Record):
    type: Literal["linear"] = "linear"
    link: Literal["identity", "clip", "logistic"]
    coefficients: list[float]
    centre: list[float]
    value_at_centre: float


class TablePredictor(Record):
    type: Literal["table"] = "table"
    scores: list[Probability]
    default: Probability


Predictor = Annotated[LinearPredictor | TablePredictor, Field(discriminator="type")]


class Inputs(Record):
    """What all the predictors of one file share."""

    encoding: Encoding
    table_cells: list[list[float]] | None

    @model_validator(mode="after")
    def _cells_fit(self) -> Self:
        width, cells = self.encoding.width, self.table_cells or []
        _require(all(len(c) == width for c in cells), f"each table cell needs {width} numbers")
        _require(len(set(map(tuple, cells))) == len(cells), "a table cell is repeated")
        return self

    def check(self, predictor: Predictor) -> None:
        if isinstance(predictor, TablePredictor):
            count = len(self.table_cells or [])
            _require(0 < count == len(predictor.scores), "scores and table_cells differ in length")
        else:
            width = self.encoding.width
            fits = len(predictor.coefficients) == len(predictor.centre) == width
            _require(fits, f"coefficients and centre must hold {width} numbers each")


class SavedModel(Record):
    kind: Literal["model"] = "model"
    inputs: Inputs
    predictor: Predictor

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.inputs.check(self.predictor)
        return self


class SavedCorrection(Record):
    kind: Literal["correction"] = "correction"
    score_coefficient: float
    lowest_score: Probability
    highest_score: Probability
    shift: SavedModel

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _require(self.lowest_score <= self.highest_score, "lowest_score is above highest_score")
        _require(self.shift.predictor.type == "linear", "shift must be a linear model")
        return self


class Hypothesis(Record):
    name: Literal["linear", "logistic", "tabular", "mixture"]
    use_group: Literal["intercept", "interactions"] | None
    bounded: bool
    max_norm: Positive | None
    constrained: bool


class Settings(Record):
    hypothesis: Hypothesis
    loss: Literal["squared", "log"]
    loss_scale: Positive
    notion: Literal[
        "equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity"
    ]
    gain: Gain
    scaling: ScalingKind
    tol: Positive


class Population(Record):
    """Lists over cells run through the groups: each one's negatives, then its positives."""

    rows: Annotated[int, Field(gt=0)]
    groups: Annotated[list[Value], Field(min_length=2)]
    negative_label: Value
    positive_label: Value
    cell_shares: list[NotNegative]
    cell_rows: list[NotNegative]
    gap_sign: Literal[1, -1]


class Point(Record):
    loss: float
    imbalance: float
    multiplier: float
    unscaled_loss: float
    unscaled_multiplier: float
    shadow_prices: dict[str, "Price"]
    cell_score_sums: list[float]
    mean_square_score: float
    predictor: Predictor


class PriceArray(Record):
    shape: list[Annotated[int, Field(ge=0)]]
    values: list[float]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _require(math.prod(self.shape) == len(self.values), "values do not fill the shape")
        return self


Price = float | PriceArray
Point.model_rebuild()


class LowerBound(Record):
    imbalance: float
    loss: float
    slope: float
    kappa: Annotated[Extended, Field(gt=0)]


class Proof(Record):
    points_are_global: bool
    least_imbalance: Extended
    least_imbalance_found: Extended
    lower_bounds: list[LowerBound]


class SavedFrontier(Record):
    kind: Literal["frontier"] = "frontier"
    settings: Settings
    effective_unfairness: Extended
    notes: list[str]
    population: Population
    inputs: Inputs
    points: Annotated[list[Point], Field(min_length=1)]
    proof: Proof

    @model_validator(mode="after")
    def _fits(self) -> Self:
        people = self.population
        cells = 2 * len(people.groups)
        lists = [people.cell_shares, people.cell_rows, *(p.cell_score_sums for p in self.points)]
        _require(all(len(v) == cells for v in lists), f"lists over cells need {cells} numbers")
        for point in self.points:
            self.inputs.check(point.predictor)
        return self


class Certificate(Record):
    scope: Literal["global", "local"]
    max_violation: Extended
    global_violation: Extended
    loss_gap: Extended


class SavedSolution(Record):
    kind: Literal["solution"] = "solution"
    gamma: Annotated[Extended, Field(ge=0)]
    gain: Gain
    scaling: ScalingKind
    certificate: Certificate
    notes: list[str]
    chosen_point: Annotated[int, Field(ge=0)]
    limit: dict[Literal["max_gap", "max_loss_increase"], Annotated[Extended, Field(ge=0)]] = Field(
        max_length=1
    )
    frontier: SavedFrontier

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _require(self.chosen_point < len(self.frontier.points), "chosen_point is past the last")
        return self


Content = SavedModel | SavedCorrection | SavedFrontier | SavedSolution


class File(Record):
    format: Literal["fairfront"]
    version: Literal[1]
    written_by: str
    sha256: str
    content: Annotated[Content, Field(discriminator="kind")]
