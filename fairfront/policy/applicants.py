"""The rows as a policy reads them: who has a label, today's decisions, and what rules do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.cohorts import split_by_label, spread_over_cells
from fairfront.data.containers import as_column, as_features, as_numbers, is_dask
from fairfront.data.encoding import Encoder
from fairfront.data.passes import LocalRows, Rows, add
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import as_sample, max_sampled_rows, sample_block, sample_rows, uniform
from fairfront.errors import InputError, Note, Option
from fairfront.linalg.matrix import Bools, Floats, Matrix, Sparse, scale_rows
from fairfront.metrics.gaps import Gaps
from fairfront.models.features import Inputs, column_effects
from fairfront.policy.figures import PathFigures
from fairfront.policy.terms import BUDGET, Amount, Amounts, Stakes, per_row
from fairfront.text import suggestion

# From rows, encoded and mapped, to their probabilities of a good outcome and the index's columns.
Scorer = Callable[[Matrix, Matrix], tuple[Floats, Floats]]

_ESTIMATED = (
    "New rows bring no array of payoffs or uses, so the rule estimates one from {X}, "
    "which explains only {explained:.0%} of its variance. The figures use the array itself. To "
    "decide by it, make it a column of {X} and pass its name."
)


def with_stand_ins(y: Any, X: Any) -> tuple[Any, Bools]:
    """The labels, with the missing ones filled at random so as to be read; and which are real."""
    if y is None:
        n_rows = len(X) if is_dask(X) else as_features(X).shape[0]
        return np.random.default_rng(0).permutation(n_rows) % 2, np.zeros(n_rows, bool)
    column = per_row(y, "y", X)
    labelled = column.notna().to_numpy()
    if not labelled.any():
        return with_stand_ins(None, X)
    random = np.random.default_rng(0).choice(np.flatnonzero(labelled), len(labelled))
    filled = column.iloc[np.where(labelled, np.arange(len(labelled)), random)]
    index = X.index if isinstance(X, pd.DataFrame) else None
    filled = filled.infer_objects().reset_index(drop=True).rename(getattr(y, "name", None))
    return filled if index is None else filled.set_axis(index), labelled


def read_incumbent(incumbent: Any, X: Any) -> tuple[Any, Bools | None]:
    """``X`` without any column of today's decisions, and those decisions."""
    if incumbent is None:
        return X, None
    if isinstance(incumbent, str):
        X = X if is_dask(X) else as_features(X)
        if incumbent not in (names := list(getattr(X, "columns", ()))):
            text = "{option} is not a column of {X}.{hint}"
            hint = suggestion(incumbent, map(str, names))
            raise InputError(text, option=Option("incumbent", incumbent), hint=hint)
        X, incumbent = X.drop(columns=incumbent), X[incumbent]
    decisions = per_row(incumbent, "incumbent", X)
    if not decisions.astype(object).isin([0, 1, False, True]).all():
        text = "{option} must be true or false, or 1 or 0, in every row: is it approved today?"
        raise InputError(text, option=Option("incumbent"))
    return X, decisions.to_numpy(dtype=bool)


def relabelled(block: Block, positive: Floats) -> Block:
    """The same rows, with this part of each one's weight positive."""
    negatives, positives = split_by_label(block.cells)
    shares = scale_rows(sp.csr_array(negatives + positives), 1 / block.weight)
    cells = spread_over_cells(shares, block.weight, positive)
    return replace(block, cells=cells, positive=positive)


@dataclass(frozen=True, eq=False)
class Applicants(Block):
    """Scored rows, whose ``X`` holds the columns of the index.

    A row with no label counts as a positive by its ``probability``.
    """

    probability: Floats
    stakes: Stakes
    labelled: Bools
    incumbent: Bools | None

    @property
    def payoff(self) -> Floats:
        """The expected payoff of approving each row."""
        return self.stakes.expected_payoff(self.probability)

    @property
    def realised(self) -> Floats:
        """The payoff of approving each row, by its label."""
        return self.stakes.expected_payoff(self.outcomes)

    def rates(self, gaps: Gaps) -> Sparse:
        """Rates by rows: its product with the decisions gives the rates that ``gaps`` compares."""
        return sp.csr_array(sp.csr_array(gaps.averaging) @ self.cells.T)


