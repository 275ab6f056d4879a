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
    monkeypatch.setattr("fairfront.report._study.N_FOLDS", 1000)  # no time for cross-validation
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
    assert "held-gap" in write(result, data=DATA, options={"hypothesis": own})


def test_a_loaded_result_says_what_is_absent(result, write, tmp_path):
    ff.save(result, tmp_path / "result.json")
    html = write(ff.load(tmp_path / "result.json"))
    assert "without its data" in html
    assert "held-gap" not in html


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
