"""The report as a file. test_report_browser.py has it as a browser shows it."""

import html as markup
import json
import math
import re
from dataclasses import asdict, replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import fairfront as ff
from benchmarks.problems import build
from fairfront.evaluation.cross_validate import Fitter
from tests.oracles import contrasts, log_loss

NAMES = ["</script><img src=x>", "$x$", "=1+1"]
X, A, y, BAYES = ff.datasets.make_synthetic(1200, 3)
X, A = pd.DataFrame(X, columns=NAMES), np.array(NAMES)[A]
DATA = (X, A, y)


@pytest.fixture(scope="module")
def result():
    return ff.solve_gamma_fair(*DATA, 0.03, gain="absolute")


@pytest.fixture
def one_gamma(monkeypatch):
    """For tests that are not about the slider, each stop of which is six more searches."""
    monkeypatch.setattr("fairfront.evaluation.reanalysis.slider_gammas", lambda r: [r.gamma])


@pytest.fixture
def few_gammas(monkeypatch):
    monkeypatch.setattr("fairfront.evaluation.reanalysis.USUAL_GAMMAS", (0.05,))
    monkeypatch.setattr("fairfront.evaluation.reanalysis._BELOW_UNFAIRNESS", (0.5,))


@pytest.fixture
def write(tmp_path):
    def html(result, **options):
        ff.write_report(result, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return html


def text(html, part=None):
    """What a reader sees of the page, or of the first-screen answer or the section of that id."""
    if part:
        html = re.search(rf'<(div|section|table|p) id="{part}".*?</\1>', html, re.DOTALL)[0]
    html = re.sub("<(style|script)>.*?</\\1>", "", html, flags=re.DOTALL)
    html = re.sub("<[^>]*>", "", re.sub("<(small|td|dd)[^>]*>", " ", html))
    return " ".join(markup.unescape(html).replace("−", "-").split())


def shows(words, *wanted):
    """Whether these figures and names appear whole and in this order, whatever is said between."""
    whole = (rf"(?<![\w.,-]){re.escape(str(part))}(?![\w%]|[.,]\d)" for part in wanted)
    return bool(re.search(".*".join(whole), words))


def figures(words):
    return [float(n.replace(",", "")) for n in re.findall(r"-?\d+(?:[,.]\d+)*", words)]


def warnings_of(html):
    """The page's warnings, by the number that a link to each has."""
    found = re.findall(r'<li id="warning-(\d+)">(.*?)</li>', html, re.DOTALL)
    return {number: text(words) for number, words in found}


def linked_warnings(html):
    return [warnings_of(html)[number] for number in re.findall(r'href="#warning-(\d+)"', html)]


def coded(n=1600):
    """Training and validation rows, as pandas names them, and their true chances."""
    X, A, y, chance = ff.datasets.make_synthetic(n, 3, seed=1)
    rows = pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series(A, name="white")
    rows = (*rows, pd.Series(y, name="repaid"), pd.Series(chance))
    return [part[: n // 2] for part in rows], [part[n // 2 :] for part in rows]


(*TRAIN, TRAIN_CHANCE), (*LATER, LATER_CHANCE) = coded(3000)


def approved(decisions, A):
    """Each group's share approved, as a page prints it."""
    return [f"{np.mean(decisions[g == A]):.1%}" for g in (0, 1)]


def test_the_four_answers_are_of_the_validation_rows(write):
    result, (X, A, y) = ff.solve_gamma_fair(*TRAIN, 0.005, gain="absolute"), LATER
    html = write(result, data=TRAIN, validation=LATER, threshold=0.5, source="a.csv")
    old, new = (model.predict_score(X) for model in (result.baseline.model, result.model))
    assert shows(text(html, "data"), "1,500", "a.csv", "white")
    assert shows(text(html, "data"), "repaid = 1")
    assert shows(text(html, "who"), "white = 0", "lower", "white = 1")
    low, high = approved(old >= 0.5, A)
    assert shows(text(html, "who"), low, high, "white = 1")
    extra = np.mean((new - y) ** 2) / np.mean((old - y) ** 2) - 1
    gap = new[(A == 1) & (y == 1)].mean() - new[(A == 0) & (y == 1)].mean()
    assert shows(text(html, "cost"), f"{extra:.2%}", "more")
    ratios = (np.mean(s[A == 0] >= 0.5) / np.mean(s[A == 1] >= 0.5) for s in (new, old))
    rates = approved(new >= 0.5, A)
    assert shows(text(html, "cost"), f"{gap:.4f}", *rates, *(f"{r:.2f}" for r in ratios))
    assert shows(text(html, "cost"), *(f"{1 - y[s >= 0.5].mean():.1%}" for s in (new, old)))
    assert shows(text(html, "verdict"), "validation", "should hold")
    assert shows(text(html, "sure"), "1,500", "validation")
    assert "γ" not in text(html, "finding")
    assert figures(text(html, "alerts")) == [len(warnings_of(html))]
    # Both bases of the approval ratio are named.
    lines = re.findall(
        r'<th scope="row">(.*?)</tr>', html.split('id="ratios"')[1].split("</table>")[0]
    )
    bases = ("validation", new, A), ("fitted", result.model.predict_score(TRAIN[0]), TRAIN[1])
    for line, (rows, scores, groups) in zip(map(text, lines), bases, strict=True):
        rates = pd.Series(scores >= 0.5).groupby(groups.to_numpy()).mean()
        assert rows in line
        assert f"{figures(line)[3]:.2f}" == f"{rates.min() / rates.max():.2f}"


def test_validation_rows_need_no_data_and_overlap_is_warned_of(write, one_gamma):
    result = ff.solve_gamma_fair(*TRAIN, 0.005, gain="absolute")
    assert shows(text(write(result, validation=LATER), "sure"), "1,500", "validation")
    html = write(result, data=TRAIN, validation=TRAIN)
    assert any(shows(words, "1,500", "1,500", "training") for words in warnings_of(html).values())
    with pytest.raises(ff.InputError, match=r"validation.*groups.*1, 2.*0, 1"):
        write(result, validation=(LATER[0], LATER[1] + 1, LATER[2]))


def test_many_rows_are_tested_on_one_split_that_keeps_a_rare_group(write, monkeypatch):
    monkeypatch.setattr("fairfront.evaluation.reanalysis.MANY_ROWS", 8000)
    monkeypatch.setattr("fairfront.evaluation.reanalysis._WHOLE_CELL", 400)
    X, A, y, _ = ff.datasets.make_synthetic(40_000, 3)
    keep = (A == 1) | (np.arange(len(A)) < 1500)
    data = X[keep], A[keep], y[keep]
    result = ff.solve_gamma_fair(*data, 0.001, gain="absolute")
    html = write(result, data=data)
    assert figures(text(html, "sure"))[:2] == pytest.approx([4200] * 2, rel=0.1)
    rare = re.search(r"group 0 (\d+) (\S+) (\S+) to (\S+)", text(html, "means"))
    positives = (data[1] == 0) & (data[2] == 1)
    assert int(rare[1]) == pytest.approx(positives.sum() / 2, rel=0.2)
    share = float(re.search(r"([\d.]+)%", text(html, "who"))[1])
    assert share == pytest.approx(100 * data[2].mean(), abs=2)


def test_a_certain_mistake_leaves_the_cost_and_its_curve(write, one_gamma):
    result = ff.solve_gamma_fair(*TRAIN, 0.02, hypothesis="logistic", gain="absolute")
    X, A, y = LATER
    far = X.copy()
    far.iloc[np.flatnonzero(y == 0)[0]] = 1e6 * np.sign(result.model.coef)
    html = write(result, validation=(far, A, y))
    assert "undefined" not in text(html, "finding")
    # The one mistake is capped at odds of twice the number of rows.
    assert any(shows(words, 1, f"{2 * len(y):,}") for words in warnings_of(html).values())
    assert re.search(r'"held-line" points="\d', html)


def test_an_audit_labels_its_proposal_and_explains_not_shown(write):
    audit = ff.audit(TRAIN_CHANCE, *TRAIN, 0.9, threshold=0.5)
    assert audit.gamma_lower_bound > 0
    assert not audit.disqualified
    html = write(audit, data=TRAIN, validation=(LATER_CHANCE, *LATER))
    assert f"{audit.chosen} (proposed)" in text(html, "candidates")
    assert shows(text(html, "why-not"), len(audit.candidates), "real", "γ")
    assert float(re.search(r"every γ up to (\S+)\.", text(html))[1]) < audit.gamma_lower_bound
    new = audit.alternative.predict_score(LATER[0], scores=LATER_CHANCE)
    assert shows(text(html, "cost"), *approved(new >= 0.5, LATER[1]))
    assert "why-not" not in write(ff.audit(TRAIN_CHANCE, *TRAIN, 0))


def test_an_audit_of_validation_rows_says_so_and_checks_them(write):
    later = (LATER_CHANCE[:900], *(part[:900] for part in LATER))
    audit = ff.audit(
        300 + 500 * TRAIN_CHANCE,
        *TRAIN,
        0,
        calibrate=True,
        validation=(300 + 500 * later[0], *later[1:]),
    )
    html = write(audit, data=TRAIN)
    assert figures(text(html, "data")).count(1500) == figures(text(html, "sure")).count(900) == 1
    assert shows(text(html, "sure"), 900, "validation")
    with pytest.raises(ff.InputError, match=r"validation.*1,500.*900"):
        write(audit, validation=(LATER_CHANCE, *LATER))


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_comparison_sets_the_choice_beside_the_most_accurate(write, calibrate):
    fair = ff.solve_gamma_fair(*TRAIN, 0.005, gain="absolute").model
    scores, later = (
        {"old": chance, "new": fair.predict_score(rows[0])}
        for chance, rows in ((TRAIN_CHANCE, TRAIN), (LATER_CHANCE, LATER))
    )
    result = ff.compare(scores, *TRAIN[1:], 1e-4, gain="absolute", calibrate=calibrate)
    loss = result.to_frame()["loss"]
    html = write(result, data=(scores, *TRAIN[1:]))
    assert shows(text(html, "cost"), f"{loss['new'] / loss['old'] - 1:.2%}", "more")
    assert shows(text(html, "cost"), "“new”")
    assert shows(text(html, "verdict"), "'new'", "chosen")
    assert shows(text(write(result), "who"), "white = 0", "lower", "white = 1")
    html = write(result, validation=(later, *LATER[1:]), threshold=0.5)
    low, _ = approved(LATER_CHANCE >= 0.5, LATER[1])
    assert calibrate or shows(text(html, "who"), low)
    assert shows(text(html, "sure"), "1,500", "validation")
    with pytest.raises(ff.InputError, match=r"data.*'new'.*loss"):
        write(result, data=(scores | {"new": TRAIN_CHANCE}, *TRAIN[1:]))


@pytest.mark.parametrize("when", ["solved", "reported"])
def test_a_policy_is_judged_on_validation_rows(write, when):
    given = {"validation": LATER}
    asked = {"min_ratio": 0.9, "hypothesis": "logistic", "payoffs": (1, -2), "confidence": None}
    policy = ff.solve_policy(*TRAIN, **asked, **given if when == "solved" else {})
    html = write(policy, data=TRAIN, **given if when == "reported" else {})
    assert shows(text(html, "data"), "approval rate", "90%")
    assert shows(text(html, "proof"), "meets the target and the terms", f"{policy.upper_bound:.4g}")
    assert shows(text(html, "who"), "white = 0", "less", "white = 1")
    rates = approved(policy.decide(TRAIN[0]), TRAIN[1])
    assert shows(text(html, "cost"), f"{1 - policy.value / policy.baseline.value:.1%}", "less")
    assert shows(text(html, "cost"), *rates)
    low, high = sorted(pd.Series(policy.decide(LATER[0])).groupby(LATER[1].to_numpy()).mean())
    assert shows(text(html, "sure"), "1,500", "validation", f"{low / high:.3f}")
    assert ("miss" in text(html, "verdict")) == (low / high < 0.9)
    assert when == "solved" or policy.verdict.sentences[0] in text(write(policy), "verdict")
    with pytest.raises(ff.InputError, match=r"data.*900.*1,500"):
        write(policy, data=[part[:900] for part in TRAIN])


def test_a_policys_chart_measures_both_curves_against_one_payoff(write):
    asked = {"min_ratio": 0.9, "hypothesis": "logistic", "payoffs": (1, -2), "confidence": None}
    policy = ff.solve_policy(*TRAIN, **asked, validation=LATER)
    real = policy.to_frame()["validation_realised_value"]
    earned = np.mean(policy.decide(LATER[0]) * np.where(LATER[2], 1, -2))
    assert real.iloc[0] != pytest.approx(policy.baseline.value, rel=0.01)
    assert shows(text(write(policy)), f"{(real.iloc[0] - earned) / policy.baseline.value:.2%}")


def test_a_scorecard_shows_its_points_and_hides_rare_levels(write):
    X, A, y = TRAIN
    # One rare level, enough of them for a pool, and one that is part of a common one's name.
    towns = {
        "first": ["Aville"] + ["Big"] * 1499,
        "last": [f"{letter}ville" for letter in "QRSTUVWXYZ"] + ["Big"] * 1490,
        "part": ["Old", "Vast"] + ["Old | New", "Vast"] * 749,
    }
    X = X[["a"]].assign(**towns)
    result = ff.solve_gamma_fair(X, A, y, 0.02, hypothesis=ff.Scorecard(max_norm=None))
    html, table = write(result), result.model.points_table()
    table["before"] = result.baseline.model.points_table()["points"]
    shown = re.findall(
        '"row">(.*?)</th><td>(.*?)</td><td>(.*?)</td></tr>',
        html.split('id="points"')[1].split("</table>")[0],
    )
    for (label, *points), row in zip(shown, table.itertuples(), strict=True):
        assert [text(n) for n in points] == [f"{row.before:.1f}", f"{row.points:.1f}"]
        if row.bin.startswith("["):
            ends = [end for end in row.bin[1:-1].split(", ") if "inf" not in end]
            assert re.findall(r"-?[\d.]+", text(label)) == ends
    words = text(html, "points")
    assert [words.count(w) for w in ("“Big”", "“Old | New”", "rare or new")] == [2, 1, 1]
    assert not re.search("ville|“Old”|inf|<", words)


@pytest.mark.parametrize(("kind", "local"), [("linear", False), ("logistic", True)])
def test_a_partial_proof_names_its_cause(write, kind, local):
    start = 17 * 10**14 + (np.random.default_rng(0).random(len(y)) * 3e13).astype(np.int64)
    times = np.column_stack([start, start + (100 * BAYES).astype(np.int64)])
    result = ff.solve_gamma_fair(times, A, y, math.inf, hypothesis=kind)
    for words in (" ".join(str(result).split()), text(write(result), "proof")):
        assert "for part of the class only" in words
        assert ("local optim" in words) == local


def test_a_summary_names_the_column_of_a_group_coded_as_text():
    _, A, y = TRAIN
    words = " ".join(
        ff.compare({"old": TRAIN_CHANCE}, A.astype(str), y).describe(verbose=True).split()
    )
    about_gaps, about_eta = words.split("eta =")
    assert re.search(r"white = 0 lower[^.]*repaid = 1", about_gaps)
    assert shows(about_eta, f"white = {y.groupby(A).sum().idxmin()}", "repaid = 1")


def test_a_comparison_doubts_only_the_scores_that_it_sets_side_by_side(write):
    scores = {"old": TRAIN_CHANCE, "poor": TRAIN_CHANCE**3, "worse": TRAIN_CHANCE**4}
    html = write(ff.compare(scores, *TRAIN[1:], math.inf))
    assert any(re.search("'(poor|worse)'", words) for words in linked_warnings(html))
    assert "Caution" not in text(html, "sure")
    del scores["old"]
    assert "Caution" in text(write(ff.compare(scores, *TRAIN[1:])), "sure")


def test_a_policys_ratio_of_many_groups_is_not_given_as_that_of_two(write):
    X, A, y = TRAIN
    policy = ff.solve_policy(X, A + 2 * (X["c"] > 1), y, min_ratio=0.8, hypothesis="linear")
    assert shows(text(write(policy), "cost"), "least", f"{policy.ratio:.3f}")


def test_a_policys_page_names_the_two_groups_that_set_its_ratio(write):
    # The widest difference is between the reference and a group above it, which no limit covers.
    rng = np.random.default_rng(0)
    A = np.repeat(["above", "reference", "below"], 500)
    X = pd.DataFrame(rng.normal(size=(len(A), 2)), columns=["a", "b"])
    X["a"] += np.repeat([1.5, 0, -0.5], 500)
    y = rng.random(len(A)) < expit(2 * X["a"] + X["b"])
    groups = ff.Attributes({"town": A}, reference={"town": "reference"})
    policy = ff.solve_policy(X, groups, y, min_ratio=0.75, hypothesis="linear", confidence=None)
    before = policy.by_group["approval_rate_before"]["town"]
    low, high = before["below"], before["reference"]
    assert before["above"] - high > high - low
    wanted = "below", f"{low:.1%}", f"{high:.1%}", "reference", f"{low / high:.3f}"
    assert shows(text(write(policy), "who"), *wanted)


def test_a_policys_summary_leaves_its_directions_to_the_verbose_one():
    rng = np.random.default_rng(0)
    A = np.arange(3000) % 2
    X = pd.DataFrame(rng.normal(size=(len(A), 20)) + 0.1 * A[:, None]).add_prefix("a_long_name_")
    y = rng.random(len(A)) < expit(X.sum(axis=1) / 2)
    policy = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis="linear", confidence=None)
    assert len(policy.directions) == 20
    assert len(str(policy).splitlines()) <= 24
    assert "never loses" not in str(policy)
    assert shows(" ".join(policy.describe(verbose=True).split()), *map(repr, policy.directions))


def test_the_users_own_score_is_on_the_chart(write):
    X, A, y = TRAIN
    own = 0.9 * TRAIN_CHANCE
    result = ff.solve_gamma_fair(X.assign(pd=own), A, y, 0.01, hypothesis=ff.Around("pd"))
    html, gap = write(result), own[y == 1].groupby(A).mean().diff().iloc[1]
    extra = np.mean((own - y) ** 2) / result.baseline.loss - 1
    assert shows(text(html, "cost"), f"{gap:.4f}", f"{extra:.2%}", "more")
    assert re.search('<circle class="given" cx="[\\d.]+%"', html)


def test_decisions_are_compared_as_given(write):
    scores = {"lax": 1.0 * (TRAIN_CHANCE > 0.3), "strict": 1.0 * (TRAIN_CHANCE > 0.5)}
    html = write(ff.compare(scores, *TRAIN[1:]), data=(scores, *TRAIN[1:]))
    low, high = approved(scores["strict"], TRAIN[1])
    assert shows(text(html, "who"), low, high)


def test_a_learnt_proxy_is_disclosed_at_the_top(write, one_gamma):
    result = ff.solve_gamma_fair(*TRAIN, 0.01, hypothesis="boosted", gain="absolute")
    html = write(result, validation=LATER)
    (note,) = (note for note in result.notes if note.code == "group_proxy")
    assert f"{note.fields['auc']:.2f}" in text(html, "proxy")
    assert re.search('href="#proxy"', html.split('id="alerts"')[1].split("</p>")[0])
    assert "<code>--not-for-gap</code>" in html
    assert not figures(text(html, "coefficients"))
    assert not re.search(r"\bX\b|\w=\w|[a-z]_[a-z]", text(html))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X[:900], A[:900], y[:900])}, "data.*900.*1,200"),
        ({"data": (X * 1.01, A, y)}, "data.*loss"),
        ({"data": DATA, "pos_label": 0}, "labels"),
        ({"data": DATA, "sample_weight": 1 + y}, "weights"),
        ({"options": {"hypothesis": "logistic"}}, "hypothesis='logistic.*'linear"),
        ({"options": {"gamma": 1}}, "options.*'gamma'"),
        ({"data": X}, r"data=\(X, A, y\)"),
        ({"notes": [1]}, r"\bnotes\b"),
        ({"source": 1}, r"\bsource\b"),
        ({"validation": X}, r"validation.*\(X, A, y\)"),
    ],
)
def test_mismatches_are_refused(result, write, tmp_path, options, message):
    with pytest.raises(ff.InputError, match=message):
        write(result, **options)
    assert not list(tmp_path.iterdir())


