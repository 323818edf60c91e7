"""Read a graph's nodes, and do the work of each in a stream."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import addressof, c_uint64
from enum import IntEnum
from functools import partial

from neutrino_lab.engine.cuda import calls
from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.errors import InstrumentError

#: A node's parameters, as the words of the driver's structure.
Words = tuple[int, ...]
#: Enqueues a node's work in a stream.
Action = Callable[[int], None]


class Kind(IntEnum):
    KERNEL, COPY, MEMSET, HOST, CHILD, EMPTY, WAIT, RECORD = range(8)


#: The call that reads each kind's parameters, and how many words they have.
_READERS = {
    Kind.KERNEL: ("cuGraphKernelNodeGetParams_v2", 9),
    Kind.COPY: ("cuGraphMemcpyNodeGetParams", 25),
    Kind.MEMSET: ("cuGraphMemsetNodeGetParams", 5),
    Kind.HOST: ("cuGraphHostNodeGetParams", 2),
    Kind.CHILD: ("cuGraphChildGraphNodeGetGraph", 1),
    Kind.WAIT: ("cuGraphEventWaitNodeGetEvent", 1),
    Kind.RECORD: ("cuGraphEventRecordNodeGetEvent", 1),
}
#: The function, grid, block, shared bytes, arguments, `extra`, kernel and context.
_KERNEL = struct.Struct("<Q7I4x4Q")
#: The access policy, cooperation and the two sizes of a cluster. The others only tune.
_ATTRIBUTES, _DEVICE_UPDATABLE = (1, 2, 4, 11), 13
_HOST_MEMORY, _ARRAY = 1, 3
_HALF = 0xFFFFFFFF


def array(words: Words) -> "ctypes.Array[c_uint64]":
    return (c_uint64 * len(words))(*words)


def output(driver: Driver, call: str, count: int, *args: int) -> Words:
    """The words that a call writes through its last argument."""
    words = (c_uint64 * count)()
    driver.raw(call, *args, addressof(words))
    return tuple(words)


def members(driver: Driver, graph: int) -> Words:
    return _listed(driver, "cuGraphGetNodes", graph, arrays=1)


def dependencies(driver: Driver, node: int) -> Words:
    return _listed(driver, "cuGraphNodeGetDependencies_v2", node, arrays=2)


def kind_of(driver: Driver, node: int) -> int:
    return output(driver, "cuGraphNodeGetType", 1, node)[0]


def parameters(driver: Driver, node: int, kind: int) -> Words:
    return output(driver, *_READERS[Kind(kind)], node)


class KernelNode:
    """`params` and `extra` point into the driver's memory."""

    def __init__(self, words: Words) -> None:
        fields = _KERNEL.unpack(array(words))
        self.function, self.shape = fields[0] or fields[10], fields[1:8]
        self.params, self.extra, self.context = fields[8], fields[9], fields[11]


def action(driver: Driver, node: int, kind: int, words: Words) -> Action:
    """Raises `InstrumentError` where a stream could not do what the graph does."""
    if kind == Kind.KERNEL:
        kernel, attributes = KernelNode(words), _attributes(driver, node)
        rest = kernel.shape, attributes, kernel.params, kernel.extra
        return partial(calls.launch, driver, kernel.function, *rest)
    if kind == Kind.COPY:
        return _copy(driver, words)
    if kind == Kind.MEMSET:
        to, pitch, fill, width, height = words
        value, bits = fill & _HALF, 8 * (fill >> 32)
        if height == 1:
            return partial(driver.raw, f"cuMemsetD{bits}Async", to, value, width)
        return partial(driver.raw, f"cuMemsetD2D{bits}Async", to, pitch, value, width, height)
    if kind == Kind.HOST:
        return lambda stream: driver.raw("cuLaunchHostFunc", stream, *words)
    if kind == Kind.WAIT:
        return lambda stream: driver.cuStreamWaitEvent(stream, words[0], 0)
    return partial(driver.cuEventRecord, words[0])


def _listed(driver: Driver, call: str, owner: int, arrays: int) -> Words:
    (count,) = output(driver, call, 1, owner, *[0] * arrays)
    lists, room = [(c_uint64 * count)() for _ in range(arrays)], c_uint64(count)
    if count:
        driver.raw(call, owner, *map(addressof, lists), addressof(room))
    return tuple(lists[0])


def _attributes(driver: Driver, node: int) -> bytes:
    found = b""
    for kind in (*_ATTRIBUTES, _DEVICE_UPDATABLE):
        try:
            value = output(driver, "cuGraphKernelNodeGetAttribute", 8, node, kind)
        except DriverError:
            # An older driver does not know this attribute.
            continue
        if value[0] and kind == _DEVICE_UPDATABLE:
            raise InstrumentError("Its CUDA graph can be changed from the GPU. Launch it directly.")
        found += bytes(array((kind, *value))) if value[0] else b""
    return found


def _copy(driver: Driver, words: Words) -> Action:
    ends = []
    for x, y, z, _, memory, host, device, *_ in (words[:11], words[11:22]):
        is_host = memory & _HALF == _HOST_MEMORY
        ends.append(0 if y or z or memory & _HALF == _ARRAY else x + (host if is_host else device))
        # A stream reads pageable memory at once, and a graph only when the copy's turn comes.
        if is_host and driver.types.cuMemGetAddressRange(host)[0]:
            raise InstrumentError("Its CUDA graph copies pageable memory. Pin that memory.")
    if all(ends) and words[23:] == (1, 1):
        return partial(driver.raw, "cuMemcpyAsync", ends[1], ends[0], words[22])
    kept = array(words)
    return lambda stream: driver.raw("cuMemcpy3DAsync_v2", addressof(kept), stream)
