"""Results to and from the records of ``schema.py``.

``of`` and ``to`` copy the fields that a record shares with its object, so each writer here gives
only those that differ, and the reader beside it undoes that.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from fairfront.data.cohorts import GroupCounts
from fairfront.data.columns import Column, Reading
from fairfront.data.encoding import Encoder
from fairfront.data.groups import Attribute, Member, Titles
from fairfront.errors import Hint, InputError, Note, Option
from fairfront.frontier.certificate import Certificate, Curve
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import Frontier, Solution
from fairfront.frontier.rule import Point
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import LOSSES, Loss, Scaling, UserScaling, unscaled_scaling
from fairfront.models.base import ClassRecord, ScoreSums
from fairfront.models.features import FeatureMap, Inputs
from fairfront.models.fitted import Fitted
from fairfront.models.records import require, restore
from fairfront.policy.figures import PathFigures, PolicySearch, RateModel
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import BUDGET, Amounts, Question, Terms
from fairfront.solvers.target import Support
from fairfront.storage import schema


def write_content(result: object) -> schema.Content:
    """The ``content`` of a result's file."""
    if isinstance(result, Solution):
        return _write_solution(result)
    if isinstance(result, Frontier):
        return _write_frontier(result)
    if isinstance(result, Policy):
        return _write_policy(result)
    if isinstance(result, Fitted):
        inputs = _write_inputs(result.inputs)
        return schema.SavedModel.of(result, kind="model", inputs=inputs, model=result.record())
    raise InputError(
        f"Cannot save this {type(result).__name__}. Call save(result, path) with a Solution, a "
        "Frontier, a Policy or a model, such as an audit's alternative or a classifier's solution_."
    )


def read_content(saved: schema.Content) -> Any:
    """The result that a file's ``content`` describes."""
    if isinstance(saved, schema.SavedSolution):
        return _read_solution(saved)
    if isinstance(saved, schema.SavedFrontier):
        return _read_frontier(saved)
    if isinstance(saved, schema.SavedPolicy):
        return _read_policy(saved)
    return restore(Fitted, _read_inputs(saved.inputs), saved.model.kind, saved.model.params)


def _write_inputs(inputs: Inputs) -> dict[str, Any]:
    encoder = inputs.encoder
    columns = list(map(_write_column, encoder.columns))
    match_by = "name" if encoder.named else "position"
    encoding = schema.Encoding.of(encoder, columns=columns, match_by=match_by)
    return {"encoding": encoding, "features": inputs.features.record()}


def _read_inputs(saved: schema.Inputs) -> Inputs:
    encoding, features = saved.encoding, saved.features
    columns = tuple(map(_read_column, encoding.columns))
    encoder = encoding.to(Encoder, columns=columns, named=encoding.match_by == "name")
    return Inputs(encoder, restore(FeatureMap, encoder, features.kind, features.params))


def _write_column(column: Column) -> schema.Saved:
    if column.levels is None:
        return schema.NumberColumn.of(column, type="number", fill=column.average[0])
    return schema.CategoryColumn.of(column, type="category")


def _read_column(saved: schema.NumberColumn | schema.CategoryColumn) -> Column:
    average = (saved.fill,) if saved.type == "number" else saved.average
    return saved.to(Column, average=average, reading=saved.reading.to(Reading))


def _write_solution(solution: Solution) -> schema.SavedSolution:
    return schema.SavedSolution.of(
        solution,
        kind="solution",
        gain=solution.setting.gain,
        scaling=_scaling_kind(solution.setting),
        notes=_write_notes(solution.notes),
        frontier=_write_frontier(solution.frontier),
    )


def _read_solution(saved: schema.SavedSolution) -> Solution:
    frontier = _read_frontier(saved.frontier)
    scaling = _read_scaling(saved.scaling, frontier.setting.loss, frontier.setting.gaps)
    setting = replace(frontier.setting, gain=saved.gain, scaling=scaling)
    proved, notes = saved.certificate.to(Certificate), _read_notes(saved.notes)
    return saved.to(Solution, frontier=frontier, certificate=proved, notes=notes, setting=setting)