def test_a_logistic_frontier_that_is_not_convex_is_recognised_as_its_own(
    write, monkeypatch, few_gammas
):
    monkeypatch.setattr("fairfront.evaluation.reanalysis.N_FOLDS", 1000)  # skips cross-validation
    problem = build("logistic/separable/0")
    data = (problem.X, problem.A, problem.y)
    result = ff.solve_gamma_fair(*data, 0, hypothesis="logistic")
    # A point lies far under another's tangent, as none can in a convex class.
    points = result.frontier.points
    tangents = [
        (p.loss + p.multiplier * (p.imbalance - q.imbalance), q) for p in points for q in points
    ]
    assert max(height - q.loss for height, q in tangents) > 0.01

    html = write(result, data=data)
    assert "held-gap" not in html
    assert "too small" in text(html, "sure")
    old, new = (p.model.predict_score(problem.X) for p in (result.baseline, result))
    (contrast,), _ = contrasts(problem.A, problem.y)
    assert shows(text(html, "who"), f"{abs(contrast @ old):.4f}")
    assert abs(contrast @ new) < 1e-6
    extra = log_loss(new, problem.y) / log_loss(old, problem.y) - 1
    assert shows(text(html, "cost"), f"{extra:.2%}", "more")


def test_limits_must_be_given_again_and_be_the_same(write, one_gamma):
    own, other = (ff.Linear(coef_bounds={"$x$": (low, None)}) for low in (0, 0.05))
    result = ff.solve_gamma_fair(*DATA, 0.05, hypothesis=own)
    with pytest.raises(ff.InputError, match=r"constrained.*options=.*hypothesis"):
        write(result, data=DATA)
    with pytest.raises(ff.InputError, match=r"frontier.*options=.*hypothesis"):
        write(result, data=DATA, options={"hypothesis": other})
    html = write(result, data=DATA, options={"hypothesis": own})
    assert "held-gap" in html
    assert "<li>$x$ &gt;= 0</li>" in html


