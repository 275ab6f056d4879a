"""Results to and from the records of ``schema.py``.

Each writer gives plain values under the file's names, and the reader beside it undoes that. The
names are spelt out both ways so that renaming a field of the library cannot change the format.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from fairfront.data.cohorts import GroupCounts
from fairfront.data.columns import Column, Reading
from fairfront.data.containers import python_scalar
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
from fairfront.models.features import FeatureMap, Inputs, require, restore
from fairfront.models.fitted import Fitted
from fairfront.policy.figures import PathFigures, PolicySearch, RateModel
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import BUDGET, Amounts, Question, Terms
from fairfront.solvers.target import Support
from fairfront.storage import schema

Json = dict[str, Any]

# The stored names of a policy's pair of bounds on the validation rows.
_BOUNDS = ("least_ratio", "widest_gap")


def _storable(value: Any, role: str) -> Any:
    """Check that JSON can give a group or a label back with its type."""
    if isinstance(value, tuple):
        return tuple(_storable(item, role) for item in value)
    value = python_scalar(value)
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError(
        f"Cannot save the {role} {value!r}, of type {type(value).__name__}. A file holds text, "
        "finite numbers, booleans and tuples of those. Convert the column, for example with "
        ".astype(str), and fit again."
    )


def write_content(result: object) -> Json:
    """The ``content`` of a result's file, not yet checked against the schema."""
    if isinstance(result, Solution):
        return _write_solution(result)
    if isinstance(result, Frontier):
        return _write_frontier(result)
    if isinstance(result, Policy):
        return _write_policy(result)
    if isinstance(result, Fitted):
        return {"kind": "model", "inputs": _write_inputs(result.inputs), "model": result.record()}
    raise InputError(
        f"Cannot save this {type(result).__name__}. Call save(result, path) with a Solution, a "
        "Frontier, a Policy or a model, such as an audit's alternative or a classifier's solution_."
    )


def read_content(saved: Any) -> Any:
    """The result that a file's checked ``content`` describes."""
    if isinstance(saved, schema.SavedSolution):
        return _read_solution(saved)
    if isinstance(saved, schema.SavedFrontier):
        return _read_frontier(saved)
    if isinstance(saved, schema.SavedPolicy):
        return _read_policy(saved)
    return _read_model(_read_inputs(saved.inputs), saved.model)


def _read_model(inputs: Inputs, saved: schema.Part) -> Any:
    return restore(Fitted, inputs, saved.kind, saved.params)


def _write_inputs(inputs: Inputs) -> Json:
    encoder = inputs.encoder
    encoding = {
        "columns": [_write_column(column) for column in encoder.columns],
        "match_by": "name" if encoder.named else "position",
        "groups": [_storable(group, "group") for group in encoder.groups],
        "use_group": encoder.use_group,
    }
    return {"encoding": encoding, "features": inputs.features.record()}


def _read_inputs(saved: schema.Inputs) -> Inputs:
    encoding, features = saved.encoding, saved.features
    columns, named = tuple(map(_read_column, encoding.columns)), encoding.match_by == "name"
    encoder = Encoder(columns, named, tuple(encoding.groups), encoding.use_group)
    return Inputs(encoder, restore(FeatureMap, encoder, features.kind, features.params))


def write_reading(reading: Reading) -> Json:
    return asdict(reading) | {"missing_codes": list(reading.missing_codes)}


def _write_column(column: Column) -> Json:
    shared: Json = {"name": column.name, "reading": write_reading(column.reading)}
    if column.seldom:
        shared["seldom"] = list(column.seldom)
    if column.levels is None:
        missing = {"fill": column.average[0], "missing_indicator": column.flags_missing}
        return {"type": "number", **shared, **missing, "range": column.span and list(column.span)}
    levels, unseen = list(column.levels), list(column.average)
    return {"type": "category", **shared, "levels": levels, "unseen": unseen}


