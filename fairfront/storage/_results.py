"""Frontiers and solutions to and from their records."""

from dataclasses import asdict, replace

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.sample import Census
from fairfront.disqualification.certificate import Certificate
from fairfront.disqualification.curve import Curve
from fairfront.hypotheses.classes import Family
from fairfront.hypotheses.oracle import Figures
from fairfront.measures.losses import LOSSES, Loss, unscaled_scaling
from fairfront.measures.notions import Gaps
from fairfront.measures.scalings import Scaling, UserScaling
from fairfront.measures.support import Support
from fairfront.results.details import details
from fairfront.results.frontier import Frontier, FrontierDetails, Solution, SolutionDetails
from fairfront.results.points import FrontierPoint, Setting
from fairfront.storage import _schema as schema
from fairfront.storage._models import ModelReader, storable, write_inputs, write_predictor


def write_solution(solution: Solution) -> schema.SavedSolution:
    proved = solution.certificate
    return schema.SavedSolution.model_validate(
        {
            "gamma": solution.gamma,
            "gain": details(solution).setting.gain,
            "scaling": _scaling_kind(details(solution).setting),
            "certificate": schema.Certificate(
                scope=proved.scope,
                max_violation=proved.max_violation,
                global_violation=proved.global_violation,
                loss_gap=proved.loss_gap,
            ),
            "notes": list(solution.notes),
            "chosen_point": int(details(solution).index),
            "limit": details(solution).limit,
            "frontier": write_frontier(solution.frontier),
        }
    )


def read_solution(saved: schema.SavedSolution) -> Solution:
    frontier, proved = read_frontier(saved.frontier), saved.certificate
    traced = details(frontier).setting
    scaling = _read_scaling(saved.scaling, traced.loss, traced.gaps)
    return Solution(
        frontier,
        saved.gamma,
        Certificate(proved.scope, proved.max_violation, proved.global_violation, proved.loss_gap),
        tuple(saved.notes),
        SolutionDetails(
            saved.chosen_point,
            replace(traced, gain=saved.gain, scaling=scaling),
            {str(name): value for name, value in saved.limit.items()},
        ),
    )


def write_frontier(frontier: Frontier) -> schema.SavedFrontier:
    curve = details(frontier).curve
    bounds = [
        schema.LowerBound(imbalance=s.imbalance, loss=s.loss, slope=s.multiplier, kappa=s.kappa)
        for s in curve.supports
    ]
    return schema.SavedFrontier(
        settings=_write_settings(details(frontier).setting),
        effective_unfairness=frontier.effective_unfairness,
        notes=list(frontier.notes),
        population=_write_population(details(frontier).setting.gaps),
        inputs=write_inputs(frontier.baseline.model),
        points=[
            _write_point(p, slope)
            for p, slope in zip(frontier.points, curve.multiplier, strict=True)
        ],
        proof=schema.Proof(
            points_are_global=curve.optima_are_global,
            least_imbalance=curve.end,
            least_imbalance_found=curve.local_end,
            lower_bounds=bounds,
        ),
    )


def read_frontier(saved: schema.SavedFrontier) -> Frontier:
    models, proof = ModelReader(saved.inputs), saved.proof
    curve = Curve(
        np.array([point.unscaled_loss for point in saved.points]),
        np.array([point.imbalance for point in saved.points]),
        np.array([point.unscaled_multiplier for point in saved.points]),
        tuple(Support(b.imbalance, b.loss, b.slope, b.kappa) for b in proof.lower_bounds),
        proof.points_are_global,
        proof.least_imbalance,
        proof.least_imbalance_found,
    )
    return Frontier(
        tuple(_read_point(point, models) for point in saved.points),
        saved.effective_unfairness,
        tuple(saved.notes),
        FrontierDetails(_read_setting(saved.settings, saved.population), curve),
    )


def _write_point(point: FrontierPoint, slope: float) -> schema.Point:
    return schema.Point(
        loss=point.loss,
        imbalance=point.imbalance,
        multiplier=point.multiplier,
        unscaled_loss=details(point).loss,
        unscaled_multiplier=slope,
        shadow_prices={name: _write_price(price) for name, price in point.shadow_prices.items()},
        cell_score_sums=details(point).cell_sums.tolist(),
        mean_square_score=details(point).mean_square,
        predictor=write_predictor(point.model),
    )


def _read_point(saved: schema.Point, models: ModelReader) -> FrontierPoint:
    return FrontierPoint(
        saved.loss,
        saved.imbalance,
        saved.multiplier,
        models.read(saved.predictor),
        {name: _read_price(price) for name, price in saved.shadow_prices.items()},
        Figures(saved.unscaled_loss, np.array(saved.cell_score_sums), saved.mean_square_score),
    )


def _write_price(price: float | Floats) -> schema.Price:
    if isinstance(price, np.ndarray):
        return schema.PriceArray(shape=list(price.shape), values=price.ravel().tolist())
    return price


def _read_price(saved: schema.Price) -> float | Floats:
    return np.reshape(saved.values, saved.shape) if isinstance(saved, schema.PriceArray) else saved


def _write_settings(setting: Setting) -> schema.Settings:
    return schema.Settings.model_validate(
        {
            "hypothesis": asdict(setting.hypothesis),
            "loss": setting.loss.name,
            "loss_scale": float(setting.loss.scale),
            "notion": setting.gaps.notion,
            "gain": setting.gain,
            "scaling": _scaling_kind(setting),
            "tol": setting.tol,
        }
    )


def _write_population(gaps: Gaps) -> schema.Population:
    census = gaps.census
    return schema.Population(
        rows=int(census.n_rows),
        groups=[storable(group, "group") for group in census.groups],
        negative_label=storable(census.labels[0], "label"),
        positive_label=storable(census.labels[1], "label"),
        cell_shares=census.share.tolist(),
        cell_rows=census.rows.tolist(),
        gap_sign=1 if gaps.sign > 0 else -1,
    )


def _read_setting(saved: schema.Settings, people: schema.Population) -> Setting:
    census = Census(
        tuple(people.groups),
        (people.negative_label, people.positive_label),
        np.array(people.cell_shares),
        np.array(people.cell_rows),
        people.rows,
    )
    gaps = replace(Gaps.checked(saved.notion, census), sign=float(people.gap_sign))
    loss = LOSSES[saved.loss](saved.loss_scale)
    scaling = _read_scaling(saved.scaling, loss, gaps)
    family = Family(**saved.hypothesis.model_dump())
    return Setting(family, loss, gaps, saved.gain, scaling, saved.tol)


def _scaling_kind(setting: Setting) -> schema.ScalingKind:
    return "custom" if isinstance(setting.scaling, UserScaling) else "standard"


def _read_scaling(kind: schema.ScalingKind, loss: Loss, gaps: Gaps) -> Scaling:
    return UserScaling(None, loss.scale) if kind == "custom" else unscaled_scaling(loss, gaps.eta)
