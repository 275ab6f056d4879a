"""How well the learners tell the groups apart, and from what."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.encoding import Encoder
from fairfront.measures.notions import Gaps
from fairfront.measures.ranking import midranks
from fairfront.messages import Note, Option

_SHOWN = 3
# From here on, the features all but give the group away.
_REVEALING = 0.9
# With fewer rows in a group, or outside it, a high AUC may be luck.
_ENOUGH_ROWS = 50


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
        return cls(auc, gaps.census.titles.group(gaps.cell(mean)[0]), gaps.people(mean), sources)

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
    rows = (gaps.members @ gaps.census.rows).reshape(-1, gaps.n_groups)
    fewer = np.minimum(rows, rows.sum(axis=1, keepdims=True) - rows).ravel()[means]
    return int(np.lexsort((np.negative(aucs), fewer.round(6) < _ENOUGH_ROWS))[0])
