"""The CUDA graphs of PyTorch and JAX."""

import numpy as np
import pytest

import neutrino_lab as lab
from benchmarks import triton_baseline as baseline
from tests.engine.support import statuses, total_bytes

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_all_but_libraries_probed(trace, least):
    print(trace)
    reasons = {each.reason for each in trace.all_launches if each.status == "skipped"}
    assert all("It belongs to cu" in reason for reason in reasons), reasons
    assert len(trace) >= least
    assert not [note for note in trace.notes if "not followed" in note]


def small_model(torch):
    torch.manual_seed(0)
    layers = (torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.LayerNorm(256))
    return torch.nn.Sequential(*layers, torch.nn.Linear(256, 256)).cuda().half()


def test_a_graph_captured_in_a_cell_replays_in_it_and_after_it(torch):
    x, one = torch.zeros(1024, device="cuda"), torch.ones(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    baseline.add[1,](x, one, x, 1024, 1024)
    with lab.profile("dmat", exclude="at::native") as trace:
        with torch.cuda.graph(graph):
            baseline.add[1,](x, one, x, 1024, 1024)
        graph.replay()
        graph.replay()
    graph.replay()
    assert (x == 4).all()
    assert [total_bytes(launch) for launch in trace] == [[8192, 4096, 0]] * 2, trace


@pytest.mark.parametrize("probe", ["dmat", "block_sched"])
def test_a_watched_model_with_library_kernels_copies_and_a_branch(torch, probe):
    model, side = small_model(torch), torch.cuda.Stream()
    static, *inputs = torch.randn(4, 512, 256, device="cuda", dtype=torch.half)
    host = torch.zeros(256, dtype=torch.half).pin_memory()

    @torch.no_grad()
    def run(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            total = x.float().sum()
        out = model(x).clone()
        torch.cuda.current_stream().wait_stream(side)
        host.copy_(out[0], non_blocking=True)
        return out + total

    expected, graph = [run(x) for x in inputs], torch.cuda.CUDAGraph()
    with lab.watch_graphs(), torch.cuda.graph(graph):
        out = run(static)

    def replay(index):
        static.copy_(inputs[index])
        graph.replay()
        assert torch.equal(out, expected[index])
        assert torch.equal(host, model(static)[0].detach().cpu())

    with lab.profile(probe, range="replay") as trace:
        static.copy_(inputs[0])
        with lab.annotate("replay"):
            graph.replay()
        assert torch.equal(out, expected[0])
        replay(1)
    replay(2)
    assert_all_but_libraries_probed(trace, 5)
    assert statuses(trace).count("skipped") >= 2


def test_a_model_compiled_to_reduce_overhead(torch):
    model = torch.compile(small_model(torch), mode="reduce-overhead")
    x = torch.randn(512, 256, device="cuda", dtype=torch.half)
    with torch.no_grad():
        with lab.watch_graphs():
            expected = [model(x * n).clone() for n in (1, 2, 3, 1)]
        doubled = x * 2
        with lab.profile("dmat", exclude="at::native") as trace:
            assert torch.equal(model(doubled), expected[1])
        assert torch.equal(model(x * 3), expected[2])
    assert_all_but_libraries_probed(trace, 1)
    assert all(launch.kernel.startswith("triton") for launch in trace)


def test_a_graph_that_nobody_watched_is_listed_by_kernel(torch):
    x, graph = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1).mul_(3)
    with lab.profile("dmat") as trace:
        graph.replay()
    assert statuses(trace) == ["skipped"] * 2
    assert "lab.watch_graphs()" in trace.summary()
    assert (x == 3).all()


def test_a_jitted_function_in_and_between_cells():
    jax = pytest.importorskip("jax")

    @jax.jit
    def function(x, w):
        for _ in range(4):
            x = jax.nn.softmax(jax.numpy.tanh(x @ w), 0) + x.sum(1, keepdims=True) / 256
        return x, w

    inputs = [jax.device_put(x) for x in np.random.default_rng(0).random((4, 256, 256), "f")]
    with lab.profile("dmat") as first:
        results = [jax.block_until_ready(function(x, x)) for x in inputs[:2]]
    # This updates the graph while nothing watches, and the next cell updates only part of it.
    results.append(jax.block_until_ready(function(inputs[2], inputs[2])))
    with lab.profile("dmat") as later:
        results += [jax.block_until_ready(function(x, x)) for x in inputs[2:]]
    for index, found in zip((0, 1, 2, 2, 3), results, strict=True):
        np.testing.assert_array_equal(found, function(inputs[index], inputs[index]))
    assert_all_but_libraries_probed(first, 20)
    assert_all_but_libraries_probed(later, 20)
    addresses = later[0].records("dmat").addr - inputs[2].unsafe_buffer_pointer()
    assert addresses.between(0, inputs[2].nbytes - 1).any()
