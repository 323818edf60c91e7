"""Where the driver keeps the nodes of an executable graph.

A graph can be updated while nobody watches, and no call lists an executable's nodes. But it has
nodes of its own, which the calls for ordinary ones can read. The way to them is undocumented, so
it is learnt from a small graph of ours.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import addressof, c_uint64, create_string_buffer

from neutrino_lab.engine.cuda.driver import Driver
from neutrino_lab.engine.cuda.graphs import nodes
from neutrino_lab.engine.cuda.graphs.nodes import KernelNode, Words
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.errors import InstrumentError

_GRAPH_BYTES, _NODE_BYTES = 512, 1792
_MOST_NODES, _MOST_ARGUMENT_BYTES = 1 << 22, 1 << 15
#: The size of a node's arguments, and their address.
_ARGUMENTS = struct.Struct("<IQ")


class GraphLayout:
    def __init__(self, driver: Driver, memory: ProcessMemory, kernel: Words) -> None:
        """`kernel` is that of a node with arguments. Copies of it are made, and never run."""
        with ExitStack() as cleanup:
            graph, made = _chain(driver, kernel, cleanup)
            executable = _made(driver, "cuGraphInstantiateWithFlags", graph, 0)
            cleanup.callback(driver.raw, "cuGraphExecDestroy", executable)

            def link(owner: int, size: int, target: int) -> set[int]:
                return {at for at in range(0, size, 8) if memory.follow(owner, (at,)) == target}

            self._first = _first(link(graph, _GRAPH_BYTES, made[0]), "first node")
            pairs = zip(made, (*made[1:], 0), strict=True)
            links = (link(node, _NODE_BYTES, following) for node, following in pairs)
            self._next = _first(set.intersection(*links), "next node")
            owns = list(self.nodes(memory, executable))
            links = ({at for own in owns for at in link(own, _NODE_BYTES, node)} for node in made)
            self._source = _first(set.intersection(*links), "source node")
            own = next(each for each in owns if self.source(memory, each) == made[1])
            self._arguments = _find_arguments(driver, memory, executable, made[1], own, kernel)

            def switched(is_on: bool) -> bytes:
                driver.raw("cuGraphNodeSetEnabled", executable, made[1], is_on)
                return memory.read(own, _NODE_BYTES)

            states = zip(*map(switched, (True, False, True)), strict=True)
            flags = {at for at, seen in enumerate(states) if seen == (0, 1, 0)}
            self._disabled = _first(flags, "switch")

    def nodes(self, memory: ProcessMemory, executable: int) -> Iterator[int]:
        node = memory.follow(executable, (self._first,))
        for _ in range(_MOST_NODES):
            if not node:
                return
            yield node
            node = memory.follow(node, (self._next,))
        raise unknown("last node")

    def source(self, memory: ProcessMemory, node: int) -> int:
        """The node that it was made from, for as long as that graph exists."""
        return memory.follow(node, (self._source,))

    def is_enabled(self, memory: ProcessMemory, node: int) -> bool:
        return memory.read(node + self._disabled, 1) == b"\0"

    def arguments(self, memory: ProcessMemory, node: int) -> bytes:
        """Those of a kernel, even of one of the driver's own."""
        return _arguments_at(memory, node + self._arguments)


def unknown(part: str) -> InstrumentError:
    return InstrumentError(
        f"Its CUDA graph cannot be read in this driver (no {part} was found). Please report its "
        "version."
    )


def _first(offsets: set[int], part: str) -> int:
    if not offsets:
        raise unknown(part)
    return min(offsets)


def _made(driver: Driver, call: str, *args: int) -> int:
    handle = c_uint64()
    driver.raw(call, addressof(handle), *args)
    return handle.value


def empty_executable(driver: Driver) -> int:
    graph = _made(driver, "cuGraphCreate", 0)
    try:
        return _made(driver, "cuGraphInstantiateWithFlags", graph, 0)
    finally:
        driver.raw("cuGraphDestroy", graph)


def _chain(driver: Driver, kernel: Words, cleanup: ExitStack) -> tuple[int, Words]:
    graph, words = _made(driver, "cuGraphCreate", 0), nodes.array(kernel)
    cleanup.callback(driver.raw, "cuGraphDestroy", graph)
    made: Words = ()
    for _ in range(3):
        before = nodes.array(made[-1:])
        after = (addressof(before), 1) if made else (0, 0)
        made += (_made(driver, "cuGraphAddKernelNode_v2", graph, *after, addressof(words)),)
    return graph, made


def _find_arguments(
    driver: Driver, memory: ProcessMemory, executable: int, node: int, own: int, kernel: Words
) -> int:
    """The driver takes turns between two copies of them, so they are changed twice."""
    parameters = driver.parameters(KernelNode(kernel).function)
    size, found = sum(parameters[-1]), set(range(0, _NODE_BYTES, 4))
    for fill in (b"\x15", b"\x2a"):
        value = create_string_buffer(fill * size)
        params = nodes.array((addressof(value),) * len(parameters))
        words = nodes.array((*kernel[:5], addressof(params), 0, *kernel[7:]))
        driver.raw("cuGraphExecKernelNodeSetParams_v2", executable, node, addressof(words))
        expected = [fill * nbytes for _, nbytes in parameters]
        candidates = ((at, _arguments_at(memory, own + at)) for at in found)
        found = {
            at
            for at, data in candidates
            if len(data) < size + 64 and [data[a : a + n] for a, n in parameters] == expected
        }
    return _first(found, "argument")


def _arguments_at(memory: ProcessMemory, address: int) -> bytes:
    size, start = _ARGUMENTS.unpack(memory.read(address, 12).ljust(12, b"\0"))
    return memory.read(start, size) if size < _MOST_ARGUMENT_BYTES else b""
