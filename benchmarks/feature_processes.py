"""What features cost in a new process, imports included."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import neutrino_lab as lab

_ROOT = Path(__file__).parent.parent
_KERNEL = "%%neutrino_kernel --backend cpu\n__global__ void f(float* p) { p[3 * threadIdx.x]++; }"
_LAUNCH = "f[4, 64](__import__('numpy').ones(192, 'f4'))"
_SETUP = ("%load_ext neutrino_lab", _KERNEL)
_IMPORTS = "import neutrino_lab.viz.widget, neutrino_lab.viz.still, dask.array, numba, xarray"
_SCRIPTS = {
    "open": "lab.open(path)",
    "first batch": "next(lab.open(path)[0].batches('dmat'))",
    "first records": "lab.open(path)[0].records('dmat', blocks=0)",
    "first findings": "lab.analysis.findings(lab.open(path)[0])",
}

#: A feature, its interface and CPU seconds.
Timing = tuple[str, str, float]


class Installation:
    """A copy of the package with no compiled loops, and with bytecode as pip leaves it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        package, caches = Path(lab.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, folder / package.name, ignore=caches)
        self._environment = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), **os.environ} | {
            "PYTHONPATH": str(_ROOT),
            "PYTHONDONTWRITEBYTECODE": "",
            "NEUTRINO_CACHE": str(folder / "cache"),
            # Its idle threads spin, which counts as CPU time.
            "OPENBLAS_NUM_THREADS": "1",
        }
        self._python("-m", "compileall", "-q", package.name)
        self._python("-c", _IMPORTS)

    def without_input(self) -> Iterator[Timing]:
        default, dmat = (f"%%neutrino -p {probe}\n{_LAUNCH}" for probe in ("overview", "dmat"))
        yield "first cell after installing", "magic", self._cells(*_SETUP, dmat)[-1]
        self._cells(*_SETUP, default)
        names = ("%load_ext", "first %%neutrino_kernel", "first %%neutrino")
        for name, seconds in zip(names, self._cells(*_SETUP, default), strict=True):
            yield name, "magic", seconds
        yield "first %%neutrino -p dmat", "magic", self._cells(*_SETUP, dmat)[-1]
        yield "check", "command", self._command("check", "overview")
        yield "doctor", "command", self._command("doctor", may_fail=True)
        yield "profile an empty script", "command", self._command(sys.executable, "-c", "")

    def reading(self, trace: Path) -> Iterator[Timing]:
        for name, script in _SCRIPTS.items():
            code = f"import neutrino_lab as lab; path = {str(trace)!r}; {script}"
            yield name, "new process", self._warm("-c", code)
        yield "report", "command", self._command("report", str(trace), "-o", "report.html")

    def _cells(self, *cells: str) -> list[float]:
        lines = self._python("-m", "benchmarks.feature_shell", *cells)[0].splitlines()
        return [float(line) for line in lines if line[0].isdigit()]

    def _command(self, *words: str, may_fail: bool = False) -> float:
        return self._warm("-m", "neutrino_lab", *words, may_fail=may_fail)

    def _warm(self, *words: str, may_fail: bool = False) -> float:
        """The first run may compile a loop that nothing has needed yet."""
        return min(self._python(*words, may_fail=may_fail)[1] for _ in range(2))

    def _python(self, *words: str, may_fail: bool = False) -> tuple[str, float]:
        before = _seconds_of_children()
        done = subprocess.run(
            [sys.executable, *words],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        if done.returncode and not may_fail:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout, _seconds_of_children() - before


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
