"""The tables that both kinds of report share."""

import operator
from itertools import compress
from typing import Any

import numpy as np

from fairfront.data.arrays import Bools, Floats
from fairfront.data.groups import label
from fairfront.hypotheses.models import LinearModel
from fairfront.measures.decisions import approval_ratios
from fairfront.measures.notions import Gaps
from fairfront.measures.uncertainty import Moments
from fairfront.report._words import Figure, number, ranged
from fairfront.results.details import details
from fairfront.results.evaluation import RATE_WORDS, Evaluation, rule_words
from fairfront.results.summaries import FEW, small_groups

# In log-odds, so odds of 22,000 to 1. A category with one outcome drifts well past it.
EXTREME = 10
_RATES = {name: words.capitalize() for name, words in RATE_WORDS.items()} | {"auc": "AUC"}


def decisions(before: Evaluation, after: Evaluation | None) -> dict[str, Any]:
    sides = {"Given": before} if after is None else {"Before": before, "After": after}
    gaps, groups = details(before).gaps, []
    shown = ~small_groups(gaps)
    for g, group in enumerate(gaps.census.groups):
        rows = {side: _rates(found, g) for side, found in sides.items()} if shown[g] else {}
        groups.append({"name": label(group), "rows": rows})
    approvals = [details(found).approvals for found in sides.values() if shown.sum() > 1]
    return {
        "rule": rule_words(details(before).rule),
        "columns": list(_RATES.values()),
        "groups": groups,
        "ratios": [_ratio(each, shown) for each in approvals if each is not None],
        "withheld": not shown.all(),
    }


def _ratio(approvals: Moments, shown: Bools) -> Figure:
    """Among the groups shown: with their rates, a ratio over all would give a withheld one away."""
    kept = np.repeat(shown, 2)
    products = approvals.products[:, kept][:, :, kept]
    _, least = approval_ratios(Moments(approvals.weight[kept], approvals.total[kept], products))
    return ranged(*least.triple, ".2f")


def _rates(found: Evaluation, g: int) -> list[Figure]:
    row = found.by_group.iloc[g]
    specs = dict.fromkeys(_RATES, ".1%") | {"auc": ".3f"}
    return [ranged(row[n], row[f"{n}_low"], row[f"{n}_high"], spec) for n, spec in specs.items()]


def cells(gaps: Gaps) -> dict[str, Any]:
    census = gaps.census
    rows, shares = census.rows.reshape(-1, 2), census.share.reshape(-1, 2).sum(axis=1)
    return {
        "labels": [str(value) for value in census.labels],
        "total": f"{census.rows.sum():,.0f}",
        "eta": f"{gaps.eta:.4g}, set by {gaps.describe(int(gaps.share.argmin()))}",
        "rows": [
            (label(group), *(f"{n:,.0f}" for n in (no, yes, no + yes)), f"{share:.1%}")
            for group, (no, yes), share in zip(census.groups, rows, shares, strict=True)
        ],
    }


def extreme_features(before: LinearModel, after: LinearModel, binary: Bools | None) -> Bools:
    """The 0/1 features that all but decide a logistic score. ``binary`` is what the rows show."""
    if binary is None:
        encoder = after.inputs.encoder
        levels = [column.levels is not None for column in encoder.columns for _ in column.features]
        binary = _by_feature(after, levels, [True] * len(encoder.groups), operator.and_)
    large = np.maximum(np.abs(before.coef), np.abs(after.coef)) > EXTREME
    return np.asarray(binary & large & (after.link == "logistic"))


def rare_features(model: LinearModel, gaps: Gaps) -> Bools:
    """Categories so rare that their name and coefficient would be about a person or two."""
    encoder, total = model.inputs.encoder, gaps.census.rows.sum()
    rare: list[bool] = []
    for column in encoder.columns:
        if column.levels is None:
            rare += [False] * len(column.features)
        else:
            rare += [bool(round(share * total, 6) < FEW) for share in column.average]
    return _by_feature(model, rare, small_groups(gaps).tolist(), operator.or_)


def _by_feature(model: LinearModel, plain: list[bool], groups: list[bool], both: Any) -> Bools:
    """Marks on the plain features and the groups, for those that the model reads by that name."""
    encoder = model.inputs.encoder
    if encoder.use_group == "interactions":
        plain = [both(own, group) for group in groups for own in plain]
    marked = set(compress(encoder.feature_names, plain + groups))
    return np.array([name in marked for name in model.feature_names], dtype=bool)


def coefficients(
    before: LinearModel | None,
    after: LinearModel,
    rare: Bools,
    spread: Floats | None,
    extreme: Bools | None = None,
) -> dict[str, Any]:
    """Largest change first: per standard deviation if ``spread`` is known. Extremes last."""
    extreme = np.zeros_like(rare) if extreme is None else extreme & ~rare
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
        "intercepts": [number(m.intercept, "z.4g") for m in (before, after) if m is not None],
    }
