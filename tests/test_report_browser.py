"""Each kind of page as headless Chromium shows it and Firefox prints it, with awkward names."""

import base64
import itertools
import json
import re
import shutil
import socket
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import fairfront as ff

MARKUP, HEBREW, LONG = "</script><img src=x>", "נשים מהצפון 12", "Very_long_name_" * 9
_X, _A, _Y, CHANCE = ff.datasets.make_synthetic(1200, 3)
DATA = (
    pd.DataFrame(_X, columns=[MARKUP, "גיל", LONG]),
    pd.Series(np.array([HEBREW, MARKUP + LONG])[_A], name="مجموعة"),
    pd.Series(_Y, name=LONG),
)
SCORES = {MARKUP: CHANCE, LONG + HEBREW: 0.2 + 0.6 * CHANCE}
SCORES |= {f"close {k}": CHANCE + k / 60 * (0.5 - CHANCE) for k in range(1, 9)}
# The short words and numbers that are drawn on more than one line.
BROKEN = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = document.createRange(), broken = [];
  for (let node; (node = texts.nextNode()); ) {
    if (node.parentElement.closest(".long, code")) continue;
    for (const word of node.data.matchAll(/\\[[\\d.]+,\\s[\\d.]+\\]|[\\w.,%]+/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1 && word[0].length < 20) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="module")
def results():
    return {
        "solution": ff.solve_gamma_fair(*DATA, 0.03, gain="absolute"),
        "audit": ff.audit(CHANCE, *DATA, 0.01),
        "policy": ff.solve_policy(*DATA, min_ratio=0.9, hypothesis="logistic"),
        "comparison": ff.compare(SCORES, *DATA[1:], 0.01),
        "evaluation": ff.evaluate(CHANCE, *DATA[1:], threshold=0.5),
    }


@pytest.fixture(scope="module")
def address(browser, results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with pytest.MonkeyPatch.context() as patch:  # fewer stops, for speed
        patch.setattr("fairfront.evaluation.reanalysis.USUAL_GAMMAS", (1.0,))
        patch.setattr("fairfront.evaluation.reanalysis._BELOW_UNFAIRNESS", (0.03, 0.3, 0.7))
        patch.setattr("fairfront.report.policy._MOST_STOPS", 8)
        for kind, result in results.items():
            data = {"comparison": SCORES, "evaluation": CHANCE}.get(kind, DATA[0]), *DATA[1:]
            ff.write_report(result, folder / f"{kind}.html", data=data, source=LONG, notes=[MARKUP])
    return lambda kind: (folder / f"{kind}.html").as_uri()


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def shown(page, name):
    return page.locator(f"[data-figure={name}]:visible").inner_text().replace("−", "-")


def stops(page):
    return [stop.get_attribute("data-title") for stop in page.locator("[data-title]").all()]


@pytest.mark.parametrize("kind", ["solution", "audit", "policy", "comparison", "evaluation"])
def test_the_answers_fit_the_first_screen_and_names_stay_text(page, address, kind):
    errors, requests = [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address(kind))
    assert (errors, len(requests), page.locator("img").count()) == ([], 1, 0)
    assert MARKUP in page.inner_text("#warnings")
    assert MARKUP + LONG in page.inner_text("#record")
    assert len(set(stops(page))) == len(stops(page))
    for media, width, height in (("screen", 390, 844), ("screen", 1280, 720), ("print", 673, 1000)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": height})
        box = page.locator(".answers").bounding_box()
        assert box["y"] + box["height"] <= height
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(BROKEN) == []
        labels = [label.bounding_box() for label in page.locator("text.name").all()]
        for a, b in itertools.combinations(labels if kind != "policy" else [], 2):
            sides = ("x", "width"), ("y", "height")
            assert any(
                a[at] + a[size] <= b[at] + 3 or b[at] + b[size] <= a[at] + 3 for at, size in sides
            )
    # In one right-to-left run, "a = b" would be drawn as "b = a".
    isolated = re.sub("</?bdi>|[\u2068\u2069]", "|", page.inner_html("#who"))
    assert re.search(r"\|مجموعة\|(&nbsp;| )=(&nbsp;| )\|נשים", isolated)


def test_the_slider_shows_the_librarys_figures(browser, page, address, results):
    result = results["solution"]
    page.goto(address("solution"))
    assert shown(page, "gap") == f"{result.imbalance:.4f}"
    extra = 100 * (result.loss / result.baseline.loss - 1)
    assert float(shown(page, "cost").rstrip("%")) == pytest.approx(extra, abs=0.0051)
    gammas = [float(title[4:]) for title in stops(page)]
    track, tick = (page.locator(part).bounding_box() for part in ("#slider", "#own-tick path"))
    at = (tick["x"] + tick["width"] / 2 - track["x"]) / track["width"]
    assert round(at * (len(gammas) - 1)) == gammas.index(result.gamma)
    table, seen = ff.cross_validate(*DATA, gammas, gain="absolute").to_frame(), []
    page.locator("#slider").press("Home")
    for k, row in table.iterrows():
        figures = [float(value) for value in shown(page, "held-gap").replace("to", "").split()]
        expected = [row.imbalance, row.imbalance_low, row.imbalance_high]
        assert figures == pytest.approx(expected, abs=2.5e-4)  # each search is within 2·tol
        seen.append(float(shown(page, "gap")))
        assert seen[-1] == pytest.approx(row.imbalance_in_sample, abs=2.5e-4)
        assert page.locator(f"g[data-stop='{k}']").is_visible()
        page.locator("#slider").press("ArrowRight")
    assert len(set(seen)) == len(seen) == len(gammas) >= 5
    page.emulate_media(media="print")
    assert shown(page, "gap") == f"{result.imbalance:.4f}"
    with browser.new_page(java_script_enabled=False) as plain:
        plain.goto(page.url)
        assert shown(plain, "gap") == f"{result.imbalance:.4f}"
        assert not plain.locator("#slider").is_visible()


def test_an_audits_slider_agrees_with_its_text(page, address, results):
    page.goto(address("audit"))
    reach = re.search(r"scores at every γ(?: up to (\S+))?\.", page.inner_text(".panel"))
    most, seen = float(reach[1] or "inf"), set()
    assert most <= results["audit"].gamma_lower_bound
    for k, title in enumerate(stops(page)):
        page.locator("#slider").fill(str(k))
        seen.add(below := float(title[4:]) <= most)
        assert shown(page, "verdict") == ("Disqualified" if below else "Not shown")
    assert seen == {True, False}
    assert not re.search(r"\bfair\b", page.inner_text("main"), re.IGNORECASE)


def test_a_policys_slider_walks_its_path(page, address, results):
    policy, path = results["policy"], results["policy"].to_frame()
    page.goto(address("policy"))
    assert shown(page, "ratio") == f"{policy.ratio:.3f}"
    lost = path["value_lost"] / policy.baseline.value
    rules = list(zip(path["ratio"].round(3), 100 * lost, strict=True))
    ratios = []
    for k in range(len(stops(page))):
        page.locator("#slider").fill(str(k))
        ratios.append(float(shown(page, "ratio")))
        cost = float(shown(page, "cost").rstrip("%"))
        assert any(rule == pytest.approx((ratios[-1], cost), abs=0.0051) for rule in rules)
    assert ratios == sorted(set(ratios))
    assert ratios[0] < 0.9 < ratios[-1]


@pytest.fixture
def firefox(tmp_path):
    """A function that sends one command of Marionette, Firefox's own protocol, to a new Firefox."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH")
    settings = 'user_pref("marionette.port", 0); user_pref("network.dns.disabled", true);'
    (tmp_path / "user.js").write_text(settings)
    line = [program, "--headless", "--marionette", "--no-remote", "--profile", str(tmp_path)]
    port, deadline = tmp_path / "MarionetteActivePort", time.monotonic() + 60
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not (port.exists() and port.read_text()) and time.monotonic() < deadline:
                time.sleep(0.1)
            address = "127.0.0.1", int(port.read_text())
            with socket.create_connection(address, 60) as link, link.makefile("rb") as replies:

                def reply():
                    size = b"".join(iter(lambda: replies.read(1) or b":", b":"))
                    return json.loads(replies.read(int(size)))

                def send(command, **options):
                    message = json.dumps([0, 1, f"WebDriver:{command}", options])
                    link.sendall(f"{len(message)}:{message}".encode())
                    *_, error, result = reply()
                    assert error is None
                    return result

                reply()
                send("NewSession")
                yield send
        finally:
            process.terminate()


def test_firefox_prints_closed_sections_and_the_reports_own_stop(firefox, results, tmp_path):
    ff.write_report(results["solution"], tmp_path / "page.html")

    def printed(script):
        """The size of the PDF after running this script, which says how much is on the paper."""
        firefox("Navigate", url=(tmp_path / "page.html").as_uri())
        firefox("ExecuteScript", script=script, args=[])
        return len(base64.b64decode(firefox("Print")["value"]))

    every = "for (const part of document.querySelectorAll('details'))"
    slid = "const s = document.getElementById('slider'); s.value = 0;"
    slid += "s.dispatchEvent(new Event('input'));"
    whole = printed(f"{every} part.open = true;")
    assert printed(slid) == pytest.approx(whole, abs=20)
    assert printed(f"{every} part.remove();") < whole - 200
