"""What some rules do on some rows, as sums that the parts of a table can add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from fairfront.data.arrays import Bools, Floats, scale_rows
from fairfront.data.rows import Rows, summed
from fairfront.hypotheses.decisions.family import Applicants
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.measures.notions import Gaps
from fairfront.measures.uncertainty import Means, Moments


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Weighted sums by cell. The first rule is the baseline.

    Attributes
    ----------
    weight, rows : shape (n_cells,)
    approved, gained : shape (n_rules, n_cells)
        Over the rows that each rule approves, and over those of them that the baseline declines.
    ledger : shape (n_rules, 3)
        The expected payoff, the payoff by real labels, and the spending.
    squares : shape (1 + n_rules, n_cells, n_cells)
        Products of the cells' weights over all rows, then over each rule's approvals, if asked for.
    """

    weight: Floats
    rows: Floats
    approved: Floats
    gained: Floats
    ledger: Floats
    squares: Floats

    @classmethod
    def of(cls, decisions: Iterable[Bools], rows: Applicants, variances: bool) -> "Outcomes":
        across = rows.across
        squares = [_products(rows, np.ones(len(rows.weight)))]
        approved, gained, ledger, declined = [], [], [], None
        for decided in decisions:
            chosen = decided.astype(np.float64)
            declined = 1 - chosen if declined is None else declined
            approved.append(across @ chosen)
            gained.append(across @ (chosen * declined))
            ledger.append(rows.ledger @ chosen)
            if variances:
                squares.append(_products(rows, chosen))
        sums = map(np.array, (approved, gained, ledger, squares))
        return cls(across.sum(axis=1), across @ (1 / rows.weight), *sums)

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def gaps(self, like: Gaps) -> Gaps:
        """The same notion and groups, among these rows."""
        share, n_rows = self.weight / self.weight.sum(), round(self.rows.sum())
        return Gaps.checked(
            like.notion, replace(like.census, share=share, rows=self.rows, n_rows=n_rows)
        )

    def means(self, k: int, gaps: Gaps) -> Means:
        """One rule's rates, with their covariance."""
        return Moments(self.weight, self.approved[k], self.squares[[0, k + 1, k + 1]]).means(
            gaps.members
        )


def _products(rows: Applicants, chosen: Floats) -> Floats:
    if rows.cells.nnz == len(chosen):  # each row is in one cell
        return np.diag(rows.across @ (rows.weight * chosen))
    return np.asarray((rows.across @ scale_rows(rows.cells, chosen)).toarray())


def outcomes_on(tables: Iterable[Rows[Applicants]], rules: Sequence[DecisionModel]) -> Outcomes:
    """One pass, in which the rules share each part's mapped features."""
    return summed(tables, partial(_of_part, rules))


def _of_part(rules: Sequence[DecisionModel], rows: Applicants) -> Outcomes:
    decisions = (rule.margin_mapped(rows.X, rows.stakes) > 0 for rule in rules)
    return Outcomes.of(decisions, rows, variances=True)
