from types import SimpleNamespace

from bs4 import BeautifulSoup

import neutrino_lab as lab
from neutrino_lab.analysis import stream_spans
from neutrino_lab.engine.cuda import driver
from neutrino_lab.trace.metadata import Variant
from neutrino_lab.viz import explorer
from neutrino_lab.viz.overview import Overview
from tests.trace.synthetic import (
    DMAT,
    ON_CPU,
    access,
    dmat_launch,
    encode,
    launch_of,
    unprobed_launch,
)
from tests.viz.launches import HOSTILE, diagonal, training_step, transposed


def text_of(*launches, notes=()):
    return Overview(lab.Trace(launches, notes)).text()


def test_it_lists_what_ran_what_was_lost_and_the_remedies():
    assert text_of(
        dmat_launch([[[]]], kernel="add", duration_us=2.0),
        dmat_launch([[[]]], kernel="add", duration_us=3.5),
        dmat_launch([[[]]] * 2, kernel="scan", duration_us=1.0, dropped=600),
        unprobed_launch("gemm", reason="It has no PTX. Build it with PTX."),
        unprobed_launch("fill", "filtered"),
        notes=["The cell was interrupted."],
    ).splitlines() == [
        "3 launches probed with dmat · 1 skipped · 1 filtered · 1,200 records dropped"
        " · NVIDIA H100 80GB HBM3",
        "Kernel  Launches  Grid  Block  Time               Status",
        "scan    1         2     32     1.0 µs with probe  probed",
        "    Map 'dmat' dropped 1,200 records. Raise --max-bytes, or profile a smaller input.",
        "add     2         1     32     5.5 µs with probe  probed",
        "gemm    1         1     32     –                  skipped",
        "    It has no PTX. Build it with PTX.",
        "The cell was interrupted.",
        "Filtered out: fill.",
    ]


def test_an_empty_trace_says_why():
    assert text_of() == "No kernel was launched."
    assert "matched none of the kernels in 1 launch: fill" in text_of(
        unprobed_launch("fill", "filtered")
    )
    skipped = text_of(unprobed_launch("gemm", reason="It has no PTX."))
    assert skipped.startswith("Nothing was probed.")
    assert skipped.count("It has no PTX.") == 1


def test_the_cpu_executor_counts_steps():
    assert "5,000 steps with probe" in text_of(dmat_launch([[[]]], **ON_CPU))


def test_a_capped_map_names_its_cap():
    schema = type(DMAT)("latency", "warp", 4, DMAT.fields)
    text = text_of(dmat_launch([[[]]]), launch_of(encode(schema, [[[]]], dropped=6), kernel="k"))
    assert "dropped 6 records. Raise its cap of 4" in text


def test_names_reasons_and_notes_stay_text():
    launches = [dmat_launch([[[]]], kernel=HOSTILE), unprobed_launch("k", reason=HOSTILE)]
    page = BeautifulSoup(Overview(lab.Trace(launches, [HOSTILE])).html(), "html.parser")
    assert page.div.get_text().count(HOSTILE) == 3
    assert not page.find_all(["a", "img", "script"])


def test_thousands_of_kernels_stay_a_short_table_that_counts_the_rest():
    launches = [unprobed_launch(f"k{i}" + "x" * 3000, reason="No PTX.") for i in range(3000)]
    overview = Overview(lab.Trace(launches))
    assert len(overview.html()) < 20_000
    assert "2,988 more skipped launches: see trace.launches." in overview.text()


def test_variants_of_a_kernel_are_told_apart_by_the_settings_that_differ():
    def launch(tile, time):
        settings = ("BLOCK", tile), ("num_warps", "4")
        return dmat_launch([[[]]], variant=Variant(tile, 32, 0, 0, settings), duration_us=time)

    _, _, slow, slow_name, fast, fast_name = text_of(
        launch("64", 1.0), launch("128", 5.0), launch("64", 1.5)
    ).splitlines()
    assert (slow_name.strip(), fast_name.strip()) == ("BLOCK=128", "BLOCK=64")
    assert ("5.0 µs" in slow, "2.5 µs" in fast) == (True, True)


def test_each_kernel_has_its_top_finding_under_it():
    strided = dmat_launch([[[access(0, [4096 + 128 * lane for lane in range(32)])]]], kernel="walk")
    lines = repr(lab.explore(lab.Trace([diagonal(), strided]))).splitlines()
    row = next(n for n, line in enumerate(lines) if line.startswith("walk"))
    assert "8× the sectors needed, line 2" in lines[row + 1]


def test_streams_have_their_launches_their_ranges_and_the_gaps_that_we_caused():
    spans = stream_spans(training_step())
    assert spans[["stream", "kind", "name", "start_us", "end_us"]].values.tolist() == [
        ["stream 7", "gap", "Held up by the profiler", 20.5, 22],
        ["stream 7", "kernel", "embed", 22, 30],
        # It was held up for 30 µs, but its stream was busy for 20 of them.
        ["stream 7", "gap", "Held up by the profiler", 30, 40],
        ["stream 7", "kernel", "attention", 40, 65],
        ["stream 7", "memset", "Memset", 66, 68],
        ["stream 7", "kernel", "gemm_0", 70, 88],
        ["stream 7", "range", "step 0", 22, 88],
        ["stream 7", "range", "forward", 22, 65],
        ["stream 7", "range", "backward", 70, 88],
        ["stream 9", "copy", "Memcpy HtoD", 0, 20],
    ]


def test_launches_that_were_only_timed_say_so_once():
    timed = {"status": "filtered", "reason": "It was timed without a probe."}
    launches = (lab.Launch(dmat_launch([[[]]], kernel=name, **timed).info) for name in "ab")
    headline, _, *rows = text_of(*launches).splitlines()
    assert headline == "2 launches · It was timed without a probe."
    assert [row.split()[-3:] for row in rows] == [["12.5", "µs", "timed"]] * 2


def test_a_notebook_says_once_why_there_is_no_gpu(monkeypatch):
    def refuse():
        raise driver.NoGpu("There is no GPU here.")

    def displayed(trace):
        bundles = []
        monkeypatch.setattr(explorer, "_publish", bundles.append)
        lab.explore(trace)._ipython_display_()
        return bundles[0]["text/plain"]

    shell = SimpleNamespace(kernel=None, displayhook=SimpleNamespace(exec_result=None))
    monkeypatch.setattr(explorer, "get_ipython", lambda: shell)
    monkeypatch.setattr(explorer, "_told", set())
    monkeypatch.setattr(driver, "connect", refuse)
    trace = transposed("gmem_bytes")
    trace.notes.append("The cell was interrupted.")
    texts = [displayed(each) for each in (trace, trace, trace.select("absent"))]
    assert ["no GPU here" in text for text in texts] == [True, False, True]
    assert all("interrupted" in text for text in texts)
    assert len(trace.notes) == 2
