"""Scores ``σ(w·x + b)``. The imbalance is not convex in ``w``, so points are local optima."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.data.encoding import Encoder
from fairfront.data.extremes import extremeness, joint_extremeness
from fairfront.data.subsample import subsample
from fairfront.errors import InputError, SolverError
from fairfront.hypotheses.derivatives import Evaluator
from fairfront.hypotheses.descent import Descent, Iterate, Run, drive
from fairfront.hypotheses.linear import wide_note
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.program import Program, Solved
from fairfront.hypotheses.scouting import Scout
from fairfront.hypotheses.tightening import tighten
from fairfront.measures.notions import Gaps
from fairfront.measures.support import Support
from fairfront.programs.fairness import Target, slope
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import Solvers
from fairfront.programs.step import StepProgram

# Two runs to one optimum differ by about the stopping decrement. More is another optimum.
_BETTER = 1e-7
_SEPARATED = 1e-6
_FLAT = 1e-5
_EXTREME, _JOINTLY_EXTREME, _TOO_EXTREME = 1e6, 1e8, 1e9
_SATURATING = 1e-2
_HIGH_PRICE = 100.0
# From here on, a search on a subsample repays itself in memory too.
_MANY_ROWS = 400_000
# A subsample's point is about this far, in imbalance or multiplier, from the real one.
_HINT_HANDICAP = 0.01


class LogisticProgram(Program):
    convex = False

    def __init__(
        self,
        basis: Basis,
        encoder: Encoder,
        gaps: Gaps,
        restrictions: Restrictions | None,
        solvers: Solvers,
        *,
        squared: bool,
        tol: float,
        rehearsing: bool = False,
    ) -> None:
        self.gaps, self._basis, self._encoder, self._solvers = gaps, basis, encoder, solvers
        # A looser tolerance would save a step or two, and stop early on columns with outliers.
        self._squared, self._tol = squared, min(tol, 1e-4)
        self._evaluator = Evaluator(basis, gaps)
        self._steps = StepProgram(self._evaluator.to_theta, len(gaps.share), restrictions, solvers)
        self._scout = Scout(basis, self._evaluator.to_packed, squared=squared)
        self._zero = self._nearest_to_constant()
        self._known: list[Solved] = []
        self._doubt: str | None = None
        self._rehearsing = rehearsing
        self._hints: list[Solved] = []
        self._small: LogisticProgram | None = None
        self.dear_passes = not basis.rows.in_memory or (
            not rehearsing and gaps.census.n_rows >= _MANY_ROWS
        )

    def rehearsal(self) -> Program | None:
        basis = self._basis
        rows = subsample(basis.rows, self.gaps.census, basis.rank) if self.dear_passes else None
        if rows is not None:
            self._small = LogisticProgram(
                replace(basis, rows=rows),
                self._encoder,
                self.gaps,
                self._steps.restrictions,
                Solvers(self._solvers.chosen),
                squared=self._squared,
                tol=self._tol,
                rehearsing=True,
            )
        return self._small

    def take_hints(self, points: Sequence[Solved]) -> None:
        self._hints = list(points)

    def _from_subsample(self, hint: Iterate) -> tuple[Floats, Floats, Floats]:
        """A start from a subsample's optimum, without the rare levels that it alone separates."""
        if self._steps.restrictions:
            return hint.at, hint.packed, hint.multipliers
        values, vectors = np.linalg.eigh(hint.hessian)
        flat = vectors[:, np.abs(values) < _FLAT]
        at = hint.at - flat @ (flat.T @ hint.at)
        return at, self._evaluator.to_packed @ at, hint.multipliers

    def _cold_start(self, target: Target) -> tuple[Floats, Floats, Floats]:
        """Zero; or where passes are dear, the subsample's optimum as reached from zero."""
        if self._small is not None:
            descent = replace(self._small._descent(target), gaps=self.gaps)
            (end,) = drive(self._small._evaluator, [descent.start(*self._zero)])
            if isinstance(end, Iterate):
                return self._from_subsample(end)
        return self._zero

    def _nearest_to_constant(self) -> tuple[Floats, Floats, Floats]:
        """The member of the class that is closest to scoring everyone at the base rate."""
        rank, n_means = self._basis.rank, len(self.gaps.share)
        rate, none = self.gaps.census.share[1::2].sum(), np.zeros(n_means)
        at = np.log(rate / (1 - rate)) * self._basis.factor[:, 0]
        step = self._steps.solve(
            self.gaps, Target(), at, np.eye(rank), np.zeros(rank), none, np.zeros((n_means, rank))
        )
        at = at + step.move
        return at, self._evaluator.to_packed @ at if step.packed is None else step.packed, none

    def _descent(self, target: Target) -> Descent:
        return Descent(self._evaluator, self._steps, self.gaps, target, self._squared, self._tol)

    def baseline(self, start: Solved | None = None) -> Solved:
        descent = self._descent(Target())
        runs = [
            descent.resume(start.state) if start else descent.start(*self._cold_start(Target()))
        ]
        if self._squared and start is None:
            runs.append(self._through_log_loss(descent))
        ends = drive(self._evaluator, runs)
        found = [end for end in ends if isinstance(end, Iterate)]
        if not found:
            raise next(end for end in ends if isinstance(end, SolverError))
        best = min(found, key=lambda end: end.derivatives.figures.loss)
        self.gaps, self._known = self.gaps.oriented(best.derivatives.means), []
        if self._small is not None and self._small.gaps.sign != self.gaps.sign:
            self._hints = []
        if start is None and not self._rehearsing:
            self._check_extremes(best)
        return self._keep(self._point(Target(), best))

    def _check_extremes(self, fit: Iterate) -> None:
        """A saturated row far outside the others hides their curvature from the decrement."""
        rows, names = self._basis.rows, self._encoder.feature_names
        ratios = extremeness(rows, fit.packed)
        if (worst := ratios.max(initial=1)) > _EXTREME:
            self._doubt = _doubt(f"Feature {names[ratios.argmax()]!r} of X", worst)
            if worst > _TOO_EXTREME:
                raise InputError(self._doubt)
        elif np.linalg.eigvalsh(fit.hessian)[0] < _SATURATING:
            ratios = joint_extremeness(rows, fit.packed)
            if (worst := ratios.max(initial=1)) > _JOINTLY_EXTREME:
                involved = " and ".join(repr(names[k]) for k in np.argsort(-ratios)[:2])
                self._doubt = _doubt(f"A combination of features, chiefly {involved},", worst)

    def _through_log_loss(self, descent: Descent) -> Run:
        """Squared loss is not convex, and the convex log-loss fit is a good second start."""
        fit = yield from replace(descent, squared=False).start(*self._zero)
        return (yield from descent.start(fit.at, fit.packed, fit.multipliers))

    def solve(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        ends = drive(self._evaluator, [self._warm_or_cold(target) for target in targets])
        return [
            end if isinstance(end, SolverError) else self._keep(self._point(target, end))
            for target, end in zip(targets, ends, strict=True)
        ]

    def _warm_or_cold(self, target: Target) -> Run:
        def distance(point: Solved) -> float:
            if target.bound is None:
                return abs(point.multiplier - target.price)
            return abs(point.imbalance - target.bound)

        descent = self._descent(target)
        nearest, hint = min(self._known, key=distance), min(self._hints, key=distance, default=None)
        if hint is not None and distance(hint) + _HINT_HANDICAP < distance(nearest):
            runs = [descent.start(*self._from_subsample(hint.state), hint.state.hessian)]
        else:
            runs = [descent.resume(nearest.state)]
        above = [p for p in self._known if target.bound is not None and p.imbalance > target.bound]
        if above and (before := min(above, key=distance)) is not nearest:
            runs.append(descent.resume(before.state))
        return (yield from self._first_sound(target, [*runs, descent.start(*self._zero)]))

    def _first_sound(self, target: Target, runs: list[Run]) -> Run:
        """Try starts in turn until one ends on the bound, below every fairer model's loss."""
        best: Solved | None = None
        for run in runs:
            try:
                point = self._point(target, (yield from run))
            except SolverError:
                if best is None and run is runs[-1]:
                    raise
                continue
            best = point if best is None or _improves(point, best) else best
            fairer = [p.loss for p in self._known if p.imbalance < best.imbalance - self._tol]
            ended = best.multiplier >= 0.99 * target.price > _HIGH_PRICE
            if best.multiplier > 1e-9 and not ended and best.loss <= min(fairer, default=np.inf):
                break
        assert best is not None
        end: Iterate = best.state
        return end

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        points = [point for point in points if point.support is None]
        descents = [self._descent(point.target) for point in points]
        runs = [
            d.resume(start.state) if start else d.start(*self._cold_start(d.target))
            for d in descents
        ]
        better = []
        for old, end in zip(points, drive(self._evaluator, runs), strict=True):
            if isinstance(end, Iterate) and _improves(new := self._point(old.target, end), old):
                self._known = [point for point in self._known if point is not old]
                better.append(self._keep(new))
        return better

    def scout(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        if self._steps.restrictions or not self._scout.count:
            return []
        models, losses, sums = self._scout.draw(np.array([p.state.at for p in self._known]))
        means = (sums @ self.gaps.averaging.T).reshape(len(models), len(self.gaps.strata), -1)
        gaps = np.ptp(means, axis=2).max(axis=1)
        if self.gaps.single:
            gaps = self.gaps.sign * (means[:, 0, 0] - means[:, 0, 1])
        gaps = np.maximum(gaps, least)
        # The floor is infinite past where local search ended. Rank those models by their gap.
        lead = np.minimum(floor(gaps), losses + 1 - gaps) - losses
        if lead[best := int(lead.argmax())] <= _BETTER:
            return []
        target = Target(float(gaps[best]), _HIGH_PRICE)
        start = models[best], self._evaluator.to_packed @ models[best], self._zero[2]
        (end,) = drive(self._evaluator, [self._descent(target).start(*start)])
        return [self._keep(self._point(target, end))] if isinstance(end, Iterate) else []

    @property
    def can_tighten(self) -> bool:
        unrestricted = not (self._squared or self._doubt or self._steps.restrictions)
        return unrestricted and self._evaluator.few_rows

    def prove(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        if self._squared or self._doubt:
            return []
        points = [point for point in points if point.support is None and point.multiplier]
        runs = []
        for point in points:
            state: Iterate = point.state
            descent = replace(self._descent(Target()), envelope=state.multipliers)
            runs.append(descent.start(state.at, state.packed, state.multipliers))
        return [
            self._envelope_line(point, end, tight)
            for point, end in zip(points, drive(self._evaluator, runs), strict=True)
            if isinstance(end, Iterate)
        ]

    def _envelope_line(self, point: Solved, relaxed: Iterate, tight: bool) -> Support:
        least = relaxed.derivatives.figures.loss
        if tight:
            terms = self._evaluator.dense_terms(point.state.multipliers)
            least = max(least, tighten(*terms, point.state.at, relaxed.at))
        return _line(point.imbalance, point.multiplier, least - relaxed.decrement)

    def _keep(self, point: Solved) -> Solved:
        self._known.append(point)
        return point

    def _point(self, target: Target, end: Iterate) -> Solved:
        model = LinearModel._unpack(self._encoder, self._basis.packing, end.packed, "logistic")
        if self._steps.restrictions:
            model = replace(model, coef=self._steps.restrictions.clip(model.coef))
        figures, imbalance = end.derivatives.figures, self.gaps.imbalance(end.derivatives.means)
        price = max(0.0, slope(self.gaps, end.multipliers))
        support = None if self._squared or self._doubt else self._support(end, imbalance, price)
        return Solved(target, model, figures, imbalance, price, support, end.prices, end)

    def _support(self, end: Iterate, imbalance: float, price: float) -> Support | None:
        """Under log loss, each row's term is convex while its multiplier is within its weight."""
        loss, means = end.derivatives.figures.loss - end.decrement, end.derivatives.means
        if not end.multipliers.any():
            # By Pinsker's inequality, moving the gap by Δ costs at least Δ²/κ.
            kappa = float(self.gaps.direction(means) ** 2 @ (1 / self.gaps.share)) / 2
            return Support(imbalance - (kappa * end.decrement) ** 0.5, loss, 0.0, kappa)
        if price and (np.abs(end.multipliers) <= self.gaps.share).all():
            return _line(imbalance, price, loss + float(end.multipliers @ means))
        return None

    @property
    def notes(self) -> list[str]:
        notes = self._solvers.notes + wide_note(self._basis, self.gaps)
        if self._doubt:
            notes.append(f"Warning: nothing global is proved. {self._doubt}")
        if self._known and self._known[0].loss < _SEPARATED:
            notes.append(
                "The features separate the labels perfectly, so no finite model is the most "
                "accurate and the coefficients' size is arbitrary. Look for a column that leaks "
                "the label, or set max_norm."
            )
        return notes


def _doubt(subject: str, ratio: float) -> str:
    return (
        f"{subject} has a range {ratio:.0e} times its ordinary range, which a logistic fit "
        "cannot resolve reliably. Mark a placeholder such as 999999999 as missing, cap the values, "
        "or take logarithms."
    )


def _line(imbalance: float, price: float, least: float) -> Support:
    """The line that ``L + price·I ≥ least`` gives."""
    return Support(imbalance, least - price * imbalance, price)


def _improves(new: Solved, old: Solved) -> bool:
    price = old.target.price if old.target.bound is None else old.multiplier
    missed = new.target.excess(new.imbalance) - old.target.excess(old.imbalance)
    # The two meet the bound only to within a tolerance, which is worth the multiplier.
    if old.target.bound is not None and abs(missed) > 1e-5:
        price = old.target.price
    return new.loss + price * missed < old.loss - _BETTER