def _read_column(saved: schema.NumberColumn | schema.CategoryColumn) -> Column:
    read = saved.reading
    reading = Reading(tuple(read.missing_codes), read.unit, read.decimal, read.words_are_missing)
    column = Column(saved.name, reading=reading, seldom=tuple(saved.seldom))
    if isinstance(saved, schema.NumberColumn):
        span = (saved.range[0], saved.range[1]) if saved.range else None
        return replace(
            column, average=(saved.fill,), flags_missing=saved.missing_indicator, span=span
        )
    return replace(column, average=tuple(saved.unseen), levels=tuple(saved.levels))


def _write_solution(solution: Solution) -> Json:
    return {
        "kind": "solution",
        "gamma": solution.gamma,
        "gain": solution.setting.gain,
        "scaling": _scaling_kind(solution.setting),
        "certificate": asdict(solution.certificate),
        "notes": _write_notes(solution.notes),
        "chosen_point": int(solution.index),
        "limit": solution.limit,
        "frontier": _write_frontier(solution.frontier),
    }


def _read_solution(saved: schema.SavedSolution) -> Solution:
    frontier = _read_frontier(saved.frontier)
    scaling = _read_scaling(saved.scaling, frontier.setting.loss, frontier.setting.gaps)
    setting = replace(frontier.setting, gain=saved.gain, scaling=scaling)
    certificate, notes = Certificate(**vars(saved.certificate)), _read_notes(saved.notes)
    limit = {str(name): value for name, value in saved.limit.items()}
    return Solution(frontier, saved.gamma, certificate, notes, saved.chosen_point, setting, limit)


def _write_frontier(frontier: Frontier) -> Json:
    curve, setting = frontier.curve, frontier.setting
    return {
        "kind": "frontier",
        "settings": {
            "hypothesis": asdict(setting.hypothesis),
            "loss": setting.loss.name,
            "loss_scale": float(setting.loss.scale),
            "notion": setting.gaps.notion,
            "gain": setting.gain,
            "scaling": _scaling_kind(setting),
            "tol": setting.tol,
        },
        "effective_unfairness": frontier.effective_unfairness,
        "notes": _write_notes(frontier.notes),
        "population": _write_population(setting.gaps),
        "inputs": _write_inputs(frontier.baseline.model.inputs),
        "points": list(map(_write_point, frontier.points, curve.multiplier)),
        "proof": {
            "points_are_global": curve.optima_are_global,
            "least_imbalance": curve.end,
            "covers_class": curve.covers_class,
            "least_imbalance_found": curve.local_end,
            "lower_bounds": [support._asdict() for support in curve.supports],
        },
    }


def _read_frontier(saved: schema.SavedFrontier) -> Frontier:
    inputs, proof = _read_inputs(saved.inputs), saved.proof
    notes, setting = _read_notes(saved.notes), _read_setting(saved.settings, saved.population)
    curve = Curve(
        np.array([point.unscaled_loss for point in saved.points]),
        np.array([point.imbalance for point in saved.points]) / setting.unit,
        np.array([point.unscaled_multiplier for point in saved.points]),
        tuple(Support(**vars(bound)) for bound in proof.lower_bounds),
        proof.points_are_global,
        proof.least_imbalance,
        proof.least_imbalance_found,
        proof.covers_class,
    )
    points = tuple(_read_point(point, inputs) for point in saved.points)
    # The format keeps the figures of Around's score, and a chosen radius, only in notes.
    fields = {note.code: note.fields for note in notes}
    score = fields.get("own_score")
    own_score = Point(score["loss"], score["gap"]) if score else None
    radius = fields.get("max_norm_cv", {}).get("radius")
    return Frontier(points, saved.effective_unfairness, notes, setting, curve, own_score, radius)


def _write_point(point: FrontierPoint, unscaled_multiplier: float) -> Json:
    return {
        "loss": point.loss,
        "imbalance": point.imbalance,
        "multiplier": point.multiplier,
        "unscaled_loss": point.sums.loss,
        "unscaled_multiplier": unscaled_multiplier,
        "shadow_prices": {name: _write_price(price) for name, price in point.shadow_prices.items()},
        "cell_score_sums": point.sums.cell_sums.tolist(),
        "mean_square_score": point.sums.mean_square,
        "model": point.model.record(),
    }


