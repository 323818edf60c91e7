"""Stands in for the hook: `launch` asks what the hook would ask at a launch."""

import ctypes
import struct
from dataclasses import dataclass

from neutrino_lab.engine.origins import Origins
from neutrino_lab.trace.metadata import Origin, Tensor

# The hook's own frames belong to a library.
_HOOK = """
def launch(self, *pointers):
    seen = Seen(*self.origins.mark())
    if pointers:
        arguments = struct.pack(f"<{len(pointers)}Q", *pointers)
        seen.tensors = self.origins.tensors(arguments, lambda all: setattr(seen, "tensors", all))
    self.seen.append(seen)
    return seen
"""


@dataclass
class Seen:
    origin: Origin
    tuner: str
    tensors: tuple[Tensor, ...] = ()

    @property
    def names(self):
        return [tensor.name for tensor in self.tensors]


def library(source, module="some_library", **names):
    """The names that `source` defines, as if an installed module had."""
    namespace = {"__name__": module, **names}
    exec(compile(source, f"/site-packages/{module}.py", "exec"), namespace)
    return namespace


class Run:
    launch = library(_HOOK, Seen=Seen, struct=struct)["launch"]

    def __enter__(self):
        self.origins, self.seen = Origins(), []
        return self

    def __exit__(self, *_):
        self.notes = self.origins.close()

    def launch_on_native_thread(self, *pointers):
        """As XLA's threads do, which have no Python frames. The caller waits in a library."""
        source = """
def wait():
    thread, start = ctypes.c_ulong(), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(body)
    libc.pthread_create(ctypes.byref(thread), None, start, None)
    libc.pthread_join(thread, None)
def body(_):
    run.launch(*pointers)
"""
        names = {"ctypes": ctypes, "libc": ctypes.CDLL(None), "run": self, "pointers": pointers}
        return library(source, **names)["wait"]


def address(array):
    return array.ctypes.data