def test_a_loaded_result_says_what_is_absent(result, write, tmp_path):
    ff.save(result, tmp_path / "result.json")
    html = write(ff.load(tmp_path / "result.json"))
    assert "without its data" in text(html, "sure")
    assert "held-gap" not in html
    assert not re.search("Limit|limit of|†|allows plus", text(html))


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
def test_a_loaded_result_states_its_limits(write, tmp_path, kind):
    family = kind(max_norm=3, coef_bounds={NAMES[0]: (None, 9)})
    frontier = ff.trace_frontier(*DATA, 3, hypothesis=family, gain="absolute")
    for limit, most, on in (("max_gap", 0.07, "gap"), ("max_loss_increase", 0.001, "rise in loss")):
        ff.save(frontier.select(**{limit: most}), tmp_path / "result.json")
        html = write(ff.load(tmp_path / "result.json"))
        assert shows(text(html, "frontier").split("γ =")[0], most, on)
        assert re.search(r"norm\D+3\b.*&lt;/script&gt;&lt;img src=x&gt; &lt;= 9</dd>", html)
        assert "stored points" in text(html, "warnings")
        assert not re.search("solve_gamma_fair|trace_frontier|hypothesis=", html)


def test_a_squeeze_that_fails_on_held_out_rows_is_plain(write, one_gamma):
    # One feature leaves only squeezing, and these rows are too few to show a gap.
    data = (BAYES[:150, None], A[:150], y[:150])
    result = ff.solve_gamma_fair(*data, 0.003, gain="absolute")
    html = write(result, data=data)
    held_out = ff.cross_validate(*data, [0.003], gain="absolute")
    (note,) = (note for note in held_out.decisions[0.003].notes if note.code == "squeezed")
    assert shows(text(html, "warnings"), f"{note.fields['correlation']:.3f}")
    assert shows(text(html, "who"), f"{abs(held_out.baseline.imbalance):.4f}")
    assert "no improvement is shown" in text(html, "verdict")


