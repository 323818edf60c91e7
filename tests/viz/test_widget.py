"""The live explorer, driven by the messages that a browser would send."""

import gc
import json
import weakref

import ipywidgets.widgets.widget
import numpy as np
import pytest
from bs4 import BeautifulSoup

import neutrino_lab as lab
from neutrino_lab.viz import contents, progress_bar
from neutrino_lab.viz.widget import ExplorerWidget
from tests.trace.synthetic import access, block_sched_launch, dmat_launch, tiled_launch
from tests.viz.launches import HOSTILE, A, diagonal, hostile_trace, training_step, transposed


class Browser:
    def __init__(self, trace, **options):
        self.widget = ExplorerWidget(lab.explore(trace, **options).navigator(), 0)
        self.replies, self.sections = [], {}
        self.widget.send = lambda content, buffers: self.replies.append((content, buffers))
        self.send("open", has_library=True, width=900)

    def send(self, kind, **message):
        self.widget._handle_custom_msg({"type": kind, "session": "s", **message}, [])
        self.sections |= {r["name"]: r for r, _ in self.replies if r["type"] == "section"}
        return self.replies[-1]

    def choose(self, **choices):
        self.send("choose", choices=choices, width=900)
        return self.page()

    def page(self, section="launch"):
        return BeautifulSoup(self.sections[section]["html"], "html.parser")

    def figure(self, index=0, section="launch"):
        return self.sections[section]["figures"][index]["id"]

    def zoom(self, x, y, index=0):
        window = {"x": x, "y": y, "zoom": [2, 2], "width": 600, "height": 300}
        return self.send("window", figure=self.figure(index), **window)

    def point(self, x, y, section="launch"):
        return self.send("point", figure=self.figure(0, section), x=x, y=y)[0]

    def ranges(self, axis="x_range"):
        roots = json.loads(self.sections["launch"]["document"])["roots"]
        return [root["attributes"][axis] for root in roots]


def test_a_zoom_sends_a_new_image_and_selects_its_records():
    browser = Browser(diagonal())
    reply, buffers = browser.zoom([990, 1250], [0, 1 << 20])
    assert np.frombuffer(buffers[0], np.uint8).sum() == 3
    assert not any(e.get("attr") in ("start", "end") for e in json.loads(reply["patch"])["events"])
    assert browser.widget.selection()["clock"].tolist() == [1000, 1100, 1200]


def test_an_access_names_its_element_and_leads_to_its_line_which_filters_the_dmat():
    browser = Browser(diagonal())
    browser.zoom([1190, 1210], [12 * 4096 - 40, 12 * 4096 + 40])
    assert "text" not in browser.point(1205, 12 * 4096 + 1)
    detail = browser.point(1200.5, 12 * 4096 + 1)
    assert detail["text"].splitlines() == [
        "x[12, 0] · 4 B load",
        "block 0 · warp 0 · lane 0 · SM 0",
        "tiled.py:2  ld.global.v4.f32",
        "a = load(A)",
    ]
    page = browser.choose(**detail["pick"])
    assert page.select_one("[aria-pressed=true]").get_text() == "Source"
    assert "4,000 of 4,032 lane accesses" in page.get_text()
    assert "32 of 4,032" in browser.choose(line="tiled.py:4", tab="Memory").get_text()


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({"kind": "store"}, "32 of 4,032"),
        ({"tensor": "x"}, "4,000 of 4,032"),
        ({"site": "2"}, "32 of 4,032"),
        ({"sm": " 1 - 9, 3"}, "32 of 4,032"),
        ({"block": "0", "page": "65536"}, "4,000 of 4,032"),
        ({"block": "2"}, "Blocks are numbers from 0 to 1, or ranges such as 0-3, not '2'."),
        ({"sm": "<b>"}, "not '<b>'"),
    ],
)
def test_filters(choices, expected):
    page = Browser(diagonal()).choose(**choices)
    assert expected in page.get_text()
    assert page.select(".neutrino-controls .neutrino-set")


