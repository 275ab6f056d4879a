"""Results in plain words."""

import textwrap
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairfront.data.arrays import Bools
from fairfront.data.wording import counted
from fairfront.disqualification.certificate import Certificate
from fairfront.disqualification.curve import Curve
from fairfront.errors import printable
from fairfront.measures.notions import ZERO, Gaps
from fairfront.messages import Message, Note, Option, Wording, warnings_first
from fairfront.results.details import details
from fairfront.results.points import FrontierPoint, Setting

if TYPE_CHECKING:
    from fairfront.results.frontier import Frontier, Solution

SMALL_CELL = 100
# A figure about fewer people than this comes close to describing one of them.
FEW = 10
# Scores whose standard deviation is below this share of the labels' rank almost nobody.
_FLAT_SCORES = 0.05
_UNTESTED = (
    "These figures are of the fitted rows, and new people may differ. A report tests on held-out "
    "rows, and shows approvals."
)
# How summaries name options. A face sets it while it prints a result.
WORDING: ContextVar[Wording] = ContextVar("wording", default=str)


def paragraphs(lines: Iterable[str], notes: Iterable[Note] = (), most: int | None = None) -> str:
    """Wrapped lines, then the counted warnings, then the other notes. No control characters."""
    wording, ordered = WORDING.get(), warnings_first(notes)
    every = [Message(line).worded(wording) for line in lines]
    if count := sum(note.level == "warning" for note in ordered):
        every.append(f"{counted(count, 'warning')}:")
    every += ["Note: " * (n.level != "warning") + n.text(wording) for n in ordered[:most]]
    if most is not None and len(ordered) > most:
        every.append(Message("{notes} has the other {n:,}.", n=len(ordered) - most).worded(wording))
    return "\n".join(textwrap.fill(printable(line), 100, subsequent_indent="  ") for line in every)


def number(imbalance: float) -> str:
    size = abs(imbalance)
    return "0" if size <= ZERO else f"{imbalance:.4f}" if size >= 1e-3 else f"{imbalance:.1e}"


def defined(value: float, spec: str) -> str:
    return "undefined" if np.isnan(value) else format(value, spec)


def is_flat(spread: float, gaps: Gaps) -> bool:
    rate = gaps.census.base_rate
    return bool(spread < _FLAT_SCORES * np.sqrt(rate * (1 - rate)))


def opening(gaps: Gaps) -> str:
    """Whose data, and which outcome."""
    census, titles = gaps.census, gaps.census.titles
    by = " and ".join(titles.groups)
    grouped = f"grouped by {by}" if by else f"in {gaps.n_groups} groups"
    return (
        f"{census.rows.sum():,.0f} people, {grouped}. "
        f"The good outcome is taken to be {titles.label(census.labels[1])}."
    )


def _who(setting: Setting, baseline: FrontierPoint) -> str:
    gaps, titles = setting.gaps, setting.gaps.census.titles
    if baseline.imbalance <= ZERO:
        return "The most accurate model has no gap between the groups."
    high, low = gaps.widest(setting.means(baseline))
    rows = gaps.members @ gaps.census.rows
    return (
        f"Among {among_whom(gaps, low)}, the most accurate model scores "
        f"{titles.group(gaps.cell(low)[0])} lower than {titles.group(gaps.cell(high)[0])} by "
        f"{number(baseline.imbalance)} on average{'' if gaps.single else ', its widest gap'} "
        f"({rows[low]:,.0f} against {rows[high]:,.0f} people)."
    )


def _cost(setting: Setting, baseline: FrontierPoint, loss: float, imbalance: float) -> str:
    """What a model does to the gap, and for how much, as the end of a sentence."""
    rise, size = loss - baseline.loss, number(abs(imbalance))
    if baseline.loss <= ZERO * setting.loss.scale:
        more = f"{rise:.2g}"
    else:
        more = f"{rise / baseline.loss:.2%}" if rise >= 1e-4 * baseline.loss else "under 0.01%"
    does = "narrows the gap to" if imbalance > 0 else "reverses the gap, to"
    return (
        f"{'closes the gap' if size == '0' else f'{does} {size}'}, for {more} more prediction "
        f"error ({setting.loss.name} loss {baseline.loss:.6g} -> {loss:.6g})."
    )


def among_whom(gaps: Gaps, k: int) -> str:
    census, stratum = gaps.census, gaps.cell(k)[1]
    if len(stratum) > 1:
        return "everyone"
    return f"people with {census.titles.label(census.labels[stratum[0]])}"


def direction(gaps: Gaps) -> str:
    if not gaps.single:
        return "Each gap is the model's widest."
    group = gaps.cell(int(gaps.sign > 0))[0]
    if not any(map(str.isalpha, lower := gaps.name(group))):  # a code, even if it was read as text
        lower = gaps.census.titles.group(group)
    return f"A positive gap scores {lower} lower, among {among_whom(gaps, 0)}."


def eta_line(gaps: Gaps) -> str:
    k, titles = int(gaps.share.argmin()), gaps.census.titles
    smallest = gaps.describe(k)
    if titles.groups:
        smallest = f"{titles.group(gaps.cell(k)[0])}, among {among_whom(gaps, k)}"
    return f"η = {gaps.eta:.4g}, the share of the smallest cell ({smallest}), which scales γ."


def reach(curve: Curve) -> str:
    """Why a certificate is not of the whole class."""
    causes = {
        "from local optima only": not curve.optima_are_global,
        "for part of the class only": not curve.covers_class,
    }
    return " and ".join(words for words, holds in causes.items() if holds)


