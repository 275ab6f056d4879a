"""Run every Python and shell example in the docs, page by page, in an empty folder.

An example that prints must be followed by a text block, which is compared with what it printed.
An `sh` block needs the reader's own files. The README's run on small made-up ones, and elsewhere
only the flags are checked.
"""

import os
import re
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn

import fairfront as ff
from benchmarks.__main__ import main as run_benchmarks

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"--[a-z][a-z-]+")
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


def run_examples(text, run, capsys):
    namespace, printed = {"__name__": "example"}, ""
    for language, code in BLOCK.findall(text):
        if language == "text":
            assert code.strip("… \n"), "This text block would match anything."
            assert shows(code, printed), f"The output differs:\n{printed}"
            printed = ""
            continue
        assert not printed, f"No text block shows:\n{printed}"
        if language == "python":
            exec(compile(code, "example", "exec"), namespace)
            printed = capsys.readouterr().out
        else:
            printed = run_shell(code, run)
    assert not printed, f"No text block shows:\n{printed}"


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        (["python\nprint(0.25)", "text\n0.35"], "differs"),
        (["bash\nfairfront --version", "text\nanother program"], "differs"),
        (["python\nprint(1)", "text\n1", "python\npass", "text\n1"], "differs"),
        (["python\nprint(1)", "text\n…"], "match anything"),
        (["python\nprint(1)", "python\npass"], "No text block"),
        (["bash\nfairfront --version"], "No text block"),
    ],
)
def test_wrong_or_unshown_output_fails(blocks, complaint, run, capsys):
    with pytest.raises(AssertionError, match=complaint):
        run_examples("".join(f"```{block}\n```\n" for block in blocks), run, capsys)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, shell, run, capsys):
    with sklearn.config_context():  # undoes a page's settings
        run_examples(page.read_text("utf-8"), run, capsys)
    plt.close("all")


def readme_commands(program):
    """The arguments of each call of a program in the README's `sh` blocks, in order."""
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGES[0].read_text("utf-8"), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    calls = [shlex.join(words) for line in lines if (words := shlex.split(line, comments=True))]
    assert all(call.startswith(("fairfront ", "make ", "python -m benchmarks ")) for call in calls)
    return [call.removeprefix(f"{program} ") for call in calls if call.startswith(f"{program} ")]


@pytest.fixture
def readers_files(loans):
    """The files that the README names, in the working folder."""
    race = np.random.default_rng(1).choice(["White", "Black"], len(loans))
    table = loans[["income", "debt", "sex", "repaid"]].assign(race=race)
    table.to_csv("loans.csv", index=False)
    table.drop(columns=["sex", "repaid"]).head(20).to_csv("applicants.csv", index=False)
    scored = table.assign(points=(300 + 500 * loans["old"]).round())
    scored.head(500).to_excel("decisions.xlsx", index=False)


def test_the_readmes_commands_run(readers_files, run):
    for line in readme_commands("fairfront"):
        run(line)
    assert "</html>" in Path("report.html").read_text("utf-8")
    scored, model = pd.read_csv("scored.csv"), ff.load("model.json").model
    np.testing.assert_allclose(scored["score"], model.predict_score(pd.read_csv("applicants.csv")))
    table = pd.read_csv("loans.csv")
    table["approved"] = ff.load("policy.json").decide(table)
    for attribute in ("sex", "race"):
        rates = table.groupby(attribute)["approved"].mean()
        assert rates.min() >= 0.8 * rates.max()


def test_the_readmes_exhaustive_search_runs(readers_files):
    (line,) = readme_commands("python -m benchmarks")
    assert run_benchmarks(shlex.split(line)) == 0
    assert Path("exhaustive.png").exists()


def test_the_readmes_make_targets_exist():
    """Running them here would install the package and start these tests again."""
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert set(readme_commands("make")) == {"demo", "test"} <= set(targets)


def test_every_flag_in_the_manual_exists(run):
    commands = re.findall(r"^  ([a-z]+)  ", run("--help").out, re.MULTILINE)
    flags = {command: set(FLAG.findall(run(f"{command} --help").out)) for command in commands}
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    lines = re.findall(r"^fairfront ([a-z]+) (.*--.*)", text, re.MULTILINE)
    assert lines
    assert [line for command, line in lines if set(FLAG.findall(line)) - flags[command]] == []
    named = set(re.findall(rf"`({FLAG.pattern})", text))
    assert named - set().union(*flags.values()) == set()


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted((ROOT / "benchmarks").rglob("*.md"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = (
        (ROOT / "README.md").read_text("utf-8"),
        (ROOT / "docs/api.md").read_text("utf-8"),
    )
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in ff.__all__ if not re.search(rf"`(ff\.)?{name}\b", reference)] == []
