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
from tests.viz.stripes import assert_even

pytestmark = pytest.mark.browser

HOSTILE = "f<a & b>$x$ $$y$$</script><img src=x>"
# One lane reads page i at cycle 100 i: a diagonal. The second launch reads 32 floats.
DIAGONAL = f"""from tests.trace.synthetic import *
warp = [access(100 * i, MATRICES[0] + 4096 * i, mask=1) for i in range(4000)]
lab.Trace([
    dmat_launch([[warp]], kernel={HOSTILE!r}),
    dmat_launch([[[access(50, MATRICES[1])]]], kernel="tiny", duration_us=1.0),
    unprobed_launch("gemm", reason={HOSTILE!r}),
])"""
PROFILE = f"%%neutrino -p dmat -p block_sched\n{LAUNCH}"
OWN_PLOT = """import holoviews as hv
hv.extension("bokeh", inline=True)
hv.Curve([0, 1]).opts(color="red", line_width=20)"""
TABLES = f"%%neutrino -p inst_count\n{LAUNCH}\nclear[1, 32](x)"
STRIPES = "from tests.viz.stripes import striped_launch\nlab.Trace([striped_launch()])"
CELLS = [SETUP, INCREMENT, PROFILE, DIAGONAL, OWN_PLOT, TABLES, STRIPES]
MAGIC, TRACE, OWN, FIGURES, STRIPED = 2, 3, 4, 5, 6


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


def assert_diagonal(picture):
    rows, columns = np.nonzero(ink := picture.ink())
    assert np.abs(rows / ink.shape[0] - columns / ink.shape[1]).max() < 0.03
    assert len(set(columns)) > 0.95 * ink.shape[1]


def zoom_to_single_accesses(picture):
    for span in (400_000, 40_000):
        picture.zoom((0.45, 0.55), (0.45, 0.55))
        picture.state(lambda state, span=span: np.ptp(state["x"]) < span / 5)
    return picture.state(lambda state: state["total"] < 45)


