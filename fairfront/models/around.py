"""``Around``: the class of corrections to a score that the user already has.

For a score ``s`` and ``v = s(1 − s)``, a member is ``s + v·z``, where the shift ``z`` is linear in
the features. That is a step of ``z`` in the log odds to first order, but it is linear in the
coefficients, so least squares fits it. For a continuous outcome ``v`` is 1.

The shift is at most 100 in size. Around a good score, ``max_norm="cv"`` leaves few corrections to
challenge it, and warns of that. So that one outlier cannot limit ``w``, a value beyond the bulk of
its column by more than the bulk's width is read as the nearest ordinary one, with a note. New rows
are held to the same range, and ``logit s`` to ±7. A new row with no score is refused.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.data.cohorts import GroupCounts
from fairfront.data.column_roles import as_columns, column_position, excluded_features
from fairfront.data.passes import add
from fairfront.data.sample import CONTINUOUS, Block, Sample, ScoredBlock
from fairfront.data.sampling import sample_rows
from fairfront.errors import InputError, Note, Option
from fairfront.linalg.basis import widen
from fairfront.linalg.matrix import Floats, scale_rows
from fairfront.metrics.calibration import (
    CALIBRATE,
    calibrate,
    check_calibrate,
    ranking_auc,
    refuse_backwards,
)
from fairfront.metrics.intervals import Estimate
from fairfront.models.around_model import AroundColumns, AroundModel, check_range
from fairfront.models.base import ClassRecord, Hypothesis, Problem, ScoreSums
from fairfront.models.features import Inputs, Winsoriser
from fairfront.models.learners.estimates import interior
from fairfront.models.least_squares import LeastSquaresOracle, Linear, Scan
from fairfront.models.limits import choose_radius
from fairfront.solvers.backend import LOCK
from fairfront.solvers.coefficients import Coordinates
from fairfront.solvers.programs import Quadratic
from fairfront.solvers.restrictions import Restrictions
from fairfront.text import listing

# The bounds alone would let a score of 1e-9 be shifted by 1e9.
_WIDEST_SHIFT = 100.0
# A row's bounds limit the shift however small its v is, so a few scores of 1e-15 would forbid any
# recalibration. Past 1 in 1,000 the logit is held still.
_WIDEST_LOGIT = 7.0
# Keeps the Gram matrix definite if a feature varies only where v is 0. It moves no loss by 1e-10.
_RIDGE = 1e-14
_UNCORRECTED = (
    "Your score {name!r}, uncorrected, has a loss of {loss:.6g} and a gap of {gap:.4f}. The "
    "certificate covers its corrections that are linear in {X}, within your limits, and no other "
    "model."
)
_TOO_GOOD = (
    "The score {name!r} fits these rows suspiciously well (AUC {auc:.3f}), as if its model was "
    "trained on them. If so, gaps and losses will be larger on new people. Use other rows, or "
    "out-of-fold scores."
)
_CAPPED = (
    "So that outliers cannot limit the correction, it reads the extreme values of {columns} as "
    "the nearest ordinary ones."
)
_ROOM = 2.0  # times the least norm that closes the gaps, so that a cheaper way may be found
_LITTLE_ROOM = Note(
    "radius_for_accuracy",
    "That radius was chosen for accuracy alone. The better your score, the smaller it is, and the "
    "fewer fairer corrections can challenge it. To admit more, give {option} a larger number.",
    option=Option("max_norm"),
)


class AroundOracle(LeastSquaresOracle):
    """Least squares for scores ``s + v·z``, where ``v = s(1 − s)`` and the shift ``z`` is linear.

    The basis, the limits and the bounds all speak of ``z``. In terms of the score, the bounds of
    rows with a small ``v`` would be too slight for a solver to see.
    """

    def __init__(
        self, hypothesis: "Around", features: AroundColumns, problem: Problem, radius: float | None
    ) -> None:
        inputs, basis, restrictions = hypothesis.shift_basis(problem, features, radius)
        self.fitting_notes: list[Note] = []
        self._name, self._scale = features.name, problem.loss.scale * basis.unit**2
        moments = basis.rows.fold(partial(_moments, problem.gaps.counts, basis.extra), add)
        self._uncorrected, gram, cell_sums, with_score = moments
        self._with_score = with_score @ basis.mix
        # From here on the columns are v·Z.
        gram = basis.mix.T @ gram @ basis.mix + _RIDGE * basis.gram
        scaled = replace(basis, gram=gram, cell_sums=cell_sums @ basis.mix)
        super().__init__(problem, inputs, scaled, restrictions)

    @staticmethod
    def _scan_block(counts: GroupCounts, most: int, block: Any, raw: Floats) -> Scan:
        """A score is in [0, 1] when its shift, ``raw``, is from ``−1/(1 − s)`` to ``1/s``."""
        s = counts.standardised(block.score)
        up, down = 1 / np.maximum([s, 1 - s], 1 / _WIDEST_SHIFT)
        scores = s + block.reach * raw
        figures = ScoreSums.of(scores if counts.continuous else interior(scores), block, counts)
        return Scan.of(figures, block.X, raw, -down, up, most)

    @staticmethod
    def _predict(origin: float, packed: Floats, block: Any) -> Floats:
        return np.asarray(block.score + block.X.affine(packed))

    def _least_squares(self) -> Quadratic:
        """As for the linear class, but the target is ``y − s`` and the means start at ``s``'s."""
        plain, before = super()._least_squares(), self._uncorrected
        moment = self.gaps.counts.cell_outcomes @ self.basis.cell_sums - self._with_score
        centre, offset = plain.inverse(moment), self._means(before)
        return replace(plain, centre=centre, least=before.loss - moment @ centre, offset=offset)

    def _unclipped_figures(self, theta: Floats) -> ScoreSums:
        shift, before = super()._unclipped_figures(theta), self._uncorrected
        square = before.mean_square + 2 * float(self._with_score @ theta) + shift.mean_square
        return ScoreSums(shift.loss, before.cell_sums + shift.cell_sums, square)

    def balancing_norm(self) -> float:
        """The least norm of standardised coefficients that closes every gap, bounds aside."""
        quadratic, (high, low) = self.quadratic, self.gaps.pairs.T
        with LOCK:
            coordinates = Coordinates(self.basis, self.inputs.names, 0, linear=True)
        slopes = (quadratic.means @ coordinates.to_theta)[:, coordinates.varying]
        means = quadratic.means_at(-quadratic.centre)
        coef = np.linalg.lstsq(slopes[high] - slopes[low], means[high] - means[low], 1e-8)[0]
        return float(np.linalg.norm(coef))

    def model(self, packed: Floats) -> AroundModel:
        # A feature that is excluded or constant gets no rounding error for a coefficient.
        packed = packed * np.append(True, ~self.basis.packing.constant)
        return AroundModel.from_params(self.inputs, **super().model(packed).params())

    @property
    def own_score(self) -> tuple[float, float]:  # type: ignore[override]
        gap = self.gaps.imbalance(self._means(self._uncorrected))
        return self._scale * self._uncorrected.loss, self.basis.unit * gap

    @property
    def notes(self) -> list[Note]:
        loss, gap = self.own_score
        notes = [Note("own_score", _UNCORRECTED, name=self._name, loss=loss, gap=gap)]
        notes += self.fitting_notes + self.outcome_notes + self.solvers.notes
        return notes + self.basis_notes


