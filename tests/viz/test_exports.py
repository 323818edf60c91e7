"""Stills, PNG, HTML and Perfetto."""

import base64
import gzip
import io
import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import neutrino_lab as lab
from neutrino_lab.viz import explorer, report
from tests.trace.synthetic import access, dmat_launch, launch_of
from tests.viz.launches import HOSTILE, A, diagonal, hostile_trace, training_step, transposed
from tests.viz.stripes import assert_even, striped_launch


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def stills_of(trace):
    return list(explorer._stills(lab.explore(trace).navigator()))


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    addresses = (A + rng.integers(0, 1120, (6000, 32)) * 4096).tolist()
    events = list(map(access, rng.integers(0, 16_000, 6000).tolist(), addresses))
    return dmat_launch([[events]], kernel=r"kernel $\notmath{$")


def test_a_still_draws_even_stripes_without_bands():
    assert_even(pixels_of(stills_of(striped_launch())[1]["image/png"])[40:426, 130:810])


def test_the_stills_of_a_cell_fit_the_notebook_even_when_they_are_noise(noise):
    records = noise.maps["dmat"]
    twins = (
        type(records)(
            replace(records.layout, schema=replace(records.schema, name=name)),
            (1, 1),
            records.streams.load,
        )
        for name in ("first", "second", "third")
    )
    stills = stills_of(launch_of(*twins, kernel=noise.kernel))
    assert pixels_of(stills[1]["image/png"]).shape == (470, 900, 3)
    saved = json.dumps(stills, default=lambda png: base64.b64encode(png).decode())
    assert len(saved) < 250_000


def test_a_png_shows_the_plot_as_it_is_zoomed(tmp_path):
    plot = lab.viz.dmat(diagonal(HOSTILE))
    plot.event(x_range=(950, 1450), y_range=(9.5 * 4096, 14.5 * 4096))
    lab.viz.to_png(plot, tmp_path / "dmat.png")
    pixels = pixels_of((tmp_path / "dmat.png").read_bytes())
    columns = (np.ptp(pixels[:, :1620], axis=2) > 40).any(0)
    assert (pixels.shape[1], (np.diff(columns.astype(int)) == 1).sum()) == (1800, 5)
    with pytest.raises(lab.TraceError, match=r"as lab\.viz returned it"):
        lab.viz.to_png(diagonal(), tmp_path / "dmat.png")


def written(trace, tmp_path, **options):
    """The page, and all its text with that of its figures."""
    lab.to_html(trace, tmp_path / "report.html", **options)
    page = BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")
    figures = (gzip.decompress(base64.b64decode(a["data-figures"])) for a in page("article"))
    return page, page.get_text() + str(page) + b"".join(figures).decode()


def test_a_report_has_findings_and_source_unless_the_source_is_left_out(tmp_path):
    trace = transposed(["smem_access", "warp_timeline"])
    code = ["tile[threadIdx.x]", "ld.param.u64", "(source, result, 64, 3)"]
    _, text = written(trace, tmp_path)
    assert all(part in text for part in ["32× the wavefronts", "4× the resolution", *code])
    _, text = written(trace, tmp_path, source=False)
    assert "32× the wavefronts" in text
    assert not any(part in text for part in code)


def test_names_stay_text_in_a_report(tmp_path):
    page, _ = written(hostile_trace(), tmp_path)
    assert (len(page("script")), len(page("img"))) == (2, 0)
    assert page.title.get_text().startswith(HOSTILE)
    assert HOSTILE in page.find("article", attrs={"data-tab": "Source"}).get_text()


def test_a_report_keeps_to_its_size_and_says_what_it_left_out(tmp_path, monkeypatch, noise):
    monkeypatch.setattr(report, "_MOST_BYTES", 1_100_000)
    launches = [
        lab.Launch(replace(noise.info, kernel=f"k{n}"), noise.code, noise.maps) for n in range(4)
    ]
    page, text = written(lab.Trace(launches), tmp_path)
    shown = len(page.select("tbody[data-pick]"))
    assert (tmp_path / "report.html").stat().st_size < 1_100_000
    assert 0 < shown < 4
    assert f"no views of {4 - shown} other kernel" in text


def test_the_report_of_an_empty_trace_says_why(tmp_path):
    assert "No kernel was launched." in written(lab.Trace(), tmp_path)[1]


def tracks_of(trace, tmp_path, **options):
    """Slices by the names of their process and thread. No two of a thread may overlap."""
    lab.to_perfetto(trace, tmp_path / "trace.json", **options)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {
        (e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["name"].endswith("_name")
    }
    tracks, ends = defaultdict(list), defaultdict(float)
    for each in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], e["dur"])):
        assert each["ts"] >= ends[each["tid"]] - 1e-9
        ends[each["tid"]] = each["ts"] + each["dur"]
        tracks[names[each["pid"], None], names[each["pid"], each["tid"]]].append(each)
    return tracks


def test_perfetto_has_each_stream_with_its_context_and_our_gaps(tmp_path):
    tracks = {name: slices for (_, name), slices in tracks_of(training_step(), tmp_path).items()}
    assert {
        name: [(s["name"], s["ts"], s["dur"]) for s in each] for name, each in tracks.items()
    } == {
        "stream 9": [("Memcpy HtoD", 0, 20)],
        "stream 7": [
            ("embed", 22, 8),
            ("attention", 40, 25),
            ("Memset", 66, 2),
            ("gemm_0", 70, 18),
        ],
        "stream 7 ranges": [("forward", 22, 43), ("step 0", 22, 66), ("backward", 70, 18)],
        "stream 7 held up by the profiler": [
            ("Held up by the profiler", 20.5, 1.5),
            ("Held up by the profiler", 30, 10),
        ],
    }
    context = {"operator": "aten::embed", "module": "net.0", "ranges": "step 0 / forward"}
    assert tracks["stream 7"][0]["args"].items() >= context.items()
    assert tracks_of(hostile_trace(), tmp_path)["Streams", "stream 7"][0]["name"] == HOSTILE


def test_perfetto_has_blocks_on_their_sms_and_the_regions_of_warps(tmp_path):
    trace = transposed(["block_sched", "warp_timeline"])
    tracks = tracks_of(trace, tmp_path)
    blocks = {s["name"]: s["dur"] for (_, t), each in tracks.items() if "SM" in t for s in each}
    cycles = lab.analysis.block_times(trace[0])["cycles"]
    assert blocks == {f"block {n} ({n % 2}, {n // 2})": cycles[n] for n in range(4)}
    regions = [s["name"] for (_, t), each in tracks.items() if "region" in t for s in each]
    assert regions == ["load"] * (4 * 4 * 3)
    assert any("Left out" in name for name, _ in tracks_of(trace, tmp_path, max_slices=50))
    assert not tracks_of(lab.Trace(), tmp_path)
