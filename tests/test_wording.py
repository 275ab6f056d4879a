"""The command line and the report reword the library's messages, so must keep up with them."""

import ast
import functools
import re
from pathlib import Path

import pytest

import fairfront as ff
from fairfront.cli._wording import _IN_ERRORS, _IN_SUMMARIES
from fairfront.report._words import _IN_NOTES


@functools.cache
def library_text():
    """Every string in the library, with an X for each value that is filled in."""
    root, found = Path(ff.__file__).parent, []
    for path in root.rglob("*.py"):
        if path.relative_to(root).parts[0] in ("cli", "report"):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            found.append(
                "".join(
                    str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts
                )
            )
    return "\n".join(found)


# These two are put together from parts.
PARTS = {"of X has a range": [" of X", "X has a range"], "and no column of X,": ["no column of X"]}


@pytest.mark.parametrize("phrase", [*_IN_ERRORS, *_IN_SUMMARIES, *_IN_NOTES])
def test_each_reworded_phrase_is_one_that_the_library_says(phrase):
    for part in PARTS.get(phrase, [phrase]):
        assert re.search(part if phrase in _IN_NOTES else re.escape(part), library_text())
