"""Version 3 of the file format, with what a reader needs to use a file without fairfront.

Files in this format must load in every later release. Change nothing here that would refuse one
or alter its meaning, and add no field: add a version, and an upgrade from this one.

Version 2 lacks the fields that have a default, and no level of it is a pool of rare categories.

A record's field has the name of the library's attribute that it stores, and an ``alias`` if the
file calls it something else. So to rename an attribute, rename the field and keep the file's name
as its alias. A record checks that its fields fit together in ``model_post_init``, so that pydantic
reports a failure with its place in the file.

A file is one strict JSON object in UTF-8. Where a number may be infinite, it is the text
``"Infinity"`` or ``"-Infinity"``. Tuples are arrays.

- ``format``, ``version``: ``"fairfront"`` and ``3``. Any new field raises the version.
- ``written_by``: the release, for information.
- ``sha256``: of ``json.dumps(content, sort_keys=True, separators=(",", ":"))`` in Python, with
  every whole number written as an integer. So another JSON tool may lay the file out anew, if it
  respells no number above 2⁵³.
- ``content``: the result.

Its fields depend on ``content.kind``:

- ``model``: ``inputs``, ``model``.
- ``frontier``: ``settings``, ``effective_unfairness``, ``notes``, ``population``, ``inputs``,
  ``points``, ``proof``.
- ``solution``: ``gamma``, ``gain``, ``scaling``, ``certificate``, ``notes``, ``frontier``,
  ``chosen_point``, a position in its ``points``, and ``limit``: the ``max_gap`` or
  ``max_loss_increase`` that chose it, empty if γ did.
- ``policy``: ``settings``, ``inputs``, ``rule``, ``notes``, ``upper_bound``, ``shadow_prices``,
  ``directions``, the ``expected`` figure on new people, the ``rates`` model that ``select`` uses,
  and the figures of each rule of the ``path`` and on any ``validation`` rows, among which
  ``chosen_rule`` is a position. Only the chosen rule is stored.

To score a row, start from its columns. ``inputs.encoding.columns`` lists the columns. They are
found by name or by position, as ``match_by`` says. Each gives features, in order:

- ``number``: the value, or ``fill`` where it is missing; then, if ``missing_indicator``, 1 where it
  is missing.
- ``category``: one 0/1 feature for each of ``levels``; of exactly two levels, only the second.
  Levels are values as text, with whole floats as integers: ``1.0`` is ``"1"``, and ``True`` is
  ``"True"``. Case and spaces are ignored, unless a level matches exactly. A missing value is the
  level ``<missing>``, and any other is ``<rare>``. If that level is absent, it gives the features
  in ``unseen``.

A column's ``reading`` has its ``missing_codes``, ``unit``, ``decimal`` mark and
``words_are_missing``, and a number's ``range`` holds its training values. ``seldom`` lists
``<missing>`` or ``<rare>`` if training had it in too few rows for a feature; such rows get a
decision.

With ``use_group`` ``"intercept"``, a 0/1 feature follows for each of ``groups``. With
``"interactions"``, the features come once for each group, multiplied by its 0/1 feature, and then
those follow.

``inputs.features`` maps those features, and ``model`` scores the result ``x``. Each has a ``kind``,
listed here with its ``params``:

- ``columns``: the features as they are.
- ``cells``: ``cells``. It gives the position ``k`` of the equal row.
- ``boosted``: ``learners``, ``seed``, and ``ranges`` of the proxy if monotone. It gives the learnt
  columns. ``learners`` holds each fold's ridge coefficients and trees as base64 arrays.
- ``around``: ``score`` (a position), ``low``, ``high``, ``calibration``. It gives each feature
  clipped to its range, and the score as it is.
- ``bins``: ``columns``: for a number ``cuts``, for a category each level's place in ``bins`` and
  whether it is ``rare``; and the bins' ``shares``. It gives a scorecard's 0/1 features. A number
  has one for each cut, outwards from its middle bin, then any for missing; a category one for each
  bin, or of two only the second.
- ``learnt_chances``, ``given_chances``: ``learners``, with the ``score``'s weights on the columns
  of ``boosted`` and their ``ranges``; or ``columns`` (as ``around``), ``notion``, ``shares``,
  ``proxies``, ``partition``. It gives a policy's chance of a good outcome, then its estimated
  contrasts.
- ``linear``: ``link``, ``coefficients``, ``centre``, ``value_at_centre``. It gives
  ``link(value_at_centre + coefficients · (x − centre))``, where ``link`` is ``identity``, ``clip``
  (to [0, 1]) or ``logistic``.
- ``boosted_model``: as ``linear``. It gives that score, kept 1e-9 inside (0, 1).
- ``around_model``: as ``linear``. It gives ``s + s(1 − s)·z``, kept as far inside. ``s`` is the
  score after any calibration, and ``z`` is the linear value with ``logit s``, clipped, in its
  place. For a continuous outcome it gives ``s + z``, with ``s`` itself in ``z``.
- ``table``: ``scores``, ``default``. It gives ``scores[k]``, or ``default`` for a row that is no
  cell.
- ``correction``: ``score_coefficient``, ``lowest_score``, ``highest_score``, ``shift`` (as
  ``linear``), ``reference_logit`` (for reasons); optionally ``calibration`` and the old score's
  ``missing_codes``. It gives ``σ(score_coefficient · logit(old score, clipped) + shift's score)``.
  A ``calibration`` first interpolates the old score from ``points`` to ``log_odds``, level beyond
  the ends.
- ``cutoff_rule``: ``model``, ``index_cutoff``, ``at_cut`` (for reasons). It gives a policy's
  margin: the model's value before its link, less the cut-off.
- ``priced_rule``: ``chance`` (a model), ``positive``, ``negative``, ``uses``, ``weight``,
  ``penalties``, ``slopes``, ``caps``, ``prices``, ``approval_price``, ``at_cut``. It gives the
  margin ``weight·(positive·chance + negative·(1 − chance)) − penalties·x + slopes·z − prices·uses −
  approval_price``. ``z`` is the features before mapping, clipped to ``caps``. A payoff or a use is
  a number, a column's name, or an intercept and slopes on those features, unclipped.

In a frontier, lists over *cells* run through ``population.groups``: each group's negatives, then
its positives.

- ``settings``: ``hypothesis``, ``loss``, ``loss_scale``, ``notion``, ``gain``, ``tol``, and
  ``scaling``: ``standard`` if derived from the loss, else ``custom``.
- ``hypothesis``: the class's ``kind``, ``params``, ``title``, ``use_group`` and ``bounded``, and
  ``constrained``: whether it had ``coef_bounds`` or ``constraints``.
- ``notes[k]``: ``code``, ``level``, ``fields``, and ``parts``: the sentence, as text and options
  (``name``, ``value``, ``python_only``).
- ``population``: ``rows``, ``groups``, ``negative_label``, ``positive_label``, ``cell_shares`` of
  the weight, ``cell_rows``, the names ``group_columns`` and ``outcome_column``, and ``gap_sign``: a
  single gap is that times the first group's mean less the second's. A continuous outcome has its
  standard deviation in ``outcome_spread``, and its rounded range as the labels; sums, unscaled
  figures and the proof are then of the standardised outcome. ``attributes`` gives each one's
  ``name``, ``reference`` and ``estimator``.
- ``points[k]``: ``loss``, ``imbalance``, ``multiplier``, ``model``; ``unscaled_loss`` and
  ``unscaled_multiplier``, before ``loss_scale``; ``cell_score_sums`` and ``mean_square_score``,
  with weights that sum to 1.
- ``points[k].shadow_prices``: by label: a number, or ``shape`` and ``values`` in row-major order.
- ``proof.lower_bounds``: each says that a member with imbalance ``imbalance − Δ`` has an unscaled
  loss of at least ``loss + multiplier·Δ + Δ²/kappa``.
- ``proof.points_are_global``, ``covers_class``: whether the points are global optima, and whether
  the programs reached the whole class.
- ``proof.least_imbalance``, ``least_imbalance_found``: where the frontier ends: as proved, and as
  local search found.
"""

