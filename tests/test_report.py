"""The report as a file, and as headless Chromium shows it."""

import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import fairfront as ff
from benchmarks.problems import build

NAMES = ["</script><img src=x>", "$x$", "=1+1"]
X, A, y, BAYES = ff.datasets.make_synthetic(1200, 3)
X, A = pd.DataFrame(X, columns=NAMES), np.array(NAMES)[A]
DATA = (X, A, y)


@pytest.fixture(scope="module")
def result():
    return ff.solve_gamma_fair(*DATA, 0.03, gain="absolute")


@pytest.fixture
def write(tmp_path):
    def html(result, **options):
        ff.write_report(result, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return html


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=program, args=flags)


def shown(page, name):
    return page.locator(f"[data-figure={name}]:visible").inner_text().replace("−", "-")


def test_slider_shows_the_librarys_figures_and_names_stay_text(browser, result, write, tmp_path):
    write(result, data=DATA, notes=NAMES)
    page, errors, requests = browser.new_page(viewport={"width": 360, "height": 700}), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert shown(page, "gap") == f"{result.imbalance:.4f}"
    assert shown(page, "loss") == f"{result.loss:.6g}"
    gammas = [float(p.get_attribute("data-gamma")[4:]) for p in page.locator("[data-gamma]").all()]
    table = ff.cross_validate(*DATA, gammas, gain="absolute").to_frame()
    for k, row in table.iterrows():
        page.locator("#gamma").fill(str(k))
        figures = [float(value) for value in shown(page, "held-gap").replace("to", "").split()]
        expected = [row.imbalance, row.imbalance_low, row.imbalance_high]
        assert figures == pytest.approx(expected, abs=5.1e-5)
        if row.gamma != result.gamma:
            assert float(shown(page, "gap")) == pytest.approx(row.imbalance_in_sample, abs=5.1e-5)
        assert page.locator(f"g[data-stop='{k}']").is_visible()
    for section in ("#warnings", "#coefficients"):
        assert all(name in page.inner_text(section) for name in NAMES)
    assert "goes from" in page.inner_text("#finding")
    assert "no improvement" not in page.inner_text("#finding")
    assert "withheld" not in page.inner_text("#decisions")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (errors, len(requests), page.locator("img").count()) == ([], 1, 0)
    page.emulate_media(media="print")
    assert shown(page, "gap") == f"{result.imbalance:.4f}"
    plain = browser.new_page(java_script_enabled=False)
    plain.goto(page.url)
    assert shown(plain, "gap") == f"{result.imbalance:.4f}"
    assert not plain.locator("#gamma").is_visible()


def test_an_audits_slider_shows_its_verdicts(browser, write, tmp_path):
    audit = ff.audit(BAYES * np.where(X[NAMES[0]] < 0.4, 0.75, 1), *DATA, 0.01)
    write(audit, data=DATA)
    page, seen = browser.new_page(), set()
    page.goto((tmp_path / "report.html").as_uri())
    for k, stop in enumerate(page.locator("[data-gamma]").all()):
        page.locator("#gamma").fill(str(k))
        below = float(stop.get_attribute("data-gamma")[4:]) < audit.gamma_lower_bound
        assert shown(page, "verdict") == ("Disqualified" if below else "Not shown")
        seen.add(below)
    assert True in seen
    assert not re.search(r"\bfair\b", page.inner_text("main"), re.IGNORECASE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X[:900], A[:900], y[:900])}, "900 rows"),
        ({"data": (X * 1.01, A, y)}, "model's loss"),
        ({"data": DATA, "pos_label": 0}, "labels"),
        ({"data": DATA, "sample_weight": 1 + y}, "weights"),
        ({"options": {"hypothesis": "logistic"}}, "this result has"),
        ({"options": {"gamma": 1}}, "Use only"),
        ({"data": X}, "three things"),
        ({"notes": [1]}, "strings"),
    ],
)
def test_mismatches_are_refused(result, write, tmp_path, options, message):
    with pytest.raises(ff.InputError, match=message):
        write(result, **options)
    assert not list(tmp_path.iterdir())


def test_a_logistic_frontier_that_is_not_convex_is_recognised_as_its_own(write, monkeypatch):
    monkeypatch.setattr("fairfront.report._reanalysis.N_FOLDS", 1000)  # skips cross-validation
    problem = build("logistic/separable/0")
    data = (problem.X, problem.A, problem.y)
    result = ff.solve_gamma_fair(*data, 0, hypothesis="logistic")
    assert "too small to cross-validate" in write(result, data=data)


def test_limits_must_be_given_again_and_be_the_same(write):
    own, other = (ff.Linear(coef_bounds={"$x$": (low, None)}) for low in (0, 0.05))
    result = ff.solve_gamma_fair(*DATA, 0.05, hypothesis=own)
    with pytest.raises(ff.InputError, match="does not keep"):
        write(result, data=DATA)
    with pytest.raises(ff.InputError, match="another frontier"):
        write(result, data=DATA, options={"hypothesis": other})
    html = write(result, data=DATA, options={"hypothesis": own})
    assert "held-gap" in html
    assert "<li>$x$ &gt;= 0</li>" in html


