"""The columns of ``X`` that only restate the group or the label."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fairfront.data.arrays import Bools, Floats, Ints, Matrix
from fairfront.data.sample import Block, Sample
from fairfront.messages import Note

# Rows compared at a time. The first slab rules out nearly every feature.
_SLAB = 1024


def group_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the group alone decides. Uncertain groups decide none."""
    return _recodings(sample, _groups)


def label_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the label alone decides."""
    return _recodings(sample, lambda block: np.asarray(block.positive > 0, np.intp))


def group_notes(sample: Sample) -> list[Note]:
    if sample.encoder.use_group or not (found := group_recodings(sample)):
        return []
    text = (
        "{X} holds the group, as {columns}. The models can read it there, so they are not "
        "group-blind unless you drop it."
    )
    names = [sample.encoder.columns[k].name for k in found]
    return [Note.warning("group_among_features", text, columns=names)]


def _groups(block: Block) -> Ints | None:
    return None if block.cells.nnz > len(block.index) else block.cells.indices // 2


@dataclass(frozen=True)
class _Steady:
    """The features that never vary within a class of rows, and one row of each class."""

    features: Bools
    examples: dict[int, Floats]

    @classmethod
    def of(cls, classify: Callable[[Block], Ints | None], width: int, block: Block) -> "_Steady":
        if (classes := classify(block)) is None:
            return cls(np.zeros(width, dtype=bool), {})
        live = np.arange(width)
        found, rows, own = np.unique(classes, return_index=True, return_inverse=True)
        expected = _features(block.X.take(rows), live)
        for start in range(0, len(own), _SLAB):
            if not len(live):
                break
            slab = slice(start, start + _SLAB)
            wanted = expected[np.ix_(own[slab], live)]
            live = live[(_features(block.X.take(slab), live) == wanted).all(axis=0)]
        examples = dict(zip(found.tolist(), expected, strict=True))
        return cls(np.isin(np.arange(width), live), examples)

    def merge(self, other: "_Steady") -> "_Steady":
        features = self.features & other.features
        for k in self.examples.keys() & other.examples.keys():
            features &= self.examples[k] == other.examples[k]
        return _Steady(features, self.examples | other.examples)


def _recodings(sample: Sample, classify: Callable[[Block], Ints | None]) -> list[int]:
    """The columns with a feature that varies, but never within a class of rows. One pass.

    One such level of a text column counts for the whole, since the other levels sum to 1 less it.
    """
    owners = sample.encoder.owners
    steady = sample.rows.fold(partial(_Steady.of, classify, len(owners)), _Steady.merge)
    varies = (sample.profile.low < sample.profile.high)[: len(owners)]
    return sorted(set(owners[steady.features & varies].tolist()))


def _features(X: Matrix, at: Ints) -> Floats:
    """The features at some rising positions, without making the others dense."""
    dense, sparse = np.isin(X.dense_at, at), np.isin(X.sparse_at, at)
    places = np.searchsorted(at, X.dense_at[dense]), np.searchsorted(at, X.sparse_at[sparse])
    return Matrix(X.dense[:, dense], X.sparse[:, sparse], *places).toarray()
