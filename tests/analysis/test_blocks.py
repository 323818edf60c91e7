from neutrino_lab.analysis import block_times
from tests.trace.synthetic import BLOCK_SCHED, block_sched_launch, encode, launch_of


def test_a_block_runs_from_its_first_start_to_its_last_end():
    launch = block_sched_launch(
        start=[[0, 30], [2040, 2000]], elapsed=[[100, 90], [10, 70]], sm=[[3, 3], [5, 5]]
    )
    assert block_times(launch).to_dict("index") == {
        0: {"sm": 3, "start_time": 0, "cycles": 120},
        1: {"sm": 5, "start_time": 1000, "cycles": 70},
    }


def test_a_block_with_a_missing_record_has_no_time():
    ran = [{"start": 0, "elapsed": 50, "cuid": 0}]
    launch = launch_of(encode(BLOCK_SCHED, [[ran, []], [[], []], [ran, ran]]))
    assert block_times(launch)["cycles"].to_dict() == {2: 50}


def test_a_launch_without_records_has_the_same_columns():
    times = block_times(launch_of(encode(BLOCK_SCHED, [[[]]])))
    assert (len(times), list(times)) == (0, ["sm", "start_time", "cycles"])
