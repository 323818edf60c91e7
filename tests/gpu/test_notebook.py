"""The magic in a fresh notebook, after CUDA is in use and the kernel is warm."""

from pathlib import Path

import pytest

CELLS = [
    """
import torch
from benchmarks import triton_baseline

q, k, v, out = torch.randn(4, 32, 4096, 64, device="cuda", dtype=torch.half)

def attention(q, k, v):
    triton_baseline.attention[32, 32](q, k, v, out, 4096, 64, 128, 64, num_warps=4, num_stages=3)

attention(q, k, v)
plain = out.clone()
out.zero_();
""",
    "%load_ext neutrino_lab",
    "%%neutrino -p dmat -o trace\nattention(q, k, v)        # the Triton kernel",
    """
assert torch.equal(out, plain)
dmat = trace[0]["dmat"]
print(dict(dmat.sizes), int(dmat["nbytes"].isel(grid=5).sum()))
""",
    """%%neutrino -p block_sched -k scale
import triton
import triton.language as tl

@triton.jit
def scale(x):
    at = x + tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(at, tl.load(at) * 2)

scale[4096,](out);
""",
]


@pytest.mark.gpu
def test_the_magic_draws_a_warm_kernel(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    root = {"metadata": {"path": str(Path(__file__).parents[2])}}
    nbclient.NotebookClient(notebook, kernel_name="python3", resources=root).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    for cell in (notebook.cells[2], notebook.cells[4]):
        kinds = {kind for output in cell.outputs for kind in output.get("data", ())}
        assert {"application/vnd.jupyter.widget-view+json", "image/png"} <= kinds
    # Each block reads its queries and all keys and values of its head, and writes its rows.
    block_bytes = 2 * 64 * (128 + 2 * 4096 + 128)
    sizes = {"grid": 1024, "warp": 4, "event": 8 + 64 * 8 + 8, "lane": 32}
    assert notebook.cells[3].outputs[0].text == f"{sizes} {block_bytes}\n"