@dataclass(frozen=True)
class Facts:
    """What is known of each row of an input beside ``X``, ``A`` and ``y``."""

    amounts: Amounts
    labelled: Bools | None = None
    incumbent: Bools | None = None

    def score(
        self, inputs: Inputs, scorer: Scorer, block: Block, mapped: Matrix | None = None
    ) -> Applicants:
        """Score a block. Its ``mapped`` features are slow to make, so pass any that are known."""
        mapped = inputs.features.transform(block.X) if mapped is None else mapped
        probability, columns = scorer(block.X, mapped)
        stakes = self.amounts.of(inputs.encoder, block.X, block.index)
        labelled = np.ones(len(columns), bool)
        if self.labelled is not None:
            labelled = self.labelled[block.index]
            expected = block.weight * probability
            block = relabelled(block, np.where(labelled, block.positive, expected))
        today = None if self.incumbent is None else self.incumbent[block.index]
        people = block.cells, block.weight, block.positive, block.index
        return Applicants(Matrix.of(columns), *people, probability, stakes, labelled, today)


@dataclass(frozen=True)
class PolicyRows:
    """The parts that a sample's rows play.

    Attributes
    ----------
    local : Sample
        The rows that are searched: all, or a weighted draw of ``n_drawn`` if they are very many.
    block : Block
        The local rows in one piece.
    learnt : Sample
        The local rows that have a label. If none has, all of them, each as half a positive.
    total_weight : float
        The sum of the user's own weights, which a resource is a total over.
    """

    sample: Sample
    facts: Facts
    local: Sample
    block: Block
    learnt: Sample
    n_drawn: int
    total_weight: float

    @classmethod
    def of(cls, sample: Sample, facts: Facts, seed: int, weight: Any = None) -> Self:
        local, n_drawn = sample, 0
        if round(sample.counts.rows.sum()) > max_sampled_rows(sample):
            sizes = sample.rows.fold(partial(_sizes, sample.encoder, facts.amounts), add)[0]
            draw = partial(_draw, replace(sample, rows=LocalRows([])), facts.amounts, sizes, seed)
            local = as_sample(sample, blocks := sample.checked_map(draw))
            n_drawn = sum(len(block.index) for block in blocks)
        elif not sample.rows.in_memory:
            local = as_sample(sample, sample.checked_map(lambda block: block))
        block, learnt, labelled = Block.stack(*local.blocks()), local, facts.labelled
        if labelled is not None and labelled.any():
            learnt = as_sample(local, [block.take(np.flatnonzero(labelled[block.index]))])
        elif labelled is not None:
            learnt = as_sample(local, [relabelled(block, block.weight / 2)])
        return cls(sample, facts, local, block, learnt, n_drawn, _total_weight(weight, sample))

    @property
    def has_labels(self) -> bool:
        return self.facts.labelled is None or bool(self.facts.labelled.any())

    def readable_amounts(self) -> tuple[Amounts, list[Note]]:
        """The amounts as a rule can read them from ``X``. Unusable ones are refused."""
        encoder, amounts, rows, notes = self.local.encoder, self.facts.amounts, self.block, []
        stakes, cost = amounts.of(encoder, rows.X, rows.index), amounts.uses.get(BUDGET)
        if cost is not None and (least := stakes.uses[-1].min()) < 0:  # the budget comes last
            raise InputError(
                "{cost} falls to {least:g}. Costs must be 0 or more; put income in {payoffs}.",
                cost=Option("cost", cost if isinstance(cost, str) else None),
                least=least,
            )
        if rows.weight @ (stakes.positive - stakes.negative) < 0:
            raise InputError(
                "With these {payoffs}, approving a bad outcome is worth more than approving a good "
                "one, so the rule would favour the riskiest. Write a loss as a negative number, "
                "and check {pos_label}.",
                payoffs=Option("payoffs"),
            )

        def readable(amount: Amount) -> Amount:
            if not isinstance(amount, np.ndarray):
                return amount
            some = sample_rows(self.local, 0, 20_000)
            line, explained = _line(encoder, some.X, amount[some.index])
            if explained < 0.9:
                notes.append(Note.warning("amount_estimated", _ESTIMATED, explained=explained))
            return line.tolist()

        return amounts.each(readable), notes


