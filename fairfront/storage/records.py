"""Models, frontiers, solutions and policies, to and from their records."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from fairfront.data.columns import Column, Reading
from fairfront.data.containers import python_scalar
from fairfront.data.encoding import Encoder
from fairfront.data.groups import Titles
from fairfront.data.sample import GroupCounts
from fairfront.errors import Hint, InputError, Note, Option
from fairfront.frontier.certificate import Certificate, Curve
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import Frontier, Solution
from fairfront.frontier.rule import Point
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import LOSSES, Loss, Scaling, UserScaling, unscaled_scaling
from fairfront.models.base import ClassRecord, ScoreSums
from fairfront.models.features import FeatureMap, Inputs, restore
from fairfront.models.fitted import Fitted
from fairfront.policy.figures import PathFigures, PolicySearch, Question
from fairfront.policy.result import Policy, make_policy
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Terms
from fairfront.solvers.target import Support
from fairfront.storage import schema

Json = dict[str, Any]

_BOUNDS = ("least_ratio", "widest_gap")


def storable(value: Any, role: str) -> Any:
    """A group or a label, if JSON can give it back with its type."""
    if isinstance(value, tuple):
        return tuple(storable(item, role) for item in value)
    value = python_scalar(value)
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError(
        f"Cannot save the {role} {value!r}, of type {type(value).__name__}. A file holds text, "
        "finite numbers, booleans and tuples of those. Convert the column, for example with "
        ".astype(str), and fit again."
    )


def write_model(model: Fitted) -> dict[str, Any]:
    return {"kind": "model", "inputs": write_inputs(model.inputs), "model": model.record()}


def read_model(inputs: Inputs, saved: schema.Part) -> Any:
    return restore(Fitted, inputs, saved.kind, saved.params)


def write_inputs(inputs: Inputs) -> dict[str, Any]:
    encoder = inputs.encoder
    encoding = {
        "columns": [_write_column(column) for column in encoder.columns],
        "match_by": "name" if encoder.named else "position",
        "groups": [storable(group, "group") for group in encoder.groups],
        "use_group": encoder.use_group,
    }
    return {"encoding": encoding, "features": inputs.features.record()}


def read_inputs(saved: schema.Inputs) -> Inputs:
    encoding, features = saved.encoding, saved.features
    columns, named = tuple(map(_read_column, encoding.columns)), encoding.match_by == "name"
    encoder = Encoder(columns, named, tuple(encoding.groups), encoding.use_group)
    return Inputs(encoder, restore(FeatureMap, encoder, features.kind, features.params))


def write_reading(reading: Reading) -> Json:
    return asdict(reading) | {"missing_codes": list(reading.missing_codes)}


def _write_column(column: Column) -> dict[str, Any]:
    shared = {"name": column.name, "reading": write_reading(column.reading)}
    if column.levels is None:
        own = {"fill": column.average[0], "missing_indicator": column.flags_missing}
        return {"type": "number", **shared, **own, "range": column.span and list(column.span)}
    levels, unseen = list(column.levels), list(column.average)
    return {"type": "category", **shared, "levels": levels, "unseen": unseen}


def _read_column(saved: schema.NumberColumn | schema.CategoryColumn) -> Column:
    how = saved.reading
    reading = Reading(tuple(how.missing_codes), how.unit, how.decimal, how.words_are_missing)
    if isinstance(saved, schema.NumberColumn):
        span = (saved.range[0], saved.range[1]) if saved.range else None
        return Column(saved.name, (saved.fill,), None, saved.missing_indicator, reading, span)
    return Column(saved.name, tuple(saved.unseen), tuple(saved.levels), reading=reading)


def write_solution(solution: Solution) -> Json:
    own = solution
    return {
        "kind": "solution",
        "gamma": solution.gamma,
        "gain": own.setting.gain,
        "scaling": _scaling_kind(own.setting),
        "certificate": asdict(solution.certificate),
        "notes": write_notes(solution.notes),
        "chosen_point": int(own.index),
        "limit": own.limit,
        "frontier": write_frontier(solution.frontier),
    }


def read_solution(saved: schema.SavedSolution) -> Solution:
    frontier = read_frontier(saved.frontier)
    traced = frontier.setting
    scaling = _read_scaling(saved.scaling, traced.loss, traced.gaps)
    return Solution(
        frontier,
        saved.gamma,
        Certificate(**vars(saved.certificate)),
        read_notes(saved.notes),
        saved.chosen_point,
        replace(traced, gain=saved.gain, scaling=scaling),
        {str(name): value for name, value in saved.limit.items()},
    )


def write_frontier(frontier: Frontier) -> Json:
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
        "notes": write_notes(frontier.notes),
        "population": write_population(setting.gaps),
        "inputs": write_inputs(frontier.baseline.model.inputs),
        "points": list(map(_write_point, frontier.points, curve.multiplier)),
        "proof": {
            "points_are_global": curve.optima_are_global,
            "least_imbalance": curve.end,
            "covers_class": curve.covers_class,
            "least_imbalance_found": curve.local_end,
            "lower_bounds": [support._asdict() for support in curve.supports],
        },
    }


def read_frontier(saved: schema.SavedFrontier) -> Frontier:
    inputs, proof = read_inputs(saved.inputs), saved.proof
    notes = read_notes(saved.notes)
    curve = Curve(
        np.array([point.unscaled_loss for point in saved.points]),
        np.array([point.imbalance for point in saved.points]),
        np.array([point.unscaled_multiplier for point in saved.points]),
        tuple(Support(**vars(bound)) for bound in proof.lower_bounds),
        proof.points_are_global,
        proof.least_imbalance,
        proof.least_imbalance_found,
        proof.covers_class,
    )
    return Frontier(
        tuple(_read_point(point, inputs) for point in saved.points),
        saved.effective_unfairness,
        notes,
        _read_setting(saved.settings, saved.population),
        curve,
        *_figures_in_notes(notes),
    )


def _figures_in_notes(notes: Iterable[Note]) -> tuple[Point | None, float | None]:
    """The file format keeps the figures of ``Around``'s score, and a chosen radius, in notes."""
    fields = {note.code: note.fields for note in notes}
    score = fields.get("own_score")
    own_score = Point(score["loss"], score["gap"]) if score else None
    return own_score, fields.get("max_norm_cv", {}).get("radius")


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
        read_model(inputs, saved.model),
        {name: _read_price(price) for name, price in saved.shadow_prices.items()},
        ScoreSums(saved.unscaled_loss, np.array(saved.cell_score_sums), saved.mean_square_score),
    )


