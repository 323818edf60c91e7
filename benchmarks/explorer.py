"""Time the explorer in JupyterLab and Chromium, by the browser's clock. Needs no GPU.

Run from the repository's root: python -m benchmarks.explorer
"""

import argparse
import math
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
from nbformat.v4 import new_code_cell
from playwright.sync_api import sync_playwright

from tests.browser.jupyterlab import Notebook
from tests.browser.server import open_notebook, running_server

SETUP = """%load_ext neutrino_lab
import neutrino_lab as lab
from tests.trace.synthetic import tiled_launch
from tests.viz.launches import training_step
large, many = lab.Trace([tiled_launch({blocks}, 8, {steps})]), training_step(2000)"""
CELLS = {"small": "lab.example('attention')", "large": "large", "many": "many"}
OVERVIEW, LAUNCH = 1, 2
ZOOMS = 12

# Each ends in the frame after the one in which Bokeh has painted.
HELPERS = """() => {
    window.painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    window.drawn = (cell, section = 2) => {
        const [Bokeh] = globalThis[Symbol.for("neutrino_lab.bokeh")]?.values() ?? [];
        const host = cell.node.querySelector(`section:nth-of-type(${section}) .neutrino-picture`);
        const view = host && Bokeh.index.roots.find((root) => host.contains(root.el));
        return view?.has_finished() && view;
    };
}"""
RUN = """async ([index, section]) => {
    const notebook = jupyterapp.shell.currentWidget.content, cell = notebook.widgets[index];
    notebook.activeCellIndex = index;
    await jupyterapp.commands.execute("notebook:clear-all-cell-outputs");
    const start = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
    while (!drawn(cell, section)) await new Promise((done) => setTimeout(done, 10));
    await painted();
    const seconds = (performance.now() - start) / 1000;
    while (!drawn(cell)) await new Promise((done) => setTimeout(done, 10));
    return seconds;
}"""
ZOOM = """async ([index, share, x, y]) => {
    const { model } = drawn(jupyterapp.shell.currentWidget.content.widgets[index]);
    const { change } = model.renderers[0].data_source.properties.data;
    const start = performance.now();
    await new Promise((done) => {
        change.connect(done);
        for (const [range, place] of [[model.x_range, x], [model.y_range, y]]) {
            const span = range.reset_end - range.reset_start;
            const low = range.reset_start + place * (1 - share) * span;
            range.setv({ start: low, end: low + share * span });
        }
    });
    await painted();
    return performance.now() - start;
}"""


def seconds(notebook: Notebook, name: str, section: int = LAUNCH, repeats: int = 5) -> float:
    """From running the cell until the first picture of a section is live."""
    arguments = [1 + list(CELLS).index(name), section]
    return statistics.median(notebook.page.evaluate(RUN, arguments) for _ in range(repeats))


def measure(notebook: Notebook) -> None:
    notebook.run(0)
    notebook.page.evaluate(HELPERS)
    lanes = int(notebook.evaluate("int(large[0].warps('dmat').event_count.sum()) * 32"))
    firsts = {
        "1.3e7 lane accesses, in a new process": seconds(notebook, "small", repeats=1),
        "1.3e7 lane accesses": seconds(notebook, "small"),
        "10,000 launches, the overview and streams": seconds(notebook, "many", OVERVIEW),
        "10,000 launches, with a launch's DMAT": seconds(notebook, "many"),
        f"{lanes:.1e} lane accesses": seconds(notebook, "large"),
    }
    for name, value in firsts.items():
        print(f"{name:44} {value:5.2f} s")

    rng, index, times = np.random.default_rng(0), 1 + list(CELLS).index("large"), []
    for share in (0.5, 0.2, 0.1, 0.01, 0.001):
        for _ in range(ZOOMS):
            notebook.page.wait_for_timeout(150)
            times.append(notebook.page.evaluate(ZOOM, [index, share, *rng.random(2)]))
        print(
            f"zoom to {share:5.1%} of each axis, median {statistics.median(times[-ZOOMS:]):6.0f} ms"
        )
    print(f"all zooms: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")
    peak = "__import__('resource').getrusage(0).ru_maxrss // 1000"
    print(f"peak memory of the kernel, with the trace's making: {notebook.evaluate(peak)} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", type=float, default=1e9, help="lane accesses of the matmul")
    parser.add_argument("--steps", type=int, default=255, help="loop iterations of each warp")
    options = parser.parse_args()
    blocks = math.ceil(options.lanes / (256 * (2 * options.steps + 1)))
    cells = map(new_code_cell, [SETUP.format(blocks=blocks, steps=options.steps), *CELLS.values()])
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(Path(folder)) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(open_notebook(browser, server, "benchmark", *cells))


if __name__ == "__main__":
    main()
