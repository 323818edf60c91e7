"""Kernels in CUDA graphs, over the fake driver and, with `-m gpu`, over a real one."""

import ctypes
import struct

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.cuda.driver import DriverError
from neutrino_lab.engine.cuda.graphs import nodes, replaying
from neutrino_lab.engine.cuda.graphs.recording import Node
from tests.engine.support import statuses
from tests.gpu.support import load, read, zeros

SOURCE = """
extern "C" __global__ void add(int* p, long n) { p[blockIdx.x * 32 + threadIdx.x] += n; }
extern "C" __global__ void scale(int* p, long n) { p[blockIdx.x * 32 + threadIdx.x] *= n; }
"""


class Builder:
    """Makes graphs through the driver's own calls."""

    def __init__(self, driver):
        self.driver, self.context, self._kept = driver, int(driver.cuCtxGetCurrent()), []
        self.functions = dict(zip(("add", "scale"), load(SOURCE, "add", "scale"), strict=True))

    def address(self, *words):
        self._kept.append(nodes.array(words))
        return ctypes.addressof(self._kept[-1])

    def make(self, call, *args):
        self.driver.raw(call, result := self.address(0), *args)
        return ctypes.c_uint64.from_address(result).value

    def node(self, kind, graph, after, *rest):
        call = f"cuGraphAdd{kind}Node" + "_v2" * (kind == "Kernel")
        return self.make(call, graph, self.address(*after) if after else 0, len(after), *rest)

    def kernel(self, name, values, number, blocks=1):
        shape = struct.unpack("<4Q", struct.pack("<8I", blocks, 1, 1, 32, 1, 1, 0, 0))
        params = self.address(self.address(values), self.address(number))
        return self.address(int(self.functions[name]), *shape, params, 0, 0, 0)

    def copy(self, to, source, nbytes):
        ends = ((0, 0, 0, 0, 2, 0, address, 0, 0, 0, 0) for address in (source, to))
        return self.address(*next(ends), *next(ends), nbytes, 1, 1)


class Example(Builder):
    """It sets a to 3. Then b = (a + 1) * 5 + 2, beside which c += 7."""

    def instantiate(self):
        self.a, self.b, self.c = a, b, c = zeros(64), zeros(64), zeros(64)
        graph, child = (self.make("cuGraphCreate", 0) for _ in range(2))
        self.fill = self.node(
            "Memset", graph, [], self.address(a, 0, 4 << 32 | 3, 64, 1), self.context
        )
        self.first = self.node("Kernel", graph, [self.fill], self.kernel("add", a, 1))
        side = self.node("Kernel", graph, [self.fill], self.kernel("add", c, 7))
        self.move = self.node("Memcpy", graph, [self.first], self.copy(b, a, 256), self.context)
        inner = self.node("Kernel", child, [], self.kernel("scale", b, 5))
        self.node("Kernel", child, [inner], self.kernel("add", b, 2))
        self.node("ChildGraph", graph, [self.node("Empty", graph, [self.move, side])], child)
        self.graph, self.executable = graph, self.make("cuGraphInstantiateWithFlags", graph, 0)
        return self

    def launch(self, stream=0):
        self.driver.raw("cuGraphLaunch", self.executable, stream)

    def update(self, call, *args):
        self.driver.raw(call, self.executable, *args)

    def results(self):
        return [int(read(each, 1)[0]) for each in (self.a, self.b, self.c)]


@pytest.fixture
def example(driver):
    return Example(driver)


@pytest.mark.parametrize("stream", [0, 2])
def test_a_graph_made_in_the_cell_is_probed_there_and_unprobed_after_it(example, stream):
    with lab.profile("dmat") as trace:
        example.instantiate()
        with lab.annotate("replay"):
            example.launch(stream)
            example.launch(stream)
        assert example.results() == [4, 22, 14]
    assert statuses(trace) == ["probed"] * 8, trace
    touched = [(each.kernel, each.records("dmat").addr.min()) for each in trace]
    assert set(touched[:2]) == {("add", example.a), ("add", example.c)}
    assert touched[2:4] == [("scale", example.b), ("add", example.b)]
    replayed = [each for each in trace.all_launches if each.ranges == ("replay",)]
    assert [each.activity for each in replayed[:4]] == ["memset", "kernel", "kernel", "copy"]
    assert len(replayed) == 12
    assert all(each.duration_us for each in replayed)
    example.launch(stream)
    assert example.results() == [4, 22, 21]