def _read_point(saved: schema.Point, inputs: Inputs) -> FrontierPoint:
    return FrontierPoint(
        saved.loss,
        saved.imbalance,
        saved.multiplier,
        _read_model(inputs, saved.model),
        {name: _read_price(price) for name, price in saved.shadow_prices.items()},
        ScoreSums(saved.unscaled_loss, np.array(saved.cell_score_sums), saved.mean_square_score),
    )


def _write_price(price: float | Floats) -> float | Json:
    if isinstance(price, np.ndarray):
        return {"shape": list(price.shape), "values": price.ravel().tolist()}
    return price


def _read_price(saved: float | schema.PriceArray) -> float | Floats:
    return np.reshape(saved.values, saved.shape) if isinstance(saved, schema.PriceArray) else saved


def _write_notes(notes: Iterable[Note]) -> list[Json]:
    def part(p: str | Option) -> str | Json:
        return p if isinstance(p, str) else asdict(p) | {"python_only": isinstance(p, Hint)}

    shared = (note.without_cells() for note in notes)
    records = [vars(note) | {"parts": [*map(part, note.parts)]} for note in shared]
    return list(json.loads(to_json(records, inf_nan_mode="strings", fallback=str)))


def _read_notes(saved: list[schema.Note]) -> tuple[Note, ...]:
    def part(p: str | schema.Option) -> str | Option:
        if isinstance(p, str):
            return p
        return (Hint if p.python_only else Option)(p.name, schema.from_spelling(p.value))

    return tuple(Note.make(n.code, n.level, (*map(part, n.parts),), n.fields) for n in saved)


def _write_population(gaps: Gaps) -> schema.Population:
    counts = gaps.counts
    return schema.Population(
        rows=int(counts.n_rows),
        groups=[_storable(group, "group") for group in counts.groups],
        negative_label=_storable(counts.labels[0], "label"),
        positive_label=_storable(counts.labels[1], "label"),
        cell_shares=counts.share.tolist(),
        cell_rows=counts.rows.tolist(),
        group_columns=list(counts.titles.groups),
        outcome_column=counts.titles.outcome,
        gap_sign=1 if gaps.sign > 0 else -1,
        attributes=[
            schema.Attribute(name=name, reference=reference, estimator=estimator)
            for name, reference, estimator, _ in counts.attributes
        ],
        compared=[_storable(group, "group") for group in gaps.groups],
        cell_products=counts.products.tolist(),
        outcome_spread=counts.spread,
    )


def _read_population(people: schema.Population, notion: str) -> Gaps:
    attributes = tuple(Attribute(**vars(attribute)) for attribute in people.attributes)

    def typed(groups: list[Any]) -> tuple[Any, ...]:
        named = attributes[0].name is not None
        require(not named or all(np.shape(g) == (2,) for g in groups), "a group has no attribute")
        return tuple(Member(*group) if named else group for group in groups)

    counts = GroupCounts(
        typed(people.groups),
        (people.negative_label, people.positive_label),
        np.array(people.cell_shares),
        np.array(people.cell_rows),
        people.rows,
        Titles(tuple(people.group_columns), people.outcome_column),
        attributes,
        np.array(people.cell_products),
        people.outcome_spread,
    )
    numeric = all(isinstance(label, int | float) for label in counts.labels)
    require(numeric or not counts.continuous, "the outcome's range is not numbers")
    compared = typed(people.compared or people.groups)
    return Gaps(notion, counts, compared, float(people.gap_sign)).on(counts)


def _read_setting(saved: schema.Settings, people: schema.Population) -> Setting:
    gaps = _read_population(people, saved.notion)
    loss = LOSSES[saved.loss](saved.loss_scale)
    scaling = _read_scaling(saved.scaling, loss, gaps)
    hypothesis = ClassRecord(**vars(saved.hypothesis))
    return Setting(hypothesis, loss, gaps, saved.gain, scaling, saved.tol)


