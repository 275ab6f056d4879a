"""The tables that both kinds of report share."""

from typing import Any

import numpy as np

from fairfront.data.arrays import Bools, Floats
from fairfront.data.groups import label
from fairfront.hypotheses.models import LinearModel
from fairfront.measures.notions import Gaps
from fairfront.report._words import FEW, Figure, number, ranged
from fairfront.results.evaluation import Evaluation, policy_words

_RATES = {
    "approval_rate": "Approved",
    "true_positive_rate": "True positive rate",
    "false_positive_rate": "False positive rate",
    "bad_rate": "Bad rate",
    "auc": "AUC",
}


def small_groups(gaps: Gaps) -> Bools:
    """The groups with a handful of people of either label, whose rates would expose them."""
    rows = gaps.census.rows.reshape(-1, 2).round(6)
    return np.asarray(((rows > 0) & (rows < FEW)).any(axis=1))


def decisions(before: Evaluation, after: Evaluation | None) -> dict[str, Any]:
    sides = {"Given": before} if after is None else {"Before": before, "After": after}
    gaps, groups = before._gaps, []
    for g, (group, small) in enumerate(zip(gaps.census.groups, small_groups(gaps), strict=True)):
        rows = {} if small else {side: _rates(found, g) for side, found in sides.items()}
        groups.append({"name": label(group), "rows": rows})
    ratios = [found._figures["approval_ratio"] for found in sides.values()]
    return {
        "policy": policy_words(before._policy),
        "columns": list(_RATES.values()),
        "groups": groups,
        "ratios": [ranged(ratio.value, ratio.low, ratio.high, ".2f") for ratio in ratios],
    }


def _rates(found: Evaluation, g: int) -> list[Figure]:
    row = found.by_group.iloc[g]
    return [
        ranged(
            row[name], row[f"{name}_low"], row[f"{name}_high"], ".3f" if name == "auc" else ".1%"
        )
        for name in _RATES
    ]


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


def rare_features(model: LinearModel, gaps: Gaps) -> Bools:
    """Categories so rare that their name and coefficient would be about a person or two."""
    encoder, total = model._encoder, gaps.census.rows.sum()
    rare: list[bool] = []
    for column in encoder.columns:
        if column.levels is None:
            rare += [False] * len(column.features)
        else:
            rare += [bool(round(share * total, 6) < FEW) for share in column.average]
    small = small_groups(gaps).tolist()
    if encoder.use_group == "interactions":
        rare = [own or tiny for tiny in small for own in rare]
    return np.array(rare + (small if encoder.use_group else []), dtype=bool)


def coefficients(
    before: LinearModel | None, after: LinearModel, rare: Bools, spread: Floats | None
) -> dict[str, Any]:
    """Largest change first: per standard deviation if ``spread`` is known."""
    old = np.zeros(len(after.coef)) if before is None else before.coef
    change = after.coef - old
    size = change if spread is None else change * spread
    order = [k for k in np.argsort(-np.abs(size), kind="stable").tolist() if not rare[k]]
    # Without a common unit, bars would compare dollars with years.
    longest = 0 if spread is None else np.abs(size[order]).max(initial=0)
    names = after.feature_names
    rows = [
        {
            "name": names[k],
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
        "bars": bool(longest),
        "paired": before is not None,
        "intercepts": [number(m.intercept, "z.4g") for m in (before, after) if m is not None],
    }
