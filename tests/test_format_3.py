"""Files of format 3 open whole, and give what they gave when they were saved."""

import json
import re
from pathlib import Path

import pytest

import fairfront as ff
from fairfront.models import CLASSES
from fairfront.models.records import _KINDS
from tests import format_2, format_3
from tests.test_compatibility import ROUNDING, check_saving_again, differences

FOLDER = Path(__file__).parent / "saved" / "format-3"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_file_loads_whole_and_survives_saving_again(name, tmp_path):
    path, then = FOLDER / f"{name}.json", EXPECTED["files"][name]
    check_saving_again(path, format_3.described, then, tmp_path)


def test_the_commands_file_still_says_how_to_read_new_rows():
    now = format_2.predicted(FOLDER / f"{format_3.COMMAND}.json")
    assert differences(now, EXPECTED["predict"], ROUNDING) == []


def test_the_files_are_of_format_3_and_cover_every_kind():
    texts = [(FOLDER / f"{name}.json").read_text("utf-8") for name in EXPECTED["files"]]
    assert {json.loads(text)["version"] for text in texts} == {3}
    kinds = {kind for text in texts for kind in re.findall(r'"kind": "(\w+)"', text)}
    ff.load(FOLDER / "boosted.json")  # imports every built-in kind
    built_in = {kind for kind, cls in _KINDS.items() if cls.__module__.startswith("fairfront.")}
    assert kinds >= {"model", "frontier", "solution", "policy", *CLASSES, *built_in}