def _write_frontier(frontier: Frontier) -> schema.SavedFrontier:
    setting, loss = frontier.setting, frontier.setting.loss
    names = {"loss": loss.name, "notion": setting.gaps.notion, "scaling": _scaling_kind(setting)}
    return schema.SavedFrontier.of(
        frontier,
        kind="frontier",
        settings=schema.Settings.of(setting, **names, loss_scale=float(loss.scale)),
        notes=_write_notes(frontier.notes),
        population=_write_population(setting.gaps),
        inputs=_write_inputs(frontier.baseline.model.inputs),
        points=list(map(_write_point, frontier.points, frontier.curve.multiplier)),
        proof=schema.Proof.of(frontier.curve),
    )


def _read_frontier(saved: schema.SavedFrontier) -> Frontier:
    inputs, setting = _read_inputs(saved.inputs), _read_setting(saved.settings, saved.population)
    curve = saved.proof.to(
        Curve,
        loss=np.array([point.unscaled_loss for point in saved.points]),
        imbalance=np.array([point.imbalance for point in saved.points]) / setting.unit,
        multiplier=np.array([point.unscaled_multiplier for point in saved.points]),
        supports=tuple(bound.to(Support) for bound in saved.proof.supports),
    )
    points = tuple(_read_point(point, inputs) for point in saved.points)
    notes = _read_notes(saved.notes)
    # The format keeps the figures of Around's score, and a chosen radius, only in notes.
    fields = {note.code: note.fields for note in notes}
    score = fields.get("own_score")
    own_score = Point(score["loss"], score["gap"]) if score else None
    radius = fields.get("max_norm_cv", {}).get("radius")
    return Frontier(points, saved.effective_unfairness, notes, setting, curve, own_score, radius)


def _write_point(point: FrontierPoint, unscaled_multiplier: float) -> schema.Point:
    return schema.Point.of(
        point,
        unscaled_loss=point.sums.loss,
        unscaled_multiplier=unscaled_multiplier,
        shadow_prices={name: _write_price(price) for name, price in point.shadow_prices.items()},
        cell_sums=point.sums.cell_sums,
        mean_square=point.sums.mean_square,
        model=point.model.record(),
    )


def _read_point(saved: schema.Point, inputs: Inputs) -> FrontierPoint:
    model = restore(Fitted, inputs, saved.model.kind, saved.model.params)
    prices = {name: _read_price(price) for name, price in saved.shadow_prices.items()}
    sums = saved.to(ScoreSums, loss=saved.unscaled_loss)
    return saved.to(FrontierPoint, model=model, shadow_prices=prices, sums=sums)


def _write_price(price: float | Floats) -> float | schema.PriceArray:
    if isinstance(price, np.ndarray):
        return schema.PriceArray(shape=price.shape, values=price.ravel())
    return price


def _read_price(saved: float | schema.PriceArray) -> float | Floats:
    return saved.values.reshape(saved.shape) if isinstance(saved, schema.PriceArray) else saved


def _write_notes(notes: Iterable[Note]) -> Any:
    def part(p: str | Option) -> object:
        return p if isinstance(p, str) else asdict(p) | {"python_only": isinstance(p, Hint)}

    shared = (note.without_cells() for note in notes)
    records = [vars(note) | {"parts": [*map(part, note.parts)]} for note in shared]
    return json.loads(to_json(records, inf_nan_mode="strings", fallback=str))


def _read_notes(saved: list[schema.Note]) -> tuple[Note, ...]:
    def part(p: str | schema.Option) -> str | Option:
        if isinstance(p, str):
            return p
        return (Hint if p.python_only else Option)(p.name, schema.from_spelling(p.value))

    return tuple(note.to(Note.make, parts=tuple(map(part, note.parts))) for note in saved)


def _write_population(gaps: Gaps) -> schema.Population:
    return schema.Population.of(
        gaps.counts,
        n_rows=int(gaps.counts.n_rows),
        negative_label=gaps.counts.labels[0],
        positive_label=gaps.counts.labels[1],
        gap_sign=1 if gaps.sign > 0 else -1,
        group_columns=gaps.counts.titles.groups,
        outcome_column=gaps.counts.titles.outcome,
        compared=gaps.groups,
    )