def _moments(counts: GroupCounts, extra: Floats, block: Any) -> tuple[Any, ...]:
    """A block's sums: of ``s`` alone, and of ``v·X`` with itself, the cells and ``s``."""
    s, v, X = counts.standardised(block.score), block.reach, widen(block.X, extra)
    uncorrected = ScoreSums.of(s, block, counts)
    by_cell, with_score = scale_rows(block.cells, v).T.tocsr(), (block.weight * v * s)[None]
    return uncorrected, X.gram(block.weight * v**2), X.sums(by_cell), X.sums(with_score)[0]


@dataclass(frozen=True)
class Around(Hypothesis):
    """Corrections ``s + s(1 − s)·(b + w·x)`` to your own score ``s``, held in [0, 1].

    ``x`` is the features, with ``logit s`` in the place of ``s``. The class is convex under squared
    loss, so every certificate is global. Give it rows that the score was not trained on. For a
    continuous outcome, ``s`` is your prediction and the corrections are ``s + b + w·x``.

    Parameters
    ----------
    score : str or int
        The column of ``X`` that holds your model's probability, or its prediction.
    calibrate : bool
        The column holds points, ranks or deciles, in either direction. A monotone map, fitted to
        these rows, turns them into ``s``.
    exclude : list, optional
        Columns, by name or position, that the correction may not read.
    coef_bounds : dict, optional
        ``{feature: (low, high)}`` for ``w``, in the units of ``X``. None is no limit.
    constraints : callable, optional
        As for :class:`Linear`; ``m.coef`` is ``w`` and ``m.intercept`` is ``b``.
    max_norm : float, "cv", "auto" or None
        A limit on the Euclidean norm of ``w`` for standardised features. "cv" picks it once, by
        cross-validating the most accurate correction. The default, "auto", does so only with under
        20 rows of the rarer label for each coefficient, and leaves room to close the gap. It is
        None beside ``coef_bounds`` or ``constraints``, in a policy, and in :func:`formulate`.
    """

    score: str | int | None = None
    _: KW_ONLY
    calibrate: bool = False
    exclude: Iterable[Any] = ()
    coef_bounds: Mapping[Any, tuple[float | None, float | None]] | None = None
    constraints: Callable[[Any], Any] | None = None
    max_norm: float | Literal["auto", "cv"] | None = "auto"

    _name = "around"
    _continuous = True

    def __post_init__(self) -> None:
        if isinstance(self.score, bool) or not isinstance(self.score, str | Integral):
            raise InputError(
                "{option} needs the name of the column that holds your model's scores.",
                option=Option("Around"),
            )
        check_calibrate(self.calibrate)
        as_columns(self.exclude)
        self._shift_class(self.given_norm)

    @property
    def given_norm(self) -> Any:
        """``max_norm`` if the user set a limit, and otherwise None."""
        return None if isinstance(self.max_norm, str) and self.max_norm == "auto" else self.max_norm

    def _shift_class(self, max_norm: Any) -> Linear:
        """The linear class of the shifts, which checks, names and states their limits."""
        return Linear(max_norm=max_norm, coef_bounds=self.coef_bounds, constraints=self.constraints)

    def record(self) -> ClassRecord:
        shifts = self._shift_class(self.given_norm)
        (score,), record = as_columns(self.score), shifts.record()
        params: dict[str, Any] = {"score": score, "exclude": as_columns(self.exclude)}
        params["max_norm"] = record.params["max_norm"] or self.max_norm
        params["calibrate"] = bool(self.calibrate)
        traits = ["calibrated"] if self.calibrate else []
        title = shifts.describe(f"around {score!r}", *traits)
        return replace(record, kind=self._name, params=params, title=title)

    @property
    def unread(self) -> Iterable[Any]:
        """The excluded columns, which unlike those of ``Boosted`` reach no score."""
        return self.exclude

    def start(self, problem: Problem) -> AroundOracle:
        features, column_notes = self.fit_columns(problem.sample)
        radius, radius_notes = self.fit_radius(problem, features)
        oracle = AroundOracle(self, features, problem, radius)
        if self.max_norm == "auto" and not oracle.restrictions:
            oracle, radius_notes = self._regularised(problem, features, oracle)
        oracle.fitting_notes = column_notes + radius_notes
        return oracle

    def _regularised(
        self, problem: Problem, features: AroundColumns, free: AroundOracle
    ) -> tuple[AroundOracle, list[Note]]:
        """An oracle within a ball, if the ``free`` one would fit noise and so spoil the score."""
        radius, notes = Linear().default_norm(problem.sample, free.basis.rank - 1)
        if radius is None:
            return free, []
        if radius == "cv":
            # Around a good score the most accurate ball is too small for any fairer correction.
            least = float(f"{_ROOM * free.balancing_norm():.3g}")
            start = partial(AroundOracle, self, features)
            radius, note = choose_radius(problem, free.inputs, start, least)
            notes.append(note)
        return AroundOracle(self, features, problem, radius), notes

    def fit_columns(self, sample: Sample) -> tuple[AroundColumns, list[Note]]:
        """Fit the feature map. The notes say if it caps or calibrates, or the score is too good."""
        names, profile = sample.encoder.feature_names, sample.profile
        read = ~np.isin(np.arange(len(names)), excluded_features(sample.encoder, self.exclude))
        k = self._score_position(sample)
        rows, continuous, notes = sample_rows(sample, 0), sample.counts.continuous, list[Note]()
        widest = np.full(len(names), np.inf if continuous else _WIDEST_LOGIT)
        caps = Winsoriser(low=-widest, high=widest)
        features = AroundColumns(k, names[k], caps, continuous=continuous)
        if not continuous:
            features, notes = self._as_probability(features, sample, rows)
        elif self.calibrate:
            text = "{calibrate} gives probabilities, so it does not go with {option}."
            raise InputError(text, calibrate=CALIBRATE, option=CONTINUOUS)
        caps = Winsoriser.of(features.regressors(rows.X), rows.weight)
        beyond = (profile.low < caps.low) | (profile.high > caps.high)
        if capped := [names[j] for j in np.flatnonzero(read & beyond) if j != k]:
            notes.insert(0, Note("capped_outliers", _CAPPED, columns=listing(capped)))
        caps = Winsoriser(low=caps.low * read, high=caps.high * read)
        return replace(features, winsoriser=caps), notes

    def _as_probability(
        self, features: AroundColumns, sample: Sample, rows: Block
    ) -> tuple[AroundColumns, list[Note]]:
        """Calibrate the score if asked, and check it as a probability on these of the rows."""
        title, k = f"The score {features.name!r}", features.score
        if self.calibrate:
            fit = calibrate(features.raw_scores(rows.X), rows.weight, rows.positive, name=title)
            features = replace(features, calibration=fit.map)
        else:
            check_range(features.name, sample.profile.low[k], sample.profile.high[k])
        scores = features.scores(rows.X)
        auc = ranking_auc(scores, rows)
        refuse_backwards(auc, title, sample.counts)
        if np.isin(scores, (0, 1)).all():
            raise InputError(
                "The score {name!r} is 0 or 1 in every row, which leaves no room for a correction. "
                "Pass your model's probabilities, not its decisions.",
                name=features.name,
            )
        notes = list(features.calibration_notes)
        if _is_too_good(scores, rows, auc):
            fields = {"name": features.name, "auc": auc.value}
            notes.append(Note.warning("score_too_good", _TOO_GOOD, **fields))
        return features, notes

    def _score_position(self, sample: Sample) -> int:
        """Where the score is among the encoded features."""
        position = column_position(sample.encoder, self.score, "Around")
        column = sample.encoder.columns[position]
        if not column.had_only_numbers:
            raise InputError(
                "The score {name!r} has text or missing values. Give every row a probability, or "
                "drop the rows that your model did not score.",
                name=column.name,
            )
        return int(np.searchsorted(sample.encoder.owners, position))

    def fit_radius(
        self, problem: Problem, features: AroundColumns
    ) -> tuple[float | None, list[Note]]:
        """``max_norm`` as a number or None, with notes if cross-validation chose it."""
        if not isinstance(self.given_norm, str):
            return self.given_norm, []
        inputs = Inputs(problem.sample.encoder, features)
        radius, note = choose_radius(problem, inputs, partial(AroundOracle, self, features))
        return radius, [note, _LITTLE_ROOM]

    def shift_basis(
        self, problem: Problem, features: AroundColumns, radius: float | None
    ) -> tuple[Inputs, Basis, Restrictions | None]:
        """The inputs, a basis of the shifts over ``ScoredBlock`` rows, and the limits in it."""
        sample, inputs = problem.sample, Inputs(problem.sample.encoder, features)
        scored = sample.with_rows(sample.rows.derive(partial(_scored, features)))
        # A shift is a difference of outcomes, so it has their unit but not their origin.
        basis = replace(build_basis(scored), origin=0.0, corrects=True)
        return inputs, basis, self._shift_class(radius).restrictions(problem, inputs, basis)


def _is_too_good(scores: Floats, rows: Block, auc: Estimate) -> bool:
    """Whether a score is all but perfect, or is strong and errs far less than it expects to.

    A calibrated score's squared error is ``s(1 − s)`` on average. A model does better than that on
    the rows that it has partly memorised.
    """
    error = rows.weight @ scores**2 + rows.positive @ (1 - 2 * scores)
    expected = rows.weight @ (scores * (1 - scores))
    return auc.low > 0.97 or (auc.low > 0.85 and bool(error < 0.8 * expected))


def _scored(features: AroundColumns, block: Block) -> Block:
    X = features.transform(block.X)
    people = block.cells, block.weight, block.positive, block.index
    s = features.scores(X)
    return ScoredBlock(features.regressors(X), *people, s, features.reach(s))
