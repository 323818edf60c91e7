"""Run LLVM. It is a process of its own, so that a crash cannot take the notebook with it."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from neutrino_lab.errors import InstrumentError, SetupError

OLDEST_LLVM = 19
_INSTALL = (
    "Install ROCm, or run 'apt install clang-19 lld-19' or 'conda install -c conda-forge clang "
    "lld'. NEUTRINO_LLVM can name the folder that holds both programs."
)
# Only shaders take their arguments in registers. The optimizer of atomics would add scans over the
# lanes, where the passes have already chosen one.
_COMPILE = (
    *("--target=amdgcn-amd-amdpal", "-nogpulib", "-O2", "-ffp-contract=off", "-fno-slp-vectorize"),
    *("-mllvm", "-amdgpu-atomic-optimizer-strategy=None", "-Wno-override-module", "-S", "-xir"),
)


@dataclass(frozen=True, order=True)
class Toolchain:
    """`folder` holds clang and ld.lld."""

    version: int
    folder: Path

    def compile(self, module: str, processor: str) -> str:
        """The assembly for LLVM IR."""
        result = _run([self.folder / "clang", *_COMPILE, f"-mcpu={processor}", "-o-", "-"], module)
        if result.returncode:
            raise InstrumentError(
                f"LLVM {self.version} cannot compile the probe: {_errors(result)} "
                "Please report this."
            )
        return result.stdout

    def link(self, assembly: str, target: str) -> bytes:
        """The code object for a target such as gfx90a:xnack-."""
        with tempfile.TemporaryDirectory(prefix="neutrino-") as folder:
            unlinked, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            options = ("--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-c", "-xassembler", "-")
            result = _run([self.folder / "clang", *options, "-o", unlinked], assembly)
            if not result.returncode:
                result = _run([self.folder / "ld.lld", "-shared", unlinked, "-o", linked])
            if not result.returncode:
                return linked.read_bytes()
        if "branch size exceeds" in result.stderr:
            raise InstrumentError(
                "With the probe, a branch would have to jump over more than 128 KiB of code, "
                "which is as far as it reaches. Probe fewer kinds of instruction."
            )
        raise InstrumentError(
            f"LLVM {self.version} rejects the assembly: {_errors(result)} If a later LLVM wrote "
            "it, install that one's clang and lld."
        )


def installed() -> Toolchain:
    """That in NEUTRINO_LLVM, or else the newest of ROCm's, Debian's and those on the PATH."""
    if chosen := os.environ.get("NEUTRINO_LLVM"):
        folders, where = [Path(chosen)], f"NEUTRINO_LLVM ({chosen}) does not hold them"
    else:
        rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "llvm", "bin")
        folders = [rocm, *Path("/usr/lib").glob("llvm-*/bin"), *map(Path, os.get_exec_path())]
        where = "they were not found"
    found = [
        Toolchain(version, folder)
        for folder in folders
        if all(os.access(folder / name, os.X_OK) for name in ("clang", "ld.lld"))
        and (version := _version(folder / "clang")) >= OLDEST_LLVM
    ]
    if not found:
        raise SetupError(
            f"AMD code needs clang and ld.lld of LLVM {OLDEST_LLVM} or later, and {where}. "
            + _INSTALL
        )
    return max(found)


@cache
def _version(clang: Path) -> int:
    """0 if it was built without AMD's GPUs."""
    if "amdgcn" not in _run([clang, "-print-targets"]).stdout:
        return 0
    version = re.search(r"clang version (\d+)", _run([clang, "--version"]).stdout)
    return int(version[1]) if version else 0


def _errors(result: subprocess.CompletedProcess[str]) -> str:
    said = " ".join(" ".join(result.stderr.splitlines()[:2]).split())
    return re.sub(r"<stdin>:(\d+):\d+", r"line \1", said).rstrip(".") + "."


def _run(command: list[str | Path], text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", errors="replace"
    )
