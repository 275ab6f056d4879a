"""Frontiers and solutions to and from their records."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from fairfront.data.arrays import Floats
from fairfront.data.sample import Census
from fairfront.data.titles import Titles
from fairfront.disqualification.certificate import Certificate
from fairfront.disqualification.curve import Curve
from fairfront.hypotheses.base import ClassRecord
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.oracle import Figures
from fairfront.measures.losses import LOSSES, Loss, unscaled_scaling
from fairfront.measures.notions import Gaps
from fairfront.measures.scalings import Scaling, UserScaling
from fairfront.measures.support import Support
from fairfront.messages import Hint, Note, Option
from fairfront.results.details import details
from fairfront.results.frontier import Frontier, FrontierDetails, Solution, SolutionDetails
from fairfront.results.points import FrontierPoint, Setting
from fairfront.storage import _schema as schema
from fairfront.storage._models import read_inputs, read_model, storable, write_inputs

Json = dict[str, Any]


def write_solution(solution: Solution) -> Json:
    own = details(solution)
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
    traced = details(frontier).setting
    scaling = _read_scaling(saved.scaling, traced.loss, traced.gaps)
    return Solution(
        frontier,
        saved.gamma,
        Certificate(**vars(saved.certificate)),
        read_notes(saved.notes),
        SolutionDetails(
            saved.chosen_point,
            replace(traced, gain=saved.gain, scaling=scaling),
            {str(name): value for name, value in saved.limit.items()},
        ),
    )


def write_frontier(frontier: Frontier) -> Json:
    curve, setting = details(frontier).curve, details(frontier).setting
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
        read_notes(saved.notes),
        FrontierDetails(_read_setting(saved.settings, saved.population), curve),
    )


def _write_point(point: FrontierPoint, unscaled_multiplier: float) -> Json:
    return {
        "loss": point.loss,
        "imbalance": point.imbalance,
        "multiplier": point.multiplier,
        "unscaled_loss": details(point).loss,
        "unscaled_multiplier": unscaled_multiplier,
        "shadow_prices": {name: _write_price(price) for name, price in point.shadow_prices.items()},
        "cell_score_sums": details(point).cell_sums.tolist(),
        "mean_square_score": details(point).mean_square,
        "model": point.model.record(),
    }


def _read_point(saved: schema.Point, inputs: Inputs) -> FrontierPoint:
    return FrontierPoint(
        saved.loss,
        saved.imbalance,
        saved.multiplier,
        read_model(inputs, saved.model),
        {name: _read_price(price) for name, price in saved.shadow_prices.items()},
        Figures(saved.unscaled_loss, np.array(saved.cell_score_sums), saved.mean_square_score),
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
    census = gaps.census
    return schema.Population(
        rows=int(census.n_rows),
        groups=[storable(group, "group") for group in census.groups],
        negative_label=storable(census.labels[0], "label"),
        positive_label=storable(census.labels[1], "label"),
        cell_shares=census.share.tolist(),
        cell_rows=census.rows.tolist(),
        group_columns=list(census.titles.groups),
        outcome_column=census.titles.outcome,
        gap_sign=1 if gaps.sign > 0 else -1,
    )


def read_population(people: schema.Population, notion: str) -> Gaps:
    census = Census(
        tuple(people.groups),
        (people.negative_label, people.positive_label),
        np.array(people.cell_shares),
        np.array(people.cell_rows),
        people.rows,
        Titles(tuple(people.group_columns), people.outcome_column),
    )
    return replace(Gaps.checked(notion, census), sign=float(people.gap_sign))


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
