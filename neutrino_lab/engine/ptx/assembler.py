"""Run ptxas. It is a process of its own, so that a crash cannot take the notebook with it."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from neutrino_lab.errors import InstrumentError


@dataclass(frozen=True, order=True)
class Assembler:
    release: tuple[int, ...]
    path: str


@cache
def installed() -> tuple[Assembler, ...]:
    """NVIDIA's wheel or toolkit, and the assemblers that Triton ships, oldest first."""
    from cuda.pathfinder import find_nvidia_binary_utility

    paths = {find_nvidia_binary_utility("ptxas"), shutil.which("ptxas")}
    if (triton := find_spec("triton")) and triton.origin:
        paths.update(map(str, Path(triton.origin).parent.glob("backends/nvidia/bin/ptxas*")))
    found = {}
    for path in sorted(filter(None, paths)):
        text = _run([path, "--version"]).stdout
        if version := re.search(r"\bV(\d+)\.(\d+)\.(\d+)", text):
            found[tuple(map(int, version.groups()))] = path
    return tuple(Assembler(*each) for each in sorted(found.items()))


def usable(driver_major: int | None) -> tuple[Assembler, ...]:
    """A driver loads the cubins of its own major release and of older ones."""
    return tuple(
        each for each in installed() if each.release[0] <= (driver_major or each.release[0])
    )


def architecture(target: str, capability: int) -> str:
    """What to assemble PTX for. A target such as sm_90a is for that architecture alone."""
    return target if re.fullmatch(rf"sm_{capability}[af]", target) else f"sm_{capability}"


def assemble(
    ptx: str, arch: str, assemblers: Sequence[Assembler], options: Sequence[str] = ()
) -> bytes:
    """Use the oldest assembler that accepts the text, as it most likely built the original."""
    message = "There is no ptxas for this driver."
    with tempfile.TemporaryDirectory(prefix="neutrino-") as folder:
        source, output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, "utf-8")
        for assembler in assemblers:
            result = _run(
                [assembler.path, f"-arch={arch}", *options, "-o", str(output), str(source)]
            )
            if result.returncode == 0:
                return output.read_bytes()
            said = " ".join(result.stderr.replace(f"{folder}/", "").splitlines()[:3])
            release = ".".join(map(str, assembler.release))
            message = f"ptxas {release} failed with status {result.returncode}: {said}."
    raise InstrumentError(
        f"{message} Install the ptxas of the CUDA release that built the kernel: "
        "pip install --upgrade nvidia-cuda-nvcc (nvidia-cuda-nvcc-cu12 for a CUDA 12 driver)."
    )


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
