"""Compile CUDA C++ to PTX. `cuda.core` would need a driver for that, so this calls NVRTC itself."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from neutrino_lab.engine.kernel.headers import HEADERS
from neutrino_lab.errors import KernelError, SetupError


@lru_cache(64)
def compile_cuda(
    source: str, filename: str, capability: int, options: tuple[str, ...], names: Sequence[str] = ()
) -> tuple[str, dict[str, str]]:
    """Returns the PTX, and the symbol of each C++ expression in `names`."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    folders = dict.fromkeys(map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))
    flags = [f"--gpu-architecture=compute_{capability}", "-lineinfo", *options]
    flags += [f"-I{folder}" for folder in folders if folder]
    try:
        _, program = nvrtc.nvrtcCreateProgram(
            source.encode(errors="replace"),
            filename.encode(),
            len(HEADERS),
            list(HEADERS.values()),
            list(HEADERS),
        )
    except RuntimeError:
        raise SetupError(
            "NVRTC is missing. Install it with: pip install nvidia-cuda-nvrtc "
            "(nvidia-cuda-nvrtc-cu12 beside cuda-bindings 12)"
        ) from None
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(flags), [flag.encode() for flag in flags]
        )
        if status:
            log = _text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise KernelError(f"The kernel does not compile.\n{log.strip()}")
        ptx = _text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program)
        symbols = {
            name: nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names
        }
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return _without_folder(ptx, filename), symbols


def _without_folder(ptx: str, filename: str) -> str:
    """NVRTC puts the working directory before the name, as though it were a file."""
    escaped = "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in filename.encode())
    return re.sub(rf'(\.file\s+\d+\s+")(?:[^"\n]*/)?({re.escape(escaped)}")', r"\1\2", ptx)


def _text(get_size: Any, get_text: Any, program: Any) -> str:
    text = bytearray(get_size(program)[1])
    get_text(program, text)
    return text.rstrip(b"\0").decode(errors="replace")
