"""Notes as a page lists them."""

from collections.abc import Iterable
from typing import Any

from fairfront.messages import Note, warnings_first
from fairfront.report._words import plain

# What a link at the top calls a warning. Those that matter most come first.
_SUBJECTS = {
    "dropped_rows": "dropped rows",
    "group_among_features": "the group is an input",
    "group_proxy": "proxy for the group",
    "proxy": "proxy for the group",
    "missed_on_validation": "target missed",
    "validation_overlap": "validation rows were seen",
    "uncalibrated": "poor probabilities",
    "small_cells": "small groups",
    "levelling_down": "levelling down",
    "approves_nearly_all": "many more approved",
    "squeezed": "same people approved",
    "unmoved_decisions": "same people approved",
    "backwards": "scores run backwards",
    "flat_scores": "nearly constant scores",
    "estimated_groups": "estimated groups",
    "extreme_coefficients": "extreme scores",
    "capped_loss": "extreme scores",
    "separated": "extreme scores",
    "unseen_values": "rare categories",
    "direction_varies": "direction unsure",
    "hidden_gaps": "the audit takes its rows on trust",
}
_PROXIES = ("group_among_features", "group_proxy", "proxy")
_LINKED = 4


def listed(found: Iterable[Note]) -> dict[str, Any]:
    """Notes on a proxy have a section of their own, so their place among the warnings is None."""
    rank = {code: k for k, code in enumerate(_SUBJECTS)}
    notes = warnings_first(sorted(found, key=lambda note: rank.get(note.code, len(rank))))
    warnings = [note for note in notes if note.level == "warning"]
    links: dict[str, int] = {}
    for k, note in enumerate(warnings):
        if note.code in _SUBJECTS:
            links.setdefault(_SUBJECTS[note.code], k + 1)
    dropped = [n for n in notes if n.code == "dropped_rows" and "about" not in n.fields]
    return {
        "warnings": [None if note.code in _PROXIES else note.worded(plain) for note in warnings],
        "links": list(links.items())[:_LINKED],
        "others": [n.worded(plain) for n in notes[len(warnings) :] if n.code not in _PROXIES],
        "proxies": [note.worded(plain) for note in notes if note.code in _PROXIES],
        "codes": {note.code for note in notes},
        "dropped": dropped[0].fields.get("dropped") if dropped else None,
    }


def on_both(fitted: Iterable[Note], tested: Iterable[Note], where: str) -> list[Note]:
    """A warning that both kinds of rows raise is one warning, given with the tested figures."""
    fitted, tested = list(fitted), list(tested)
    return [
        *(note if note in fitted else note.about(where) for note in tested),
        *new_kinds(fitted, tested, "On the fitted rows"),
    ]


def new_kinds(found: Iterable[Note], known: Iterable[Note], where: str) -> list[Note]:
    """The notes whose codes are not among the known ones, headed by where they were found."""
    codes = {note.code for note in known}
    return [note.about(where) for note in found if note.code not in codes]