def test_the_magic_draws_a_dmat_and_a_cdf_in_place_of_their_stills(started):
    dmat, cdf = started.picture(MAGIC, 0), started.picture(MAGIC, 1)
    assert dmat.state()["total"] == 200
    assert dmat.ink().any()
    assert cdf.state()["x_label"] == "Block time on the SM clock, steps (CPU executor)"
    ink = cdf.ink()
    # The curve rises through the full height, near the slowest block's time.
    assert ink[:, ink.shape[1] // 2 :].any(1).mean() > 0.9
    expect(started.cell(MAGIC).locator("img")).to_have_count(2)
    expect(started.cell(MAGIC).locator("img:visible")).to_have_count(0)
    assert started.page.evaluate("window.Bokeh") is None


def test_zooming_counts_again_down_to_single_accesses_and_spares_other_explorers(notebook):
    other, picture = notebook.picture(MAGIC).state(), notebook.picture(TRACE)
    whole = picture.state()
    assert whole["total"] == 4000
    assert_diagonal(picture)

    close = zoom_to_single_accesses(picture)
    assert close["colour_label"] != whole["colour_label"]
    assert close["total"] == pytest.approx(np.ptp(close["y"]), abs=2)
    marks = np.diff(picture.ink().any(0).astype(int), prepend=0) == 1
    assert marks.sum() == pytest.approx(close["total"], abs=2)
    assert notebook.picture(MAGIC).state()["x"] == other["x"]


def test_the_wheel_zooms_only_with_ctrl(notebook):
    picture, page = notebook.picture(TRACE), notebook.page
    whole = picture.state()["x"]
    picture.point_at(0.5, 0.5)
    page.mouse.wheel(0, -100)
    picture.point_at(0.5, 0.5)
    assert picture.state()["x"] == whole
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    page.keyboard.up("Control")
    picture.state(lambda state: state["total"] < 4000)


def test_hover_gives_the_real_address(notebook):
    picture = notebook.picture(TRACE)
    picture.point_at(0.5, 0.5)
    tooltip = notebook.page.locator(".bk-tooltip-row-value").first
    page = (int(tooltip.inner_text(), 16) - 0x7F00_0000_0000) / 4096
    assert page == pytest.approx(2000, abs=25)
    assert page.is_integer()


def test_the_time_base_and_the_launch_can_be_switched(notebook):
    picture, cell = notebook.picture(TRACE), notebook.cell(TRACE)
    cell.get_by_role("button", name="Global timer").click()
    state = picture.state(lambda state: state["x_label"].startswith("Global timer, µs"))
    assert state["x"] == pytest.approx([0, 200], abs=2.5)
    assert_diagonal(picture)

    cell.get_by_role("combobox").select_option(index=1)
    picture.state(lambda state: state["total"] == 32)
    expect(cell).to_contain_text("32 lane accesses")


def test_names_and_reasons_stay_text(notebook):
    notebook.picture(TRACE)
    overview = notebook.cell(TRACE).locator(".neutrino-overview")
    assert overview.inner_text().count(HOSTILE) == 2
    assert HOSTILE in notebook.cell(TRACE).locator("option").first.get_attribute("value")
    expect(notebook.cell(TRACE).locator("mjx-container, img[src=x]")).to_have_count(0)


def test_tables_follow_the_chooser_and_replace_their_stills(started):
    started.run(FIGURES)
    cell = started.cell(FIGURES)
    shown = cell.locator(".neutrino-figures:visible")
    expect(cell.locator(".neutrino-figures")).to_have_count(2)
    expect(shown).to_have_count(1)
    expect(shown).to_contain_text("int i = blockIdx.x")
    cell.get_by_role("combobox").select_option(index=1)
    expect(shown).to_contain_text("void clear(")


def test_even_stripes_are_drawn_without_bands(started):
    started.run(STRIPED)
    picture = started.picture(STRIPED)
    eventually(started.page, lambda: picture.ink().any())
    assert_even(picture.pixels())


def test_running_a_cell_again_frees_its_explorer(started):
    widgets = "__import__('ipywidgets').widgets.widget._instances.values()"
    count = f"[type(widget).__name__ for widget in {widgets}].count('Bridge')"
    counts = set()
    for _ in range(2):
        started.run(MAGIC)
        started.picture(MAGIC)
        counts.add(started.evaluate(count))
    assert len(counts) == 1


def test_stills_show_in_the_saved_notebook_when_it_is_untrusted(notebook, open_notebook):
    notebook.picture(TRACE)
    saved = notebook.save().cells
    assert max(len(str(cell)) for cell in saved) < 300_000
    png = base64.b64decode(saved[TRACE].outputs[-2].data["image/png"])
    assert np.ptp(np.asarray(Image.open(io.BytesIO(png)).convert("RGB")), axis=2).max() > 40

    for cell in saved:
        cell.metadata.pop("trusted", None)
    copy = open_notebook("copy", saved[MAGIC], saved[TRACE])
    expect(copy.cell(0).locator("img:visible")).to_have_count(2)
    expect(copy.cell(1).locator("img:visible")).to_have_count(1)
    assert copy.cell(1).locator(".neutrino-overview").inner_text().count(HOSTILE) == 2
    expect(copy.cell(0).locator("td:visible", has_text="x[i] += 1")).not_to_have_count(0)
    copy.page.close()


def test_pictures_come_alive_after_a_reload(notebook):
    notebook.picture(TRACE)
    notebook.save()
    notebook.open()
    assert notebook.picture(MAGIC).state()["total"] == 200
    assert_diagonal(notebook.picture(TRACE))
    zoom_to_single_accesses(notebook.picture(TRACE))


def test_pictures_follow_the_theme(notebook):
    picture = notebook.picture(TRACE)
    light = picture.state()["text_colour"]
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    picture.state(lambda state: "255, 255, 255" in state["text_colour"] != light)


def test_it_works_beside_the_users_own_holoviews(started):
    started.run(OWN, TRACE)
    zoom_to_single_accesses(started.picture(TRACE))
    own = started.cell(OWN).locator(".bk-Figure")

    def has_red():
        pixels = np.asarray(Image.open(io.BytesIO(own.screenshot())).convert("RGB"))
        return (pixels == (255, 0, 0)).all(2).any()

    eventually(started.page, has_red)
