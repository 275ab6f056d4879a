"""Rows held by Dask. It schedules every pass; only the results of a pass reach this process.

The linear class searches on the rows pooled so far, which already gives true bounds, and then
checks all its points in one pass. The logistic class runs the whole search on the subsample, and
then solves those points side by side on all rows. Its restart from zero is made on the subsample,
and it computes fewer global bounds, so ``global_violation`` may be looser. It does the same in
memory from 400,000 rows on, and uses the subsample from 200,000.

A linear or logistic solve is refused if a second reading pairs the rows differently. Input checks
cover every partition. Errors give the row's position in the whole table or, in prediction, in the
partition that they name.

As an estimate from ``benchmarks.cluster``, and not a measurement, a billion rows of 50 columns on
100 workers would take about 3 minutes for the linear class and 8 for the logistic, if the work
spreads evenly and the number of passes stays the same.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import get_scheduler, named_schedulers
from dask.dataframe.dispatch import make_meta

from fairfront.data.column_checks import heard_by
from fairfront.data.containers import as_features, check_lengths, is_dask, take
from fairfront.data.encoding import check_width
from fairfront.data.passes import Job, Part_co, Piece, Rows, T, from_bytes, pieces, to_bytes
from fairfront.errors import InputError, Note, Option, UnseenValuesWarning, failing
from fairfront.linalg.matrix import Floats

Stages = tuple[Callable[[Any], Any], ...]
Scorer = Callable[[Any, Any], Floats]  # of X and A

_FAN_IN = 8  # results that one task combines
_LOCAL = tuple(named_schedulers[name] for name in ("sync", "threads", "processes"))
# The kinds of step in a Dask plan that move no row.
_KEEP_ORDER = "Blockwise", "IO", "Concat", "Repartition", "_DelayedExpr"


def _run(stages: Stages, combine: Any, parts_of: Any, *partition: Any) -> Any:
    """Everything done to one partition, as one task, so that no step's output is kept."""
    results = (reduce(lambda x, stage: stage(x), stages, part) for part in parts_of(*partition))
    return reduce(combine, results)


@dataclass(frozen=True, eq=False)
class DaskRows(Rows[Part_co]):
    """Partitions that are read, checked and encoded afresh in each pass, so that none must fit."""

    job: Job
    partitions: list[tuple[Any, ...]]
    parts_of: Callable[..., Iterator[Any]] = pieces
    stages: Stages = ()

    in_memory = False

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        level = self._tasks(fn, join := _opaque(combine))
        while len(level) > 1:
            groups = [level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN)]
            level = [dask.delayed(reduce)(join, group) for group in groups]
        result: T = level[0].compute()
        self.job.on_pass()
        return result

    def _tasks(self, fn: Callable[[Part_co], Any], join: Any) -> list[Any]:
        """Make one lazy task for each partition, which joins ``fn`` of each of its parts."""
        stages = _opaque((*self.stages, fn))
        return [dask.delayed(_run)(stages, join, self.parts_of, *args) for args in self.partitions]

    def derive(self, fn: Callable[[Part_co], T]) -> Rows[T]:
        return DaskRows(self.job, self.partitions, self.parts_of, (*self.stages, fn))

    def stored(self) -> Rows[Part_co]:
        """Keep the parts in a cluster's memory, which can spill to disk, or else in files."""
        if (cleanup := self.job.cleanup) is None or self.parts_of is from_bytes:
            return self
        tasks = self._tasks(to_bytes, operator.add)
        if get_scheduler(collections=tasks) in _LOCAL:
            with _writing():
                place = dask.config.get("temporary-directory", None)
                folder = cleanup.enter_context(TemporaryDirectory(prefix="fairfront-", dir=place))
            paths = [Path(folder, str(k)) for k in range(len(tasks))]
            dask.compute(*map(dask.delayed(_write), paths, tasks))
            saved = [(dask.delayed(Path.read_bytes)(path),) for path in paths]
        else:
            saved = [(task,) for task in dask.persist(*tasks)]
        cleanup.callback(saved.clear)  # which frees the workers, whoever still holds these rows
        self.job.on_pass()
        return DaskRows(self.job, saved, from_bytes)


