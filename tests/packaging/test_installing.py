"""Each way to install gives a package that works, with nothing else on the machine."""

import json
import os
import shutil
import subprocess
import time
import zipfile
from contextlib import contextmanager, suppress

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from tests.packaging.support import FIRST_NOTEBOOK, ROOT, Environment, clone, output, uv, variables

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

PROBE_A_KERNEL = """
import numpy as np
import neutrino_lab as lab

source = '''#include <cuda_fp16.h>
#include <stdint.h>
__global__ void twice(half* x) { x[threadIdx.x] += x[threadIdx.x]; }'''
x, twice = np.ones(64, np.float16), lab.Kernel(source)
with lab.profile("dmat") as trace:
    twice[1, 64](x)
cubin = lab.instrument(twice.ptx, "block_sched", arch="sm_90").binary
spliced = lab.instrument(cubin, "dmat", route="sass")
assert "environment" in lab.__file__
print(x.sum(), trace[0].records("dmat")["nbytes"].sum(), spliced.route)
"""
PROBED = "128.0 256 sass\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*-py3-none-any.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed >= set(output("git", "ls-files", "neutrino_lab", cwd=ROOT).splitlines())
    assert {name.partition("/")[0] for name in packed} == {"neutrino_lab"}


def test_the_wheel_probes_a_kernel(wheel, tmp_path):
    (environment := Environment(tmp_path)).install(wheel, "--only-binary", ":all:")
    assert environment.run("python", "-c", PROBE_A_KERNEL) == PROBED
    assert "is safe to run" in environment.run("neutrino", "check", "dmat")


def test_the_newest_python_probes_a_kernel_and_names_its_tensors(wheel, tmp_path):
    environment = Environment(tmp_path, python="3.15")
    environment.install(wheel, "pytest", "pytest-timeout", "triton", "--only-binary", ":all:")
    assert environment.run("python", "-c", PROBE_A_KERNEL) == PROBED
    # These read frames and bytecode, which change with each release.
    assert " passed" in environment.run("pytest", ROOT / "tests" / "origins")


def test_a_git_url_probes_a_kernel(tmp_path):
    environment = Environment(tmp_path)
    environment.install(f"git+{clone(tmp_path).as_uri()}")
    assert environment.run("python", "-c", PROBE_A_KERNEL) == PROBED


def test_it_probes_with_the_libraries_of_a_cuda_12_pytorch(wheel, tmp_path):
    pinned = ["cuda-bindings==12.9.4", "nvidia-cuda-nvrtc-cu12==12.8.93"]
    (environment := Environment(tmp_path)).install(*pinned, "nvidia-cuda-runtime-cu12==12.8.90")
    before = environment.packages()
    environment.install(wheel)
    assert set(before) <= set(environment.packages())
    assert environment.run("python", "-c", PROBE_A_KERNEL) == PROBED


def test_the_viewer_needs_no_cuda_package(wheel, tmp_path):
    for_macos = uv("pip", "compile", "-", "--python-platform", "macos", input=str(wheel))
    (tmp_path / "macos.txt").write_text(for_macos)
    (environment := Environment(tmp_path)).install("--no-deps", "-r", tmp_path / "macos.txt")
    assert [each for each in environment.packages() if "cuda" in each or "nvidia" in each] == []

    cells = [
        # As on Windows.
        "import os\ndel os.register_at_fork, os.sched_getaffinity, os.pread",
        "%load_ext neutrino_lab\nimport neutrino_lab as lab",
        "lab.example('matmul_4').save('run.zarr')\nlab.explore(lab.open('run.zarr'))",
        "lab.explore(lab.example('attention'))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, path := tmp_path / "view.ipynb")
    environment.run("jupyter", "execute", "--inplace", path)
    for cell in nbformat.read(path, 4).cells[2:]:
        kinds = {kind for each in cell.outputs for kind in each.get("data", ())}
        assert {"application/vnd.jupyter.widget-view+json", "image/png"} <= kinds
    assert "Wrote" in environment.run("neutrino", "report", "run.zarr")


@contextmanager
def jupyterlab(command, repository, environment):
    """Gives the server's address and token."""
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.news_url=None"]
    runtime, log = repository.with_name("runtime"), repository.with_name("server.log")
    environment = environment | {"JUPYTER_RUNTIME_DIR": str(runtime)}
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*command, *options], cwd=repository, env=environment, stdout=file, stderr=file
        ) as server,
    ):
        try:
            while "is running at" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            info = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
            yield info["url"], info["token"]
        finally:
            server.terminate()
            # A server that is still starting can fail to stop.
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()


def test_binders_files_build_an_environment_that_opens_the_first_notebook(tmp_path):
    repository, environment = clone(tmp_path), Environment(tmp_path)
    environment.install("-r", "binder/requirements.txt", cwd=repository)
    (environment.programs / "bash").symlink_to(shutil.which("bash"))
    output("binder/postBuild", cwd=repository, env=environment.variables)
    assert environment.run("python", "-c", PROBE_A_KERNEL) == PROBED

    command = ["binder/start", "jupyter", "lab", "--allow-root"]
    with (
        jupyterlab(command, repository, environment.variables) as (url, token),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}lab?token={token}", timeout=120_000)
        assert "A first probe" in page.locator(".jp-Notebook h1").inner_text(timeout=120_000)


def test_the_two_commands_work_in_a_fresh_clone_with_an_empty_home(tmp_path):
    repository = clone(tmp_path)
    # The downloads are kept, or each run would fetch a gigabyte.
    environment = variables(tmp_path / "home", os.environ["PATH"])
    environment["UV_CACHE_DIR"] = uv("cache", "dir").strip()
    with jupyterlab(["./run", "notebook"], repository, environment):
        assert (repository / "notebooks" / FIRST_NOTEBOOK).exists()
    test = "tests/engine/test_truth.py"
    assert " passed" in output("./run", "tests", test, cwd=repository, env=environment)
