"""Which groups a finding rests on: the large ones, and on request the attributes' intersections."""

from copy import copy
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.cohorts import GroupCounts
from fairfront.data.columns import as_level
from fairfront.data.containers import factorize, is_dask
from fairfront.data.groups import UNKNOWN, Attribute, Attributes
from fairfront.errors import InputError, Note, Option, read_number
from fairfront.metrics.gaps import Gaps, small_cell_notes
from fairfront.metrics.intervals import estimation_notes


def read_group_size(size: object) -> float:
    return read_number("min_group_size", size, "Pass a number of rows, 0 or more.")


def on_other_rows(gaps: Gaps, counts: GroupCounts) -> Gaps:
    """The same gaps among other rows, which must hold the large groups but may lack a tiny one."""
    present = Gaps.of(gaps.notion, counts).preferring_large(1)
    return gaps.only({*gaps.preferring_large().groups, *present.groups}).on(counts)


def left_out(gaps: Gaps) -> list[Note]:
    """Warn of the known groups that are shown, but set no gap or verdict."""
    every = Gaps.of(gaps.notion, gaps.counts)
    # Groups that cannot be estimated at all have a warning of their own.
    names = [gaps.name(g) for g in every.groups if g not in (*gaps.groups, *every.inestimable)]
    text = (
        "No gap or verdict rests on {groups}: too few of their people, or of those they would be "
        "compared with, count in {notion}. That does not clear them."
    )
    if gaps.counts.products.size:
        text += " An estimated group counts by its effective rows."
    notion = gaps.notion.replace("_", " ")
    return [Note.warning("small_groups", text, groups=names, notion=notion)] if names else []


def group_notes(gaps: Gaps) -> list[Note]:
    """The warnings on groups that are left out, small or estimated."""
    return left_out(gaps) + small_cell_notes(gaps) + estimation_notes(gaps.counts.attributes)


def with_intersections(A: Any) -> Attributes:
    """Add an attribute for each pair of known ones, such as "sex & race"."""
    layout = A.layout if isinstance(A, Attributes) else ()
    starts = np.cumsum([0, *(len(attribute.probabilities) or 1 for attribute in layout)]).tolist()
    known = {k: each for k, each in zip(starts, layout, strict=False) if not each.estimator}
    if len(known) < 2:
        raise InputError(
            "{intersections} crosses attributes whose groups are known. Pass two or more of them "
            "with {Attributes}.",
            Attributes=Option("Attributes"),
        )
    crossed = copy(A)
    for first, second in combinations(known.values(), 2):
        references = first.reference, second.reference
        reference = None if None in references else " & ".join(map(as_level, references))
        crossed.layout += (Attribute(f"{first.name} & {second.name}", reference),)
    if is_dask(A.table):
        crossed.table = A.table.map_partitions(_add_pairs, list(known))
    else:
        table = _add_pairs(pd.DataFrame(A.table), list(known))
        crossed.table = table if isinstance(A.table, pd.DataFrame) else table.to_numpy()
    return crossed  # type: ignore[no-any-return]


def _add_pairs(table: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """Add a column for each pair of the attributes at these places. A blank in either is blank."""
    words = []
    for k in columns:
        places, values = factorize(table.iloc[:, k], "A")
        texts = map(as_level, values)
        names = ["" if text.strip().casefold() in ("", UNKNOWN) else text for text in texts]
        words.append(np.array([*names, ""], dtype=object)[places])
    pairs = {
        f"pair {k}": np.where((first == "") | (second == ""), "", first + " & " + second)
        for k, (first, second) in enumerate(combinations(words, 2))
    }
    return table.assign(**pairs)
