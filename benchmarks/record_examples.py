"""Record the traces that `lab.example` opens. This needs a GPU, PyTorch and Triton.

    python -m benchmarks.record_examples neutrino_lab/trace/examples

It runs the notebooks, and each saves the traces that it shows where there is no GPU.
"""

import os
import re
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path, PurePath

import nbclient
import nbformat

import neutrino_lab as lab

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
#: It compares the paces of blocks, so it gets the GPU to itself.
_RUNS_ALONE = "4-tail-effect"
HEADS, TOKENS, DEPTH = 24, 2048, 64


def execute(path: Path, *last_cells: str) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, 4)
    notebook.cells += map(nbformat.v4.new_code_cell, last_cells)
    resources = {"metadata": {"path": str(path.parent)}}
    return nbclient.NotebookClient(notebook, resources=resources).execute()


def execute_all(last_cells: Mapping[str, str]) -> dict[str, Future[nbformat.NotebookNode]]:
    """All but one run side by side. They have ended when this returns."""
    runs: dict[str, Future[nbformat.NotebookNode]] = {}
    with ThreadPoolExecutor(len(NOTEBOOKS)) as pool:
        for path in sorted(NOTEBOOKS, key=lambda path: path.stem == _RUNS_ALONE):
            if path.stem == _RUNS_ALONE:
                wait(runs.values())
            runs[path.stem] = pool.submit(execute, path, last_cells.get(path.stem, ""))
    return runs


def attention() -> lab.Trace:
    """The example of the docs."""
    import torch

    from benchmarks import triton_baseline

    kernel, shape = triton_baseline.attention[TOKENS // 128, HEADS], (HEADS, TOKENS, DEPTH)
    q, k, v, out = (torch.randn(shape, device="cuda", dtype=torch.half) for _ in range(4))
    for _ in range(3):
        with lab.profile(["dmat", "block_sched"]) as trace:
            kernel(q, k, v, out, TOKENS, DEPTH, 128, 64, num_warps=4, num_stages=3)
    return trace


def portable(launch: lab.Launch) -> lab.Launch:
    """It names no folder of the machine that recorded it, and holds no library's source."""
    origin, code = replace(launch.origin, file=PurePath(launch.origin.file).name), launch.code
    if code:
        own = {file: text for file, text in code.sources.items() if "site-packages" not in file}
        code = replace(
            code,
            assembly=re.sub(r'(\.file\s+\d+\s+")[^"]*/', r"\1", code.assembly),
            sources={PurePath(file).name: text for file, text in own.items()},
            sites=tuple(replace(x, file=x.file and PurePath(x.file).name) for x in code.sites),
        )
    return lab.Launch(replace(launch.info, origin=origin), code, launch.maps, launch.probes)


def publish(recorded: Path, folder: Path) -> None:
    for path in sorted(recorded.glob("*.zip")):
        trace = lab.open(path)
        lab.Trace(map(portable, trace.all_launches), trace.notes).save(folder / path.name)


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as recorded:
        os.environ.update(NEUTRINO_RECORD=recorded, NEUTRINO_BACKEND="gpu")
        for run in execute_all({}).values():
            run.result()
        attention().save(Path(recorded, "attention.zip"))
        publish(Path(recorded), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
