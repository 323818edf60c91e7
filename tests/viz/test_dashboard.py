"""The widgets, driven by the messages that a browser would send."""

import gc
import io
import json
import weakref

import ipywidgets.widgets.widget
import numpy as np
import pytest
from PIL import Image

from neutrino_lab.analysis import page_accesses
from neutrino_lab.viz.bridge import Bridge
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.dashboard import Dashboard
from neutrino_lab.viz.dmat_view import DmatView
from neutrino_lab.viz.still import still_png
from tests.trace.synthetic import MATRICES, access, block_sched_launch, dmat_launch
from tests.viz.stripes import assert_even, striped_launch

A = MATRICES[0]


def exchange(bridge, **message):
    replies = []
    bridge.send = lambda content, buffers=(): replies.append((content, buffers))
    bridge._handle_custom_msg(message, [])
    return replies[0]


def image_total(bridge, session, x):
    window = {"x": x, "y": [0, 8], "width": 600, "height": 300}
    content, (image,) = exchange(bridge, type="window", session=session, **window)
    assert not any(
        e.get("attr") in ("start", "end") for e in json.loads(content["patch"])["events"]
    )
    return np.frombuffer(image).sum()


def two_accesses():
    return dmat_launch([[[access(10, A), access(5000, A + 128, mask=0b111)]]])


def dashboard_of(*launches):
    return Dashboard(list(enumerate(launches)), Contents(launches[0]))


def bridges_of(dashboard):
    return [child for child in dashboard.widget.children if isinstance(child, Bridge)]


def test_each_view_of_a_picture_zooms_on_its_own():
    (bridge,) = bridges_of(dashboard_of(two_accesses()))
    _, (library,) = exchange(bridge, type="open", session="a", has_library=False)
    assert b"Bokeh" in library
    assert not exchange(bridge, type="open", session="b", has_library=True)[1]
    assert image_total(bridge, "a", [0, 100]) == 32
    assert image_total(bridge, "b", [4900, 5001]) == 3
    assert exchange(bridge, type="window", session="forgotten")[0]["type"] == "changed"


def test_the_pictures_follow_the_chosen_launch():
    launches = [two_accesses(), block_sched_launch([[0]], [[70]], [[0]])]
    dashboard = dashboard_of(*launches)
    assert [view.caption for view in dashboard.contents.views] == [
        "35 lane accesses, in pages of 32 B"
    ]
    dashboard.chooser.value = 1
    assert [view.caption for view in dashboard.contents.views] == [
        "1 block: fastest 70, median 70, slowest 70 cycles"
    ]
    assert len(bridges_of(dashboard)) == 1


def test_a_picture_says_when_records_are_missing():
    view = DmatView(page_accesses(dmat_launch([[[access(0, A)]]], dropped=6)), "cycles")
    assert view.caption.endswith("Incomplete: 6 records dropped")


def test_damaged_records_get_a_message_in_place_of_their_picture():
    launch = two_accesses()
    launch.maps["dmat"].streams.cells[1:] = 0
    _, problem, _ = dashboard_of(launch).widget.children
    assert "damaged" in problem.value


def test_closing_frees_every_widget_and_the_launch():
    widgets_before = set(ipywidgets.widgets.widget._instances)
    launch = two_accesses()
    dashboard, alive = dashboard_of(launch), weakref.ref(launch)
    exchange(bridges_of(dashboard)[0], type="open", session="a", has_library=True)
    dashboard.close()
    del dashboard, launch
    gc.collect()
    assert alive() is None
    assert set(ipywidgets.widgets.widget._instances) == widgets_before


def test_a_still_draws_even_stripes_without_bands():
    png = still_png(DmatView(page_accesses(striped_launch()), "cycles"), "stripes")
    assert_even(np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))[40:436, 130:810])


@pytest.mark.parametrize("events", [0, 12_000])
def test_a_still_fits_the_notebook_even_when_it_is_noise(events):
    rng = np.random.default_rng(0)
    addresses = (A + rng.integers(0, 1120, (events, 32)) * 4096).tolist()
    launch = dmat_launch([[list(map(access, rng.integers(0, 16_000, events).tolist(), addresses))]])
    png = still_png(DmatView(page_accesses(launch), "cycles"), r"kernel $\notmath{$")
    assert Image.open(io.BytesIO(png)).size == (900, 480)
    assert len(png) * 4 / 3 < 220_000