def test_the_approval_ratio_is_of_the_groups_shown(write):
    groups = A.astype(object)
    groups[np.flatnonzero(y)[BAYES[y == 1].argsort()[:6]]] = "tiny"
    audit = ff.audit(BAYES, X, groups, y, threshold=0.5)
    rest = groups != "tiny"
    shown = ff.evaluate(BAYES[rest], A[rest], y[rest], threshold=0.5).to_frame()
    html = write(audit)
    assert "{:.2f} {:.2f} to {:.2f}".format(*shown.loc["approval_ratio"]) in text(html, "ratios")
    assert "leaves out" in text(html.split('id="ratios"')[0].rsplit("<h3>", 1)[1])
    assert "tiny" not in text(html, "who")
    html = write(ff.audit(BAYES, X, groups, y, threshold=0.5, min_group_size=0))
    assert "tiny withheld withheld" in text(html, "means")
    assert "tiny withheld withheld 6" in text(html, "record").replace("“", "").replace("”", "")
    assert 'id="ratios"' not in write(ff.audit(BAYES, X, rest, y, min_group_size=0))


@pytest.mark.parametrize("use_group", [None, "interactions"])
def test_a_category_with_one_outcome_is_marked_and_listed_last(
    write, monkeypatch, one_gamma, use_group
):
    monkeypatch.setattr("fairfront.evaluation.reanalysis.N_FOLDS", 1000)  # skips cross-validation
    town = np.array(["a", "b"] * 600)
    town[np.flatnonzero(y == 0)[:40]] = "c"
    # A small unit makes a large coefficient too, and that is no fault.
    data = (pd.DataFrame({"town": town, "small": BAYES / 100}), A, y)
    family = ff.Logistic(use_group=use_group)
    result = ff.solve_gamma_fair(*data, 1, hypothesis=family, gain="absolute")
    html = write(result) if use_group else write(result, data=data)
    assert any("†" in words for words in warnings_of(html).values())
    names = [text(name) for name in re.findall('"row">(<bdi>(?:town|small).*?)</th>', html)]
    assert re.fullmatch("town=c.* †", names[-1])
    assert not any("†" in name for name in names if name.startswith("small"))