import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, PlainSerializer

from fairfront.data.containers import python_scalar
from fairfront.linalg.matrix import Floats
from fairfront.models.records import STRICT, Record, require

T = TypeVar("T")
_SPELLED = {"Infinity": math.inf, "-Infinity": -math.inf}


class Saved(Record):
    """A record that is copied from an object of the library, and back, by its fields' names."""

    model_config = STRICT | {"from_attributes": True, "validate_default": True}

    @classmethod
    def of(cls, source: object, /, **given: Any) -> Self:
        """Make the record. Each field that is not given is the source's attribute of that name."""
        values = {
            field.alias or name: given[name] if name in given else getattr(source, name)
            for name, field in cls.model_fields.items()
        }
        return cls.model_validate(values)

    def to(self, kind: Callable[..., T], /, **given: Any) -> T:
        """Make the object. Each argument that is not given is the field of that name, if any."""
        wanted = inspect.signature(kind).parameters
        return kind(**{name: value for name, value in self if name in wanted} | given)


def from_spelling(value: object) -> object:
    return _SPELLED.get(value, value) if isinstance(value, str) else value


def _spell(value: float) -> float | str:
    return value if math.isfinite(value) else "Infinity" if value > 0 else "-Infinity"


def _typed(value: Any) -> Any:
    """Check a group or a label. It keeps its JSON type, and an array becomes a tuple."""
    if isinstance(value, list | tuple):
        return tuple(_typed(item) for item in value)
    kind = type(value := python_scalar(value))
    require(
        kind in (str, int, bool) or (kind is float and math.isfinite(value)),
        f"the group or label {value!r}, of type {kind.__name__}, is not text, a finite number, a "
        "boolean or a tuple of those",
    )
    return value


