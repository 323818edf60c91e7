"""A sampled launch gives the true index of each block, and says that it is a sample."""

import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import block_times
from neutrino_lab.probes.sampling import sampled_blocks
from tests.analysis.test_accesses import cells_of
from tests.trace.synthetic import access, block_sched_launch, dmat_launch, latency_launch

SAMPLED = {"grid_dim": (5, 3, 2), "sample": 4}
BLOCKS = sampled_blocks(30, 4).tolist()
WORDS = f"1 block in 4 ({len(BLOCKS)} of 30)"


@pytest.fixture
def launch():
    """Each access's clock is its block's index. Every other block has a second one."""
    events = [[[access(block, 256)] * (1 + i % 2)] for i, block in enumerate(BLOCKS)]
    return dmat_launch(events, start_time=[[1000 * block] for block in BLOCKS], **SAMPLED)


def test_every_view_has_true_block_indices(launch):
    view = launch["dmat"]
    assert view.grid.values.tolist() == view.clock.max(["warp", "event"]).values.tolist() == BLOCKS
    assert (view.block_x + 5 * view.block_y + 15 * view.block_z).values.tolist() == BLOCKS
    records = launch.records("dmat")
    assert records.grid.tolist() == records.clock.tolist()
    (batch,) = launch.batches("dmat")
    assert batch.grid.tolist() == batch.fields["clock"].tolist()
    assert (launch.warps("dmat").start_time[batch.position, 0] == 1000 * batch.grid).all()


def test_blocks_are_chosen_by_their_true_index(launch):
    assert set(launch.records("dmat", blocks=BLOCKS[-1]).clock) == {BLOCKS[-1]}
    assert set(launch.records("dmat", blocks=range(8, 16)).clock) == set(BLOCKS[2:4])
    with pytest.raises(lab.TraceError, match="Block 1 was not recorded"):
        launch.records("dmat", blocks=[0, 1])


def test_analyses_stay_right(launch):
    cells = cells_of(lab.analysis.accesses(launch), "timer")
    assert {time for time, *_ in cells} == {1000 * block + round(block / 2) for block in BLOCKS}
    times = block_times(block_sched_launch(0, [[block] for block in BLOCKS], 0, **SAMPLED))
    assert times.index.tolist() == times.cycles.tolist() == BLOCKS
    assert times.attrs["sampled"] == WORDS


def test_every_view_says_that_it_is_a_sample(launch):
    table, trace = latency_launch({0: [1]}, **SAMPLED), lab.Trace([launch])
    for view in (
        launch["dmat"],
        launch.records("dmat"),
        table["latency"],
        table.records("latency"),
    ):
        assert (view.attrs["sample"], view.attrs["sampled"]) == (4, WORDS)
    assert trace.launches["sample"].tolist() == [4]
    assert WORDS in repr(launch)
    for text in (repr(trace), trace._repr_html_(), repr(lab.explore(trace))):
        assert "sampled 1 in 4" in text