def test_a_loaded_result_says_what_is_absent(result, write, tmp_path):
    ff.save(result, tmp_path / "result.json")
    html = write(ff.load(tmp_path / "result.json"))
    assert "without its data" in html
    assert "held-gap" not in html
    assert not re.search("Limit|limit of|†|allows plus", html)


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
def test_a_loaded_result_states_its_limits(write, tmp_path, kind):
    family = kind(max_norm=3, coef_bounds={NAMES[0]: (None, 9)})
    frontier = ff.trace_frontier(*DATA, 3, hypothesis=family, gain="absolute")
    for limit, most, on in (("max_gap", 0.07, "gap"), ("max_loss_increase", 0.001, "extra error")):
        ff.save(frontier.select(**{limit: most}), tmp_path / "result.json")
        html = write(ff.load(tmp_path / "result.json"))
        assert f"Under a limit of {most} on the {on}, which implies γ" in html
        assert "norm of at most 3; &lt;/script&gt;&lt;img src=x&gt; &lt;= 9</dd>" in html
        assert "The stored points" in html
        assert not re.search("solve_gamma_fair|trace_frontier|hypothesis=", html)


def test_a_squeeze_that_fails_on_held_out_rows_is_plain(write, monkeypatch):
    monkeypatch.setattr("fairfront.report._reanalysis.slider_gammas", lambda result: [result.gamma])
    monkeypatch.setattr("fairfront.report._solution.slider_gammas", lambda result: [result.gamma])
    # One feature leaves only squeezing, and these rows are too few to show a gap.
    data = (BAYES[:150, None], A[:150], y[:150])
    result = ff.solve_gamma_fair(*data, 0.003, gain="absolute")
    html = write(result, data=data)
    assert f"In sample: The gap shrank ({result.baseline.imbalance:.4f}" in html
    before = ff.cross_validate(*data, [0.003], gain="absolute").baseline.imbalance
    assert re.search(f"goes from {before:.4f} to .*, so no improvement is shown there", html)


def test_the_approval_ratio_is_of_the_groups_shown(write):
    groups = A.astype(object)
    groups[np.flatnonzero(y)[BAYES[y == 1].argsort()[:6]]] = "tiny"
    audit = ff.audit(BAYES, X, groups, y, threshold=0.5)
    rest = groups != "tiny"
    shown = ff.evaluate(BAYES[rest], A[rest], y[rest], threshold=0.5).to_frame()
    ratio = "<b>{:.2f}</b> ({:.2f} to {:.2f})".format(*shown.loc["approval_ratio"])
    assert f"leaving out the withheld groups:\n{ratio}" in write(audit)
    assert "over the highest" not in write(ff.audit(BAYES, X, rest, y))


@pytest.mark.parametrize("use_group", [None, "interactions"])
def test_a_category_with_one_outcome_is_marked_and_listed_last(write, monkeypatch, use_group):
    monkeypatch.setattr("fairfront.report._reanalysis.N_FOLDS", 1000)  # skips cross-validation
    town = np.array(["a", "b"] * 600)
    town[np.flatnonzero(y == 0)[:40]] = "c"
    # A small unit makes a large coefficient too, and that is no fault.
    data = (pd.DataFrame({"town": town, "small": BAYES / 100}), A, y)
    family = ff.Logistic(use_group=use_group)
    result = ff.solve_gamma_fair(*data, 1, hypothesis=family, gain="absolute")
    html = write(result) if use_group else write(result, data=data)
    assert "yes-or-no feature(s) have a coefficient beyond" in html
    names = re.findall('<th scope="row">((?:town|small).*?)</th>', html)
    assert re.fullmatch("town=c.* †", names[-1])
    assert not any("†" in name for name in names if name.startswith("small"))


def test_tiny_cells_and_rare_levels_are_withheld(write):
    groups = A.astype(object)
    groups[np.flatnonzero(y)[:2]] = "tiny"
    table = X.assign(town=["Smallville"] + ["a", "b"] * 599 + ["a"])
    html = write(ff.solve_gamma_fair(table, groups, y, 0.05), data=(table, groups, y))
    assert "too small to cross-validate" in html
    assert html.count("Withheld: so few") == 1
    assert "Smallville" not in html


@pytest.mark.parametrize(
    ("features", "gamma", "options"),
    [
        (X, 0, {"notion": "equalized_odds"}),
        (X, math.inf, {}),
        (X > 0, 0.05, {"hypothesis": ff.Tabular()}),
        (X * 0, 0.05, {}),
    ],
)
def test_edge_cases_are_drawn_inside_the_chart(write, features, gamma, options):
    html = write(ff.solve_gamma_fair(features, A, y, gamma, **options), data=(features, A, y))
    places = [float(value) for value in re.findall(r' c[xy]="([^"]+)%"', html)]
    assert places
    assert all(0 <= place <= 100 for place in places)
    assert "held-gap" in html
