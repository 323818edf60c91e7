"""Time the views and the storage of traces, on synthetic launches. Needs no GPU.

Run from the repository's root: python -m benchmarks.trace_views
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import neutrino_lab as lab
from neutrino_lab.trace.storage import TraceWriter
from tests.trace.synthetic import tiled_launch


def report(label: str, work: Callable[[], object]) -> None:
    start = time.perf_counter()
    work()
    print(f"  {label:36} {(time.perf_counter() - start) * 1e3:10,.1f} ms")


def time_storage(trace: lab.Trace, path: Path) -> None:
    report("save", lambda: trace.save(path))
    report("open", lambda: lab.open(path))
    report("open and read all", lambda: [x.maps["dmat"].streams for x in lab.open(path)])
    stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    raw = sum(launch.maps["dmat"].streams.cells.nbytes for launch in trace)
    print(f"  {raw / 1e6:,.2f} MB of cells take {stored / 1e6:,.2f} MB on disk")


def time_views(launch: lab.Launch) -> None:
    report("print the Dataset", lambda: repr(launch["dmat"]))
    report("select one warp", lambda: launch["dmat"].isel(grid=-1, warp=1).compute())
    report("mean of clock", lambda: launch["dmat"].clock.mean().compute())
    report("mean of addr", lambda: launch["dmat"].addr.mean().compute())
    report("all batches", lambda: sum(map(len, launch.batches("dmat"))))
    report("records without lanes", lambda: launch.records("dmat", fields=["clock", "site"]))
    if len(launch.warps("dmat").sm) > 1:
        report("records of up to 64 blocks", lambda: launch.records("dmat", blocks=slice(64)))


def time_many_launches(path: Path) -> None:
    trace = lab.Trace([tiled_launch(4, 2, 2)] * 10_000)
    report("launches", lambda: trace.launches)
    report("text and HTML", lambda: (repr(trace), trace._repr_html_()))
    report("select", lambda: trace.select("re:^tile"))
    time_storage(trace, path / "many.zarr")
    with TraceWriter(path / "live.zarr") as writer:
        report("a commit for each launch", lambda: list(map(writer.append, trace)))


def main() -> None:
    cases = {
        "First use, with imports": (4, 2, 2),
        "40 events": (4, 2, 2),
        "4 million events": (1024, 8, 255),
        "4 million events in one block": (1, 2, 1 << 20),
    }
    with tempfile.TemporaryDirectory() as folder:
        for title, shape in cases.items():
            print(title)
            launch = tiled_launch(*shape)
            time_views(launch)
            time_storage(lab.Trace([launch]), Path(folder, "one.zarr"))
        print("A launch of 1 GB")
        time_storage(lab.Trace([tiled_launch(16384, 8, 255)]), Path(folder, "one.zarr"))
        print("10,000 tiny launches")
        time_many_launches(Path(folder))


if __name__ == "__main__":
    main()
