"""Ten training steps of whole models, against unprobed runs and torch.profiler."""

import os
from collections import Counter

import pytest

import neutrino_lab as lab

pytestmark = pytest.mark.gpu
torch, nvml = pytest.importorskip("torch"), pytest.importorskip("pynvml")

from benchmarks import training  # noqa: E402

PROBES, STEPS, BUDGET = ("block_sched", "dmat"), 10, 1 << 30
#: Probed kernels and CUPTI's buffers take device memory too.
CODE_BYTES = 128 << 20


@pytest.fixture(scope="module", params=training.MODELS)
def unprobed(request):
    """The model's name, its losses, and what torch.profiler saw."""
    step = training.trainer(request.param)
    losses = torch.stack([step() for _ in range(STEPS)])
    step = training.trainer(request.param)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    events = profile.profiler.kineto_results.events()
    names = [event.name() for event in events if event.device_type().name == "CUDA"]
    training.fill_cache([request.param], PROBES)
    kinds = {"Memcpy": "copy", "Memset": "memset"}
    return request.param, losses, Counter(kinds.get(name.split()[0], name) for name in names)


def bytes_outside_pytorch():
    nvml.nvmlInit()
    processes = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0))
    (own,) = (each.usedGpuMemory for each in processes if each.pid == os.getpid())
    return own - torch.cuda.memory_reserved()


@pytest.mark.parametrize("probe", PROBES)
def test_the_losses_and_the_launches_are_the_same(unprobed, probe):
    model, plain, theirs = unprobed
    step, losses, taken = training.trainer(model), [], []
    before = bytes_outside_pytorch()
    with lab.profile(probe, max_bytes=BUDGET) as trace:
        for _ in range(STEPS):
            losses.append(step())
            taken.append(bytes_outside_pytorch() - before)
    launches = trace.launches
    print(trace.summary(), f"Device bytes: {max(taken):,}.", f"Dropped: {launches.dropped.sum()}.")
    print(launches.query("status == 'skipped'").reason.value_counts().to_dict(), trace.notes)

    assert torch.equal(torch.stack(losses), plain)
    assert plain[0] != plain[-1]
    ours = Counter(x.kernel if x.activity == "kernel" else x.activity for x in trace.all_launches)
    assert ours == theirs
    assert launches.duration_us.notna().all()
    own = launches[launches.kernel.str.contains("at::native")]
    assert (own.status == "probed").mean() > 0.95
    assert BUDGET <= max(taken) <= BUDGET + CODE_BYTES
    assert bytes_outside_pytorch() - before <= CODE_BYTES
