"""Time the explorer in JupyterLab and Chromium, by the browser's clock. Needs no GPU.

Run from the repository's root: python -m benchmarks.explorer
"""

import argparse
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
large, many = lab.Trace([tiled_launch({blocks})]), training_step(2000)"""
CELLS = {"small": "lab.example('attention')", "large": "large", "many": "many"}
REPEATS, ZOOMS = 3, 12

# Each ends in the frame after the one in which Bokeh has painted.
HELPERS = """() => {
    window.painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    window.drawn = (cell) => {
        const [Bokeh] = globalThis[Symbol.for("neutrino_lab.bokeh")]?.values() ?? [];
        const host = [...cell.node.querySelectorAll(".neutrino-picture")].at(-1);
        if (!cell.node.querySelector("nav")) return;
        const view = Bokeh.index.roots.find((root) => host.contains(root.el));
        return view?.has_finished() && view;
    };
}"""
RUN = """async (index) => {
    const notebook = jupyterapp.shell.currentWidget.content, cell = notebook.widgets[index];
    notebook.activeCellIndex = index;
    await jupyterapp.commands.execute("notebook:clear-all-cell-outputs");
    const start = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
    while (!drawn(cell)) await new Promise((done) => setTimeout(done, 10));
    await painted();
    return (performance.now() - start) / 1000;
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


def run(notebook: Notebook, name: str) -> float:
    return notebook.page.evaluate(RUN, 1 + list(CELLS).index(name))


def median_of_runs(notebook: Notebook, name: str) -> float:
    return statistics.median(run(notebook, name) for _ in range(REPEATS))


def measure(notebook: Notebook) -> None:
    notebook.run(0)
    notebook.page.evaluate(HELPERS)
    lanes = int(notebook.evaluate("int(large[0].warps('dmat').event_count.sum()) * 32"))
    print(f"first picture in a new process, 1.3e7 lane accesses {run(notebook, 'small'):6.2f} s")
    print(f"first picture, 1.3e7 lane accesses          {median_of_runs(notebook, 'small'):6.2f} s")
    print(f"overview of 10,000 launches                 {median_of_runs(notebook, 'many'):6.2f} s")
    print(f"first picture, {lanes:.1e} lane accesses {median_of_runs(notebook, 'large'):6.2f} s")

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
    parser.add_argument("--blocks", type=int, default=7700, help="131,000 lane accesses each")
    cells = map(new_code_cell, [SETUP.format(blocks=parser.parse_args().blocks), *CELLS.values()])
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(Path(folder)) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(open_notebook(browser, server, "benchmark", *cells))


if __name__ == "__main__":
    main()
