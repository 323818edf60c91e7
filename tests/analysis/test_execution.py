"""Scheduling, occupancy, divergence and arithmetic, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab import analysis
from neutrino_lab.analysis.arithmetic import operation
from neutrino_lab.trace.metadata import AddressSpace, Tensor, Variant
from tests.analysis.large import large_launch
from tests.engine.support import PTX_HEADER, probed
from tests.trace.synthetic import GPU, access, block_sched_launch, dmat_launch

H100 = replace(
    GPU,
    properties={
        "max_threads_per_multiprocessor": 2048,
        "max_blocks_per_multiprocessor": 32,
        "max_registers_per_multiprocessor": 65536,
        "max_shared_memory_per_multiprocessor": 233472,
        "reserved_shared_memory_per_block": 1024,
        "memory_clock_rate": 2_619_000,
        "global_memory_bus_width": 5120,
    },
)


def test_a_block_replaces_the_resident_one_that_ended_first():
    # SM 0 has two slots, and the third block of SM 0 follows the second.
    start, elapsed = [[0], [0], [70], [130], [0]], [[100], [60], [130], [270], [200]]
    found = analysis.scheduling(block_sched_launch(start, elapsed, [[0]] * 4 + [[5]]))
    assert found.sm.values.tolist() == [0, 5]
    assert (found.slots.values.tolist(), found.blocks.values.tolist()) == ([2, 1], [4, 1])
    assert found.execution_cycles.values.tolist() == [60 + 100, 0]
    assert found.scheduling_cycles.values.tolist() == [10 + 30, 0]
    assert found.block_cycles.values.tolist() == [560, 200]
    assert found.cdf.values.tolist() == [0.4, 0.2, 0.6, 1, 0.8]
    assert found.tail_effect == pytest.approx((0 + 200 + 200) / (3 * 400))


@pytest.mark.parametrize("seed", range(5))
def test_the_replay_equals_a_list_of_resident_blocks(seed):
    start, elapsed, sm = np.random.default_rng(seed).integers(0, [60, 12, 3], (200, 3)).T
    expected = []
    for number in range(3):
        resident, slots, execution, gaps = [], 0, 0, 0
        for block in sorted(np.flatnonzero(sm == number), key=start.__getitem__):
            if resident and (first := min(resident))[0] <= start[block]:
                resident.remove(first)
                execution, gaps = execution + first[1], gaps + start[block] - first[0]
            else:
                slots += 1
            resident.append((start[block] + elapsed[block], elapsed[block]))
        expected.append([slots, execution, gaps])
    found = analysis.scheduling(block_sched_launch(start[:, None], elapsed[:, None], sm[:, None]))
    columns = found[["slots", "execution_cycles", "scheduling_cycles"]].to_dataframe()
    assert columns.values.tolist() == expected


def test_one_long_block_is_a_finding():
    elapsed = np.where(np.arange(132) == 7, 4_000_000, 1_000_000)[:, None]
    found = analysis.findings(block_sched_launch(0, elapsed, np.arange(132)[:, None]))
    assert found.message[0].startswith("Block 7 runs 4× as long as the median block")
    assert found.impact[0] == pytest.approx(0.75 * 131 / 132)


def test_achieved_occupancy_follows_the_resident_warps():
    launch = block_sched_launch([[0, 0], [100, 100]], [[400, 200], [300, 50]], 0, device=H100)
    found = analysis.occupancy(launch, bins=4)
    np.testing.assert_allclose(found.achieved * 64 * 132, [2, 3.5, 2, 2])


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks", "limit"),
    [
        (1024, 16, 0, 2, "block size"),
        (32, 16, 0, 32, "blocks per SM"),
        (96, 41, 0, 13, "registers"),
        (128, 32, 45_569, 4, "shared memory"),
    ],
)
def test_what_limits_occupancy(threads, registers, shared, blocks, limit):
    info = {"block_dim": (threads, 1, 1), "variant": Variant("", registers, shared, 24)}
    found = analysis.occupancy(dmat_launch([[[]]], device=H100, **info))
    assert (found.resident_blocks, found.limited_by, found.local_bytes) == (blocks, limit, 24)
    assert found.theoretical == blocks * threads / 2048


def test_occupancy_is_the_originals_and_says_what_the_probe_changed():
    found = analysis.occupancy(dmat_launch([[[]]], resident_blocks=32, probed_resident_blocks=9))
    assert found.resident_blocks == 32
    assert "changed the blocks that fit on an SM from 32 to 9" in found.attrs["notes"][0]


@pytest.mark.parametrize(
    ("way", "frame", "spilled"), [("ptx", 32, []), ("ptx", 160, [128]), ("sass", 32, [])]
)
def test_spills_are_what_the_frame_holds_besides_the_kernels_arrays(way, frame, spilled):
    launch = dmat_launch([[[]]], route=way, variant=Variant("", 32, 0, frame))
    kernels = (
        f".entry {name}() {{ .local .align 4 .b8 depot[32]; ret; }}" for name in ("a", "tiled")
    )
    launch.code = replace(launch.code, assembly=PTX_HEADER + "\n".join(kernels))
    assert [int(each.split()[3]) for each in analysis.findings(launch).message] == spilled


LOOP = """__global__ void loop(float* x, int steps) {
    float value = x[threadIdx.x];
    if (threadIdx.x % 4 == 0)
        _Pragma("unroll 1") for (int step = 0; step < steps; step++) value = fmaf(value, value, 1);
    x[threadIdx.x] = value;
}"""


@pytest.mark.parametrize("probe", ["overview", ["divergence", "inst_count", "flops", "dmat"]])
def test_lanes_and_flops_of_a_divergent_loop(probe, backend, route):
    run = lab.Kernel(LOOP, backend=backend)[1, 64]
    launch = probed(run, np.zeros(64, np.float32), 3, probe=probe)
    assert analysis.divergence(launch).splits.sum() == 2
    assert analysis.divergence(launch).active_lanes.iloc[-1] == 8
    # The assembler moves the branch of the `if` to the loop's line.
    lanes = analysis.divergence(launch, by="line").set_index("line").active_lanes
    assert lanes[4] == (12 if route == "sass" else 8)
    found = analysis.roofline(launch).iloc[0]
    assert (found.arithmetic, found.flops, found["bytes"]) == ("f32", 16 * 3 * 2, 2 * 256)


MMA = """__global__ void multiply(float* x, int steps) {
    float a = 0, b = 0, c = 0, d = 0;
    for (int step = 0; step < steps; step++)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
            "{%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
            : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "r"(step));
    x[threadIdx.x] = a + b + c + d;
}"""


@pytest.mark.parametrize("probe", ["flops", "overview", "tensorop_count"])
def test_tensor_core_work_by_shape_and_type(probe, backend):
    run = lab.Kernel(MMA, backend=backend)[3, 64]
    found = analysis.tensor_cores(probed(run, np.zeros(64, np.float32), 5, probe=probe))
    assert found.operation.values.tolist() == ["m16n8k16 bf16"]
    assert (found.instructions, found.flops) == (30, 30 * 4096)
    assert found.sizes["sm"] == (3 if probe == "flops" else 0)


@pytest.mark.parametrize(
    ("mnemonic", "expected"),
    [
        ("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16", ("f16", 65536, "m64n128k16")),
        ("HGMMA.64x128x16.F32.BF16", ("bf16", 65536, "m64n128k16")),
        ("mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16", ("e4m3", 8192, "m16n8k32")),
        ("HMMA.1688.F32.TF32", ("tf32", 2048, "m16n8k8")),
        ("IMMA.16832.S8.S8", ("s8", 8192, "m16n8k32")),
        ("DMMA.8x8x4", ("f64", 512, "m8n8k4")),
        ("fma.rn.bf16x2", ("bf16", 4, "")),
        ("HFMA2.MMA", ("f16", 4, "")),
        ("DADD", ("f64", 1, "")),
        *((name, None) for name in ("add.s32", "cvt.rn.f16.f32", "IMAD", "wmma.load.a.m16n16k16")),
    ],
)
def test_the_flops_of_an_instruction(mnemonic, expected):
    assert operation(mnemonic) == expected


def test_rates_are_per_second_on_the_global_timer():
    blocks = [[[access(0, 0), access(70, 0, nbytes=16)]], [[access(10, 0, mask=1)]]]
    launch = dmat_launch(blocks, sm=[[2], [9]], start_time=[[0], [12]])
    found = analysis.throughput(launch, bins=4)
    assert found.time.values.tolist() == [0, 16, 32]
    assert found.bytes_rate.values.tolist() == [128e9 / 16, 4e9 / 16, 512e9 / 16]
    assert found.sm_bytes_rate.sel(sm=9).values.tolist() == [0, 4e9 / 16, 0]
    assert found.block_bytes.values.tolist() == [[128, 128, 640], [0, 4, 4]]


def test_batches_with_bins_of_different_widths_add_up():
    found = analysis.throughput(large_launch(140), max_blocks=3)
    seconds = float(found.time[1]) / 1e9
    assert (found.block_bytes[:, -1] == 8 * 511 * 512).all()
    assert found.flops_rate.sum() * seconds == pytest.approx(140 * 8 * 511 * (64 + 4096))


def test_the_roofline_of_an_h100():
    launch = large_launch(1, 2)
    launch.info = replace(launch.info, device=replace(H100, clock_khz=1_980_000))
    found = analysis.roofline(launch, duration_us=2).set_index(["arithmetic", "level"])
    row = found.loc["f32", "DRAM, if each tensor moves once"]
    # NVIDIA's data sheet gives 67 TFLOP/s and 3.35 TB/s.
    assert row.peak_flops_rate == pytest.approx(67e12, rel=0.01)
    assert row.peak_bytes_rate == pytest.approx(3.35e12, rel=0.01)
    assert (row.intensity, row.bytes_rate, row.bound) == (64 / 512, 40 * 512 / 2e-6, "memory")
    assert row.share_of_roof == pytest.approx(row.bytes_rate / row.peak_bytes_rate)


def test_a_tensor_that_is_read_again_counts_once_for_dram():
    x = Tensor("x", 4096, (32,), (4,), "float32", 4)
    launch = large_launch(
        1, 1, dmat_launch([[[access(0, 4096)] * 5 + [access(1, 0)]]]).maps["dmat"]
    )
    launch.info = replace(launch.info, address_space=AddressSpace((x,)))
    for model_l2 in (False, True):
        assert analysis.roofline(launch, model_l2=model_l2)["bytes"][:2].tolist() == [768, 256]
