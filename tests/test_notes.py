"""Notes and errors are data, and each face words their options in its own way."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import fairfront as ff
from fairfront.errors import Hint, Message, Note, Option, flag_wording
from fairfront.report.words import sentence
from tests.test_before_after import before_after

X, A, y, BAYES = ff.datasets.make_synthetic(300, 3)
PEOPLE = "--label repaid --group sex"
PYTHON = re.compile(r"\b[XAy]\b(?! [a-zγ])|of [XA]\b|pandas|\w=|sample_weight|solve_gamma_fair")
TABLE = flag_wording(Option("X"))


def squashed(text):
    """Without white space, so that it does not matter where lines are wrapped."""
    return "".join(text.split())


def by_code(notes):
    return {note.code: note for note in notes}


def test_each_face_words_an_option():
    how = {"limit": Option("max_norm", 2), "kind": Option("hypothesis", "logistic")}
    message = Message("{X} is wide. {kind} takes {limit}{hint}.", **how, hint=Hint(", in Python"))
    assert message == "X is wide. hypothesis='logistic' takes max_norm=2, in Python."
    assert (
        message.worded(flag_wording)
        == f"{TABLE.capitalize()} is wide. --class logistic takes --max-norm 2."
    )
    typed = "<code>--class logistic</code> takes <code>--max-norm 2</code>"
    assert sentence(message) == f"{TABLE.capitalize()} is wide. {typed}."


@pytest.mark.parametrize("name", ["{X}", "gamma=1", "of X has", "Warning: {0", "or set max_norm"])
def test_users_text_is_never_reworded(name):
    note = Note("code", "{name} in {X}", name=name).about("After")
    assert note.worded(flag_wording) == f"After: {name} in {TABLE}"
    assert (note.level, note.fields) == ("information", {"name": name, "about": "After"})


def test_notes_and_errors_survive_pickling():
    note = Note.warning("code", "{n} in {X}", n=np.int64(3))
    copy = pickle.loads(pickle.dumps(note))
    assert (copy, vars(copy)) == ("Warning: 3 in X", vars(note))
    error = pickle.loads(pickle.dumps(ff.InputError("{n} in {X}", n=3)))
    assert (str(error), error.message.worded(flag_wording)) == ("3 in X", f"3 in {TABLE}")


def test_what_can_mislead_is_a_warning_with_its_figures():
    notes = by_code(ff.evaluate(1 - BAYES, A, y).notes)
    assert {notes[code].level for code in ("backwards", "small_cells")} == {"warning"}
    pairs = (1 - BAYES)[y == 1, None] > (1 - BAYES)[y == 0]
    assert notes["backwards"].fields["auc"] == pytest.approx(pairs.mean())
    assert notes["small_cells"].fields["cells"][0][1] == min(y[A == 0].sum(), y[A == 1].sum())


def test_every_note_of_the_judging_jobs_has_a_code_and_plain_fields():
    results = [
        ff.audit(BAYES, np.c_[X, A], A, y),
        ff.compare(dict.fromkeys(range(5), BAYES**4), A, y),
        before_after(BAYES, 0.5 + (BAYES - 0.5 * A) / 100, A, y),
    ]
    notes = [note for result in results for note in result.notes]
    assert {"group_excluded", "more_uncalibrated", "flat_scores"} <= by_code(notes).keys()
    for note in notes:
        assert json.loads(json.dumps(note.fields)) == note.fields
        assert not PYTHON.search(note.worded(flag_wording))


def test_a_withheld_rate_is_not_in_the_fields():
    groups = np.where(np.arange(len(y)) < 12, "few", "many")
    old = np.where(groups == "few", 0.9, BAYES)
    change = before_after(old, BAYES, groups, y, threshold=0.6)
    fields = by_code(change.notes)["levelling_down"].fields
    assert fields.keys() == {"rate", "higher", "lower", "lower_before", "lower_after"}


def test_a_summary_counts_its_warnings_and_prints_them_before_other_notes():
    result = ff.evaluate((1 - BAYES).round(1), A, y, approval_rate=0.333)
    assert [note.level for note in result.notes] == ["warning", "information", "warning"]
    summary = squashed(result.describe(verbose=True))
    first, other, second = (summary.index(squashed(note)) for note in result.notes)
    assert first < second < other
    heading = repr(result).partition("\nWarning: ")[0].splitlines()[-1]
    assert re.findall(r"\d+", heading) == ["2"]


def test_json_counts_the_warnings_of_the_input_too(loans, run):
    loans.assign(sex=loans["sex"].mask(loans.index < 3), serial=loans.index).to_csv("gaps.csv")
    line = f"solve gaps.csv {PEOPLE} --features income,serial --class linear --gamma 1"
    done = run(f"{line} --drop-incomplete --json")
    found = {note["code"]: note for note in done.json["note_details"]}
    assert found["dropped_rows"]["fields"]["dropped"] == 3
    assert found["dropped_rows"]["level"] == found["identifier_feature"]["level"] == "warning"
    assert done.json["warning_count"] == done.err.count("Warning: ")
    assert done.json["notes"][0].startswith("Warning: ")
    serial = found["identifier_feature"]
    assert serial["fields"] == {"column": "serial"}
    assert "'serial'" in serial["text"]
    assert not PYTHON.search(serial["text"])
    assert squashed(serial["text"]) in squashed(done.err)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--group sex --gamma -1", "--gamma -1.0"),
        ("--group sex --threshold 0.5 --approval-rate 0.5", "--threshold.*--approval-rate"),
        ("--group id", "group column.*1,500"),
        ("--group town --gain directed", "--gain absolute"),
        ("--group sex --weight nothing", "--weight.*zero"),
        ("--group outcome", "'no'.*group column.*label = 'yes'"),
    ],
)
def test_errors_at_the_terminal_name_flags(loans, run, flags, said):
    loans.assign(nothing=0, outcome=loans["repaid"]).to_csv("more.csv", index=False)
    error = run(f"compare more.csv --label repaid --score old,true {flags}", 2).err
    assert re.search(said, " ".join(error.split()))
    assert not PYTHON.search(error)


def test_an_audit_names_no_argument_at_the_terminal_or_on_the_page(loans, run):
    flags = "--score old --calibrate --features income,debt --report page.html --verbose"
    done = run(f"audit loans.csv {PEOPLE} {flags}")
    page = Path("page.html").read_text("utf-8")
    assert "'income','debt'" in squashed(done.out)
    assert re.search(r"\b2\s+columns", done.out)
    assert re.search(r"\b2\s+columns", page)
    assert not re.search(r"\bof\s+X\b", done.out + page)
    assert re.search(
        r"\b2\s+columns\s+of\s+X\b", ff.audit(BAYES, X[:, :2], A, y).describe(verbose=True)
    )


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
def test_too_many_columns_advises_max_norm_only_if_it_is_not_set(kind):
    X, A, y = np.random.default_rng(0).normal(size=(16, 20)), np.arange(16) // 8, np.arange(16) % 2
    for radius in (None, 0.1):
        result = ff.solve_gamma_fair(X, A, y, np.inf, hypothesis=kind(max_norm=radius))
        (note,) = (note for note in result.notes if note.code == "too_many_columns")
        assert ("max_norm" in note) == (radius is None)