def _write_price(price: float | Floats) -> float | Json:
    if isinstance(price, np.ndarray):
        return {"shape": list(price.shape), "values": price.ravel().tolist()}
    return price


def _read_price(saved: float | schema.PriceArray) -> float | Floats:
    return np.reshape(saved.values, saved.shape) if isinstance(saved, schema.PriceArray) else saved


def write_notes(notes: Iterable[Note]) -> list[Json]:
    def part(p: str | Option) -> str | Json:
        return p if isinstance(p, str) else asdict(p) | {"python_only": isinstance(p, Hint)}

    kept = [vars(note) | {"parts": [*map(part, note.parts)]} for note in notes]
    return list(to_jsonable_python(kept, inf_nan_mode="strings", fallback=str))


def read_notes(saved: list[schema.Note]) -> tuple[Note, ...]:
    def part(p: str | schema.Option) -> str | Option:
        return p if isinstance(p, str) else (Hint if p.python_only else Option)(p.name, p.value)

    return tuple(Note.make(n.code, n.level, (*map(part, n.parts),), n.fields) for n in saved)


def write_population(gaps: Gaps) -> schema.Population:
    counts = gaps.counts
    return schema.Population(
        rows=int(counts.n_rows),
        groups=[storable(group, "group") for group in counts.groups],
        negative_label=storable(counts.labels[0], "label"),
        positive_label=storable(counts.labels[1], "label"),
        cell_shares=counts.share.tolist(),
        cell_rows=counts.rows.tolist(),
        group_columns=list(counts.titles.groups),
        outcome_column=counts.titles.outcome,
        gap_sign=1 if gaps.sign > 0 else -1,
    )


