"""Time the first DMAT of a synthetic matmul of 1.3e8 lane accesses, then zooms. Needs no GPU.

Run from the repository's root: python -m benchmarks.pictures
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.trace.synthetic import tiled_launch

ZOOMS = 15


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=1024, help="131,000 lane accesses each")
    launch, tiny = tiled_launch(parser.parse_args().blocks), tiled_launch(4, 1, 4)

    start = time.perf_counter()
    import holoviews as hv

    from neutrino_lab.analysis import page_accesses
    from neutrino_lab.viz.dmat_view import DmatView
    from neutrino_lab.viz.still import still_png

    still_png(DmatView(page_accesses(tiny), "cycles"), "warm-up")
    print(f"imports and compilation, once a process  {time.perf_counter() - start:6.2f} s")

    accesses, decoding = timed(lambda: page_accesses(launch))
    view = DmatView(accesses, "cycles")
    png, drawing = timed(lambda: still_png(view, launch.kernel))
    plot = view.plot()
    _, rendering = timed(lambda: hv.renderer("bokeh").get_plot(plot))
    kept = sum(frame.memory_usage().sum() for frame in accesses.frames())
    print(f"{accesses.lane_count:,} lane accesses, kept as {kept / 1e6:.0f} MB of points")
    print(
        f"first picture                            {decoding + drawing + rendering:6.2f} s "
        f"(points {decoding:.2f}, PNG of {len(png) // 1000} kB {drawing:.2f}, plot {rendering:.2f})"
    )

    rng = np.random.default_rng(0)
    extent = np.array([accesses.end("cycles"), accesses.axis.row_count])
    points = next(accesses.frames())[["cycles", "row"]].to_numpy()
    for share in (0.9, 0.1, 0.001):
        seconds = []
        for point in rng.choice(points, ZOOMS):
            low = point * (1 - share)
            x, y = zip(low, low + share * extent, strict=True)
            seconds.append(timed(lambda x=x, y=y: plot.event(x_range=x, y_range=y))[1])
        print(
            f"zoom to {share:5.1%} of each axis, median       {statistics.median(seconds):6.3f} s"
        )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