def proof(certificate: Certificate, curve: Curve) -> str:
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
        f"Shown on these rows, {reach(curve)}: no model {promise} For the whole class, "
        f"the proved bound on the excess gain is {certificate.global_violation:.1e}."
    )


def solution(result: "Solution") -> str:
    setting, baseline = details(result).setting, result.baseline
    cost = f"The chosen model is that same one ({setting.loss.name} loss {result.loss:.6g})."
    if details(result).index:
        cost = f"The chosen model {_cost(setting, baseline, result.loss, result.imbalance)}"
    lines = [
        opening(setting.gaps),
        _who(setting, baseline),
        cost,
        _UNTESTED,
        f"Method: {setting.title}. The exchange rate between gap and error is γ = "
        f"{result.gamma:.4g} (smaller demands more fairness), with {setting.gain} gain.",
        proof(result.certificate, details(result.frontier).curve),
        eta_line(setting.gaps),
    ]
    return paragraphs(lines, result.notes)


def frontier(result: "Frontier") -> str:
    setting, points = details(result).setting, result.points
    fairest = min(points, key=lambda point: abs(point.imbalance))
    cost = f"No fairer model was found ({setting.loss.name} loss {fairest.loss:.6g})."
    unfairness = (
        f"Effective unfairness: {result.effective_unfairness:.4g}. Below that exchange rate γ "
        "between gap and error, one of these points disqualifies the most accurate model. More "
        "points could only raise it."
    )
    if result.effective_unfairness == np.inf:
        unfairness = "Effective unfairness: infinite, since a point is fairer at no cost in error."
    if fairest is not points[0]:
        cost = f"The fairest model {_cost(setting, points[0], fairest.loss, fairest.imbalance)}"
    lines = [
        opening(setting.gaps),
        _who(setting, points[0]),
        cost,
        _UNTESTED,
        f"Method: a frontier of {counted(len(points), 'point')}; {setting.title}, "
        f"{setting.gain} gain.",
        unfairness,
        eta_line(setting.gaps),
    ]
    return paragraphs(lines, result.notes)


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
    setting: Setting, curve: Curve, point: FrontierPoint, k: int, gamma: float, proved: Certificate
) -> list[Note]:
    notes = []
    if curve.is_end(k):
        reach = "is" if curve.optima_are_global else "seems"
        text = (
            f"Balance {reach} out of this class's reach. This is its least imbalanced member, "
            "which is fair at every γ."
        )
        notes.append(Note("balance_out_of_reach", text, proved=curve.optima_are_global))
    elif k == 0 and len(curve.loss) > 1:
        least, _ = curve.unfairness(0, setting.scaling, setting.directed)
        text = "γ changed nothing: this is the most accurate model."
        text += " A γ below {gamma:.3g} moves it." * (least > 0)
        notes.append(Note("baseline_chosen", text, gamma=least))
    elif k == 0:
        text = "γ changed nothing: no fairer model was found than the most accurate one."
        notes.append(Note("no_fairer_model", text))
    if is_flat(spread := details(point).spread, setting.gaps):
        text = (
            "The scores are nearly constant (standard deviation {spread:.2g}), so the gap is "
            "small because the model says little. Use better features, or a larger γ."
        )
        notes.append(Note.warning("flat_scores", text, spread=spread))
    if setting.tol < (margin := proved.max_violation) < np.inf:
        text = (
            "The stored points certify this choice only to {margin:.1e}. "
            "{solve_gamma_fair} with {at} adds the points that tighten it."
        )
        at = Option("gamma", float(f"{gamma:.4g}"))
        notes.append(Note("loose_certificate", text, margin=margin, at=at))
    return notes


def coarseness_notes(curve: Curve, k: int, wanted: float) -> list[Note]:
    """``wanted`` is about the imbalance that a choice free of the stored points would have."""
    if abs(wanted - curve.imbalance[k]) <= max(curve.imbalance[0] / 15, 1e-3):
        return []
    text = (
        "The stored points are far apart here: the exact choice may have a gap near {gap:.4f}. "
        "Use {solve_gamma_fair} for one {gamma}, or trace more points."
    )
    return [Note("coarse_frontier", text, gap=wanted)]


def small_groups(gaps: Gaps) -> Bools:
    """The groups with a handful of people of either label, whose rates would expose them."""
    rows = gaps.census.rows.reshape(-1, 2).round(6)
    return np.asarray(((rows > 0) & (rows < FEW)).any(axis=1))


def small_cell_notes(gaps: Gaps) -> list[Note]:
    rows = gaps.members @ gaps.census.rows
    small = [k for k in np.argsort(rows, kind="stable").tolist() if round(rows[k]) < SMALL_CELL]
    if not small:
        return []
    listed = ", ".join(f"{gaps.describe(k, titled=True)} ({rows[k]:.0f})" for k in small[:4])
    more = f" and {len(small) - 4} more" if len(small) > 4 else ""
    text = (
        "Small cells, in rows: {listed}. Their mean scores are noisy, so the gap may not hold on "
        "new people."
    )
    cells = [(gaps.describe(k), round(rows[k], 6)) for k in small]
    return [Note.warning("small_cells", text, listed=listed + more, cells=cells)]


def failed_point(target: object, why: str) -> Note:
    text = "The point for {target} failed and is left out. {why}"
    return Note.warning("failed_point", text, target=str(target), why=why)
