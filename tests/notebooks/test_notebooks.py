"""The notebooks as Binder runs them: with no GPU, and in 2 GB."""

import re

import nbformat
import numpy as np
import pytest

import neutrino_lab as lab
from benchmarks.record_examples import NOTEBOOKS, execute
from neutrino_lab.trace.opening import EXAMPLES
from tests.notebooks.claims import CLAIMS, printed

FOLDER = NOTEBOOKS[0].parent
# The rest is for Jupyter's server.
KERNEL_BYTES = 1.5e9
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_it_runs_within_binders_memory_and_shows_what_it_says(path, monkeypatch):
    monkeypatch.setenv("NEUTRINO_BACKEND", "cpu")
    needs_little = "import sys\nassert not {'torch', 'triton'} & set(sys.modules)"
    status = "print(open('/proc/self/status').read())"
    notebook = execute(path, CLAIMS[path.stem], needs_little, status)
    assert re.search("recorded on an H100|on the CPU executor", printed(notebook))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", printed(notebook))[1])
    print(f"{path.stem}: {peak / 1e6:.0f} MB")
    assert peak < KERNEL_BYTES


@each_notebook
def test_it_is_saved_without_outputs_and_links_to_files(path):
    cells = nbformat.read(path, 4).cells
    assert not any(cell.get("outputs") for cell in cells)
    prose = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert all((FOLDER / link).exists() for link in re.findall(r"\]\(([^)]+)\)", prose))


def test_notebooks_and_examples_are_small():
    assert sum(path.stat().st_size for path in [*FOLDER.glob("*.*"), *EXAMPLES.iterdir()]) < 15e6


def test_each_example_is_used_and_is_a_whole_trace_of_an_h100():
    texts = "".join(path.read_text() for path in NOTEBOOKS)
    for path in EXAMPLES.iterdir():
        assert path.stem == "attention" or f'"{path.stem}\\"' in texts
        for launch in lab.example(path.stem).all_launches:
            assert ("H100" in launch.device.name, launch.dropped) == (True, 0)
            assert "/" not in launch.origin.file + "".join(launch.sites.file.dropna())
            assert not launch.code or '"/' not in launch.code.assembly


@pytest.mark.parametrize("algorithm", ["naive", "memory_efficient", "flash_1", "flash_2"])
def test_each_algorithm_computes_attention(algorithm, backend, monkeypatch):
    monkeypatch.setenv("NEUTRINO_BACKEND", backend)
    monkeypatch.syspath_prepend(FOLDER)
    import attention_kernels

    q, k, v = attention_kernels.inputs(2, 256).astype(np.float32)
    weights = np.exp(q @ k.mT / 8)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert abs(attention_kernels.attend(algorithm, 2, 256) - expected).max() < 1e-3
