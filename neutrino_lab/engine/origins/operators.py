"""Follow PyTorch's operators through its `RecordFunction` callbacks.

A dispatch mode would change which kernels run, and PyTorch's profilers keep every event and
exclude each other. The callbacks have no Python interface, so the layout of their argument is
learnt from one small operator on the CPU.
"""

import contextlib
import ctypes
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_uint64, c_void_p
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.engine.origins.observer import INLINE_DIMENSIONS, Layout, Observer
from neutrino_lab.errors import SetupError

_OBJECT_BYTES = 512
_SMALL, _LARGE = (3, 5, 7), (2, 1, 1, 3, 5, 7)
_OPERATORS_AND_BACKWARD_NODES = True, True


class _Callback(ctypes.Structure):
    """`at::RecordFunctionCallback`"""

    _fields_ = (
        ("start", c_void_p),
        ("end", c_void_p),
        ("probability", ctypes.c_double),
        ("scopes", c_bool * 10),
        ("needs_inputs", c_bool),
        ("needs_outputs", c_bool),
        ("needs_ids", c_bool),
    )


class Operators:
    def __init__(self, torch: Any) -> None:
        self._library = library = ctypes.CDLL(
            str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so")
        )
        self.observer = Observer(
            library._ZNK2at14RecordFunction4nameEv,
            library._ZN3c1019UndefinedTensorImpl10_singletonE,
        )
        # A new thread has none of the user's modes.
        with ThreadPoolExecutor(1) as thread, contextlib.closing(ProcessMemory()) as memory:
            self.observer.use(thread.submit(self._learn, torch, memory).result())

    def watch(self) -> contextlib.AbstractContextManager[None]:
        add = self._library._ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE
        return self._added(add, "on_start", "on_end")

    @contextlib.contextmanager
    def _added(self, add: Any, start: str, end: str | None) -> Iterator[None]:
        address, add.restype = self.observer.address, c_uint64
        scopes = _OPERATORS_AND_BACKWARD_NODES
        handle = add(_Callback(address(start), end and address(end), 1.0, scopes, True))
        try:
            yield
        finally:
            self._library._ZN2at14removeCallbackEm(c_uint64(handle))

    def _learn(self, torch: Any, memory: ProcessMemory) -> Layout:
        small, large = (torch.zeros(shape, device="cpu") for shape in (_SMALL, _LARGE))
        found = []

        def learn(operator: int) -> None:
            words = _words(memory, operator)
            for index, (pointer, length) in enumerate(pairwise(words)):
                inputs = _words(memory, pointer)[:4] if length == 2 else ()
                if inputs[::2] == (small._cdata, large._cdata):
                    found.append((8 * index, inputs[1] & 0xFFFFFFFF))

        learner = ctypes.CFUNCTYPE(None, c_void_p)(learn)
        self.observer.point("learner", learner)
        add = self._library._ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE
        with self._added(add, "on_start_learning", None):
            torch.mul(small, large)
        sizes_at = memory.read(small._cdata, _OBJECT_BYTES).find(struct.pack("4q", 3, *_SMALL))
        dimensions, outside = _words(memory, large._cdata + sizes_at)[:2]
        is_understood = _words(memory, outside)[:dimensions] == _LARGE
        if not (found and is_understood and dimensions == INLINE_DIMENSIONS + 1):
            raise SetupError("Its callbacks have an unknown layout.")
        return Layout(*found[0], sizes_at)


@cache
def load(torch: Any) -> Operators:
    """Raises `SetupError` for a build of PyTorch that cannot be followed."""
    try:
        return Operators(torch)
    except (AttributeError, OSError) as error:
        raise SetupError(f"{error}.") from None


def _words(memory: ProcessMemory, address: int) -> tuple[int, ...]:
    data = memory.read(address, _OBJECT_BYTES)
    return struct.unpack_from(f"{len(data) // 8}Q", data)