def read_population(people: schema.Population, notion: str) -> Gaps:
    counts = GroupCounts(
        tuple(people.groups),
        (people.negative_label, people.positive_label),
        np.array(people.cell_shares),
        np.array(people.cell_rows),
        people.rows,
        Titles(tuple(people.group_columns), people.outcome_column),
    )
    return replace(Gaps.checked(notion, counts), sign=float(people.gap_sign))


def _read_setting(saved: schema.Settings, people: schema.Population) -> Setting:
    gaps = read_population(people, saved.notion)
    loss = LOSSES[saved.loss](saved.loss_scale)
    scaling = _read_scaling(saved.scaling, loss, gaps)
    hypothesis = ClassRecord(**vars(saved.hypothesis))
    return Setting(hypothesis, loss, gaps, saved.gain, scaling, saved.tol)


def _scaling_kind(setting: Setting) -> schema.ScalingKind:
    return "custom" if isinstance(setting.scaling, UserScaling) else "standard"


def _read_scaling(kind: schema.ScalingKind, loss: Loss, gaps: Gaps) -> Scaling:
    return UserScaling(None, loss.scale) if kind == "custom" else unscaled_scaling(loss, gaps.eta)


def write_policy(policy: Policy) -> dict[str, Any]:
    kept = policy.search
    return {
        "kind": "policy",
        "settings": {
            "hypothesis": asdict(kept.question.hypothesis),
            "notion": kept.path.gaps.notion,
            **kept.question.options,
        },
        "upper_bound": policy.upper_bound,
        "shadow_prices": policy.shadow_prices,
        "notes": write_notes(policy.notes),
        "rows": int(kept.n_rows),
        "total_weight": kept.total_weight,
        "figures_from": kept.source,
        "chosen_rule": kept.chosen,
        "multipliers": kept.multipliers.tolist(),
        "path": _write_path(kept.path),
        "validation": kept.validation and _write_path(kept.validation),
        "validation_bounds": kept.assured and dict(zip(_BOUNDS, kept.assured, strict=True)),
        "inputs": write_inputs(kept.rule.inputs),
        "rule": kept.rule.record(),
    }


def read_policy(saved: schema.SavedPolicy) -> Policy:
    asked, bounds = saved.settings, saved.validation_bounds
    terms = Terms.read(asked.payoffs, asked.cost, asked.approval_rate, asked.budget)
    targets = asked.min_ratio, asked.max_gap, asked.gamma, asked.confidence
    kept = PolicySearch(
        restore(DecisionModel, read_inputs(saved.inputs), saved.rule.kind, saved.rule.params),
        Question(ClassRecord(**vars(asked.hypothesis)), terms, *targets),
        saved.rows,
        saved.total_weight,
        saved.figures_from,
        _read_path(saved.path, asked.notion),
        np.array(saved.multipliers),
        saved.chosen_rule,
        _read_path(saved.validation, asked.notion) if saved.validation else None,
        (bounds.least_ratio, bounds.widest_gap) if bounds else None,
    )
    return make_policy(kept, saved.upper_bound, dict(saved.shadow_prices), read_notes(saved.notes))


def _write_path(path: PathFigures) -> dict[str, Any]:
    value, realised, spending = path.ledger.T.tolist()
    return {
        "population": write_population(path.gaps),
        "approved": path.approved.tolist(),
        "swapped_in": path.gained.tolist(),
        "value": value,
        "realised_value": realised,
        "spending": spending,
    }


def _read_path(saved: schema.PolicyPath, notion: str) -> PathFigures:
    gaps = read_population(saved.population, notion)
    ledger = np.column_stack([saved.value, saved.realised_value, saved.spending])
    return PathFigures(gaps, np.array(saved.approved), np.array(saved.swapped_in), ledger)
