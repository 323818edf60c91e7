"""The HTML report, opened from a file with no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

import neutrino_lab as lab
from tests.browser.jupyterlab import Picture
from tests.viz.launches import HOSTILE, hostile_trace

pytestmark = pytest.mark.browser


def test_a_report_zooms_and_switches_without_python(browser, tmp_path):
    lab.to_html(hostile_trace(), path := tmp_path / "report.html")
    page, requests, errors = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    page.locator("main nav").wait_for()

    dmat = Picture(page.locator(".neutrino-picture").nth(1))
    whole = dmat.state()
    assert whole["total"] == 4032
    dmat.zoom((0.4, 0.6), (0.4, 0.6))
    close = dmat.state(lambda state: state["colour_label"] != whole["colour_label"])
    assert np.ptp(close["x"]) < np.ptp(whole["x"]) / 4
    rows, columns = np.nonzero(ink := dmat.ink())
    assert np.abs(rows / ink.shape[0] - columns / ink.shape[1]).max() < 0.03

    page.locator(".neutrino-picture").nth(1).get_by_title("Reset").click()
    dmat.state(lambda state: state["colour_label"] == whole["colour_label"])
    dmat.zoom((0.4, 0.6), (0.4, 0.6))
    assert dmat.state(lambda state: state["colour_label"] == close["colour_label"])["total"] == 4032

    page.get_by_role("button", name="Global timer").click()
    dmat.state(lambda state: state["x_label"].startswith("Global timer"))
    page.get_by_role("button", name="Source").click()
    page.locator("tr", has_text=f"a = {HOSTILE}").click()
    expect(page.locator("tr.neutrino-chosen")).to_have_count(2)
    page.locator("code", has_text="tiny").click()
    page.get_by_role("button", name="Memory").click()
    dmat.state(lambda state: state["total"] == 32)
    assert (requests, errors) == ([path.as_uri()], [])
