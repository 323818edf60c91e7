"""The calls of libcuda that take raw structures, mostly those of graphs.

As in the driver, an executable has a chain of nodes of its own. Child graphs are flattened, and
copies become kernels. The offsets differ from the real ones.
"""

import ctypes
import itertools
import struct
from graphlib import TopologicalSorter

import numpy as np

KERNEL, COPY, MEMSET, CHILD, EMPTY, ALLOCATION = 0, 1, 2, 4, 5, 10
FIRST, NEXT, SOURCE, DISABLED, ARGUMENTS = 7, 100, 90, 120, 30
COPY_KERNEL = 77


def view(address, count):
    return (ctypes.c_uint64 * count).from_address(address)


class Object:
    def __init__(self, objects):
        self.memory = np.zeros(256, np.uint64)
        self.handle = self.memory.ctypes.data
        objects[self.handle] = self


class Graph(Object):
    def chain(self, nodes):
        self.nodes, self.memory[FIRST] = nodes, nodes[0].handle if nodes else 0
        for node, following in itertools.pairwise(nodes):
            node.memory[NEXT] = following.handle
        return self


class Node(Object):
    def set(self, kind, words, values=()):
        """`values` are a kernel's arguments, each with its offset."""
        self.kind, self.words, self.values = kind, list(words), values
        data = b""
        for offset, value in values:
            data = data.ljust(offset, b"\0") + value
        self._data = ctypes.create_string_buffer(data)
        start = ctypes.addressof(self._data)
        self._params = (ctypes.c_uint64 * len(values))(*(start + at for at, _ in values))
        self.memory[ARGUMENTS : ARGUMENTS + 2] = len(data) << 32, start
        if kind == KERNEL:
            self.words[5:7] = ctypes.addressof(self._params), 0
        return self


