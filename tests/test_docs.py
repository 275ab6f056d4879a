"""Run every Python and shell example in the docs, page by page, in an empty folder.

A text block is what the example before it prints.
"""

import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import sklearn

import fairfront as ff

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-\d+)?)")


def shows(expected, printed):
    """Whether the words are the same, and each number is to within one in its last digit.

    Lines may wrap differently, and … stands for anything.
    """
    pieces = [NUMBER.split(" ".join(piece.split())) for piece in expected.split("…")]
    pattern = ".*?".join(NUMBER.pattern.join(map(re.escape, piece[::2])) for piece in pieces)
    found = re.fullmatch(pattern, " ".join(printed.split()))
    numbers = [Decimal(number) for piece in pieces for number in piece[1::2]]
    return bool(found) and all(
        abs(Decimal(got) - wanted) <= (wanted.as_tuple().exponent < 0) * last_digit(wanted)
        for got, wanted in zip(found.groups(), numbers, strict=True)
    )


def last_digit(number):
    return Decimal(1).scaleb(number.as_tuple().exponent)


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("Gap: 0.0650 in\n  12 rows, and more.", True),
        ("Gap: 0.0651 in 12 rows, and more.", False),
        ("Gap: 0.0649 in 13 rows, and more.", False),
        ("Loss: 0.0649 in 12 rows, and more.", False),
        ("Gap: 0.0649 in 12 rows, and more. Warning", False),
    ],
)
def test_the_comparison_of_output_notices_a_change(printed, same):
    assert shows("Gap: 0.0649 in 12 rows, … more.", printed) == same


def run_shell(code, run):
    """A block of plain fairfront commands runs in this process, which saves their imports."""
    lines = code.replace("\\\n", " ").strip().splitlines()
    if all(re.fullmatch(r"fairfront [^|&;<>$`*?~#(){}]+", line) for line in lines):
        return "".join(run(line.removeprefix("fairfront ")).out for line in lines)
    done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An empty working folder, with the installed program on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def test_the_program_is_installed(shell, run):
    run_shell("fairfront --version > version", run)
    assert ff.__version__ in Path("version").read_text()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, shell, run, capsys):
    namespace = {"__name__": "example"}
    with sklearn.config_context():  # undoes a page's settings
        for language, code in BLOCK.findall(page.read_text("utf-8")):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                printed = capsys.readouterr().out
            elif language == "bash":
                printed = run_shell(code, run)
            else:
                assert shows(code, printed), printed
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = (
        (ROOT / "README.md").read_text("utf-8"),
        (ROOT / "docs/api.md").read_text("utf-8"),
    )
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in ff.__all__ if not re.search(rf"`(ff\.)?{name}\b", reference)] == []