def test_an_earlier_graph_is_probed_only_if_it_was_watched(driver):
    unwatched = Example(driver).instantiate()
    with lab.watch_graphs():
        watched = Example(driver).instantiate()
        driver.raw("cuGraphDestroy", watched.graph)
        with lab.profile("dmat", kernel="scale") as within:
            watched.launch()
    with lab.profile("dmat", kernel="add") as trace:
        unwatched.launch()
        watched.launch()
    assert (unwatched.results(), watched.results()) == ([4, 22, 7], [4, 22, 14])
    assert len(within) == 1
    rows = trace.select(["re:^add", "re:^scale"]).launches
    assert rows.status.tolist() == [x for s in ("skipped", "probed") for x in (s, s, "filtered", s)]
    assert "lab.watch_graphs()" in rows.reason[0]
    assert rows.block_dim.tolist() == [(32, 1, 1)] * 8
    assert rows.duration_us.notna().all()


@pytest.mark.parametrize("is_seen", [True, False])
def test_updates_are_honoured_even_if_no_block_saw_them(example, is_seen):
    def update():
        example.update(
            "cuGraphExecKernelNodeSetParams_v2", example.first, example.kernel("scale", other, 3, 2)
        )
        moved = example.copy(example.b, other, 256)
        example.update("cuGraphExecMemcpyNodeSetParams", example.move, moved, example.context)
        example.update("cuGraphNodeSetEnabled", example.fill, 0)

    with lab.watch_graphs():
        example.instantiate()
    example.driver.cuMemsetD32(other := zeros(64), 10, 64)
    is_seen or update()
    with lab.profile("dmat") as trace:
        is_seen and update()
        example.launch()
    assert statuses(trace) == ["probed"] * 4, trace
    assert (example.results(), read(other, 64).tolist()) == ([0, 152, 7], [30] * 64)
    example.launch()
    assert example.results() == [0, 452, 14]


def test_a_change_that_cannot_be_followed_leaves_the_graph_unprobed_and_right(example):
    with lab.watch_graphs():
        example.instantiate()
    shorter = example.copy(example.b, example.a, 128)
    example.update("cuGraphExecMemcpyNodeSetParams", example.move, shorter, example.context)
    with lab.profile("dmat") as trace:
        example.launch()
    assert read(example.b, 64).tolist() == [22] * 32 + [0] * 32
    assert "Instantiate the graph again" in trace.summary()


@pytest.mark.parametrize("options", [{"probe": "none"}, {"kernel": "other"}, {"range": "other"}])
def test_a_graph_with_nothing_to_probe_runs_as_a_whole(example, options, monkeypatch):
    monkeypatch.delattr(replaying.Replayer, "replay")
    with lab.watch_graphs():
        example.instantiate()
    with lab.profile(**options) as trace:
        example.launch()
    rows = trace.select(["re:^add", "re:^scale"]).launches
    assert (rows.status.tolist(), example.results()) == (["filtered"] * 4, [4, 22, 7])
    assert rows.start_us.is_monotonic_increasing


def test_a_graph_that_allocates_is_listed(gpu):
    builder, values = Builder(lab.engine.cuda.driver.connect()), zeros(32)
    graph = builder.make("cuGraphCreate", 0)
    first = builder.node("MemAlloc", graph, [], 0)
    builder.node("Kernel", graph, [first], builder.kernel("add", values, 1))
    with lab.profile("dmat") as trace:
        builder.driver.raw(
            "cuGraphLaunch", builder.make("cuGraphInstantiateWithFlags", graph, 0), 0
        )
    assert "allocations of its own" in trace.summary()
    assert read(values, 1) == 1


def test_a_node_that_fails_fails_the_launch_and_nothing_is_left_behind(gpu):
    example = Example(lab.engine.cuda.driver.connect())
    with lab.profile("dmat") as trace:
        example.instantiate().launch()
        gpu.fails_launches = True
        with pytest.raises(DriverError):
            example.launch()
    assert example.results() == [3, 22, 7]
    assert "cuLaunchKernelEx failed" in trace.notes[0]
    assert (gpu.library.executables, gpu.events) == ({example.executable}, {})


def test_branches_get_streams_of_their_own_up_to_a_limit():
    root = Node(0, [])
    branches = [Node(0, [root]) for _ in range(40)]
    onward, join = Node(0, [branches[1]]), Node(0, branches)
    lanes = replaying._lanes([root, *branches[:3], onward, *branches[3:], join])
    assert [lanes[each] for each in (root, *branches[:3], onward)] == [0, 0, 1, 2, 1]
    assert np.unique(list(lanes.values())).tolist() == list(range(16))