def _to_lists(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _to_array(lists: list[Any]) -> Floats:
    require(len(set(map(np.shape, lists))) <= 1, "the rows differ in length")
    return np.array(lists)


def _stored_as(lists: Any) -> GetPydanticSchema:
    """Mark a NumPy array that a file holds as lists of this type."""
    steps = BeforeValidator(_to_lists), AfterValidator(_to_array), PlainSerializer(_to_lists)
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(Annotated[lists, *steps]))


# Strict JSON has no infinity, so it is spelled as text where one is allowed. NaN fails the bound.
Extended = Annotated[
    float,
    Field(allow_inf_nan=True, ge=-math.inf),
    BeforeValidator(from_spelling),
    PlainSerializer(_spell),
]
Value = Annotated[Any, AfterValidator(_typed)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Limit = Annotated[Extended, Field(ge=0)]
Ratio = Annotated[float, Field(gt=0, le=1)]
Amount = float | str | list[float]
Items = Annotated[tuple[T, ...], Field(strict=False)]  # a file holds it as a list
Vector = Annotated[Floats, _stored_as(list[float])]
Table = Annotated[Floats, _stored_as(list[list[float]])]
Shares = Annotated[Floats, _stored_as(list[NotNegative])]
ShareTable = Annotated[Floats, _stored_as(list[list[NotNegative]])]
Gain = Literal["directed", "absolute"]
Notion = Literal["equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity"]
ScalingKind = Literal["standard", "custom"]


class Reading(Saved):
    """The defaults are for format 1, which did not record how a column was read."""

    missing_codes: Items[str] = ()
    unit: str | None = None
    decimal: Literal[".", ","] | None = None
    words_are_missing: bool = False


class NumberColumn(Saved):
    type: Literal["number"]
    name: str
    fill: float
    flags_missing: bool = Field(alias="missing_indicator")
    span: Items[float] | None = Field(None, alias="range", min_length=2, max_length=2)
    reading: Reading = Reading()
    seldom: Items[Literal["<missing>"]] = ()


class CategoryColumn(Saved):
    type: Literal["category"]
    name: str
    levels: Items[str] = Field(min_length=1)
    average: Items[float] = Field(alias="unseen")
    reading: Reading = Reading()
    seldom: Items[Literal["<missing>", "<rare>"]] = ()

    def model_post_init(self, _: Any) -> None:
        require(len(set(self.levels)) == len(self.levels), "a level is repeated")
        width = 1 if len(self.levels) == 2 else len(self.levels)
        require(len(self.average) == width, f"unseen must hold {width} number(s)")


class Encoding(Saved):
    columns: list[Annotated[NumberColumn | CategoryColumn, Field(discriminator="type")]]
    match_by: Literal["name", "position"]
    groups: Items[Value]
    use_group: Literal["intercept", "interactions"] | None

    def model_post_init(self, _: Any) -> None:
        require(len(set(self.groups)) == len(self.groups), "a group is repeated")


class Part(Saved):
    """A model or a feature map. Its own class checks the parameters."""

    kind: str
    params: dict[str, Any]


class Inputs(Saved):
    """What all the models of one file share."""

    encoding: Encoding
    features: Part


class SavedModel(Saved):
    kind: Literal["model"]
    inputs: Inputs
    model: Part


class Hypothesis(Part):
    title: str
    use_group: Literal["intercept", "interactions"] | None
    bounded: bool
    constrained: bool


class Option(Saved):
    name: str
    value: Any
    python_only: bool


class Note(Saved):
    code: str
    level: Literal["information", "warning"]
    parts: list[str | Option]
    fields: dict[str, Any]


class Settings(Saved):
    hypothesis: Hypothesis
    loss: Literal["squared", "log"]
    loss_scale: Positive
    notion: Notion | Literal["mean_residual"]
    gain: Gain
    scaling: ScalingKind
    tol: Positive


class Attribute(Saved):
    """A plain ``A`` is one attribute with no name. Formats 1 and 2 knew no other."""

    name: str | None = None
    reference: Value | None = None
    estimator: Literal["regression", "weighted"] | None = None


class Population(Saved):
    """Lists over cells run through the groups: each one's negatives, then its positives."""

    n_rows: int = Field(alias="rows", gt=0)
    groups: Items[Value] = Field(min_length=2)
    negative_label: Value
    positive_label: Value
    share: Shares = Field(alias="cell_shares")
    rows: Shares = Field(alias="cell_rows")
    gap_sign: Literal[1, -1]
    group_columns: Items[str] = ()
    outcome_column: str | None = None
    attributes: Items[Attribute] = Field((Attribute(),), min_length=1)
    compared: Items[Value] | None = None  # by default, all the groups
    products: ShareTable = Field(np.empty(0), alias="cell_products")
    # Only a continuous outcome has this, and the labels are then its range.
    spread: Positive | None = Field(None, alias="outcome_spread")

    def check_cells(self, *others: Floats) -> None:
        cells = 2 * len(self.groups)
        lists = (self.share, self.rows, *self.products, *others)
        unmixes = any(attribute.estimator == "regression" for attribute in self.attributes)
        require(not unmixes or len(self.products) == cells, "cell_products is not square")
        require(all(len(v) == cells for v in lists), f"lists over cells need {cells} numbers")


class PriceArray(Saved):
    shape: Items[Annotated[int, Field(ge=0)]]
    values: Vector

    def model_post_init(self, _: Any) -> None:
        require(math.prod(self.shape) == len(self.values), "values do not fill the shape")


class Point(Saved):
    loss: float
    imbalance: float
    multiplier: float
    unscaled_loss: float
    unscaled_multiplier: float
    shadow_prices: dict[str, float | PriceArray]
    cell_sums: Vector = Field(alias="cell_score_sums")
    mean_square: float = Field(alias="mean_square_score")
    model: Part


class LowerBound(Saved):
    imbalance: float
    loss: float
    multiplier: float
    kappa: Extended = Field(gt=0)


class Proof(Saved):
    optima_are_global: bool = Field(alias="points_are_global")
    end: Extended = Field(alias="least_imbalance")
    local_end: Extended = Field(alias="least_imbalance_found")
    supports: Items[LowerBound] = Field(alias="lower_bounds")
    covers_class: bool = True


class SavedFrontier(Saved):
    kind: Literal["frontier"]
    settings: Settings
    effective_unfairness: Extended
    notes: list[Note]
    population: Population
    inputs: Inputs
    points: list[Point] = Field(min_length=1)
    proof: Proof

    def model_post_init(self, _: Any) -> None:
        self.population.check_cells(*(point.cell_sums for point in self.points))


class Certificate(Saved):
    scope: Literal["global", "local"]
    max_violation: Extended
    global_violation: Extended
    loss_gap: Extended


class SavedSolution(Saved):
    kind: Literal["solution"]
    gamma: Limit
    gain: Gain
    scaling: ScalingKind
    certificate: Certificate
    notes: list[Note]
    index: int = Field(alias="chosen_point", ge=0)
    limit: dict[Literal["max_gap", "max_loss_increase"], Limit] = Field(max_length=1)
    frontier: SavedFrontier

    def model_post_init(self, _: Any) -> None:
        require(self.index < len(self.frontier.points), "chosen_point is past the last")


class Resource(Saved):
    use: Amount
    most: float


class PolicySettings(Saved):
    hypothesis: Hypothesis
    notion: Notion
    min_ratio: Ratio | dict[str, Ratio] | None
    max_gap: NotNegative | dict[str, NotNegative] | None
    gamma: Limit | None
    confidence: Positive | None
    payoffs: list[Amount] = Field(min_length=2, max_length=2)
    cost: Amount | None
    approval_rate: float | None
    budget: float | None
    limits: dict[str, Resource] = Field(default_factory=dict)
    min_group_size: NotNegative = 0.0


class PolicyPath(Saved):
    """Lists run over the rules. ``approved`` and ``swapped_in`` are shares of all, by cell."""

    population: Population
    approved: ShareTable
    gained: ShareTable = Field(alias="swapped_in")
    value: Vector
    realised: Vector = Field(alias="realised_value")
    spending: Vector
    used: dict[str, Vector] = Field(default_factory=dict)  # of the other resources
    strongest_declined: Vector = np.empty(0)
    labelled: NotNegative = 1.0
    incumbent: bool = False

    def model_post_init(self, _: Any) -> None:
        self.population.check_cells(*self.approved, *self.gained)
        by_rule = [self.approved, self.gained, self.realised, self.spending, *self.used.values()]
        lengths = {*map(len, by_rule), len(self.strongest_declined) or len(self.value)}
        require(lengths == {len(self.value)}, "the lists over rules differ in length")


class RateModel(Saved):
    coef: Table
    offsets: Vector
    reserve: Vector


class ValidationBounds(Saved):
    """One-sided, at 95% each."""

    least_ratio: float
    widest_gap: float


class SavedPolicy(Saved):
    kind: Literal["policy"]
    settings: PolicySettings
    upper_bound: float
    shadow_prices: dict[str, float]
    notes: list[Note]
    n_rows: int = Field(alias="rows", gt=0)
    total_weight: Positive
    source: Literal["training", "out_of_fold", "held_out"] = Field(alias="figures_from")
    chosen: int = Field(alias="chosen_rule", ge=0)
    multipliers: Vector
    path: PolicyPath
    validation: PolicyPath | None
    assured: ValidationBounds | None = Field(alias="validation_bounds")
    inputs: Inputs
    rule: Part
    directions: dict[str, Literal[1, -1]] = Field(default_factory=dict)
    expected: float | None = None
    rates: RateModel | None = None

    def model_post_init(self, _: Any) -> None:
        counts = {len(path.value) for path in (self.path, self.validation) if path}
        require(counts == {len(self.multipliers)}, "the lists over rules differ in length")
        require(self.chosen < len(self.multipliers), "chosen_rule is past the last")
        asked = self.settings
        targets = [asked.min_ratio, asked.max_gap, asked.gamma]
        require(targets.count(None) == 2, "a policy has one target")
        require(self.path.used.keys() == asked.limits.keys(), "used does not match the limits")


Content = SavedModel | SavedFrontier | SavedSolution | SavedPolicy


class File(Saved):
    format: Literal["fairfront"]
    version: Literal[1, 2, 3]  # as written, before any upgrade
    written_by: str
    sha256: str
    content: Content = Field(discriminator="kind")
