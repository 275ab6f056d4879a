"""Choose the radius of a class's ball, by cross-validating its most accurate model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fairfront.data.drawing import draw_rows
from fairfront.data.folds import deal_rows
from fairfront.data.rows import LocalRows
from fairfront.data.sample import Block, Sample
from fairfront.errors import InfeasibleError, InputError, SolverError
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.oracle import Oracle, Solved
from fairfront.measures.losses import loss_terms
from fairfront.messages import Note, Option
from fairfront.programs.solvers import LOCK, Solvers

_FOLDS = 5
# Rows times folds. Each fold holds its own copy of the rows, and on many rows few folds suffice.
_MOST_FITTED = 250_000
# From a model that is as good as constant, to one that separates the labels.
_RADII = 2.0 ** np.arange(-7, 11)
_PATIENCE = 2  # doublings in a row that do not help
_REFINEMENTS = (2 ** (1 / 2), 2 ** (1 / 4), 2 ** (1 / 8))
_SAME_LOSS = 1e-7
_CV = Option("max_norm", "cv")
_CHOSEN = (
    "{option} chose a radius of {radius:g}, at which the most accurate model did best in {folds}-"
    "fold cross-validation on {rows:,} rows. It was then held fixed, so only the models within "
    "it were considered."
)
_FEWER_FOLDS = " With so many rows, only {used} of the folds had to be held out."
_DRAWN = " Those rows are a random draw, so the radius may be smaller than all rows would bear."

Start = Callable[[Problem, float], Oracle]


def choose_radius(problem: Problem, mapped: Sample, start: Start) -> tuple[float, Note]:
    """``start`` makes the class's oracle for a fold of the mapped rows, within a radius."""
    _check_rows(mapped)
    rows = draw_rows(mapped, 0)
    dealt = deal_rows(mapped.census, [rows], (), _FOLDS, 0)
    used = int(np.clip(_MOST_FITTED // len(dealt), 1, _FOLDS))
    # The folds' retries say nothing of the answer, so they get no note.
    problem = replace(problem, solvers=Solvers(problem.solvers.chosen))
    folds = [
        _Fold(
            replace(problem, sample=_only(mapped, rows.take(np.flatnonzero(dealt != k)))),
            rows.take(np.flatnonzero(dealt == k)),
            start,
        )
        for k in range(used)
    ]
    radius = _least(partial(_held_out_loss, folds))
    drawn = len(dealt) < round(mapped.census.rows.sum())
    text = _CHOSEN + _FEWER_FOLDS * (used < _FOLDS) + _DRAWN * drawn
    counts = {"folds": _FOLDS, "used": used, "rows": len(dealt)}
    return radius, Note("max_norm_cv", text, option=_CV, radius=radius, **counts)


def _only(sample: Sample, rows: Block) -> Sample:
    return sample.with_rows(LocalRows([rows.reweighted(1 / rows.weight.sum())]))


def _check_rows(sample: Sample) -> None:
    counts = sample.census.rows.reshape(-1, 2).sum(axis=0).round()
    if counts.min() < _FOLDS:
        raise InputError(
            "{option} needs {folds} rows of each label, one for each fold, and only {count:g} have "
            "{y} = {label!r}. Add rows, or give {max_norm} a number.",
            option=_CV,
            folds=_FOLDS,
            count=counts.min(),
            label=sample.census.labels[counts.argmin()],
        )


def _least(loss_at: Callable[[float], float]) -> float:
    """Double the radius while that helps, and then close in. Radii have three digits."""
    best, least = float(_RADII[-1]), math.inf

    def attempt(radius: float) -> None:
        nonlocal best, least
        radius = float(f"{radius:.3g}")
        if (loss := loss_at(radius)) < least - _SAME_LOSS:
            best, least = radius, loss

    for radius in _RADII:
        attempt(radius)
        if radius > 0.9 * best * 2**_PATIENCE:
            break
    # If no radius gave a model, the solve on all rows will say why.
    for factor in _REFINEMENTS if least < math.inf else ():
        for radius in (best / factor, best * factor):
            attempt(radius)
    return best


@dataclass
class _Fold:
    problem: Problem
    held: Block
    start: Start
    oracle: Oracle | None = None
    fits: dict[float, Solved] = field(default_factory=dict)

    def held_out_loss(self, radius: float) -> float:
        fit = self.fits[radius] = self._fit(radius)
        self.problem.tick()
        scores, held = fit.model.score_mapped(self.held.X), self.held
        return float(loss_terms(self.problem.loss, scores, held.weight, held.positive).sum())

    def _fit(self, radius: float) -> Solved:
        if self.oracle is None or not (smaller := [r for r in self.fits if r < radius]):
            self.oracle = self.start(self.problem, radius)
            return self.oracle.baseline()
        if self.oracle.restrictions:
            with LOCK:
                self.oracle.restrictions.add_ball(radius)
        # A descent must start within the ball.
        local = self.oracle.local_search
        return local.baseline_from(self.fits[max(smaller)]) if local else self.oracle.baseline()


def _held_out_loss(folds: list[_Fold], radius: float) -> float:
    try:
        return sum(fold.held_out_loss(radius) for fold in folds)
    except (InfeasibleError, SolverError):  # the other limits may leave no model in a small ball
        return math.inf
