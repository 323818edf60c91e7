"""Find and run ptxas."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from neutrino_lab.engine.tools import Process
from neutrino_lab.errors import InstrumentError

_VERSION = re.compile(r"\s*\.version\s+(\d+)\.(\d+)")
#: CUDA 12.8 knows no PTX past 8.8, and so on.
_MAJOR_AHEAD_OF_PTX = 4


@dataclass(frozen=True, order=True)
class Assembler:
    release: tuple[int, ...]
    path: str


@cache
def installed() -> tuple[Assembler, ...]:
    """NVIDIA's wheel or toolkit, and the assemblers that Triton ships, oldest first."""
    found = {}
    with ExitStack() as stack:
        asked = {path: stack.enter_context(Process([path, "--version"])) for path in _paths()}
        for path, process in sorted(asked.items()):
            if version := re.search(r"\bV(\d+)\.(\d+)\.(\d+)", process.communicate()[0]):
                found[tuple(map(int, version.groups()))] = path
    return tuple(Assembler(*each) for each in sorted(found.items()))


def _paths() -> Iterator[str]:
    """The slowest search is last, so that the others' assemblers can answer meanwhile."""
    paths = {shutil.which("ptxas")}
    if (triton := find_spec("triton")) and triton.origin:
        paths.update(map(str, Path(triton.origin).parent.glob("backends/nvidia/bin/ptxas*")))
    yield from filter(None, paths)
    from cuda.pathfinder import find_nvidia_binary_utility

    yield from filter(None, {find_nvidia_binary_utility("ptxas")} - paths)


def usable(driver_major: int | None) -> tuple[Assembler, ...]:
    """A driver loads the cubins of its own major release and of older ones."""
    return tuple(
        each for each in installed() if each.release[0] <= (driver_major or each.release[0])
    )


def architecture(target: str, capability: int) -> str:
    """What to assemble PTX for. A target such as sm_90a is for that architecture alone."""
    return target if re.fullmatch(rf"sm_{capability}[af]", target) else f"sm_{capability}"


class Assembly(ExitStack):
    """ptxas at work in the background, until its result is asked for or this is closed.

    It is the oldest assembler that accepts the text, as that most likely built the original.
    """

    def __init__(
        self, ptx: str, arch: str, assemblers: Sequence[Assembler], options: Sequence[str] = ()
    ) -> None:
        super().__init__()
        if not assemblers:
            raise _failure("There is no ptxas for this driver.")
        self.ptx, self._options = ptx, (f"-arch={arch}", *options)
        # The newest has the last word, even on a version that it does not know.
        self._left = [each for each in assemblers[:-1] if _may_know(each, ptx)] + [assemblers[-1]]
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="neutrino-"))
            self._source, self._output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            self._source.write_text(ptx, "utf-8")
            self._process = stack.enter_context(self._start())
            self.push(stack.pop_all())

    def result(self) -> bytes:
        while True:
            errors, status = self._process.communicate()[1], self._process.returncode
            if status == 0:
                return self._output.read_bytes()
            release = ".".join(map(str, self._left.pop(0).release))
            if not self._left:
                said = " ".join(errors.replace(f"{self._source.parent}/", "").splitlines()[:3])
                raise _failure(f"ptxas {release} failed with status {status}: {said}.")
            self._process = self.enter_context(self._start())

    def _start(self) -> Process:
        return Process([self._left[0].path, *self._options, "-o", self._output, self._source])


def assemble(
    ptx: str, arch: str, assemblers: Sequence[Assembler], options: Sequence[str] = ()
) -> bytes:
    with Assembly(ptx, arch, assemblers, options) as assembly:
        return assembly.result()


def _may_know(assembler: Assembler, ptx: str) -> bool:
    if not (version := _VERSION.match(ptx)):
        return True
    return assembler.release >= (int(version[1]) + _MAJOR_AHEAD_OF_PTX, int(version[2]))


def _failure(message: str) -> InstrumentError:
    return InstrumentError(
        f"{message} Install the ptxas of the CUDA release that built the kernel: "
        "pip install --upgrade nvidia-cuda-nvcc (nvidia-cuda-nvcc-cu12 for a CUDA 12 driver)."
    )
