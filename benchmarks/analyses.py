"""Time each analysis, on synthetic launches. Needs no GPU.

Run from the repository's root: python -m benchmarks.analyses [ANALYSIS...]
"""

import sys
import time
import tracemalloc

import pandas as pd

from tests.analysis.large import ANALYSES, gathers, large_launch

#: Blocks of 8 warps with 511 accesses each, for 1e8 lane accesses.
BLOCKS = 765


def measure(launch, names: list[str]) -> pd.DataFrame:
    """Wall and CPU seconds, and the peak of new memory over the size of the `dmat` map."""
    compact, rows = sum(run.nbytes for run in launch.runs("dmat")), {}
    for name in names:
        wall, cpu = time.perf_counter(), time.process_time()
        ANALYSES[name](launch)
        rows[name] = {"wall s": time.perf_counter() - wall, "CPU s": time.process_time() - cpu}
        tracemalloc.start()
        ANALYSES[name](launch)
        rows[name]["memory"] = tracemalloc.get_traced_memory()[1] / compact
        tracemalloc.stop()
    return pd.DataFrame(rows).T


def main() -> None:
    names = sys.argv[1:] or list(ANALYSES)
    measure(large_launch(40), names)
    cases = {
        "1e4 tiled": lambda: large_launch(4, 4),
        "1e8 tiled": lambda: large_launch(BLOCKS),
        "1e9 tiled": lambda: large_launch(10 * BLOCKS),
        "1e8 scattered": lambda: large_launch(BLOCKS, 255, *[gathers(BLOCKS)] * 2),
    }
    table = pd.concat({title: measure(make(), names) for title, make in cases.items()}, axis=1)
    print(table.drop(columns=[("1e4 tiled", "memory")]).round(2).to_string())


if __name__ == "__main__":
    main()
