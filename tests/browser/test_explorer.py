"""The explorer in JupyterLab. The tests share one kernel, as starting it takes most of the time."""

import base64
import io

import numpy as np
import pytest
from nbformat.v4 import new_code_cell
from PIL import Image
from playwright.sync_api import expect

from tests.browser.jupyterlab import eventually
from tests.magics.cells import INCREMENT, LAUNCH, SETUP
from tests.viz.launches import HOSTILE
from tests.viz.stripes import assert_even

pytestmark = pytest.mark.browser

OWN_PLOT = """import holoviews as hv
hv.extension("bokeh", inline=True)
hv.Curve([0, 1]).opts(color="red", line_width=20)"""
CELLS = [
    SETUP + "from tests.viz.launches import *\nfrom tests.viz.stripes import striped_launch",
    INCREMENT,
    f"%%neutrino -p dmat -p block_sched --baseline trace -o trace\n{LAUNCH}",
    "hostile_trace()",
    OWN_PLOT,
    "transposed(['warp_timeline', 'smem_access'])",
    "lab.explore(striped_launch())",
]
MAGIC, TRACE, OWN, WARPS, STRIPED = range(2, 7)
#: In the hostile trace, the streams come first.
STREAMS, DMAT = 0, 1


@pytest.fixture(scope="module")
def started(open_notebook):
    notebook = open_notebook("explorer", *map(new_code_cell, CELLS))
    notebook.run(0, 1, MAGIC)
    return notebook


@pytest.fixture
def notebook(started):
    """With the diagonal freshly displayed."""
    started.run(TRACE)
    return started


def press(notebook, cell, name):
    notebook.explorer(cell).get_by_role("button", name=name, exact=True).click()


def assert_diagonal(picture):
    rows, columns = np.nonzero(ink := picture.ink())
    assert np.abs(rows / ink.shape[0] - columns / ink.shape[1]).max() < 0.03
    assert len(set(columns)) > 0.95 * ink.shape[1]


def zoom_to_single_accesses(picture):
    for span in (400_000, 40_000):
        picture.zoom((0.45, 0.55), (0.45, 0.55))
        picture.state(lambda state, span=span: np.ptp(state["x"]) < span / 5)
    return picture.state(lambda state: state["total"] < 45)