def test_tiny_cells_and_rare_levels_are_withheld(write, one_gamma):
    groups = A.astype(object)
    groups[np.flatnonzero(y)[:2]] = "tiny"
    table = X.assign(town=["Smallville"] + ["a", "b"] * 599 + ["a"])
    html = write(ff.solve_gamma_fair(table, groups, y, 0.05), data=(table, groups, y))
    assert "held-gap" in html
    assert "tiny" not in text(html, "who")
    assert text(html, "decision-table").lower().count("withheld") == 1
    assert "Smallville" not in html
    assert any("tiny" in words for words in warnings_of(html).values())
    assert not any(shows(words, "tiny", 2) for words in warnings_of(html).values())


@pytest.mark.parametrize(
    ("features", "gamma", "options"),
    [
        (X, 0, {"notion": "equalized_odds"}),
        (X, math.inf, {}),
        (X > 0, 0.05, {"hypothesis": ff.Tabular()}),
        (X * 0, 0.05, {}),
    ],
)
def test_edge_cases_are_drawn_inside_the_chart(
    write, monkeypatch, few_gammas, features, gamma, options
):
    monkeypatch.setattr("fairfront.evaluation.reanalysis.N_FOLDS", 2)
    html = write(ff.solve_gamma_fair(features, A, y, gamma, **options), data=(features, A, y))
    places = [float(value) for value in re.findall(r' c[xy]="([^"]+)%"', html)]
    assert places
    assert all(0 <= place <= 100 for place in places)
    assert "held-gap" in html


