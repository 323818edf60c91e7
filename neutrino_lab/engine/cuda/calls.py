"""The driver calls that the hook sees, and their arguments as CUPTI lays them out."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_int, c_uint, c_void_p
from typing import Any

from neutrino_lab.engine.cuda.driver import LEGACY_STREAM, PER_THREAD_STREAM
from neutrino_lab.errors import InstrumentError
from neutrino_lab.trace.metadata import Dim3

# CUPTI's numbers for the calls. Each pair is the plain form and the per-thread-stream form.
LAUNCH, LAUNCH_EX, COOPERATIVE_LAUNCH, GRAPH_LAUNCH = (307, 442), (652, 653), (477, 478), (514, 515)
KERNEL_LAUNCHES = (*LAUNCH, *LAUNCH_EX, *COOPERATIVE_LAUNCH)
#: cuLaunch, cuLaunchGrid, cuLaunchGridAsync and cuLaunchCooperativeKernelMultiDevice.
DEPRECATED_LAUNCHES = (115, 116, 117, 480)
#: cuModuleLoad and cuLibraryLoadFromFile.
FILE_LOADS = (18, 679)
#: cuModuleLoadData, cuModuleLoadDataEx, cuModuleLoadFatBinary and cuLibraryLoadData.
DATA_LOADS = (19, 20, 21, 678)
CAPTURE_STARTS, CAPTURE_ENDS = (495, 496, 539, 540, 720, 721), (497, 498)
CONTEXT_DESTROYS = (11, 322)
#: cuDevicePrimaryCtxReset, in both versions.
DEVICE_RESETS = (389, 545)

_COOPERATIVE_ATTRIBUTE, _CLUSTER_ATTRIBUTE = 2, 4
_BUFFER_POINTER = 1

_SHAPE = (
    ("grid", c_uint * 3),
    ("block", c_uint * 3),
    ("shared_bytes", c_uint),
    ("stream", c_void_p),
)


class Attribute(Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class Config(Structure):
    _fields_ = (*_SHAPE, ("attributes", POINTER(Attribute)), ("attribute_count", c_uint))


class CooperativeArguments(Structure):
    _fields_ = (("function", c_void_p), *_SHAPE, ("params", POINTER(c_void_p)))


class PlainArguments(Structure):
    _fields_ = (*CooperativeArguments._fields_, ("extra", POINTER(c_void_p)))


class ExArguments(Structure):
    _fields_ = (
        ("config", POINTER(Config)),
        ("function", c_void_p),
        ("params", POINTER(c_void_p)),
        ("extra", POINTER(c_void_p)),
    )


def words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))


def stream_of(call: int, handle: int | None) -> int:
    """The null stream is another one in the per-thread form of a call."""
    per_thread = (LAUNCH[1], LAUNCH_EX[1], COOPERATIVE_LAUNCH[1], GRAPH_LAUNCH[1])
    return handle or (PER_THREAD_STREAM if call in per_thread else LEGACY_STREAM)


class LaunchCall:
    """The arguments of a launch, in the driver's own memory, where they can still be changed."""

    def __init__(self, call: int, address: int) -> None:
        layout = (
            PlainArguments
            if call in LAUNCH
            else ExArguments
            if call in LAUNCH_EX
            else CooperativeArguments
        )
        self._arguments: Any = layout.from_address(address)
        shape = self._arguments.config[0] if call in LAUNCH_EX else self._arguments
        attributes = shape.attributes[: shape.attribute_count] if call in LAUNCH_EX else ()
        given = {attribute.id for attribute in attributes if attribute.value[0]}
        self.function: int = self._arguments.function or 0
        self.grid: Dim3 = tuple(shape.grid)
        self.block: Dim3 = tuple(shape.block)
        self.shared_bytes: int = shape.shared_bytes
        self.stream = stream_of(call, shape.stream)
        self.is_cooperative = call in COOPERATIVE_LAUNCH or _COOPERATIVE_ATTRIBUTE in given
        self.has_clusters = _CLUSTER_ATTRIBUTE in given
        self._kept: object = None

    def addresses(self, offsets: Sequence[int]) -> list[int]:
        """Where each argument lies, be it in a list of pointers or in the buffer of `extra`."""
        params, extra = self._arguments.params, getattr(self._arguments, "extra", None)
        if params and not extra:
            return list(params[: len(offsets)])
        index = 0
        while extra and extra[index] and extra[index] != _BUFFER_POINTER:
            index += 2
        if extra and extra[index] and not params:
            return [extra[index + 1] + offset for offset in offsets]
        if offsets:
            raise InstrumentError("Its arguments are missing or given twice. Pass them once.")
        return []

    def substitute(self, function: int, addresses: Sequence[int], last_argument: bytes) -> None:
        """Keep this object until the call has returned."""
        last = ctypes.create_string_buffer(last_argument)
        params = (c_void_p * (len(addresses) + 1))(*addresses, ctypes.addressof(last))
        self._kept = last, params
        self._arguments.function, self._arguments.params = function, params
        if hasattr(self._arguments, "extra"):
            self._arguments.extra = None