class FakeLibrary:
    def __init__(self, gpu):
        self._gpu, self._objects, self._numbers = gpu, {}, itertools.count(1)
        self.executables = set()

    def __getattr__(self, name):
        method = getattr(type(self), name.removeprefix("cu").removesuffix("_v2"))
        return lambda *words: method(self, *(word.value for word in words)) or 0

    def _reported(self, number, *words):
        self._arguments = arguments = (ctypes.c_uint64 * len(words))(*words)
        return self._gpu.cupti.call(number, "graph", arguments, self._gpu.cuCtxGetCurrent()[1])

    def _kernel(self, address):
        words = view(address, 9)
        layout = self._gpu._functions[words[0]].parameters
        pairs = zip(view(words[5], len(layout)), layout, strict=True)
        return KERNEL, words, [(at, ctypes.string_at(start, size)) for start, (at, size) in pairs]

    def _add(self, result, graph, after, count, *content):
        graph, node = self._objects[graph], Node(self._objects).set(*content)
        node.after, view(result, 1)[0] = list(view(after, count)) if count else [], node.handle
        graph.chain([*graph.nodes, node])

    def GraphCreate(self, result, flags):
        view(result, 1)[0] = Graph(self._objects).chain([]).handle

    def GraphAddKernelNode(self, *args):
        self._add(*args[:4], *self._kernel(args[4]))

    def GraphAddMemcpyNode(self, *args):
        self._add(*args[:4], COPY, view(args[4], 25))

    def GraphAddMemsetNode(self, *args):
        self._add(*args[:4], MEMSET, view(args[4], 5))

    def GraphAddChildGraphNode(self, *args):
        self._add(*args[:4], CHILD, args[4:])

    def GraphAddEmptyNode(self, *args):
        self._add(*args, EMPTY, ())

    def GraphAddMemAllocNode(self, *args):
        self._add(*args[:4], ALLOCATION, ())

    def GraphGetNodes(self, graph, found, count):
        self._list([node.handle for node in self._objects[graph].nodes], found, count)

    def GraphNodeGetDependencies(self, node, found, edges, count):
        self._list(self._objects[node].after, found, count)

    def _list(self, handles, found, count):
        view(count, 1)[0] = len(handles)
        if found:
            view(found, len(handles))[:] = handles

    def GraphNodeGetType(self, node, result):
        view(result, 1)[0] = self._objects[node].kind

    def GraphKernelNodeGetParams(self, node, result):
        words = self._objects[node].words
        view(result, len(words))[:] = words

    GraphMemcpyNodeGetParams = GraphMemsetNodeGetParams = GraphKernelNodeGetParams
    GraphChildGraphNodeGetGraph = GraphKernelNodeGetParams

    def GraphKernelNodeGetAttribute(self, *_):
        """None is set."""

    GraphExecGetFlags = GraphDestroy = StreamDestroy = GraphKernelNodeGetAttribute

    def EventDestroy(self, event):
        self._gpu.cuEventDestroy(event)

    def _own_nodes(self, graph):
        edges = {node.handle: node.after for node in self._objects[graph].nodes}
        for node in map(self._objects.get, TopologicalSorter(edges).static_order()):
            if node.kind == CHILD:
                yield from self._own_nodes(node.words[0])
            elif node.kind != EMPTY:
                own = Node(self._objects).set(node.kind, node.words, node.values)
                own.memory[SOURCE] = node.handle
                yield self._lower(own, node.words) if node.kind == COPY else own

    def _lower(self, own, copy):
        arguments = struct.pack("<3Q", copy[17], copy[6], copy[22])
        return own.set(KERNEL, [COPY_KERNEL, *[0] * 8], [(0, arguments)])

    def GraphInstantiateWithFlags(self, result, graph, flags):
        with self._reported(643, result, graph, flags):
            handle = Graph(self._objects).chain(list(self._own_nodes(graph))).handle
            view(result, 1)[0], self._gpu.cupti.graph_numbers[handle] = handle, next(self._numbers)
            self.executables.add(handle)

    def GraphExecDestroy(self, executable):
        with self._reported(516, executable):
            self.executables.remove(executable)

    def _own(self, executable, node):
        return next(own for own in self._objects[executable].nodes if own.memory[SOURCE] == node)

    def GraphExecKernelNodeSetParams(self, executable, node, words):
        self._own(executable, node).set(*self._kernel(words))

    def GraphExecMemcpyNodeSetParams(self, executable, node, words, context):
        self._lower(self._own(executable, node), view(words, 25))

    def GraphNodeSetEnabled(self, executable, node, is_on):
        self._own(executable, node).memory[DISABLED] = not is_on

    def GraphLaunch(self, executable, stream):
        gpu, launch = self._gpu, self._reported(514, executable, stream)
        arguments = self._arguments
        with launch as (correlation, _):
            if arguments[0] not in self.executables:
                return 1
            for node in self._objects[arguments[0]].nodes:
                words = node.words
                if node.memory[DISABLED] or node.kind == ALLOCATION:
                    continue
                if node.kind == MEMSET:
                    gpu._bytes(words[0], 4 * words[3]).view(np.uint32).fill(words[2] & 0xFFFFFFFF)
                    gpu.cupti.time_transfer(correlation, None, 4 * words[3])
                elif words[0] == COPY_KERNEL:
                    to, source, nbytes = struct.unpack("<3Q", node.values[0][1])
                    gpu._bytes(to, nbytes)[:] = gpu._bytes(source, nbytes)
                    gpu.cupti.time_transfer(correlation, 8, nbytes)
                else:
                    shape = struct.unpack_from("<7I", struct.pack("<4Q", *words[1:5]))
                    gpu._run(function := gpu._functions[words[0]], shape, words[5], 0)
                    gpu.cupti.time_kernel(correlation, function.name, shape)
        return 0

    def LaunchKernelEx(self, config, function, params, extra):
        shape = struct.unpack("<7I4xQ", ctypes.string_at(config, 40))
        return self._gpu.cuLaunchKernelEx(function, *shape, params, extra)[0]

    def MemcpyAsync(self, *args):
        self._gpu.cuMemcpyDtoDAsync(*args)

    def MemsetD32Async(self, address, value, count, stream):
        self._gpu.cuMemsetD32(address, value, count)
