"""A model's parameters, in whichever form a reader can use: points, coefficients or neither."""

import operator
from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np
from markupsafe import Markup
from scipy.special import logit

from fairfront.data.columns import MISSING, RARE, Column
from fairfront.errors import Note
from fairfront.evaluation.reanalysis import FeatureSizes
from fairfront.linalg.matrix import Bools
from fairfront.metrics.gaps import FEW, Gaps, small_groups
from fairfront.models.fitted import Fitted, LinearModel
from fairfront.models.scorecard_model import Bins, Intervals, LevelSets
from fairfront.report.words import name, number

# In log-odds, so odds of 22,000 to 1. A category with one outcome drifts well past it.
_EXTREME = 10
# Passed by name, so that the page's words stay true if the defaults move.
_SCALE = {"base": 600, "odds": 50, "double": 20}


def parameters(
    models: Sequence[Fitted | None], gaps: Gaps, sizes: FeatureSizes | None = None
) -> dict[str, Any]:
    """A table of ``points``, or one of ``coefficients``, or neither, with ``notes`` on it.

    ``models`` ends with the model to show, after any to show beside it. ``sizes`` is known only
    with the data.
    """
    linear = [model for model in models if isinstance(model, LinearModel)]
    shown: dict[str, Any] = {"points": None, "coefficients": None, "notes": []}
    shown["paired"] = len(linear) > 1
    if not isinstance(model := models[-1], LinearModel):
        return shown
    if isinstance(model.inputs.features, Bins):
        return shown | {"points": _points(linear, model.inputs.features, gaps), "scale": _SCALE}
    # Columns that were learnt have no plain meaning.
    if set(model.inputs.encoder.feature_names).isdisjoint(model.feature_names):
        return shown
    table = _coefficients(linear, gaps, sizes)
    text = (
        "A coefficient is beyond ±{limit} for {count} of the yes-or-no features, which usually "
        "pushes a score to almost 0 or 1. That happens when everyone in a category had the same "
        "outcome, and may not hold for new people. They are marked † among the coefficients."
    )
    note = Note.warning("extreme_coefficients", text, count=table["extreme"], limit=_EXTREME)
    return shown | {"coefficients": table, "notes": [note] if table["extreme"] else []}


def _points(models: list[LinearModel], bins: Bins, gaps: Gaps) -> dict[str, Any]:
    """For each feature, its bins: in words, by their exact names, and each model's points."""
    tables = [model.points_table(**_SCALE) for model in models]
    rows = zip(tables[0]["bin"], *(table["points"] for table in tables), strict=True)
    features = {}
    for column, cuts in zip(models[0].inputs.encoder.columns, bins.columns, strict=True):
        labels = _ranges(cuts) if isinstance(cuts, Intervals) else _sets(cuts, column, gaps)
        # A range keeps its name in points_table(). That of a set may list a rare level.
        features[column.name] = [
            (label, "" if column.levels else exact, points)
            for label, (exact, *points) in zip(labels, rows, strict=False)
        ]
    return features


def _ranges(bins: Intervals) -> list[str]:
    """A number's rows of the table of points, in words."""
    cuts = [number(cut + 0.0, "").removesuffix(".0") for cut in bins.cuts]
    if not cuts:
        return ["any number", "missing"]
    between = [f"{low} to under {high}" for low, high in pairwise(cuts)]
    return [f"under {cuts[0]}", *between, f"{cuts[-1]} or more", "missing"]


def _sets(bins: LevelSets, column: Column, gaps: Gaps) -> list[str]:
    """A category's rows of the table of points. A rare level would be about a person or two."""
    sets: list[list[str]] = [[] for _ in bins.shares]
    for level, share, k in zip(column.levels or (), column.shares, bins.bins, strict=True):
        words = "rare categories" if _is_rare(share, gaps) else Markup("“{}”").format(name(level))
        sets[k].append({MISSING: "missing", RARE: "rare or new categories"}.get(level, words))
    return [*(Markup(", ").join(dict.fromkeys(each)) for each in sets), "anything else"]


def _is_rare(share: float, gaps: Gaps) -> bool:
    return bool(round(share * gaps.counts.rows.sum(), 6) < FEW)


def points_of(score: float) -> float:
    """The total of points that stands for a score."""
    doublings = (logit(score) - np.log(_SCALE["odds"])) / np.log(2)
    return float(_SCALE["base"] + _SCALE["double"] * doublings)


def _extreme_features(models: list[LinearModel], sizes: FeatureSizes | None) -> Bools:
    """The 0/1 features that all but decide the logistic score of one of the models."""
    model, encoder = models[-1], models[-1].inputs.encoder
    levels = [column.levels is not None for column in encoder.columns for _ in column.features]
    known = _by_feature(model, levels, [True] * len(encoder.groups), operator.and_)
    large = np.abs([each.coef for each in models]).max(axis=0) > _EXTREME
    return np.asarray((sizes.binary if sizes else known) & large & (model.link == "logistic"))


def _rare_features(model: LinearModel, gaps: Gaps, sizes: FeatureSizes | None) -> Bools:
    """Features so rare that their name and coefficient would be about a person or two."""
    levels = [
        column.levels is not None and _is_rare(column.average[k], gaps)
        for column in model.inputs.encoder.columns
        for k in range(len(column.features))
    ]
    rare = _by_feature(model, levels, small_groups(gaps).tolist(), operator.or_)
    return rare | ((sizes.nonzero_rows > 0) & (sizes.nonzero_rows < FEW)) if sizes else rare


def _by_feature(
    model: LinearModel, plain: list[bool], groups: list[bool], both: Callable[[bool, bool], bool]
) -> Bools:
    """Marks on the plain features and the groups, for those that the model reads by that name."""
    encoder = model.inputs.encoder
    if encoder.use_group == "interactions":
        plain = [both(mark, group) for group in groups for mark in plain]
    marked = set(compress(encoder.feature_names, plain + groups))
    return np.array([name in marked for name in model.feature_names], dtype=bool)


def _coefficients(
    models: list[LinearModel], gaps: Gaps, sizes: FeatureSizes | None
) -> dict[str, Any]:
    """Largest change first: per standard deviation if ``sizes`` is known. Extremes last.

    A lone model's change is from 0, and so is its coefficient.
    """
    new, names = models[-1].coef, models[-1].feature_names
    old = models[0].coef if len(models) > 1 else np.zeros(len(new))
    rare = _rare_features(models[-1], gaps, sizes)
    extreme = _extreme_features(models, sizes) & ~rare
    # A coefficient held at its bound moves only by rounding.
    change = np.where(np.isclose(new, old, rtol=1e-9, atol=0), 0, new - old)
    size = np.where(extreme, 0, change * sizes.spread if sizes else change)
    order = [k for k in np.lexsort((-np.abs(size), extreme)).tolist() if not rare[k]]
    # Without a common unit, bars would compare dollars with years.
    longest = np.abs(size[order]).max(initial=0) if sizes else 0
    bars = (50 * size / (longest or np.inf)).round(1)
    return {
        "rows": [(names[k], old[k], new[k], change[k], bars[k], extreme[k]) for k in order],
        "withheld": int(rare.sum()),
        "extreme": int(extreme.sum()),
        "bars": bool(longest),
        "log_odds": models[-1].link == "logistic",
        "intercepts": [model.intercept for model in models],
    }
