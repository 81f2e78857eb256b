"""`--report` in a real browser. It needs a release build, and Chromium on PATH or named by $CHROMIUM."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

CTMC = Path(__file__).resolve().parent.parent / "target/release/ctmc"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of a command on a phone's width, and checks what holds for every report."""

    def open_report(*arguments):
        path = tmp_path / "report.html"
        subprocess.run([CTMC, *arguments, "--report", path], check=True, cwd=tmp_path)
        page, requests, complaints = browser.new_page(viewport={"width": 400, "height": 800}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()] and not complaints
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert "peak memory" in page.inner_text("#resources")
        return page

    return open_report


def test_steady_state(report):
    page = report("solve", "example:repair", "-c", "lambda=1,mu=3")
    name, value, lower, upper = page.locator("#measures tbody tr").first.locator("td").all_inner_texts()
    assert name == "up" and float(value) == 0.75 and float(lower) <= 0.75 <= float(upper)
    down, up = (bar.bounding_box()["height"] for bar in page.locator("#marginals rect").all())
    assert up / down == pytest.approx(3, rel=0.01)
    assert page.locator("#likeliest td").first.inner_text() == "(working=true)"


def test_convergence(report):
    page = report("solve", "example:line", "--method", "gauss-seidel")
    assert page.locator("#convergence polyline").first.bounding_box()["height"] > 50


def test_a_transient_curve_rises(report):
    page = report("transient", "example:repair", "-t", "0:1:5", "-m", "down")
    heights = [mark.bounding_box()["y"] for mark in page.locator("#time circle").all()]
    assert len(heights) == 6 and heights == sorted(set(heights), reverse=True)


def test_an_experiment_has_curves_over_each_constant(report):
    page = report("solve", "example:queue", "-c", "agents=2:4,arrival=0.5:0.5:2", "-m", "full")
    assert [figure.locator("polyline").count() for figure in page.locator("#constants figure").all()] == [4, 3]
    assert page.locator("#measures tbody tr").count() == 12


def test_info_draws_the_matrix(report):
    blocks = report("info", "example:ring").locator("#matrix rect").all()
    assert [block.get_attribute("y") + block.get_attribute("x") for block in blocks] == ["01", "12", "23", "30"]


def test_names_stay_text(report, tmp_path):
    name = "<b id=marked>'&amp;</b></svg>"
    (tmp_path / "<i>.csv").write_text(f"from,to,rate\n{name},other,1\nother,{name},3\n")
    page = report("transient", "<i>.csv", "-t", "1,2", "-m", name)
    assert page.locator("#marked, i").count() == 0
    assert page.inner_text("#time figcaption") == page.locator("#likeliest td").first.inner_text() == name
    assert page.title().endswith("<i>.csv")