def test_the_magic_draws_its_views_in_place_of_their_stills(started):
    dmat = started.picture(MAGIC)
    assert dmat.state()["total"] == 200
    assert dmat.ink().any()
    assert "x[0]" in dmat.state()["y_labels"]
    expect(started.cell(MAGIC).locator("img")).to_have_count(2)
    expect(started.cell(MAGIC).locator("img:visible")).to_have_count(0)
    expect(started.cell(MAGIC).locator(".neutrino-overview:visible")).to_have_count(1)

    press(started, MAGIC, "Blocks")
    cdf, sms = started.picture(MAGIC, 0), started.picture(MAGIC, 1)
    assert cdf.state()["x_label"] == "Block time on the SM clock, steps (CPU executor)"
    ink = cdf.ink()
    # The curve rises through the full height, near the slowest block's time.
    assert ink[:, ink.shape[1] // 2 :].any(1).mean() > 0.9
    assert sms.ink().any()
    press(started, MAGIC, "Memory")
    assert started.page.evaluate("window.Bokeh") is None


def test_zooming_counts_again_down_to_single_accesses_and_spares_other_explorers(notebook):
    other, picture = notebook.picture(MAGIC).state(), notebook.picture(TRACE, DMAT)
    whole = picture.state()
    assert whole["total"] == 4032
    assert_diagonal(picture)

    close = zoom_to_single_accesses(picture)
    assert close["colour_label"] != whole["colour_label"]
    assert close["total"] == pytest.approx(np.ptp(close["y"]) / 4096, abs=2)
    marks = np.diff(picture.ink().any(0).astype(int), prepend=0) == 1
    assert marks.sum() == pytest.approx(close["total"], abs=2)
    assert int(notebook.evaluate("len(lab.viz.selection())")) == pytest.approx(marks.sum(), abs=1)
    assert notebook.picture(MAGIC).state()["x"] == other["x"]


def test_the_wheel_zooms_only_with_ctrl(notebook):
    picture, page = notebook.picture(TRACE, DMAT), notebook.page
    whole = picture.state()["x"]
    picture.point_at(0.5, 0.5)
    page.mouse.wheel(0, -100)
    picture.point_at(0.5, 0.5)
    assert picture.state()["x"] == whole
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    page.keyboard.up("Control")
    picture.state(lambda state: state["total"] < 4000)


def test_hover_names_an_access_and_a_click_lands_on_its_line(notebook):
    picture = notebook.picture(TRACE, DMAT)
    close = zoom_to_single_accesses(picture)
    (left, right), (low, high) = close["x"], close["y"]
    row = round((left + right) / 200)
    place = (100 * row + 4 - left) / (right - left), (4096 * row + 300 - low) / (high - low)
    expect(picture.tip(*place)).to_contain_text(f"{HOSTILE}[{row}, 0] · 4 B load")
    expect(picture.tip(*place)).to_contain_text("block 0 · warp 0 · lane 0")

    picture.click(*place)
    chosen = notebook.cell(TRACE).locator(".neutrino-listing .neutrino-chosen:visible code")
    expect(chosen).to_have_text([f"a = {HOSTILE}", "ld.global.v4.f32"])
    assert notebook.picture(TRACE, DMAT).state()["x"] == [left, right]
    expect(notebook.cell(TRACE).locator("mjx-container, img[src=x]")).to_have_count(0)


def test_filters_and_source_lines_narrow_the_dmat(notebook):
    explorer, picture = notebook.explorer(TRACE), notebook.picture(TRACE, DMAT)
    explorer.get_by_label("Kind").select_option("store")
    picture.state(lambda state: state["total"] == 32)
    explorer.get_by_label("Kind").select_option("")
    picture.state(lambda state: state["total"] == 4032)
    explorer.get_by_label("SMs").press_sequentially("0-3\n")
    picture.state(lambda state: state["total"] == 4000)
    explorer.get_by_label("SMs").fill("")
    explorer.get_by_label("SMs").press("Enter")
    picture.state(lambda state: state["total"] == 4032)

    press(notebook, TRACE, "Source")
    explorer.locator("tr", has_text="store(C").click()
    picture.state(lambda state: state["total"] == 32)


def test_the_time_base_and_the_launch_can_be_switched_and_kernels_sorted(notebook):
    picture, explorer = notebook.picture(TRACE, DMAT), notebook.explorer(TRACE)
    press(notebook, TRACE, "Global timer")
    state = picture.state(lambda state: state["x_label"].startswith("Global timer, µs"))
    assert state["x"] == pytest.approx([0, 200], abs=2.5)
    assert_diagonal(picture)

    names = explorer.locator(".neutrino-overview code")
    expect(names).to_have_text([HOSTILE, "tiny", "gemm"])
    explorer.get_by_role("columnheader", name="Kernel").click()
    expect(names).to_have_text([HOSTILE, "gemm", "tiny"])
    names.last.click()
    picture.state(lambda state: state["total"] == 32)
    expect(notebook.picture(TRACE, STREAMS).tip(0.3, 0.3)).to_contain_text(f"module: {HOSTILE}")
    notebook.picture(TRACE, STREAMS).click(0.3, 0.3)
    picture.state(lambda state: state["total"] == 4032)


def test_the_warp_timeline_has_regions_and_a_finding_leads_to_its_line(started):
    started.run(WARPS)
    press(started, WARPS, "Warps")
    picture = started.picture(WARPS)
    assert picture.state()["legend"] == ["load", "barrier"]
    ink = picture.ink()
    column = ink.sum(0).argmax()
    assert (np.diff(ink[:, column].astype(int), prepend=0) == 1).sum() == 4
    started.explorer(WARPS).get_by_text("source", exact=True).click()
    expect(started.explorer(WARPS).locator("tr.neutrino-chosen").first).to_contain_text("out[")


def test_even_stripes_are_drawn_without_bands(started):
    started.run(STRIPED)
    picture = started.picture(STRIPED)
    eventually(started.page, lambda: picture.ink().any())
    assert_even(picture.pixels())


def test_running_a_cell_again_compares_with_the_last_run_and_frees_the_one_before(started):
    started.evaluate("(first := __import__('weakref').ref(trace[0])) and None")
    widgets = "len(__import__('ipywidgets').widgets.widget._instances)"
    counts = {started.evaluate(widgets)}
    for _ in range(2):
        started.run(MAGIC)
        before, after = started.picture(MAGIC, 0), started.picture(MAGIC, 1)
        counts.add(started.evaluate(widgets))
    assert (len(counts), started.evaluate("first() is None")) == (1, "True")

    whole = after.state()
    before.zoom((0.05, 0.95), (0.3, 0.6))
    zoomed = after.state(lambda state: 0 < state["total"] < whole["total"])
    assert zoomed["y"] == before.state()["y"] != whole["y"]


def test_stills_show_in_the_saved_notebook_when_it_is_untrusted(notebook, open_notebook):
    notebook.picture(TRACE)
    saved = notebook.save().cells
    assert max(len(str(cell)) for cell in saved) < 300_000
    png = base64.b64decode(saved[TRACE].outputs[1].data["image/png"])
    assert np.ptp(np.asarray(Image.open(io.BytesIO(png)).convert("RGB")), axis=2).max() > 40

    saved[TRACE].metadata.pop("trusted", None)
    copy = open_notebook("copy", saved[TRACE])
    expect(copy.cell(0).locator("img:visible")).to_have_count(1)
    assert copy.cell(0).locator(".neutrino-overview").inner_text().count(HOSTILE) == 4
    copy.page.close()


def test_it_comes_back_as_it_was_after_a_reload(notebook):
    close = zoom_to_single_accesses(notebook.picture(TRACE, DMAT))
    notebook.save()
    notebook.open()
    again = notebook.picture(TRACE, DMAT).state()
    assert (again["x"], again["y"]) == (close["x"], close["y"])
    notebook.picture(TRACE, DMAT).zoom((0.4, 0.6), (0.4, 0.6))
    notebook.picture(TRACE, DMAT).state(lambda state: 0 < state["total"] < 12)


def test_pictures_follow_the_theme(notebook):
    picture = notebook.picture(TRACE, DMAT)
    assert picture.pixels()[20, 20].min() > 240
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    picture.state(lambda state: "255, 255, 255" in state["text_colour"])
    eventually(notebook.page, lambda: picture.pixels()[20, 20].max() < 40)


def test_it_works_beside_the_users_own_holoviews(started):
    started.run(OWN, TRACE)
    zoom_to_single_accesses(started.picture(TRACE, DMAT))
    own = started.cell(OWN).locator(".bk-Figure")

    def has_red():
        pixels = np.asarray(Image.open(io.BytesIO(own.screenshot())).convert("RGB"))
        return (pixels == (255, 0, 0)).all(2).any()

    eventually(started.page, has_red)