def _writing() -> Any:
    """Report a failure to write temporary files as an error with a remedy."""
    remedy = "Set the environment variable DASK_TEMPORARY_DIRECTORY to a folder with room."
    return failing("Cannot write this job's temporary files", OSError, remedy=remedy)


def _write(path: Path, content: bytes) -> None:
    with _writing():
        path.write_bytes(content)


def _opaque(value: object) -> Any:
    """One node of the graph, which Dask neither searches nor hashes."""
    return dask.delayed(value, traverse=False, pure=False)


def _without_unused_columns(frame: Any) -> Any:
    """Simplified, if no step moves a row.

    A join or a shuffle puts rows in an arbitrary order. Simplified, X, A and y would each get a
    shuffle of their own, and their rows would no longer belong together.
    """
    in_order = all(_is_kind(step, *_KEEP_ORDER) for step in frame.expr.walk())
    return frame.simplify() if in_order else frame


def _is_kind(step: object, *names: str) -> bool:
    """Whether a step of a Dask plan belongs to a class with one of these names."""
    # By name, since Dask keeps these classes private. If it renames them, we only lose speed.
    return any(kind.__name__ in names for kind in type(step).__mro__)


def _partitions(values: Any, name: str) -> tuple[list[Any], list[Any]]:
    """An input's partitions by rows, and their lengths, some of which may be yet to compute."""
    if not is_dask(values):
        values = values if isinstance(values, pd.Series) else as_features(values, name)
        return [values], [values.shape[0]]
    if not isinstance(values, da.Array | dd.DataFrame | dd.Series):
        raise InputError(
            "{name} is a Dask {kind}. Pass a Dask array, series or data frame.",
            name=Option(name),
            kind=type(values).__name__,
        )
    if not isinstance(values, da.Array):
        # Optimising would merge the reads of a narrow column over many files, and X's partitions
        # would pile up in memory while they wait for it.
        parts = list(_without_unused_columns(values).to_delayed(optimize_graph=False))
        return parts, [dask.delayed(len)(part) for part in parts]
    parts = list((values.rechunk({1: -1}) if values.ndim > 1 else values).to_delayed().ravel())
    sizes = zip(parts, values.chunks[0], strict=True)
    return parts, [dask.delayed(len)(part) if np.isnan(size) else size for part, size in sizes]


def _joined(*cuts: tuple[Any, int, int]) -> Any:
    """Join slices of partitions, each given as ``(partition, start, stop)``."""
    parts = [take(part, slice(start, stop)) for part, start, stop in cuts]
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts) if hasattr(parts[0], "iloc") else np.concatenate(parts)


def _between(parts: list[Any], edges: list[int], start: int, stop: int) -> Any:
    """Rows ``start`` to ``stop`` of an input, however it is cut."""
    if not is_dask(parts[0]):
        return _opaque(take(parts[0], slice(start, stop)))
    spans = zip(parts, edges, edges[1:], strict=False)
    inside = [(part, a, b) for part, a, b in spans if a < stop and b > max(start, a)]
    if len(inside) == 1 and inside[0][1:] == (start, stop):
        return inside[0][0]
    cuts = [(part, max(start - low, 0), stop - low) for part, low, _ in inside]
    return dask.delayed(_joined)(*(cuts or [(parts[0], 0, 0)]))


