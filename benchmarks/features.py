"""Time each feature through each interface, on tiny and large inputs. Needs no GPU or browser.

Run from the repository's root: python -m benchmarks.features [--by-input]
"""

import argparse
import contextlib
import io
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import neutrino_lab as lab
from benchmarks.feature_inputs import SECTORS, Program, programs
from benchmarks.feature_processes import Installation
from benchmarks.feature_shell import run_cell, send
from neutrino_lab.probes.loading import builtin_names
from neutrino_lab.trace.launch import NoSuchMapError
from neutrino_lab.viz.widget import ExplorerWidget
from tests.analysis.large import ANALYSES

SIZES = ("tiny", "large")
_REPEATS, _ENOUGH_SECONDS = 2, 2.5
_VIEWS = ("dmat", "block_cdf", "sm_timeline", "warp_timeline", "throughput", "roofline")

#: A feature, its interface and the work to time.
Case = tuple[str, str, Callable[[], object]]


def table() -> pd.DataFrame:
    """Milliseconds of CPU time. Each is that of the slowest input of its size."""
    return by_input().T.groupby("size").max().T[list(SIZES)].rename_axis(columns=None)


def by_input() -> pd.DataFrame:
    rows: dict[tuple[str, str], dict[tuple[str, str], float]] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        for size, name, feature, interface, seconds in _timings(Path(folder)):
            rows.setdefault((feature, interface), {})[size, name] = 1000 * seconds
    frame = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))
    return frame.rename_axis(index=["feature", "interface"], columns=["size", "input"])


def _timings(folder: Path) -> Iterator[tuple[str, str, str, str, float]]:
    installation = Installation(folder)
    yield from (("tiny", "none", *each) for each in installation.without_input())
    run_cell("%load_ext neutrino_lab")
    for size in SIZES:
        large, path = size == "large", folder / "trace.zarr"
        # The tiny inputs come first, and load each feature's libraries and loops.
        timed = partial(_timed, warm_up=not large)
        yield from ((size, "none", *each) for each in timed(_compiling(large)))
        for name, program in programs(large).items():
            yield from ((size, name, *each) for each in timed(_cases(program, path)))
            if name == "irregular":
                yield from ((size, name, *each) for each in installation.reading(path))


def _timed(cases: Iterator[Case], warm_up: bool) -> Iterator[tuple[str, str, float]]:
    """The lesser of two runs, or one long one. Features that need other probes are left out."""
    for feature, interface, work in cases:
        times: list[float] = []
        with contextlib.suppress(NoSuchMapError):
            while len(times) < _REPEATS and sum(times[warm_up:]) < _ENOUGH_SECONDS:
                start = time.process_time()
                work()
                times.append(time.process_time() - start)
            yield feature, interface, min(times)


def _compiling(large: bool) -> Iterator[Case]:
    folder = Path(lab.__file__).parent / "probes" / "builtin"
    longest = max(((folder / f"{name}.py").read_text() for name in builtin_names()), key=len)
    source = longest if large else SECTORS
    # A comment that differs each time defeats the cache.
    yield "compile a probe", "library", lambda: lab.load_probe(f"{source}# {time.time()}")
    cell = f"%%neutrino_probe timed\n{source}"
    yield "compile a probe", "magic", lambda: run_cell(f"{cell}# {time.time()}")


def _cases(program: Program, path: Path) -> Iterator[Case]:
    traces: list[lab.Trace] = []
    yield "CPU executor", "library", program.run
    yield "CPU executor, probed", "library", lambda: traces.append(program.profile())
    trace = traces[-1]
    yield from _reading(trace, trace[-1])
    yield "save", "library", lambda: trace.save(path)
    yield "open", "library", lambda: lab.open(path)
    for name, analysis in ANALYSES.items():
        yield name, "library", partial(analysis, trace if name == "compare" else trace[-1])
    for name in _VIEWS:
        yield f"viz.{name}", "library", partial(_draw, name, trace[-1])
    yield "to_html", "library", lambda: lab.to_html(trace, path.with_suffix(".html"))
    yield "to_perfetto", "library", lambda: lab.to_perfetto(trace, path.with_suffix(".json"))
    yield "explorer", "magic", lambda: run_cell("trace", trace=trace)
    yield from _exploring(trace)


def _reading(trace: lab.Trace, launch: lab.Launch) -> Iterator[Case]:
    name = next(iter(launch))
    yield "launches", "library", lambda: (trace.launches, repr(trace))
    yield "records", "library", lambda: launch.records(name)
    yield "Dataset", "library", lambda: launch[name]
    if "dmat" in launch:
        yield "decode", "library", lambda: [len(b) for each in trace for b in each.batches(name)]
        yield "select a warp", "library", lambda: launch[name].isel(grid=-1, warp=1).compute()
        yield "mean of addr", "library", lambda: launch[name].addr.mean().compute()


def _draw(view: str, launch: lab.Launch) -> None:
    plot = getattr(lab.viz, view)(launch)
    # A DynamicMap draws only when it is asked for a picture.
    plot.traverse(lambda dynamic: dynamic[()], ["DynamicMap"])


def _exploring(trace: lab.Trace) -> Iterator[Case]:
    def opened() -> tuple[Any, Any, dict[str, Any]]:
        navigator = lab.explore(trace).navigator()
        widget = ExplorerWidget(navigator, 0)
        return widget, navigator, send(widget, "open", has_library=True, width=900)[-1]

    def each_tab() -> None:
        widget, navigator, _ = opened()
        for tab in navigator.tabs():
            send(widget, "choose", choices={"tab": tab}, width=900)
        widget.close()

    yield "open each tab", "widget", each_tab
    widget, navigator, section = opened()
    if navigator.contents.access_maps:
        view, figure = navigator.page().views[0], section["figures"][0]["id"]
        shares = (1 / math.sqrt(number) for number in range(2, 100))

        def zoom() -> None:
            share = next(shares)
            x, y = ([0, axis.limits[1] * share] for axis in (view.x, view.y))
            send(widget, "window", figure=figure, x=x, y=y, zoom=[2, 2], width=700, height=360)
            send(widget, "point", figure=figure, x=x[1] / 2, y=y[1] / 2)

        yield "zoom and point", "widget", zoom
    widget.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--by-input", action="store_true", help="give a column for each input")
    frame = by_input() if parser.parse_args().by_input else table()
    print("Milliseconds of CPU time", frame.round(1).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    main()
