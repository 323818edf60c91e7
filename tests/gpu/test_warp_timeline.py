"""The warp timeline of kernels whose copies, multiplies and waits are known."""

import pytest

from benchmarks import triton_baseline as baseline
from neutrino_lab.analysis.warp_spans import warp_spans
from tests.engine.support import probed

pytestmark = pytest.mark.gpu
STEPS = 16


def test_copies_and_multiplies_last_from_their_issue_to_their_wait():
    torch = pytest.importorskip("torch")
    from tests.gpu.hopper import specialised_product

    a = torch.randn(512, 64 * STEPS, device="cuda", dtype=torch.half)
    b = torch.randn(64 * STEPS, 512, device="cuda", dtype=torch.half)
    plain, results = specialised_product(a, b), []
    launch = probed(lambda: results.append(specialised_product(a, b)), probe="warp_timeline")
    assert torch.equal(results[0], plain)

    spans = warp_spans(launch, 5)
    print(spans.assign(cycles=spans.end - spans.start).groupby(["kind", "warp"]).cycles.describe())
    copies, multiplies, waits = (spans[spans.kind == k] for k in ("TMA", "wgmma", "mbarrier"))
    assert spans.completed.all()
    assert waits.groupby("warp").size().tolist() == [STEPS] * 8
    assert multiplies.groupby("warp").size().to_dict() == dict.fromkeys(range(4), STEPS)
    loads = copies[copies.warp >= 4].sort_values("start")
    assert (len(loads), len(copies)) == (2 * STEPS, 2 * STEPS + 1)
    # Both tiles of a step arrive when the first multiplying warp passes that step's wait.
    passed = waits[waits.warp < 4].sort_values(["warp", "end"]).end.to_numpy().reshape(4, STEPS)
    assert loads.end.tolist() == passed.min(0).repeat(2).tolist()
    assert (loads.end - loads.start).min() > 200
    assert (multiplies.start.to_numpy().reshape(4, STEPS) >= passed).all()
    # 64×64×64 half-precision products keep an SM's tensor cores busy for 128 cycles.
    assert (multiplies.end - multiplies.start).min() >= 128


def test_a_pipelined_multiply_outlasts_the_next_ones_issue():
    pytest.importorskip("torch")
    launch = probed(baseline.workloads()["matmul"], probe="warp_timeline")
    spans = warp_spans(launch, 0)
    multiplies = spans[(spans.kind == "wgmma") & (spans.warp == 0)]
    assert (len(multiplies), spans.completed.all()) == (64, True)
    assert (multiplies.end.to_numpy()[:-1] > multiplies.start.to_numpy()[1:]).all()
