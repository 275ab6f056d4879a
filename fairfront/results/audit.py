"""What an audit found."""

import math
from dataclasses import dataclass

import pandas as pd

from fairfront.data.sample import Census
from fairfront.data.wording import counted
from fairfront.hypotheses.correction.model import CorrectedModel
from fairfront.messages import Message, Note, listing
from fairfront.results.details import Detailed, details
from fairfront.results.evaluation import (
    GAMMA,
    INTERVALS,
    BeforeAfter,
    Evaluation,
    bracket,
    effect,
    group_lines,
    who,
)
from fairfront.results.points import title
from fairfront.results.summaries import eta_line, opening, paragraphs

_DOUBT = "But the scores are badly calibrated, which alone can decide this: see the warning."


@dataclass(frozen=True)
class AuditDetails:
    has_gap: bool
    training: Census  # the rows that the corrections were fitted to


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Detailed[AuditDetails]):
    """Whether a group-blind correction disqualifies given scores on held-out rows.

    Print it for a summary. It holds no person's row.

    Attributes
    ----------
    gamma : float or None
        The exchange rate that was asked about.
    gamma_lower_bound : float
        An approximate 95% lower confidence bound on the scores' effective unfairness: they are
        disqualified at every smaller γ. It is 0 if nothing was shown, and infinite if a
        correction was shown to be both fairer and no less accurate.
    alternative : CorrectedModel or None
        The candidate that sets the bound, fitted again on all rows but any validation rows. Apply
        it with ``predict_score(X, scores=old_scores)``. None if none was shown to be fairer.
    chosen : str or None
        The alternative's row in ``candidates``.
    candidates : DataFrame
        Each candidate's held-out ``imbalance``, ``gain`` (the fall in imbalance) and ``cost``
        (the rise in loss), with 95% intervals in ``<name>_low`` and ``<name>_high``, and its own
        ``gamma_lower_bound``. A single gap is signed so that the given scores' is not negative.
    evaluation : Evaluation
        The given scores' loss, gap and decisions.
    before_after : BeforeAfter or None
        Those beside the alternative's, whose scores are all held out.
    searched, excluded : tuple of str
        The columns of ``X`` that corrections could read, and could not.
    n_folds, seed : int
        There are 0 folds if the figures are of validation rows.
    notes : tuple of str
    """

    gamma: float | None
    gamma_lower_bound: float
    alternative: CorrectedModel | None
    chosen: str | None
    candidates: pd.DataFrame
    evaluation: Evaluation
    before_after: BeforeAfter | None
    searched: tuple[str, ...]
    excluded: tuple[str, ...]
    n_folds: int
    seed: int
    notes: tuple[Note, ...]
    _details: AuditDetails

    @property
    def disqualified(self) -> bool | None:
        """Whether the bound exceeds ``gamma``; None without one. False means only "not shown"."""
        if self.gamma is None:
            return None
        # A gain at no cost disqualifies even at γ = ∞.
        return self.gamma_lower_bound > self.gamma or math.isinf(self.gamma_lower_bound)

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's scores and decisions. The column ``scores`` is "before" or "after"."""
        if self.before_after is not None:
            return self.before_after.by_group
        table = self.evaluation.by_group
        return table.assign(scores="before")[["scores", *table.columns]]

    def __repr__(self) -> str:
        given, change = self.evaluation, self.before_after
        gaps = details(given).gaps
        rows = "held-out" if self.n_folds else "validation"
        lines = [
            f"Audit{'' if self.n_folds else ' on validation rows'}: {opening(gaps)}",
            who(given),
        ]
        if change is None:
            lines.append("No fairer alternative was shown.")
        else:
            lines += [
                f"On {rows} rows, a correction that never reads the group ({self.chosen!r}) "
                f"{effect(given, change.after)} The change in loss is "
                f"{bracket(details(change).loss_change, '+.2g')}.",
                *group_lines(given, change.after),
            ]
        doubted = any(note.code == "uncalibrated" for note in self.notes)
        lines += [
            " ".join([*verdict(self), *[_DOUBT] * doubted]),
            INTERVALS,
            search(self),
            f"Method: {title(details(given).loss, gaps)}. {GAMMA} {eta_line(gaps)}",
        ]
        return paragraphs(lines, self.notes)


def reach(bound: float) -> str:
    """The values of γ at which a lower bound disqualifies."""
    if math.isinf(bound):
        return "every γ"
    return f"every γ below {rounded_down(bound):.3g}" if bound > 0 else "no γ"


def verdict(audit: Audit) -> tuple[str, str]:
    """The finding, and its reason."""
    bound, gamma = audit.gamma_lower_bound, audit.gamma
    at = "" if gamma is None else f" at γ = {gamma:.4g}"
    span = reach(bound)
    if audit.disqualified or (gamma is None and bound > 0):
        how = "at no cost in accuracy" if math.isinf(bound) else "cheaply enough"
        why = f"On held-out rows a group-blind correction narrows the gap {how}"
        if at:
            return f"Verdict: disqualified{at}.", f"{why}, which holds at {span}."
        return f"Verdict: disqualified at {span}.", f"{why}."
    if bound > 0:
        why = f"The evidence disqualifies the scores only at {span}"
    elif details(audit).has_gap:
        why = "There is a gap, but no correction was shown to narrow it"
    else:
        why = "These rows cannot tell the gap from zero"
    codes = {note.code for note in audit.notes}
    remedy = "fewer features" if "many_features" in codes else "a wider search"
    if "small_cells" in codes and len(audit.evaluation.by_group) > 2:
        remedy = "merging the small groups"
    return f"Verdict: not shown{at}.", f"{why}; more rows or {remedy} might show more."


def search(audit: Audit) -> Message:
    """What was searched."""
    columns = "{width} of {X} ({searched:4})" if audit.searched else "no column of {X}"
    barred = f" Excluded: {listing(audit.excluded)}." if audit.excluded else ""
    how = f"cross-fitted on {audit.n_folds} folds with seed {audit.seed}"
    if not audit.n_folds:
        how = f"fitted on {details(audit).training.rows.sum():,.0f} other rows"
        if audit.chosen:
            how += ". The validation rows chose among them, which the verdict allows for"
    return Message(
        f"Searched: {len(audit.candidates)} corrections to the score's log-odds, linear in those "
        f"log-odds and {columns}, {how}."
        "{barred} The verdict is a statistical test at about the 5% level, not a legal finding.",
        width=counted(len(audit.searched), "column"),
        searched=list(audit.searched),
        barred=barred,
    )


def rounded_down(bound: float) -> float:
    """To three digits, so that the printed claim is never stronger than the bound."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2) if bound > 0 else 1.0
    return math.floor(bound / unit) * unit