def test_views_on_one_time_base_share_their_zoom():
    browser = Browser(transposed(["dmat", "block_sched"]))
    browser.choose(time="timer")
    browser.zoom([100, 300], [0, 4096])
    browser.choose(tab="Throughput")
    rate, progress = browser.ranges()
    assert (rate["attributes"]["start"], rate["attributes"]["end"]) == (100, 300)
    assert progress == {"id": rate["id"]}
    browser.choose(tab="Memory", time="cycles")
    assert browser.ranges()[0]["attributes"]["start"] < 0


def test_a_click_in_a_stream_chooses_that_launch_and_its_own_tabs():
    trace = training_step(2)
    trace.all_launches.append(block_sched_launch([[0]], [[70]], [[0]]))
    browser = Browser(trace)
    detail = browser.point(125, -2, "overview")
    assert detail["text"].splitlines() == [
        "embed",
        "8.0 µs with probe · trace[3]",
        "operator: aten::embed",
        "module: net.0",
        "ranges: step 1 / forward",
        "launched at: train.py:7 model(x)",
    ]
    assert browser.choose(**detail["pick"]).select_one("option[selected]")["value"] == "3"
    assert "fastest 70" in browser.choose(launch="6").get_text()


def test_a_baseline_opens_on_shared_axes_and_says_what_was_fixed():
    probes = ["smem_access", "block_sched"]
    browser = Browser(transposed(probes, pitch=33), baseline=transposed(probes))
    text = " ".join(browser.page().get_text(" ").split())
    assert browser.page().select_one("[aria-pressed=true]").get_text() == "Compare"
    assert "wavefronts 12,672 768 −93.9%" in text
    assert "No longer found: Shared memory is read with bank conflicts" in text
    for axis in ("x_range", "y_range"):
        before, after, *_ = browser.ranges(axis)
        assert after == {"id": before["id"]}


def test_names_and_source_stay_text_in_every_tab():
    browser = Browser(hostile_trace())
    pages = [browser.page("overview")]
    pages += [
        browser.choose(tab=tab.get_text()) for tab in browser.page().select(".neutrino-tabs *")
    ]
    assert len(pages) == 5
    for page in pages:
        assert HOSTILE in page.get_text()
        assert not page.find_all(["img", "script"])


def test_a_large_launch_shows_progress_and_leaves_its_findings_until_asked(monkeypatch):
    monkeypatch.setattr(contents, "MANY_EVENTS", 1000)
    monkeypatch.setattr(progress_bar, "_DELAY_S", 0)
    browser = Browser(tiled_launch(144, 8, 63))
    assert 0 < next(r["done"] for r, _ in browser.replies if r["type"] == "progress") < 1
    button = browser.page().find("button", string="Check them now")
    assert "Unchecked" in browser.choose(**json.loads(button["data-pick"])).get_text()


def test_missing_and_damaged_records_are_stated():
    launch = dmat_launch([[[access(0, A)]]], dropped=6)
    assert "Incomplete: 6 records dropped" in Browser(launch).page().get_text()
    launch.maps["dmat"].streams.cells[1:] = 0
    assert "damaged" in Browser(launch).page().select_one(".neutrino-remark").get_text()


def test_closing_frees_every_widget_and_the_launch_at_once():
    widgets_before = set(ipywidgets.widgets.widget._instances)
    trace, baseline = transposed(["dmat", "block_sched", "warp_timeline"]), diagonal()
    browser, alive = (
        Browser(trace, baseline=baseline),
        [weakref.ref(trace[0]), weakref.ref(baseline)],
    )
    transposed("block_sched")  # Takes its place as lab.last().
    gc.disable()
    try:
        for tab in ("Memory", "Blocks", "Warps", "Source"):
            browser.choose(tab=tab)
        browser.widget.close()
        del trace, baseline
        assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()
    assert set(ipywidgets.widgets.widget._instances) == widgets_before
