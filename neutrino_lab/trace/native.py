"""Calling the compiled `loops`, whose machine code is kept on disk.

Importing Numba and loading its own cache takes a second or two in each process. LLVM alone loads
the same code in a few hundredths.
"""

import ctypes
import hashlib
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace.collector import collector_paused

#: A loop takes the addresses of its arrays, their shapes in three dimensions, and its numbers.
_LOOP = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)
_HERE = Path(__file__).parent
_SOURCES = ("native.py", "cell_tables.py", "loops/*.py", "../probes/layout.py")
#: Numba declares parts of its runtime and of Python for paths that these loops never take.
_RUNTIME = re.compile(r"^declare (.*@(?:NRT_|numba_|_?Py)\w+\(.*\)).*$", re.MULTILINE)
_SYMBOL = "neutrino_loop"
_DIGEST_BYTES = hashlib.sha256().digest_size

_lock = threading.RLock()


def call(name: str, cells: NDArray[np.uint32], *arguments: NDArray[Any] | int) -> int:
    """Run a loop without the GIL. Arrays that it writes must be contiguous."""
    with _lock:
        loop = _load(name)
    arrays = [np.ascontiguousarray(cells, np.uint32)]
    arrays += (np.ascontiguousarray(each) for each in arguments if isinstance(each, np.ndarray))
    addresses = [array.ctypes.data for array in arrays]
    shapes = [size for array in arrays for size in (*array.shape, 1, 1)[:3]]
    numbers = [each for each in arguments if not isinstance(each, np.ndarray)]
    return loop(*(np.array(each, np.int64).tobytes() for each in (addresses, shapes, numbers)))


def prepare(*names: str) -> None:
    with _lock:
        for name in names:
            _load(name)


def load(name: str, sources: tuple[str, ...], build: Callable[[], tuple[str, str]]) -> int:
    """The address of a function, which is built again when any of `sources` changes.

    Those are patterns from this folder. `build` gives LLVM's IR, and the function's name in it.
    """
    import llvmlite.binding as llvm

    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(cpu, features, opt=3, jit=True)
        key = hashlib.sha256(repr((_digest(sources), target.triple, cpu, features)).encode())
        path = _cache_folder() / f"{name}-{key.hexdigest()[:24]}.o"
        if (code := _read(path)) is None:
            with collector_paused():
                _write(path, code := machine.emit_object(_module(*build())))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address: int = engine.get_function_address(_SYMBOL)
        # Other threads can still run the code while the interpreter shuts down.
        engine.detach()
    return address


@cache
def _load(name: str) -> Callable[..., int]:
    return _LOOP(load(name, _SOURCES, partial(_build, name)))


def _build(name: str) -> tuple[str, str]:
    from neutrino_lab.trace.loops.entries import compile_entry

    compiled = compile_entry(name)
    return compiled.inspect_llvm(), compiled.native_name


@cache
def _digest(sources: tuple[str, ...]) -> bytes:
    import llvmlite

    digest = hashlib.sha256(llvmlite.__version__.encode())
    for source in (path for pattern in sources for path in sorted(_HERE.glob(pattern))):
        digest.update(source.read_bytes())
    return digest.digest()


def _module(text: str, function: str) -> Any:
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(_RUNTIME.sub(r"define internal \1 { unreachable }", text))
    module.get_function(function).name = _SYMBOL
    return module


def _cache_folder() -> Path:
    """Beside Python's own cache where that can be written, as Numba does."""
    if os.access(_HERE, os.W_OK):
        return _HERE / "__pycache__"
    from platformdirs import user_cache_path

    return Path(os.environ.get("NEUTRINO_CACHE") or user_cache_path("neutrino_lab")) / "loops"


def _read(path: Path) -> bytes | None:
    """A cache that is damaged, full or read-only only costs time."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(code := content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
