"""The context and the tensors of real launches."""

import weakref

import pytest

import neutrino_lab as lab

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def kernels(trace):
    return [each.info for each in trace.all_launches if each.info.activity == "kernel"]


def described(launch):
    return {tensor.name: tensor for tensor in launch.info.address_space.tensors}


def was_tuning(info, tuner):
    return info.status != "probed" and tuner in info.reason


def test_operators_and_shapes_equal_the_profilers_backward_included(torch):
    layers = torch.nn.Linear(64, 32), torch.nn.GELU(), torch.nn.LayerNorm(32)
    model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(8, 64, device="cuda")

    def step():
        model.zero_grad()
        with torch.cuda.nvtx.range("forward"):
            loss = model(x).sum()
        with lab.annotate("backward"):
            loss.backward()

    def profiled():
        with torch.profiler.profile(record_shapes=True) as profiler:
            step()
            torch.cuda.synchronize()
        return [
            (event.name, [shape for shape in event.input_shapes if shape])
            for event in profiler.events()
            # The profiler's own events can repeat a kernel.
            if event.name.startswith("aten::")
            for kernel in event.kernels
            if not kernel.name.startswith(("Memset", "Memcpy"))
        ]

    step()
    expected = profiled()
    with lab.profile("block_sched") as trace:
        step()
    origins = [info.origin for info in kernels(trace)]
    seen = [
        (each.operator.rpartition(": ")[2], [list(shape) for shape in each.input_shapes if shape])
        for each in origins
    ]
    # The profiler lists an operator's own kernels before those of the operators that it calls.
    assert sorted(seen) == sorted(expected) == sorted(profiled())
    contexts = {(each.operator, each.module, each.ranges, each.code) for each in origins}
    line = "loss = model(x).sum()"
    assert ("aten::gelu", "model.1", ("forward",), line) in contexts
    assert ("GeluBackward0: aten::gelu_backward", "model.1", ("backward",), line) in contexts
    assert ("AddmmBackward0: aten::mm", "model.0", ("backward",), line) in contexts


def test_memory_that_the_allocator_reuses_has_each_tensors_name(torch):
    with lab.profile("dmat") as trace:
        first = torch.ones(1024, device="cuda")
        first.mul_(2)
        address, reference = first.data_ptr(), weakref.ref(first)
        del first
        assert reference() is None
        second = torch.ones(16, 128, device="cuda", dtype=torch.half)
    assert second.data_ptr() == address
    assert [list(described(launch)) for launch in trace] == [["first"], ["first"], ["second"]]
    tensor = described(trace[2])["second"]
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((16, 128), (256, 2), "float16")
    assert tensor.address == trace[2].records("dmat")["addr"].min()


def test_tritons_tuning_is_unprobed_and_its_winner_has_its_settings(torch):
    import triton
    import triton.language as tl

    configs = [triton.Config({"BLOCK": 128 * warps}, num_warps=warps) for warps in (1, 2)]

    @triton.autotune(configs, key=[])
    @triton.jit
    def double(x, y, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i))

    a, b = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda")
    with lab.profile("dmat") as trace:
        double[lambda meta: (4096 // meta["BLOCK"],)](a, b)
    *tuning, winner = kernels(trace)
    assert len(tuning) > 2
    assert all(was_tuning(info, "Triton's autotuner") for info in tuning)
    settings, best = dict(winner.variant.settings), double.best_config
    assert settings["BLOCK"] == str(best.kwargs["BLOCK"])
    assert settings["num_warps"] == str(best.num_warps)
    assert list(described(trace[0])) == ["a", "b"]


def test_inductors_tuning_is_unprobed_and_nothing_is_compiled_again(torch, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    options = {"max_autotune_pointwise": True, "compile_threads": 1}
    compiled = torch.compile(lambda x: x.sin() + 1, options=options)
    x = torch.ones(1 << 16, device="cuda")
    with lab.profile("block_sched", kernel="triton") as trace:
        y = compiled(x)
    assert any(was_tuning(info, "Inductor's autotuner") for info in kernels(trace))
    assert len(trace) == 1
    assert "XBLOCK" in dict(trace[0].info.variant.settings)
    assert "lambda x: x.sin() + 1" in trace[0].info.origin.code
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert torch.equal(compiled(x), y)


def test_cudnns_tuning_is_unprobed(torch, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    x, weight = torch.ones(4, 8, 19, 19, device="cuda"), torch.ones(8, 8, 3, 3, device="cuda")
    tuned = []
    for _ in range(2):
        with lab.profile("block_sched") as trace:
            torch.conv2d(x, weight)
        tuned.append({was_tuning(info, "cuDNN's autotuner") for info in kernels(trace)})
    assert tuned == [{True}, {False}]


def test_cupys_arrays_and_ranges():
    cupy = pytest.importorskip("cupy")
    from cupyx.profiler import time_range

    columns = cupy.ones((8, 4)).T
    with lab.profile("dmat") as trace, time_range("doubling"):
        twice = columns * 2
    tensors = described(trace[0])
    assert (tensors["columns"].shape, tensors["columns"].strides) == ((4, 8), (8, 32))
    assert tensors["twice"].address == twice.data.ptr
    assert trace[0].info.origin.ranges == ("doubling",)


def test_jaxs_arrays_even_beside_a_donated_one(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    add = jax.jit(lambda total, step: total + step["by"], donate_argnums=0)
    step = {"by": jax.numpy.ones((4, 256))}
    total = add(jax.numpy.zeros((4, 256)), step).block_until_ready()
    with lab.profile("dmat") as trace:
        total = add(total, step).block_until_ready()
    tensor = described(trace[0])["step['by']"]
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((4, 256), (1024, 4), "float32")
    assert tensor.address in set(trace[0].records("dmat")["addr"])
    assert trace[0].info.origin.code.startswith("total = add(total, step)")
    assert float(total[0, 0]) == 2