def _scaling_kind(setting: Setting) -> schema.ScalingKind:
    return "custom" if isinstance(setting.scaling, UserScaling) else "standard"


def _read_scaling(kind: schema.ScalingKind, loss: Loss, gaps: Gaps) -> Scaling:
    """A file holds no function, so a user's scaling comes back as one that refuses to run."""
    return UserScaling(None, loss.scale) if kind == "custom" else unscaled_scaling(loss, gaps.eta)


def _write_policy(policy: Policy) -> Json:
    search = policy.search
    return {
        "kind": "policy",
        "settings": {
            "hypothesis": asdict(search.question.hypothesis),
            "notion": search.path.gaps.notion,
            **search.question.options,
        },
        "upper_bound": policy.upper_bound,
        "shadow_prices": policy.shadow_prices,
        "notes": _write_notes(policy.notes),
        "rows": int(search.n_rows),
        "total_weight": search.total_weight,
        "figures_from": search.source,
        "chosen_rule": search.chosen,
        "multipliers": search.multipliers.tolist(),
        "path": _write_path(search.path),
        "validation": search.validation and _write_path(search.validation),
        "validation_bounds": search.assured and dict(zip(_BOUNDS, search.assured, strict=True)),
        "inputs": _write_inputs(search.rule.inputs),
        "rule": search.rule.record(),
        "directions": search.directions,
        "expected": search.expected,
        "rates": search.rates and {name: v.tolist() for name, v in vars(search.rates).items()},
    }


def _read_policy(saved: schema.SavedPolicy) -> Policy:
    settings, bounds = saved.settings, saved.validation_bounds
    uses = {name: resource.use for name, resource in settings.limits.items()}
    most = {name: resource.most for name, resource in settings.limits.items()}
    if settings.cost is not None and settings.budget is not None:
        uses[BUDGET], most[BUDGET] = settings.cost, settings.budget
    positive, negative = settings.payoffs
    terms = Terms(Amounts(positive, negative, uses), settings.approval_rate, most)
    targets = settings.min_ratio, settings.max_gap, settings.gamma, settings.confidence
    search = PolicySearch(
        restore(DecisionModel, _read_inputs(saved.inputs), saved.rule.kind, saved.rule.params),
        Question(
            ClassRecord(**vars(settings.hypothesis)), terms, *targets, settings.min_group_size
        ),
        saved.rows,
        saved.total_weight,
        saved.figures_from,
        _read_path(saved.path, settings.notion),
        np.array(saved.multipliers),
        saved.chosen_rule,
        _read_path(saved.validation, settings.notion) if saved.validation else None,
        (bounds.least_ratio, bounds.widest_gap) if bounds else None,
        dict(saved.directions),
        saved.expected,
        RateModel(*map(np.array, vars(saved.rates).values())) if saved.rates else None,
    )
    return make_policy(
        search, saved.upper_bound, dict(saved.shadow_prices), _read_notes(saved.notes)
    )


def _write_path(path: PathFigures) -> Json:
    return {
        "population": _write_population(path.gaps),
        "approved": path.approved.tolist(),
        "swapped_in": path.gained.tolist(),
        "value": path.value.tolist(),
        "realised_value": path.realised.tolist(),
        "spending": path.used.get(BUDGET, 0 * path.value).tolist(),
        "used": {name: used.tolist() for name, used in path.used.items() if name != BUDGET},
        "strongest_declined": path.strongest_declined.tolist(),
        "labelled": path.labelled,
        "incumbent": path.incumbent,
    }


def _read_path(saved: schema.PolicyPath, notion: str) -> PathFigures:
    return PathFigures(
        _read_population(saved.population, notion),
        np.array(saved.approved),
        np.array(saved.swapped_in),
        np.array(saved.value),
        np.array(saved.realised_value),
        {name: np.array(used) for name, used in (saved.used | {BUDGET: saved.spending}).items()},
        np.array(saved.strongest_declined),
        saved.labelled,
        saved.incumbent,
    )
