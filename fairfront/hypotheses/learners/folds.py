"""Which fold each row is in. That follows from the sample and the seed, so it is never saved."""

from dataclasses import dataclass, replace

import numpy as np

from fairfront.data.arrays import Ints
from fairfront.data.drawing import draw_rows, uniform
from fairfront.data.folds import deal_rows
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError
from fairfront.hypotheses.learners.fitted import FOLDS, Estimates, Learners
from fairfront.measures.notions import Gaps
from fairfront.messages import Option


@dataclass(frozen=True, eq=False)
class Folds:
    index: Ints  # the drawn rows' positions in the input, rising
    fold: Ints
    seed: int

    def out_of_fold(self, learners: Learners, block: Block) -> Estimates:
        place = np.minimum(np.searchsorted(self.index, block.index), len(self.index) - 1)
        # No learner saw a row outside the draw. Using one fold keeps it like the rows inside.
        spare = (uniform(block.index, self.seed + 1) * FOLDS).astype(np.intp)
        fold = np.where(self.index[place] == block.index, self.fold[place], spare)
        rows = [np.flatnonzero(fold == k) for k in range(FOLDS)]
        parts = [learners.predict(block.X.take(own), k) for k, own in enumerate(rows)]
        back = np.argsort(np.concatenate(rows))
        p = np.concatenate([part.p for part in parts], axis=1)[:, back]
        return replace(parts[0], p=p, q=np.concatenate([part.q for part in parts], axis=1)[:, back])


def deal(sample: Sample, gaps: Gaps, seed: int) -> tuple[Folds, Block]:
    """Draw the rows to learn from, and deal them to folds stratified by group and label."""
    counts = gaps.members @ sample.census.rows
    if round(counts.min(), 6) < FOLDS:
        raise InputError(
            "The learners are fitted on {folds} folds, so each cell needs at least {folds} rows, "
            "but there are only {count:.4g} for {cell}. Add rows, merge small groups, or use "
            "{option}.",
            folds=FOLDS,
            count=counts.min(),
            cell=gaps.describe(int(counts.argmin())),
            option=Option("hypothesis", "logistic"),
        )
    block = draw_rows(sample, seed)
    fold = deal_rows(sample.census, [block], gaps.strata, FOLDS, seed)
    return Folds(block.index, fold, seed), block