def test_commands_name_the_file_and_use_validation_rows(loans, run, tmp_path, one_gamma):
    first, later = loans[:900].copy(), loans[900:]
    first.loc[3, "sex"] = None
    first.to_csv("first.csv", index=False)
    later.to_csv("later.csv", index=False)
    flags = "first.csv --label repaid --positive yes --group sex --features income,debt,years "
    flags += "--class linear --drop-incomplete --validation later.csv --report page.html"
    found = run(f"solve {flags} --gamma 0.005 --gain absolute --out model.json --json").json
    html = (tmp_path / "page.html").read_text("utf-8")
    assert shows(text(html, "data"), 899, "first.csv", "sex", 1, "dropped")
    (dropped,) = (note for note in found["note_details"] if note["code"] == "dropped_rows")
    assert linked_warnings(html)[0] == warnings_of(html)["1"]
    assert figures(warnings_of(html)["1"]) == figures(dropped["text"])
    assert figures(text(html, "alerts")) == [len(warnings_of(html))]
    good = later[later["repaid"] == "yes"]
    scores = ff.load("model.json").model.predict_score(good)
    gap = abs(pd.Series(scores).groupby(good["sex"].to_numpy()).mean().diff().iloc[1])
    assert abs(found["validation"]["after"]["imbalance"]["value"]) == pytest.approx(gap)
    assert f"{gap:.4f}" in text(html, "cost")
    run(f"policy {flags} --min-ratio 0.9")
    assert shows(text((tmp_path / "page.html").read_text("utf-8"), "sure"), 600, "validation")
    run(f"audit {flags.replace('--class linear', '--score old')}")
    assert "column old" in text((tmp_path / "page.html").read_text("utf-8"))


def test_every_page_takes_known_and_estimated_attributes(write, one_gamma):
    rng = np.random.default_rng(0)
    p = np.where(NAMES[0] == A, rng.beta(4, 1, len(y)), rng.beta(1, 4, len(y)))
    race = ff.GroupProbabilities(np.column_stack([p, 1 - p]), ["b", "w"])
    sex = rng.choice(["F", "M", None], len(y))
    both = ff.Attributes({"sex": sex, "race": race}, reference={"race": "w"})
    models, data = {"full": BAYES, "flatter": BAYES / 2 + 0.25}, (X, both, y)
    for html in (
        write(ff.evaluate(BAYES, both, y, threshold=0.5)),
        write(ff.compare(models, both, y, 0.01), data=(models, both, y)),
        write(ff.audit(BAYES, *data), validation=(BAYES, *data)),
        write(ff.solve_gamma_fair(*data, 0.01), data=data),
    ):
        assert "unknown" in text(html, "decision-table")
        assert "unknown" not in text(html, "who") + text(html, "means")
        assert re.search("regression.*Weighting", text(html, "warnings"))


