"""Fit the learners on five folds, so that every training row has estimates that never saw it."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fairfront.data.arrays import Floats, Sparse
from fairfront.data.rows import ON_PASS
from fairfront.data.sample import Block, Sample
from fairfront.data.threads import each, threads_over_parts
from fairfront.hypotheses.learners.boosting import fit_forests, import_lightgbm
from fairfront.hypotheses.learners.columns import excluded_features, monotone_signs
from fairfront.hypotheses.learners.disclosure import Disclosure, auc, sharpest
from fairfront.hypotheses.learners.fences import Fences
from fairfront.hypotheses.learners.fitted import Estimates, Learners, Pair, learnt_groups
from fairfront.hypotheses.learners.folds import Folds, deal
from fairfront.hypotheses.learners.ridge import Standardised, fit_ridge
from fairfront.hypotheses.learners.task import Task, as_sparse
from fairfront.measures.notions import Gaps
from fairfront.messages import Note


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Learners, with the folds that they were fitted on. Only ``learners`` need be saved."""

    learners: Learners
    folds: Folds
    disclosure: Disclosure
    notes: tuple[Note, ...]

    def out_of_fold(self, block: Block) -> Estimates:
        """Estimates for a block of the sample, each row's from learners that did not see it."""
        return self.folds.out_of_fold(self.learners, block)


def cross_fit(
    sample: Sample,
    gaps: Gaps,
    *,
    monotone: Mapping[Any, int] | None = None,
    exclude: Iterable[Any] = (),
    seed: int = 0,
) -> CrossFit:
    """Learn ``P(y = 1 | x)`` and ``P(group | x, stratum)``.

    The first is monotone in the columns of ``monotone``. The second reads neither those nor the
    columns of ``exclude``.
    """
    signs = monotone_signs(sample.encoder, monotone or {})
    owner = sample.encoder.owners  # a monotone column's flag of missing values stays out too
    unordered = np.flatnonzero(~np.isin(owner, owner[signs != 0]))
    free = np.setdiff1d(unordered, excluded_features(sample.encoder, exclude))
    import_lightgbm()
    folds, block = deal(sample, gaps, seed)
    fold, fences = folds.fold, Fences.of(block.X, block.weight)
    X, standardised = as_sparse(block.X), Standardised(as_sparse(fences.clip(block.X)))
    task = partial(Task.of, fold, signs, _listener())
    members = (block.cells @ gaps.members.T).reshape(len(fold), -1, gaps.n_groups)
    learnt = [(t, g) for t in range(len(gaps.strata)) for g in learnt_groups(gaps.n_groups)]
    tasks = [task(members[:, t, g], members[:, t].sum(axis=1), free) for t, g in learnt]
    tasks.append(task(block.positive, block.weight, np.arange(len(signs))))
    with threads_over_parts():
        fits = list(each(partial(_fit, X, standardised, seed), tasks, len(tasks)))
        pairs = tuple(pair for pair, _ in fits)
        shares = gaps.share.reshape(-1, gaps.n_groups)
        learners = Learners(gaps.notion, shares, fences, standardised.centre, pairs[-1], pairs[:-1])
        q = folds.out_of_fold(learners, block).q.mean(axis=0)
    others = members.sum(axis=2, keepdims=True) - members
    aucs = [auc(q[:, t, g], members[:, t, g], others[:, t, g]) for t, g in learnt]
    means = [t * gaps.n_groups + g for t, g in learnt]
    k = sharpest(gaps, means, aucs)
    disclosure = Disclosure.of(gaps, sample.encoder, means[k], aucs[k], fits[k][1])
    notes = (disclosure.note, *_draw_notes(len(fold), round(sample.census.rows.sum())))
    return CrossFit(learners, folds, disclosure, notes)


def _listener() -> Callable[[], None]:
    """Threads do not inherit the listener for progress, and must call it one at a time."""
    listener, lock = ON_PASS.get() or (lambda: None), threading.Lock()

    def on_pass() -> None:
        with lock:
            listener()

    return on_pass


def _fit(X: Sparse, standardised: Standardised, seed: int, task: Task) -> tuple[Pair, Floats]:
    ridge, size = fit_ridge(standardised, task)
    forests, gain = fit_forests(X, task, seed)
    return Pair(ridge, forests), size / (size.sum() or 1) + gain / (gain.sum() or 1)


def _draw_notes(drawn: int, rows: int) -> list[Note]:
    text = (
        "The learners were fitted on {drawn:,} of the {rows:,} rows, drawn at random within each "
        "group and label. The programs, the figures and the certificate use all rows."
    )
    return [Note("learners_subsample", text, drawn=drawn, rows=rows)] * (drawn < rows)
