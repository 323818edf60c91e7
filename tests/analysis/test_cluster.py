"""The analyses on a Dask cluster."""

import dask
import pandas as pd
import xarray as xr
from distributed import Client, get_task_stream

import neutrino_lab as lab
from tests.analysis.large import ANALYSES, large_launch, padded

WORKER_BYTES = 500_000_000


def test_a_trace_larger_than_both_workers_gives_the_same_results(tmp_path):
    original = large_launch(250)
    alone = {name: analyse(original) for name, analyse in ANALYSES.items()}
    original.maps["dmat"] = padded(original.maps["dmat"], 64)
    lab.Trace([original]).save(tmp_path / "large.zarr")
    launch = lab.open(tmp_path / "large.zarr")[0]
    assert sum(run.nbytes for run in launch.runs("dmat")) > 2 * WORKER_BYTES

    # A worker that outgrows its limit is killed, and its task then fails.
    strict = {"worker.memory.pause": False, "scheduler.allowed-failures": 0}
    with (
        dask.config.set({f"distributed.{name}": value for name, value in strict.items()}),
        Client(
            n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, dashboard_address=None
        ),
        get_task_stream() as tasks,
    ):
        spread = {name: analyse(launch) for name, analyse in ANALYSES.items()}

    assert len({task["worker"] for task in tasks.data}) == 2
    for name, result in spread.items():
        if isinstance(result, xr.Dataset):
            xr.testing.assert_identical(result, alone[name])
        else:
            pd.testing.assert_frame_equal(result, alone[name], check_exact=True)