def agreeing(result, code, html):
    """Check a verdict's code, and that the summary and the page both give its sentences."""
    verdict = result.verdict
    assert json.loads(json.dumps(asdict(verdict)))["code"] == code
    summary = " ".join(result.describe(lambda option: "").split())
    for sentence in verdict.sentences:
        for part in getattr(sentence, "parts", [sentence]):
            if isinstance(part, str):
                assert part.strip() in summary
                assert part.strip() in text(html, "verdict")
    brief, full = (result.describe(verbose=verbose) for verbose in (False, True))
    assert len(brief.splitlines()) <= 30
    assert "Method" in full
    assert "Method" not in brief
    assert all(
        " ".join(note.worded().split())[:20] in " ".join(full.split()) for note in result.notes
    )
    return verdict.figures


@pytest.mark.parametrize(
    ("code", "data", "asked"),
    [
        ("closed", TRAIN, {"gamma": 0}),
        ("narrowed", TRAIN, {"max_gap": 0.03}),
        ("unchanged", TRAIN, {"gamma": 1}),
        ("no_gap", (TRAIN[0] * 0, *TRAIN[1:]), {"gamma": 0}),
    ],
)
def test_a_solution_has_one_verdict(write, code, data, asked):
    result, (X, A, y) = ff.solve_gamma_fair(*data, **asked), data
    found = agreeing(result, code, write(result))
    for when, model in ("before", result.baseline.model), ("after", result.model):
        means = pd.Series(model.predict_score(X))[y == 1].groupby(A).mean()
        assert found[f"gap_{when}"] == pytest.approx(means[1] - means[0], abs=1e-7)
    assert not result.index or f"{found['gap_before']:.4f}" in result.verdict.sentences[0]


@pytest.mark.parametrize("limit", [{"max_gap": 0.03}, {"max_loss_increase": 2e-4}, {"max_gap": 1}])
def test_the_folds_choose_by_the_same_limit_and_join_the_verdict(
    write, monkeypatch, one_gamma, limit
):
    splits, fold, (X, A, y) = [], Fitter.fold, TRAIN
    monkeypatch.setattr(Fitter, "fold", lambda f, split: splits.append(split) or fold(f, split))
    verdict = text(write(ff.solve_gamma_fair(*TRAIN, **limit), data=TRAIN), "verdict")
    scores = pd.Series(np.nan, y.index)
    for train, test in splits:
        model = ff.solve_gamma_fair(X[train], A[train], y[train], **limit).model
        scores[test] = model.predict_score(X[test])
    gap = scores[y == 1].groupby(A).mean().diff().iloc[1]
    assert figures(verdict.split("held-out")[1])[0] == pytest.approx(gap, abs=3e-4)


def test_a_class_that_cannot_move_has_no_fairer_model(write):
    fixed = ff.Linear(bounded=False, coef_bounds=dict.fromkeys("abc", (0.1, 0.1)))
    result = ff.solve_gamma_fair(*TRAIN, 0, hypothesis=fixed)
    agreeing(result, "no_fairer_model", write(result))


@pytest.mark.parametrize(("code", "lean"), [("reversed", -0.3), ("not_narrowed", -0.5)])
def test_a_tiny_group_sets_no_verdict_headline_or_chart(write, one_gamma, code, lean):
    # The correction that lifts the tiny group also moves the gap between the large ones.
    rng = np.random.default_rng(0)
    A = np.append(np.arange(4000) % 2, [2] * 12)
    lever = np.where(A == 2, -8.0, A - 0.5 + rng.normal(size=len(A)))
    other = rng.normal(size=len(A)) + lean * (A == 1)
    y = 1 * (rng.random(len(A)) < 0.5 + 0.05 * lever + 0.08 * (other - other.mean()))
    y[-12:] = [1, 0] * 6
    X = np.column_stack([lever, other])
    result = ff.solve_gamma_fair(X, A, y, max_gap=0.4 * ff.solve_gamma_fair(X, A, y, 1).imbalance)
    html = write(result, data=(X, A, y))
    found = agreeing(result, code, html)
    means = pd.Series(result.model.predict_score(X))[y == 1].groupby(A[y == 1]).mean()
    assert abs(found["gap_after"]) == pytest.approx(abs(means[1] - means[0]))
    assert f'data-figure="gap">{found["gap_after"]:.4f}' in html.replace("−", "-")
    assert "group 2" not in text(html, "finding")
    folds = ff.cross_validate(X, A, y, [result.gamma])
    held = folds.decisions[result.gamma].after.by_group["mean_score_positives"]
    assert shows(
        " ".join(str(folds).replace("-", "").split()), "gap", f"{abs(held[1] - held[0]):.4f}"
    )


