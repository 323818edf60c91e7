"""`neutrino doctor`: try each thing that profiling needs."""

import importlib
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import neutrino_lab as lab
from neutrino_lab.cli import injecting
from neutrino_lab.engine.cuda import cupti, driver
from neutrino_lab.errors import NeutrinoError, SetupError
from neutrino_lab.trace.collector import collector_paused

_REINSTALL = "Install it again, in its clone: pip install --force-reinstall ."
_KERNEL = "__global__ void doctor(int* p) { p[threadIdx.x] += 1; }"
_THREADS = 64


class _Unchecked(Exception):
    """A check depends on something whose own check has failed."""


@collector_paused()
def examine() -> int:
    checks: dict[str, Callable[[], str]] = {
        "driver": _driver,
        "CUPTI": _cupti,
        "assembler": _assembler,
        "nvdisasm": _nvdisasm,
        "CPU executor": lambda: _probe("cpu", None),
        "PTX route": lambda: _probe("gpu", "ptx"),
        "SASS route": lambda: _probe("gpu", "sass"),
        "command line": lambda: f"CUDA will load {injecting.library()}",
        "native programs": _libpython,
        "widgets": _widgets,
    }
    states = []
    for name, check in checks.items():
        try:
            state, text = "ok", check()
        except _Unchecked as error:
            state, text = "--", str(error)
        except NeutrinoError as error:
            state, text = "FIX", str(error)
        except Exception as error:
            state, text = "FIX", f"{type(error).__name__}: {error}. {_REINSTALL}"
        print(f"{state:4}{name:17}{text}", flush=True)
        states.append(state)
    return int("FIX" in states)


def _driver() -> str:
    cuda = driver.connect()
    major, minor = divmod(cuda.cuDriverGetVersion() // 10, 100)
    devices = map(cuda.device, range(cuda.cuDeviceGetCount()))
    return ", ".join([f"CUDA {major}.{minor}", *(f"{d.name} ({d.arch})" for d in devices)])


def _driver_major() -> int | None:
    try:
        return int(driver.connect().cuDriverGetVersion()) // 1000
    except SetupError:
        return None


def _cupti() -> str:
    return str(cupti.load()._library._name)


def _assembler() -> str:
    from neutrino_lab.engine.ptx import assembler

    if not (found := assembler.usable(major := _driver_major())):
        package = "nvidia-cuda-nvcc" + "-cu12" * (major == 12)
        raise SetupError(f"There is no ptxas for this driver. Install one: pip install {package}")
    return ", ".join(f"ptxas {'.'.join(map(str, each.release))}" for each in found)


def _nvdisasm() -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (path := find_nvidia_binary_utility("nvdisasm")):
        raise SetupError(
            "It is missing, and kernels that have no PTX, as PyTorch's, need it. Install it: "
            "pip install nvidia-cuda-nvdisasm"
        )
    return str(path)


def _probe(backend: str, route: str | None) -> str:
    import numpy as np

    if backend == "gpu" and _driver_major() is None:
        raise _Unchecked("Not tried, as it needs the driver.")
    kernel, values = lab.Kernel(_KERNEL, backend=backend), np.zeros(_THREADS, np.int32)
    with lab.profile("dmat", route=route, max_bytes="16MB") as trace:
        kernel[1, _THREADS](values)
    if not len(trace):
        raise SetupError(" ".join([trace.summary(), *trace.notes]))
    if len(trace[0].records("dmat")) != 2 * _THREADS or (values != 1).any():
        raise SetupError("A probed kernel gave a wrong result. Please report this output.")
    return "A probed kernel gave the right result and records."


def _libpython() -> str:
    if not (path := injecting.libpython()).is_file():
        release = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise SetupError(
            f"They need Python's shared library, and there is no {path}. Install it (apt install "
            f"libpython{release}, or conda install libpython), or use a Python that was built with "
            "--enable-shared."
        )
    return str(path)


def _widgets() -> str:
    importlib.import_module("neutrino_lab.viz.widget").bokeh_library()
    from jupyter_core.paths import jupyter_path

    folders = list(map(Path, jupyter_path("labextensions")))
    extensions = {"anywidget": "anywidget", "jupyterlab_widgets": "@jupyter-widgets"}
    for package, extension in extensions.items():
        if not any((folder / extension).is_dir() for folder in folders):
            raise SetupError(
                f"JupyterLab lacks the extension of {package}. Where the Jupyter server is "
                f"installed, run pip install --force-reinstall {package}, and reload the page."
            )
    return ", ".join(f"{name} {version(name)}" for name in ("anywidget", "ipywidgets", "bokeh"))
