"""Results in plain words."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fairfront.data.arrays import Bools
from fairfront.data.groups import spoken
from fairfront.disqualification.certificate import Certificate
from fairfront.disqualification.curve import Curve
from fairfront.errors import printable
from fairfront.measures.notions import ZERO, Gaps
from fairfront.results.details import details
from fairfront.results.points import FrontierPoint, Setting

SMALL_CELL = 100
# A figure about fewer people than this comes close to describing one of them.
FEW = 10
LEFT_OUT = "failed and is left out"
# Scores whose standard deviation is below this share of the labels' rank almost nobody.
_FLAT_SCORES = 0.05
_COSTLY_BOUNDS = 0.25


def paragraphs(lines: Iterable[str], notes: Iterable[str] = ()) -> str:
    """Wrapped lines, then the notes. Control characters in users' names are not passed on."""
    every = [*lines, *(n if n.startswith("Warning:") else f"Note: {n}" for n in notes)]
    return "\n".join(textwrap.fill(printable(line), 100, subsequent_indent="  ") for line in every)


def number(imbalance: float) -> str:
    size = abs(imbalance)
    return "0" if size <= ZERO else f"{imbalance:.4f}" if size >= 1e-3 else f"{imbalance:.1e}"


def is_flat(spread: float, gaps: Gaps) -> bool:
    rate = gaps.census.share[1::2].sum()
    return bool(spread < _FLAT_SCORES * np.sqrt(rate * (1 - rate)))


def _who(setting: Setting, baseline: FrontierPoint) -> str:
    gaps = setting.gaps
    if baseline.imbalance <= ZERO:
        return "The most accurate model has no gap between the groups."
    high, low = gaps.widest(setting.means(baseline))
    return (
        f"Among {gaps.people(low)}, the most accurate model scores {spoken(gaps.cell(low)[0])} "
        f"lower than {spoken(gaps.cell(high)[0])} by {number(baseline.imbalance)} on average"
        + ("." if gaps.single else ", its widest gap.")
    )


def eta_line(gaps: Gaps) -> str:
    smallest = gaps.describe(int(gaps.share.argmin()))
    return f"η = {gaps.eta:.4g}, the share of the smallest cell ({smallest})."


def proof(certificate: Certificate) -> str:
    if certificate.max_violation == np.inf:
        return "Nothing is proved: the stored points do not bound what a challenger can gain."
    excess, saving = certificate.max_violation, certificate.loss_gap
    promise = (
        "gains more than the exchange rate allows"
        + (f" plus {excess:.1e}" if excess else "")
        + ", and no exactly fair one has a "
        + (f"loss more than {saving:.1e} lower." if saving else "lower loss.")
    )
    if certificate.scope == "global":
        return f"Proved on these rows: no model in the class {promise}"
    return (
        f"Shown on these rows, from local optima only: no model {promise} For the whole class, "
        f"the proved bound on the excess gain is {certificate.global_violation:.1e}."
    )


def solution(
    setting: Setting,
    baseline: FrontierPoint,
    point: FrontierPoint,
    gamma: float,
    certificate: Certificate,
    notes: Sequence[str],
) -> str:
    cost = point.loss - baseline.loss
    share = f", {cost / baseline.loss:+.2%}" if baseline.loss > 1e-6 * setting.loss.scale else ""
    lines = [
        f"γ = {gamma:.4g}, {setting.gain} gain: {setting.title}.",
        _who(setting, baseline),
        f"Gap: {number(baseline.imbalance)} -> {number(point.imbalance)}. "
        f"Loss: {baseline.loss:.6g} -> {point.loss:.6g} ({cost:+.2g}{share}).",
        proof(certificate) + " New rows may differ.",
        eta_line(setting.gaps),
    ]
    return paragraphs(lines, notes)