def _read_population(people: schema.Population, notion: str) -> Gaps:
    def typed(groups: tuple[Any, ...]) -> tuple[Any, ...]:
        named = people.attributes[0].name is not None
        require(not named or all(np.shape(g) == (2,) for g in groups), "a group has no attribute")
        return tuple(Member(*group) if named else group for group in groups)

    counts = people.to(
        GroupCounts,
        groups=typed(people.groups),
        labels=(people.negative_label, people.positive_label),
        titles=Titles(people.group_columns, people.outcome_column),
        attributes=tuple(attribute.to(Attribute) for attribute in people.attributes),
    )
    numeric = all(isinstance(label, int | float) for label in counts.labels)
    require(numeric or not counts.continuous, "the outcome's range is not numbers")
    compared = typed(people.compared or people.groups)
    return Gaps(notion, counts, compared, float(people.gap_sign)).on(counts)


def _read_setting(saved: schema.Settings, people: schema.Population) -> Setting:
    gaps = _read_population(people, saved.notion)
    loss = LOSSES[saved.loss](saved.loss_scale)
    scaling = _read_scaling(saved.scaling, loss, gaps)
    return Setting(saved.hypothesis.to(ClassRecord), loss, gaps, saved.gain, scaling, saved.tol)


def _scaling_kind(setting: Setting) -> schema.ScalingKind:
    return "custom" if isinstance(setting.scaling, UserScaling) else "standard"


def _read_scaling(kind: schema.ScalingKind, loss: Loss, gaps: Gaps) -> Scaling:
    """A file holds no function, so a user's scaling comes back as one that refuses to run."""
    return UserScaling(None, loss.scale) if kind == "custom" else unscaled_scaling(loss, gaps.eta)


def _write_policy(policy: Policy) -> schema.SavedPolicy:
    search = policy.search
    asked, bounds = search.question, search.assured
    return schema.SavedPolicy.of(
        search,
        kind="policy",
        settings=schema.PolicySettings.of(asked, notion=search.path.gaps.notion, **asked.options),
        upper_bound=policy.upper_bound,
        shadow_prices=policy.shadow_prices,
        notes=_write_notes(policy.notes),
        n_rows=int(search.n_rows),
        path=_write_path(search.path),
        validation=search.validation and _write_path(search.validation),
        assured=bounds and schema.ValidationBounds(least_ratio=bounds[0], widest_gap=bounds[1]),
        inputs=_write_inputs(search.rule.inputs),
        rule=search.rule.record(),
    )


def _read_policy(saved: schema.SavedPolicy) -> Policy:
    asked, bounds = saved.settings, saved.assured
    uses = {name: resource.use for name, resource in asked.limits.items()}
    most = {name: resource.most for name, resource in asked.limits.items()}
    if asked.cost is not None and asked.budget is not None:
        uses[BUDGET], most[BUDGET] = asked.cost, asked.budget
    positive, negative = asked.payoffs
    terms = Terms(Amounts(positive, negative, uses), asked.approval_rate, most)
    search = saved.to(
        PolicySearch,
        rule=restore(DecisionModel, _read_inputs(saved.inputs), saved.rule.kind, saved.rule.params),
        question=asked.to(Question, hypothesis=asked.hypothesis.to(ClassRecord), terms=terms),
        path=_read_path(saved.path, asked.notion),
        validation=saved.validation and _read_path(saved.validation, asked.notion),
        assured=bounds and (bounds.least_ratio, bounds.widest_gap),
        rates=saved.rates and saved.rates.to(RateModel),
    )
    return make_policy(search, saved.upper_bound, saved.shadow_prices, _read_notes(saved.notes))


def _write_path(path: PathFigures) -> schema.PolicyPath:
    population, used = _write_population(path.gaps), dict(path.used)
    spending = used.pop(BUDGET, 0 * path.value)
    return schema.PolicyPath.of(path, population=population, spending=spending, used=used)


def _read_path(saved: schema.PolicyPath, notion: str) -> PathFigures:
    gaps = _read_population(saved.population, notion)
    return saved.to(PathFigures, gaps=gaps, used=saved.used | {BUDGET: saved.spending})
