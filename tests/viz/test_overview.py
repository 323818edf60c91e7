from bs4 import BeautifulSoup

import neutrino_lab as lab
from neutrino_lab.viz.overview import Overview
from tests.trace.synthetic import DMAT, ON_CPU, dmat_launch, encode, launch_of, unprobed_launch

HOSTILE = "f<a & b>$x$ $$y$$</script><img src=x>"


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
