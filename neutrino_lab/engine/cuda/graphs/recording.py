"""What is known of an executable graph: its order, and the way to each node's present state."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from neutrino_lab.engine.cuda.driver import Driver
from neutrino_lab.engine.cuda.graphs import nodes
from neutrino_lab.engine.cuda.graphs.layout import GraphLayout, unknown
from neutrino_lab.engine.cuda.graphs.nodes import Action, KernelNode, Kind, Words
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.errors import InstrumentError

_UNSUPPORTED = {
    **dict.fromkeys((8, 9), "external semaphores"),
    **dict.fromkeys((10, 11), "allocations of its own"),
    **{12: "batched memory operations", 13: "a conditional node"},
}
_CHANGED = (
    "A copy or memset of its CUDA graph was changed in more than its addresses. "
    "Instantiate the graph again."
)
_DEVICE_LAUNCH = 4
_LOWEST_ADDRESS = 1 << 32
_layouts: dict[Driver, GraphLayout] = {}


@dataclass(eq=False)
class Node:
    """`words` are its parameters when it was instantiated, and `own` is the executable's node.

    The driver may do a copy with a kernel. `lowered` then describes that, as it was at first.
    """

    kind: int
    after: list["Node"]
    words: Words = ()
    own: int = 0
    lowered: Words = ()


class Recording:
    """Make it while the graph that was instantiated still exists. Raises `InstrumentError`."""

    def __init__(self, driver: Driver, memory: ProcessMemory, executable: int, graph: int) -> None:
        self._driver, self._executable = driver, executable
        if nodes.output(driver, "cuGraphExecGetFlags", 1, executable)[0] & _DEVICE_LAUNCH:
            raise InstrumentError(
                "Its CUDA graph can be launched from the GPU. Launch it directly."
            )
        sources: dict[int, Node] = {}
        #: In an order in which they can run.
        self.nodes = self._flattened(graph, [], sources)
        if driver not in _layouts:
            _layouts[driver] = GraphLayout(driver, memory, self._kernel_with_arguments())
        self._layout = _layouts[driver]
        self._own_nodes = list(self._layout.nodes(memory, executable))
        for own in self._own_nodes:
            if node := sources.get(self._layout.source(memory, own)):
                # The driver has split it, and we could not follow its changes.
                if node.own:
                    raise unknown("single counterpart of a node")
                node.own = own
        for node in sources.values():
            if not node.own:
                raise unknown("counterpart of a node")
            if nodes.kind_of(driver, node.own) != node.kind:
                node.lowered = self._lowered(memory, node)

    def present(self, memory: ProcessMemory) -> tuple[dict[Node, Action], list[KernelNode]]:
        """What each enabled node does now, and the kernels among them."""
        driver, actions, kernels = self._driver, {}, []
        if list(self._layout.nodes(memory, self._executable)) != self._own_nodes:
            raise InstrumentError(_CHANGED)
        for node in self.nodes:
            if node.own and self._layout.is_enabled(memory, node.own):
                if node.lowered:
                    words = _moved(node, self._lowered(memory, node))
                else:
                    words = nodes.parameters(driver, node.own, node.kind)
                actions[node] = nodes.action(driver, node.own, node.kind, words)
                kernels += [KernelNode(words)] if node.kind == Kind.KERNEL else []
        return actions, kernels

    def _flattened(self, graph: int, after: list[Node], sources: dict[int, Node]) -> list[Node]:
        """A child graph becomes its nodes, and an empty one that follows them all."""
        driver, ordered, made = self._driver, [], dict[int, Node]()
        edges = {each: nodes.dependencies(driver, each) for each in nodes.members(driver, graph)}
        for handle in TopologicalSorter(edges).static_order():
            kind = nodes.kind_of(driver, handle)
            if kind > max(Kind):
                what = _UNSUPPORTED.get(kind, "a node of an unknown kind")
                raise InstrumentError(f"Its CUDA graph has {what}. Launch the kernel directly.")
            node = made[handle] = Node(kind, [made[each] for each in edges[handle]] or after)
            if kind == Kind.CHILD:
                (child,) = nodes.parameters(driver, handle, kind)
                ordered += (inner := self._flattened(child, node.after, sources))
                node.after = inner or node.after
            elif kind != Kind.EMPTY:
                node.words, sources[handle] = nodes.parameters(driver, handle, kind), node
            ordered.append(node)
        return ordered

    def _kernel_with_arguments(self) -> Words:
        for node in self.nodes:
            if node.kind == Kind.KERNEL and self._driver.parameters(
                KernelNode(node.words).function
            ):
                return node.words
        raise InstrumentError("No kernel of its CUDA graph has arguments. Launch it directly.")

    def _lowered(self, memory: ProcessMemory, node: Node) -> Words:
        """The function, shape and arguments of the driver's kernel."""
        is_transfer = node.kind in (Kind.COPY, Kind.MEMSET)
        if is_transfer and nodes.kind_of(self._driver, node.own) == Kind.KERNEL:
            kernel = KernelNode(nodes.parameters(self._driver, node.own, Kind.KERNEL))
            if data := self._layout.arguments(memory, node.own):
                whole = memoryview(data + bytes(-len(data) % 8)).cast("Q")
                return (kernel.function, *kernel.shape, *whole)
        raise unknown("kernel for a copy")


def _moved(node: Node, lowered: Words) -> Words:
    """A node's parameters, with the addresses that its kernel has now."""
    moves = {(old, new) for old, new in zip(node.lowered, lowered, strict=False) if old != new}
    is_clear = all(
        old >= _LOWEST_ADDRESS and node.words.count(old) == node.lowered.count(old) == 1
        for old, _ in moves
    )
    if not is_clear or len(lowered) != len(node.lowered):
        raise InstrumentError(_CHANGED)
    return tuple(dict(moves).get(word, word) for word in node.words)
