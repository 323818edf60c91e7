"""Recognise launches by NVIDIA's closed libraries and by NCCL, whose kernels are not rewritten."""

import ctypes
import re
from functools import cache
from typing import Any

_LIBRARIES = {
    **{"cublas": "cuBLAS", "cudnn": "cuDNN", "cufft": "cuFFT", "curand": "cuRAND"},
    **{"cusolver": "cuSOLVER", "cusparse": "cuSPARSE", "cutensor": "cuTENSOR", "cudss": "cuDSS"},
    **{"nvinfer": "TensorRT", "npp": "NPP", "nvjpeg": "nvJPEG", "nccl": "NCCL"},
}
_FILE = re.compile(rf"/lib({'|'.join(_LIBRARIES)})[^/]*\.so")
#: For libraries that were linked statically.
_NAMES = {"nccl": r"^(void )?nccl", "cudnn": r"\bcudnn(::|_)", "cublas": r"^nvjet_|_xmma_|\bcublas"}
_FRAMES = 48
_captured: dict[str, str] = {}


class _Symbol(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def closed_library(kernel: str) -> str | None:
    """Call this within the launch: it looks at who is on the stack."""
    frames = (ctypes.c_void_p * _FRAMES)()
    for frame in frames[: _libc().backtrace(frames, _FRAMES)]:
        if library := _library_at(frame):
            return library
    named = (_LIBRARIES[key] for key, text in _NAMES.items() if re.search(text, kernel))
    return next(named, _captured.get(kernel))


def remember(kernel: str, library: str | None) -> None:
    """For a kernel that is captured into a graph, and will be launched from elsewhere."""
    if library:
        _captured[kernel] = library


@cache
def _library_at(address: int) -> str | None:
    """dladdr searches all of a library's symbols, which takes milliseconds."""
    symbol = _Symbol()
    is_known = _libc().dladdr(ctypes.c_void_p(address), ctypes.byref(symbol))
    match = is_known and _FILE.search(symbol.file.decode(errors="replace"))
    return _LIBRARIES[match[1]] if match else None


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
