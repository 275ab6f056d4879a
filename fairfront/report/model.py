"""A model's parameters, in whichever form a reader can use: points, coefficients or neither."""

import operator
from collections.abc import Callable
from itertools import compress, pairwise
from typing import Any

import numpy as np
from markupsafe import Markup
from scipy.special import logit

from fairfront.data.columns import MISSING, RARE, Column
from fairfront.errors import Note
from fairfront.evaluation.reanalysis import FeatureSizes
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.gaps import FEW, Gaps, small_groups
from fairfront.models.fitted import Fitted, LinearModel
from fairfront.models.scorecard_model import Bins, Intervals, LevelSets
from fairfront.report.words import name, number

# In log-odds, so odds of 22,000 to 1. A category with one outcome drifts well past it.
_EXTREME = 10
# Passed by name, so that the page's words stay true if the defaults move.
_SCALE = {"base": 600, "odds": 50, "double": 20}


def parameters(
    before: Fitted | None, after: Fitted | None, gaps: Gaps, sizes: FeatureSizes | None = None
) -> dict[str, Any]:
    """A table of ``points``, or one of ``coefficients``, or neither, with ``notes`` on it.

    ``before`` is a model to show beside ``after``. ``sizes`` is known only with the data.
    """
    empty: dict[str, Any] = {"points": None, "coefficients": None, "notes": []}
    if not isinstance(after, LinearModel):
        return empty
    old = before if isinstance(before, LinearModel) else None
    if points := _points(old, after, gaps):
        return empty | {"points": points}
    # Columns that were learnt have no plain meaning.
    if set(after.inputs.encoder.feature_names).isdisjoint(after.feature_names):
        return empty
    rare = _rare_features(after, gaps)
    if sizes is not None:
        rare |= (sizes.nonzero_rows > 0) & (sizes.nonzero_rows < FEW)
    extreme = _extreme_features(old or after, after, sizes) & ~rare
    text = (
        "A coefficient is beyond ±{limit} for {count} of the yes-or-no features, which usually "
        "pushes a score to almost 0 or 1. That happens when everyone in a category had the same "
        "outcome, and may not hold for new people. They are marked † among the coefficients."
    )
    note = Note.warning("extreme_coefficients", text, count=extreme.sum(), limit=_EXTREME)
    table = _coefficients(old, after, rare, sizes.spread if sizes else None, extreme)
    return empty | {"coefficients": table, "notes": [note] if extreme.any() else []}


def _points(before: LinearModel | None, after: LinearModel, gaps: Gaps) -> dict[str, Any] | None:
    """A scorecard's points for each bin of each feature, or None for another model."""
    if not isinstance(bins := after.inputs.features, Bins):
        return None
    tables = [model.points_table(**_SCALE) for model in (before, after) if model is not None]
    rows = zip(tables[0]["bin"], *(table["points"] for table in tables), strict=True)
    features = {}
    for column, cuts in zip(after.inputs.encoder.columns, bins.columns, strict=True):
        labels = _ranges(cuts) if isinstance(cuts, Intervals) else _sets(cuts, column, gaps)
        # A range keeps its name in points_table(). That of a set may list a rare level.
        features[column.name] = [
            (label, "" if column.levels else exact, points)
            for label, (exact, *points) in zip(labels, rows, strict=False)
        ]
    return {"features": features, "paired": before is not None, **_SCALE}


def _ranges(bins: Intervals) -> list[str]:
    """A number's rows of the table of points, in words."""
    cuts = [number(cut + 0.0, "").removesuffix(".0") for cut in bins.cuts]
    if not cuts:
        return ["any number", "missing"]
    between = [f"{low} to under {high}" for low, high in pairwise(cuts)]
    return [f"under {cuts[0]}", *between, f"{cuts[-1]} or more", "missing"]


def _sets(bins: LevelSets, column: Column, gaps: Gaps) -> list[Markup]:
    """A category's rows of the table of points. A rare level would be about a person or two."""
    # Of two levels, only the second has a feature and an average.
    shares = [1 - column.average[0], *column.average] if len(bins.bins) == 2 else column.average
    sets: list[list[Markup]] = [[] for _ in bins.shares]
    for level, share, k in zip(column.levels or (), shares, bins.bins, strict=True):
        if level == MISSING:
            sets[k].append(Markup("missing"))
        elif level == RARE:
            sets[k].append(Markup("rare or new categories"))
        elif _is_rare(share, gaps):
            sets[k].append(Markup("rare categories"))
        else:
            sets[k].append(Markup("“{}”").format(name(level)))
    return [*(Markup(", ").join(dict.fromkeys(each)) for each in sets), Markup("anything else")]


def _is_rare(share: float, gaps: Gaps) -> bool:
    return bool(round(share * gaps.counts.rows.sum(), 6) < FEW)


def points_of(score: float) -> float:
    """The total of points that stands for a score."""
    doublings = (logit(score) - np.log(_SCALE["odds"])) / np.log(2)
    return float(_SCALE["base"] + _SCALE["double"] * doublings)


def _extreme_features(before: LinearModel, after: LinearModel, sizes: FeatureSizes | None) -> Bools:
    """The 0/1 features that all but decide a logistic score."""
    encoder = after.inputs.encoder
    levels = [column.levels is not None for column in encoder.columns for _ in column.features]
    known = _by_feature(after, levels, [True] * len(encoder.groups), operator.and_)
    large = np.maximum(np.abs(before.coef), np.abs(after.coef)) > _EXTREME
    return np.asarray((sizes.binary if sizes else known) & large & (after.link == "logistic"))


def _rare_features(model: LinearModel, gaps: Gaps) -> Bools:
    """Categories so rare that their name and coefficient would be about a person or two."""
    rare: list[bool] = []
    for column in model.inputs.encoder.columns:
        if column.levels is None:
            rare += [False] * len(column.features)
        else:
            rare += [_is_rare(share, gaps) for share in column.average]
    return _by_feature(model, rare, small_groups(gaps).tolist(), operator.or_)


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
    before: LinearModel | None,
    after: LinearModel,
    rare: Bools,
    spread: Floats | None,
    extreme: Bools,
) -> dict[str, Any]:
    """Largest change first: per standard deviation if ``spread`` is known. Extremes last."""
    old = np.zeros(len(after.coef)) if before is None else before.coef
    # A coefficient held at its bound moves only by rounding.
    change = np.where(np.isclose(after.coef, old, rtol=1e-9, atol=0), 0, after.coef - old)
    size = np.where(extreme, 0, change if spread is None else change * spread)
    order = [k for k in np.lexsort((-np.abs(size), extreme)).tolist() if not rare[k]]
    # Without a common unit, bars would compare dollars with years.
    longest = 0 if spread is None else np.abs(size[order]).max(initial=0)
    names = after.feature_names
    rows = [
        {
            "name": names[k],
            "extreme": extreme[k],
            "before": number(old[k], "z.4g"),
            "after": number(after.coef[k], "z.4g"),
            "change": number(change[k], "+z.3g") if change[k] else "0",
            "bar": round(50 * float(size[k] / longest), 1) if longest else 0,
        }
        for k in order
    ]
    return {
        "rows": rows,
        "withheld": int(rare.sum()),
        "extreme": int(extreme.sum()),
        "bars": bool(longest),
        "paired": before is not None,
        "log_odds": after.link == "logistic",
        "intercepts": [number(m.intercept, "z.4g") for m in (before, after) if m is not None],
    }