def frontier(
    setting: Setting, points: Sequence[FrontierPoint], unfairness: float, notes: Sequence[str]
) -> str:
    fairest = min(points, key=lambda point: abs(point.imbalance))
    lines = [
        f"Frontier of {len(points)} point(s), {setting.gain} gain: {setting.title}.",
        _who(setting, points[0]),
        f"Its loss is {points[0].loss:.6g}. The least imbalanced model has gap "
        f"{number(fairest.imbalance)} and loss {fairest.loss:.6g}, on these rows.",
        f"Effective unfairness: {unfairness:.4g}, the γ below which one of these points "
        "disqualifies the most accurate model. More points could only raise it.",
        eta_line(setting.gaps),
    ]
    return paragraphs(lines, notes)


def by_group(setting: Setting, before: FrontierPoint, after: FrontierPoint) -> pd.DataFrame:
    gaps = setting.gaps
    cells = range(len(gaps.share))
    groups = pd.Index([gaps.cell(k)[0] for k in cells], name="group", tupleize_cols=False)
    columns = {
        "among": [gaps.people(k) for k in cells],
        "rows": (gaps.members @ gaps.census.rows).round(6),
        "share": gaps.share,
        "mean_score_before": setting.means(before),
        "mean_score_after": setting.means(after),
    }
    return pd.DataFrame(columns, index=groups)


def choice_notes(
    setting: Setting,
    curve: Curve,
    points: Sequence[FrontierPoint],
    k: int,
    gamma: float,
    certificate: Certificate,
) -> list[str]:
    notes = []
    if curve.is_end(k):
        reach = "is" if curve.optima_are_global else "seems"
        notes.append(
            f"Balance {reach} out of this class's reach. This is its least imbalanced member, "
            "which is fair at every γ."
        )
    elif k == 0 and len(points) > 1:
        least, _ = curve.unfairness(0, setting.scaling, setting.gain == "directed")
        moves = f" A γ below {least:.3g} moves it." * (least > 0)
        notes.append(f"γ changed nothing: this is the most accurate model.{moves}")
    elif k == 0:
        notes.append("γ changed nothing: no fairer model was found than the most accurate one.")
    if is_flat(spread := details(points[k]).spread, setting.gaps):
        notes.append(
            f"The scores are nearly constant (standard deviation {spread:.2g}), so the gap is "
            "small because the model says little. Use better features, or a larger γ."
        )
    if setting.tol < certificate.max_violation < np.inf:
        notes.append(
            f"The stored points certify this choice only to {certificate.max_violation:.1e}. "
            f"solve_gamma_fair with gamma={gamma:.4g} adds the points that tighten it."
        )
    return notes


def coarseness_notes(curve: Curve, k: int, wanted: float) -> list[str]:
    """``wanted`` is about the imbalance that a choice free of the stored points would have."""
    if abs(wanted - curve.imbalance[k]) <= max(curve.imbalance[0] / 15, 1e-3):
        return []
    return [
        f"The stored points are far apart here: the exact choice may have a gap near {wanted:.4f}. "
        "Select from a trace_frontier with more points."
    ]


def small_groups(gaps: Gaps) -> Bools:
    """The groups with a handful of people of either label, whose rates would expose them."""
    rows = gaps.census.rows.reshape(-1, 2).round(6)
    return np.asarray(((rows > 0) & (rows < FEW)).any(axis=1))


def small_cell_notes(gaps: Gaps) -> list[str]:
    rows = gaps.members @ gaps.census.rows
    small = [k for k in np.argsort(rows, kind="stable").tolist() if round(rows[k]) < SMALL_CELL]
    if not small:
        return []
    listed = ", ".join(f"{gaps.describe(k)} ({rows[k]:.0f})" for k in small[:4])
    more = f" and {len(small) - 4} more" if len(small) > 4 else ""
    return [
        f"Small cells, in rows: {listed}{more}. Their mean scores are noisy, so the gap may not "
        "hold on new people."
    ]


def bounds_notes(cost: float | None) -> list[str]:
    if cost is None:
        return []
    text = (
        f"Holding scores in [0, 1] gave up {cost:.0%} of the variance that clipped least squares "
        "explains. hypothesis='logistic' needs no such bounds and often ranks people better."
    )
    return [f"Warning: {text}" if cost > _COSTLY_BOUNDS else text]
