"""Triton's cache hands out code that names the files where it was first compiled."""

import importlib
import shutil
import sys

import numpy as np
import pytest
import triton
from IPython.core.interactiveshell import InteractiveShell
from triton.backends.compiler import GPUTarget

import neutrino_lab as lab
from neutrino_lab.engine import instrumenting
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.origins import triton_settings
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.series import kernel_code
from tests.engine.support import probed

FETCH = """import triton, triton.language as tl
@triton.jit
def fetch(p):
    # neutrino: region in
    return tl.load(p)
    # neutrino: end
"""
PUT = """import triton, triton.language as tl
@triton.jit
def put(p, v):
    # neutrino: region out
    tl.store(p, v)
    # neutrino: end
"""
KERNEL = """@triton.jit
def scale(x, finish: tl.constexpr):
    at = x + tl.arange(0, 128)
    v = reading.fetch(at)
    finish(at, v / v.sum())
    tl.store(at + 128, v)
"""
PREAMBLE = "import triton, triton.language as tl, reading\n"


@pytest.fixture(autouse=True)
def empty_triton_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))


def on_cpu(kernel, finish, **options):
    launch = lab.Kernel(kernel, backend="cpu")[1,]
    return probed(launch, np.ones(256, np.float32), finish, **options)


def by_triton(kernel, finish, **options):
    x = pytest.importorskip("torch").ones(256, device="cuda")
    return probed(kernel[1,], x, finish, **options)


def in_a_graph(kernel, finish, **options):
    torch = pytest.importorskip("torch")
    x, graph = torch.ones(256, device="cuda"), torch.cuda.CUDAGraph()
    kernel[1,](x, finish)
    with lab.watch_graphs(), torch.cuda.graph(graph):
        kernel[1,](x, finish)
    with lab.profile("dmat", kernel="scale", **options) as trace:
        graph.replay()
    return trace[0]


@pytest.fixture(
    params=[on_cpu, *(pytest.param(f, marks=pytest.mark.gpu) for f in (by_triton, in_a_graph))]
)
def run(request):
    return request.param


def project(folder, main="main"):
    """Write one and import it. Its two helpers lie on the same lines of their files."""
    folder.mkdir()
    texts = {"reading": FETCH, "writing": PUT, main: PREAMBLE + KERNEL}
    with pytest.MonkeyPatch.context() as patch:
        for name, text in texts.items():
            (folder / f"{name}.py").write_text(text)
        patch.syspath_prepend(folder)
        functions = importlib.import_module(main).scale, importlib.import_module("writing").put
    for name in texts:
        del sys.modules[name]
    return functions


def compiled(kernel, finish):
    types = {"x": "*fp32", "finish": "constexpr"}
    source = triton.compiler.ASTSource(kernel, types, {"finish": finish})
    return triton.compile(source, GPUTarget("cuda", 90, 32))


def places(sites):
    return [(each.file, each.line, each.region) for each in sites]


def rewrite_all(folder):
    for file in folder.glob("*.py"):
        file.write_text("# neutrino: region other\n" + "pass\n" * 9 + "# neutrino: end\n")


@pytest.mark.parametrize("fate", [shutil.rmtree, rewrite_all, lambda folder: None])
def test_a_copied_project_shows_its_own_files(run, tmp_path, fate):
    old, new = tmp_path / "café 1", tmp_path / "café 2"
    run(*project(old))
    fate(old)
    functions = project(new, main="renamed")
    launch = run(*functions, region=["in", "out"])
    assert len(list(tmp_path.glob("triton/*/scale.ptx"))) == 1
    assert places(launch.code.sites) == [
        (f"{new}/reading.py", 5, "in"),
        (f"{new}/writing.py", 5, "out"),
    ]
    assert {file: text for file, text in launch.code.sources.items() if "café" in file} == {
        f"{new}/reading.py": FETCH,
        f"{new}/writing.py": PUT,
        f"{new}/renamed.py": PREAMBLE + KERNEL,
    }
    chosen = run(*functions, lines="renamed.py:7")
    assert places(chosen.code.sites) == [(f"{new}/renamed.py", 7, None)]


def test_cells_that_changed_below_their_functions_are_found(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell()
    for edit in ("", "edited = True\n"):
        cells = [FETCH + edit, PUT + edit, KERNEL.replace("reading.", "") + edit]
        for cell in cells:
            shell.run_cell(cell).raise_error()
        launch = run(shell.user_ns["scale"], shell.user_ns["put"])
        assert [launch.code.sources[site.file] for site in launch.code.sites] == cells


@pytest.mark.parametrize("way", ["ptx", "sass"])
@pytest.mark.parametrize("has_own_ptx", [False, True])
def test_tritons_launcher_tells_the_paths_of_a_cubin(tmp_path, way, has_own_ptx):
    old, new = tmp_path / "old", tmp_path / "new"
    compiled(*project(old))
    shutil.rmtree(old)
    kernel = compiled(*project(new))
    # The frame that Triton launches from, which needs a GPU.
    scope = {"__name__": "triton.runtime.jit", "sys": sys, "read": triton_settings.of_stack}
    exec("def run(kernel): return read(sys._getframe(), 'scale')", scope)
    image = Image.read(kernel.asm["cubin"], 90)
    if has_own_ptx:
        image = Image(kernel.asm["ptx"], image.machine_code)
    image.present_paths = scope["run"](kernel).present_paths
    target = instrumenting.Target(90, assembler.usable(None), True)
    built = instrumenting.build(image, "scale", lab.load_probe("dmat"), target, way)
    assert {(site.file, site.line) for site in kernel_code(image, built).sites} == {
        (f"{new}/reading.py", 5),
        (f"{new}/writing.py", 5),
        (f"{new}/main.py", 7),
    }


def test_a_source_that_is_not_found_is_named(tmp_path):
    folder = tmp_path / "gone"
    ptx = compiled(*project(folder)).asm["ptx"]
    assert lab.instrument(ptx, "regions").omissions == ()
    (folder / "writing.py").unlink()
    (note,) = lab.instrument(ptx, "regions").omissions
    assert note.startswith(f"The regions in {folder}/writing.py are not known")
    assert lab.instrument(ptx, "gmem_bytes").omissions == ()
