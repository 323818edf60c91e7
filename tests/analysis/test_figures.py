"""Totals, rankings and progress, of maps that are known only by their units and roles."""

import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import progress, ranking, totals
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from tests.trace.synthetic import (
    ON_CPU,
    access,
    dmat_launch,
    encode,
    latency_launch,
    launch_of,
    table_launch,
)

TOP = (1 << 64) - 1
MOVED = MapSchema(
    "moved",
    "thread",
    1,
    (
        Field("size", Type.U64, True, Unit.BYTES),
        Field("bits", Type.U64, True),
        Field("change", Type.S32, True),
        Field("error", Type.F32, True),
        Field("at", Type.U64, True, Unit.ADDRESS),
    ),
)


def moved(**info):
    """Two blocks, in each of which lanes 0 to 2 save."""
    event = {"size": range(100, 132), "bits": TOP, "change": -2, "error": 0.5, "at": 8, "mask": 7}
    return launch_of(encode(MOVED, [[[event]]] * 2), **info)


def test_totals_are_exact_and_count_active_lanes_only():
    found = totals(moved(duration_us=2.0), "moved")
    assert found["total"].to_dict() == {"size": 606, "bits": 6 * TOP, "change": -12, "error": 3}
    assert found.loc["size"].tolist() == ["bytes", 6, 606, 101, 100, 102, 303e6]
    assert found.loc["bits", "per_second"] is None
    assert totals(moved(**ON_CPU), "moved").loc["size", "per_second"] is None


def test_only_estimates_are_scaled():
    size = totals(moved(duration_us=2.0, grid_dim=(8, 1, 1), sample=4), "moved").loc["size"]
    assert size[["total", "estimated_total", "estimated_per_second"]].tolist() == [
        606,
        2424,
        1212e6,
    ]
    assert "per_second" not in size


def test_a_hash_map_is_ranked_by_its_time_with_means_and_shares():
    found = ranking(latency_launch({0: [10, 10, 10, 20], 2: [150]}), "latency")
    assert found.attrs["ranked_by"] == "cycles"
    assert found.drop(columns="spread").to_dict("list") == {
        "site": [2, 0],
        "loads": [1, 4],
        "cycles": [150, 50],
        "share": [0.75, 0.25],
        "cycles / loads": [150, 12.5],
        "slowest": [150, 20],
    }


def test_a_count_ranks_only_what_the_other_sums_leave_tied():
    (schema,) = lab.load_probe("divergence").maps
    rows = [(0, 5, 0, 160, 0), (1, 2, 1, 64, 3), (2, 9, 0, 288, 0)]
    assert ranking(table_launch(schema, rows), "divergence").site.tolist() == [1, 2, 0]
    assert "share" not in ranking(table_launch(schema, rows[::2]), "divergence")


def test_an_array_is_grouped_by_site():
    events = [access(0, 0, site=2, mask=0b11), access(1, 0, site=1, nbytes=[16] + [1] * 31)]
    found = ranking(dmat_launch([[events], [events[:1]]]), "dmat")
    assert found[["site", "records", "nbytes"]].values.tolist() == [[1, 1, 47], [2, 2, 16]]


def test_progress_counts_the_events_of_all_warps_of_a_block():
    block = [[access(10, 0), access(50, 0)], [access(30, 0)]]
    sampled = {"grid_dim": (8, 1, 1), "sample": 4}
    launch = dmat_launch([[[], []], block], start_time=[[0, 0], [100, 200]], **sampled)
    grid = sampled_blocks(8, 4)[1]
    assert progress(launch, "dmat").values.tolist() == [[grid, 10, 1], [grid, 30, 2], [grid, 50, 3]]
    thinned = progress(launch, "dmat", time="timer", max_points=2)
    assert thinned.values.tolist() == [[grid, 105, 1], [grid, 215, 3]]


def test_empty_maps_give_empty_results():
    empty = dmat_launch([[[]]])
    assert list(progress(empty, "dmat")) == ["grid", "time", "events"]
    assert ranking(empty, "dmat").empty
    assert ranking(latency_launch({}), "latency").empty
    assert totals(empty, "dmat").loc["nbytes", ["total", "mean"]].tolist() == [0, None]


@pytest.mark.parametrize(
    ("analyse", "remedy"),
    [(ranking, "Save nl.site"), (progress, "nl.elapsed"), (lab.analysis.accesses, "nl.addr")],
)
def test_a_map_of_the_wrong_kind_says_what_to_save(analyse, remedy):
    with pytest.raises(lab.TraceError, match=remedy):
        analyse(moved(), "moved")
