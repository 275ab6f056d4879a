"""Run every Python and shell example in the docs, page by page, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn

import fairfront as ff

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def stand_in_for_compas(folder):
    """The real file is not ours to ship, so its page runs on made-up rows with its columns."""
    rng, n = np.random.default_rng(0), 4000
    race = rng.choice(["African-American", "Caucasian", "Other"], n, p=[0.45, 0.45, 0.1])
    first, age = race == "African-American", rng.integers(18, 70, n)
    priors = rng.poisson(2 + 2 * first)
    table = {
        "sex": rng.choice(["Female", "Male"], n),
        "age": age,
        "age_cat": np.where(age < 25, "Less than 25", "25 - 45"),
        "race": race,
        **{f"juv_{kind}_count": rng.poisson(0.2, n) for kind in ("fel", "misd", "other")},
        "priors_count": priors,
        "c_charge_degree": rng.choice(["F", "M"], n),
        "decile_score": (priors + rng.integers(1, 5, n)).clip(1, 10),
        "two_year_recid": (rng.random(n) < 0.2 + priors / 12).astype(int),
    }
    pd.DataFrame(table).to_csv(folder / "compas.csv", index=False)


def run_shell(code, run):
    """A block of plain fairfront commands runs in this process, which saves their imports."""
    lines = code.replace("\\\n", " ").strip().splitlines()
    if all(re.fullmatch(r"fairfront [^|&;<>$`*?~#(){}]+", line) for line in lines):
        for line in lines:
            run(line.removeprefix("fairfront "))
    else:
        done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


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
def test_examples_run(page, tmp_path, shell, run, capsys):
    stand_in_for_compas(tmp_path)
    namespace = {"__name__": "example"}
    with sklearn.config_context():  # undoes a page's settings
        for language, code in BLOCK.findall(page.read_text("utf-8")):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                capsys.readouterr()
            else:
                run_shell(code, run)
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
