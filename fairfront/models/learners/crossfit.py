"""Fit the learners on five folds, so that every training row has estimates that never saw it."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fairfront.data.column_roles import excluded_features, monotone_signs
from fairfront.data.encoding import Encoder
from fairfront.data.passes import each, threads_over_parts
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import assign_folds, sample_rows, uniform
from fairfront.errors import InputError, Note, Option
from fairfront.linalg.matrix import Floats, Ints, Sparse
from fairfront.metrics.decisions import midranks
from fairfront.metrics.gaps import Gaps
from fairfront.models.features import Winsoriser
from fairfront.models.learners.estimates import FOLDS, Estimates, Learners, Pair, learnt_groups
from fairfront.models.learners.training import (
    Standardised,
    Task,
    as_sparse,
    fit_forests,
    fit_ridge,
    import_lightgbm,
)

_SHOWN = 3
# From here on, the features all but give the group away.
_REVEALING = 0.9
# With fewer rows in a group, or outside it, a high AUC may be luck.
_ENOUGH_ROWS = 50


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
    counts = gaps.members @ sample.counts.rows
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
    block = sample_rows(sample, seed)
    fold = assign_folds(sample.counts, [block], gaps.strata, FOLDS, seed)
    return Folds(block.index, fold, seed), block


@dataclass(frozen=True)
class Disclosure:
    """The proxy at its sharpest: the group, and the people among whom, that it tells best.

    Attributes
    ----------
    auc : float
        Out of fold, for that group against the rest.
    sources : dict
        Each column's share of the proxy, largest first: the mean of its shares of the trees' gain
        and of the ridge model's squared standardised coefficients.
    """

    auc: float
    group: str
    among: str
    sources: dict[str, float]

    @classmethod
    def of(cls, gaps: Gaps, encoder: Encoder, mean: int, auc: float, importance: Floats) -> Self:
        shares = np.bincount(encoder.owners, importance, len(encoder.columns))
        order = [k for k in np.argsort(-shares, kind="stable") if shares[k] > 0]
        sources = {encoder.columns[k].name: float(shares[k] / shares.sum()) for k in order}
        return cls(auc, gaps.counts.titles.group(gaps.cell(mean)[0]), gaps.people(mean), sources)

    @property
    def note(self) -> Note:
        top = list(self.sources.items())[:_SHOWN]
        return (Note.warning if self.auc >= _REVEALING else Note)(
            "group_proxy",
            "The group is not an input, but the model reads an estimate of it, learnt from {X}. "
            "Among {among}, that proxy tells {group} from the rest with an out-of-fold AUC of "
            "{auc:.2f} (0.5 is chance), and draws most on {sources}. Using a proxy may be treated "
            "like using the group; {option} keeps columns out of it.",
            among=self.among,
            group=self.group,
            auc=self.auc,
            sources=", ".join(f"{name!r} ({share:.0%})" for name, share in top) or "no column",
            option=Option("the class's exclude"),
        )


def auc(scores: Floats, positive: Floats, negative: Floats) -> float:
    """The chance that a positive outranks a negative. Each row has a weight as either."""
    rank = np.unique(scores, return_inverse=True)[1]
    above, below = np.bincount(rank, positive), np.bincount(rank, negative)
    return float(above @ midranks(below.astype(np.float64)) / above.sum())


def sharpest(gaps: Gaps, means: list[int], aucs: list[float]) -> int:
    """Which of these cells' AUCs to disclose: the highest, of those with enough rows if any has."""
    rows = (gaps.members @ gaps.counts.rows).reshape(-1, gaps.n_groups)
    fewer = np.minimum(rows, rows.sum(axis=1, keepdims=True) - rows).ravel()[means]
    return int(np.lexsort((np.negative(aucs), fewer.round(6) < _ENOUGH_ROWS))[0])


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
    on_pass: Callable[[], object] = lambda: None,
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
    fold, fences = folds.fold, Winsoriser.of(block.X, block.weight)
    X, standardised = as_sparse(block.X), Standardised(as_sparse(fences.clip(block.X)))
    task = partial(Task.of, fold, signs, _one_at_a_time(on_pass))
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
    notes = (disclosure.note, *_draw_notes(len(fold), round(sample.counts.rows.sum())))
    return CrossFit(learners, folds, disclosure, notes)


def _one_at_a_time(listener: Callable[[], object]) -> Callable[[], None]:
    """The progress bar is not made for several threads."""
    lock = threading.Lock()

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