def _total_weight(weight: Any, sample: Sample) -> float:
    if weight is None:
        return float(sample.counts.n_rows)
    if is_dask(weight):
        return float(weight.sum().compute())
    return float(as_numbers(as_column(weight, "sample_weight"), "sample_weight").sum())


def _line(encoder: Encoder, X: Matrix, values: Floats) -> tuple[Floats, float]:
    """The regression of an amount on the columns that matter to it, and its R²."""
    if not np.ptp(values):
        return np.append(values[0], np.zeros(X.width)), 1.0
    features, read = X.toarray(), np.ones(X.width, bool)
    mean, unit = features.mean(axis=0), np.where(np.ptp(features, axis=0), features.std(axis=0), 1)
    for _ in range(2):
        design = (features - mean) / unit * read
        slopes = linalg.lstsq(design, values - values.mean(), cond=1e-10)[0] / unit * read
        unexplained = float(np.var(values - features @ slopes) / np.var(values))
        sizes = column_effects(encoder, X, slopes, mean).std(axis=0) / values.std()
        noise = np.maximum(3 * np.sqrt(np.bincount(encoder.owners) / len(X)), 0.15)
        read = (sizes > 1e-6 + noise * np.sqrt(unexplained))[encoder.owners]
    return np.append(values.mean() - mean @ slopes, slopes), 1 - unexplained


def _sizes(encoder: Encoder, amounts: Amounts, block: Block) -> tuple[Floats]:
    return (np.abs(amounts.of(encoder, block.X, block.index).uses) @ block.weight,)


def _draw(sample: Sample, amounts: Amounts, sizes: Floats, seed: int, block: Block) -> Block:
    """Half of the draw goes by weight, a quarter by use, and a quarter evenly to the cells.

    A uniform one would miss a rare group, and the few rows that decide whether a budget is kept.
    """
    rows = sample.counts.rows
    by_cell = block.cells @ (1 / np.maximum(rows, 1)) / block.weight / np.count_nonzero(rows)
    uses = np.abs(amounts.of(sample.encoder, block.X, block.index).uses)[sizes > 0]
    by_use = np.mean(uses / sizes[sizes > 0, None], axis=0) if len(uses) else 1.0
    # A little short, so that the learners seldom subsample the draw.
    inclusion = 0.98 * max_sampled_rows(sample) * (block.weight * (2 + by_use) + by_cell) / 4
    return sample_block(block, np.minimum(inclusion, 1), uniform(block.index, seed + 2))


def path_figures(
    rows: Rows[Applicants], like: Gaps, rules: Floats, resources: list[str], strong: float
) -> PathFigures:
    """What some rules do to these rows, in one pass. Any incumbent comes before them.

    Each row of ``rules`` holds minus the cut-off, and then the coefficients. The strongest
    applicants are those whose probability is ``strong`` or more.
    """

    def sums(block: Applicants) -> tuple[Any, ...]:
        decided = block.X.affine(rules.T) > 0
        if block.incumbent is not None:
            decided = np.column_stack([block.incumbent, decided])
        parts = block.labelled, block.probability >= strong, block.payoff, block.realised
        amounts = np.vstack([*parts, block.stakes.uses]) * block.weight
        by_cell = (block.cells.T @ d.astype(float) for d in (decided, decided > decided[:, :1]))
        sizes = block.cell_sizes(bool(like.counts.products.size))
        return *sizes, *by_cell, amounts @ decided, amounts.sum(axis=1)

    share, n_rows, products, approved, gained, totals, whole = rows.fold(sums, add)
    gaps = like.on(replace(like.counts, share=share, rows=n_rows, products=products))
    declined = np.maximum(1 - totals[1] / (whole[1] or 1), 0)
    used = dict(zip(resources, totals[4:], strict=True))
    facts = declined, round(float(whole[0]), 9), approved.shape[1] > len(rules)
    return PathFigures(gaps, approved.T, gained.T, totals[2], totals[3], used, *facts)