@pytest.mark.parametrize(
    ("code", "gamma", "rows", "bias"),
    [
        ("disqualified_at_every_gamma", None, 1500, 1),
        ("disqualified", 1e-4, 1500, 0),
        ("too_costly", 0.9, 1500, 0),
        ("no_gap_shown", 0.01, 150, 0),
    ],
)
def test_an_audit_has_one_verdict(write, code, gamma, rows, bias):
    X, A, y = (part[:rows] for part in TRAIN)
    scores = expit(logit(TRAIN_CHANCE[:rows]) + bias * X["a"])
    result = ff.audit(scores, X, A, y, gamma, threshold=0.5)
    html = write(result)
    ratio = agreeing(result, code, html)["approval_ratio"]
    rates = (scores >= 0.5).groupby(A).mean()
    assert ratio == pytest.approx(rates.min() / rates.max())
    assert ("<code>fairfront policy</code>" in html) == (ratio < 0.8)


def test_an_audit_with_a_gap_but_no_correction(write):
    scores = 0.4 + 0.2 * TRAIN[1]
    result = ff.audit(scores, TRAIN[0][[]], *TRAIN[1:], 0.01, threshold=0.1)
    result = replace(
        result, gamma_lower_bound=0.0, before_after=None, alternative=None, chosen=None
    )
    agreeing(result, "no_correction", html := write(result))
    assert "fairfront policy" not in html


def test_a_cost_is_no_surer_than_its_interval(write):
    result, (_, _, y) = ff.solve_gamma_fair(*TRAIN, max_gap=0.058), LATER
    old, new = ((m.predict_score(LATER[0]) - y) ** 2 for m in (result.baseline.model, result.model))
    low, high = ((new - old).mean() + np.array([-1.96, 1.96]) * (new - old).sem()) / old.mean()
    assert low < 0 < high
    cost = text(write(result, validation=LATER), "cost")
    assert shows(cost, "uncertain", f"{-low:.2%}", "less", f"{high:.2%}", "more")


@pytest.mark.parametrize(
    ("code", "gamma", "best"),
    [("most_accurate_chosen", 1, "old"), ("fairer_chosen", 1e-4, "new"), ("ranked", None, "new")],
)
def test_a_comparison_has_one_verdict(write, code, gamma, best):
    scores = {"new": 0.1 + 0.8 * TRAIN_CHANCE, "old": TRAIN_CHANCE}
    result = ff.compare(scores, *TRAIN[1:], gamma)
    for html in (write(result), write(result, data=(scores, *TRAIN[1:]))):
        assert agreeing(result, code, html)["best"] == best
        assert ("new" in text(html, "verdict")) == ('id="cost"' in html) == (best == "new")
        assert f"1. {best}" in text(html, "models")
        assert "should hold" not in text(html, "finding")  # of the rows that made the choice


def test_where_every_model_is_disqualified_none_is_chosen(write):
    A, y = np.tile([0, 0, 1, 1], 50), np.tile([0, 1], 100)
    scores = {"up": 0.2 + 0.5 * y + 0.1 * A, "down": 0.3 + 0.5 * y - 0.1 * A}
    result = ff.compare(scores, A, y, 0.1)
    html = write(result, data=(scores, A, y))
    assert agreeing(result, "none_chosen", html)["best"] is None
    assert 'id="cost"' not in html
    assert "none is chosen" in linked_warnings(html)[0]


def test_a_page_has_one_approval_ratio_and_one_warning_on_tiny_groups(write, one_gamma):
    # These 40 people are enough for a ratio of their own, but have too few positives for a gap.
    X, A, y = TRAIN
    few = np.concatenate([y[y == k].index[X["a"][y == k].argsort()[:20]] for k in (0, 1)])
    groups = A.mask(A.index.isin(few), 2)
    result = ff.solve_gamma_fair(X, groups, y, 1)
    scores = result.model.predict_score(X)
    rates = pd.Series(scores >= 0.5).groupby(groups).mean()
    ratio = round(rates[[0, 1]].min() / rates[[0, 1]].max(), 2)
    assert abs(rates.min() / rates.max() - ratio) > 0.02
    evaluated = write(ff.evaluate(scores, groups, y, threshold=0.5))
    assert figures(text(evaluated, "ratios"))[0] == ratio
    assert shows(text(evaluated, "who"), f"{ratio:.2f}", 40, f"{rates.min() / rates.max():.2f}")
    html = write(result, data=(X, groups, y), threshold=0.5)
    assert figures(text(html, "ratios").split("fitted")[1])[0] == ratio
    assert sum("2" in re.findall(r"\d+", words) for words in warnings_of(html).values()) == 1


def test_a_page_about_decisions_has_no_cut_and_no_average_score(write):
    html = write(ff.evaluate(1 * (BAYES > 0.5), A))
    assert not re.search("Approving|Average score", text(html))
    assert "Average score" in text(write(ff.evaluate(BAYES, A, threshold=0.5)), "groups")


def test_a_page_gives_its_date_its_release_and_a_hash_of_its_data(write):
    def stamp(scores):
        return text(write(ff.evaluate(scores, A), data=(scores, A, None)), "stamp")

    assert shows(stamp(BAYES), ff.__version__)
    assert abs(date.fromisoformat(stamp(BAYES)[:10]) - date.today()).days <= 1
    assert stamp(BAYES) == stamp(BAYES.copy()) != stamp(BAYES[::-1])
    with pytest.raises(ff.InputError, match=r"900.*1,200"):
        write(ff.evaluate(BAYES, A), data=(BAYES[:900], A[:900], None))