def _aligned(inputs: dict[str, Any], *, keep_empty: bool = False) -> tuple[list[Piece], list[int]]:
    """All inputs cut as the first Dask one is, and the lengths. Frames need a pass to count."""
    if isinstance(X := inputs["X"], da.Array | dd.DataFrame):
        check_width(len(X.columns) if hasattr(X, "columns") else int(np.prod(X.shape[1:])))
    split = {name: _partitions(values, name) for name, values in inputs.items()}
    (sizes,) = dask.compute({name: lengths for name, (_, lengths) in split.items()})
    check_lengths({name: sum(lengths) for name, lengths in sizes.items()})
    edges = {name: np.cumsum([0, *lengths]).tolist() for name, lengths in sizes.items()}
    lead = edges[next(name for name, values in inputs.items() if is_dask(values))]
    spans = [(a, b) for a, b in itertools.pairwise(lead) if b > a or keep_empty] or [(0, 0)]
    cut = [
        (a, {name: _between(split[name][0], edges[name], a, b) for name in inputs})
        for a, b in spans
    ]
    return cut, [b - a for a, b in spans]


def dask_rows(inputs: dict[str, Any], job: Job) -> Rows[Piece]:
    """Line up inputs of which at least one is a Dask collection, as pieces of rows."""
    return DaskRows(job, [*_aligned(inputs)[0]])


def lazy_scores(score: Scorer, inputs: dict[str, Any]) -> Any:
    """Each row's score, cut as ``X`` is: a series for a frame, or an array. Nothing is scored."""
    X, scorer = inputs["X"], _opaque(score)
    framed = isinstance(X, dd.DataFrame | dd.Series)
    meta = pd.Series([], make_meta(X).index, float, "score") if framed else None
    if framed and (together := _one_frame(X, inputs.get("A"))) is not None:
        # Dask then knows that the scores line up with X, and assigns them without a shuffle.
        table, names = together
        return table.map_partitions(_score_together, scorer, names, meta=meta)
    cut, lengths = _aligned(inputs, keep_empty=True)
    parts = [
        dask.delayed(_score_partition)(part["X"], scorer, part.get("A"), {"number": k})
        for k, (_, part) in enumerate(cut)
    ]
    if not framed:
        sized = zip(parts, lengths, strict=True)
        return da.concatenate([da.from_delayed(part, (n,), dtype=float) for part, n in sized])
    # Dask may change a frame's partitions when it plans them, and its divisions then do not fit.
    divisions = X.divisions if len(parts) == X.npartitions else None
    return dd.from_delayed(parts, meta=meta, divisions=divisions, verify_meta=False)


def _one_frame(X: Any, A: Any) -> tuple[Any, tuple[str, ...]] | None:
    """``X`` with the columns of ``A``, and their names, if Dask can add them without a shuffle.

    As two inputs, Dask would plan each on its own, and their rows could part.
    """
    if A is None:
        return X, ()
    if not isinstance(X, dd.DataFrame) or not isinstance(A, dd.DataFrame | dd.Series):
        return None
    columns = [A] if isinstance(A, dd.Series) else [A[name] for name in A.columns]
    added = {f"__fairfront_group_{k}": column for k, column in enumerate(columns)}
    table = X.assign(**added)
    return (table, tuple(added)) if _is_kind(table.expr, "Blockwise") else None


def _score_together(
    part: Any, score: Scorer, names: tuple[str, ...], partition_info: Any = None
) -> Any:
    """Score a partition of the frame that :func:`_one_frame` made."""
    X, A = (part.drop(columns=list(names)), part[list(names)]) if names else (part, None)
    return _score_partition(X, score, A, partition_info)


def _client_listener() -> Callable[[Note], object] | None:
    """On a cluster's worker, a way to warn the client: a worker's warnings go only to its log."""
    try:
        distributed = sys.modules["distributed"]
        distributed.get_worker()
    except (KeyError, ValueError):
        return None
    return lambda note: distributed.warn(note.worded(), UnseenValuesWarning)


def _score_partition(X: Any, score: Scorer, A: Any, partition_info: Any) -> Any:
    """Score one partition, and name it in any error. Dask fills in ``partition_info``."""
    try:
        with heard_by(_client_listener()):
            scores = score(X, A)
    except InputError as error:
        k = partition_info["number"]
        raise InputError("In partition {k}: {why}", k=k, why=error.message) from error
    return pd.Series(scores, X.index, name="score") if hasattr(X, "iloc") else scores
