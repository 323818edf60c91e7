"""What the hook knows of each launch, and the rows of copies and memsets."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import nvidia
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.cuda import allocations, calls, driver
from neutrino_lab.engine.origins import Mark, Origins
from neutrino_lab.trace.metadata import Origin
from tests.engine.support import probed
from tests.gpu.support import INCREMENT, launch, load, read, zeros

MIB = 1 << 20


def test_the_numbers_and_layouts_of_transfers_are_those_of_the_headers():
    (folder,) = (path.parent for path in Path(nvidia.__path__[0]).rglob("cupti_driver_cbid.h"))
    numbers = dict(re.findall(r"CBID_(\w+) += (\d+)", (folder / "cupti_driver_cbid.h").read_text()))
    text, expected = (folder / "generated_cuda_meta.h").read_text(), {}
    for name, body in re.findall(r"struct (cuMem(?:cpy|set)\w*)_params_st {(.*?);\s*}", text, re.S):
        if "_v1" not in body and 200 < int(numbers[name]) <= max(calls.TRANSFERS):
            *others, last = body.split(";")
            expected[int(numbers[name])] = len(others) if "CUstream" in last else None
            assert calls.stream_of(int(numbers[name]), 0) == 1 + name.endswith(("ptds", "ptsz"))
    newest = max(map(int, numbers.values()))
    assert expected == {call: word for call, word in calls.TRANSFERS.items() if call < newest}


def test_copies_and_memsets_get_rows_in_order_and_ours_do_not(gpu):
    (increment,) = load(INCREMENT, "increment")
    with lab.profile("dmat") as trace:
        values = zeros(64)
        launch(increment, 2, 32, values)
        with lab.annotate("shift"):
            gpu.cuMemcpyDtoDAsync(values, values + 8, 8, 7)
        gpu.cuMemcpyDtoDAsync(values, values, 0, 7)
        read(values, 3)
    rows = [(x.activity, x.info.nbytes, x.stream, x.ranges) for x in trace.all_launches]
    assert rows == [
        ("memset", 256, 1, ()),
        ("kernel", None, 1, ()),
        ("copy", 8, 7, ("shift",)),
        ("copy", 12, 1, ()),
    ]
    assert trace.launches.kernel[3] == "Copy, device to host"
    assert trace.launches.duration_us.tolist() == [0.5, 2, 0.5, 0.5]
    assert trace.launches.start_us.is_monotonic_increasing
    assert 0 < trace.launches.start_us[0] < trace.launches.start_us[0] + trace[0].info.hook_us


def test_variants_of_one_name_differ_and_all_launches_have_their_occupancy(gpu):
    (first,), (second,) = (load(INCREMENT.replace("1;", f"{n};"), "increment") for n in (1, 2))
    values = zeros(256)
    with lab.profile("block_sched", count=3) as trace:
        for function, threads in ((first, 256), (second, 128), (first, 128), (first, 64)):
            launch(function, 1, threads, values)
    infos = [each.info for each in trace.all_launches]
    assert infos[0].variant == infos[2].variant != infos[1].variant
    assert infos[0].variant.registers == driver.connect().attribute(first, "NUM_REGS")
    assert [each.resident_blocks for each in infos] == [8, 16, 16, 32]
    assert [each.probed_resident_blocks for each in infos] == [8, 16, 16, None]


def test_an_autotuners_trials_run_unprobed_and_are_not_counted(gpu, monkeypatch):
    (increment,), values = load(INCREMENT, "increment"), zeros(32)
    tuners = iter(["Triton's autotuner", "Triton's autotuner", ""])
    monkeypatch.setattr(Origins, "mark", lambda self: Mark(Origin(), next(tuners)))
    with lab.profile("dmat", count=1) as trace:
        for _ in range(3):
            launch(increment, 1, 32, values)
    assert trace.launches.status.tolist() == ["filtered", "filtered", "probed"]
    assert "Triton's autotuner" in trace.launches.reason[0]
    assert [function.module.handle in gpu.modules for function in gpu.ran[:2]] == [True, True]


def holes(pieces):
    return [(a + size, b) for (a, size), (b, _) in pairwise(pieces)]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({}, [(8 * MIB + 3072, 8 * MIB + 4096), (8 * MIB + 4196, 8 * MIB + 4196 + 16384)]),
        (
            {8 * MIB + 3584: 12, 8 * MIB + 5120: 4},
            [(8 * MIB + 3596, 8 * MIB + 4096), (8 * MIB + 4196, 8 * MIB + 5120)],
        ),
    ],
)
def test_only_the_slack_around_an_argument_is_out_of_bounds(gpu, others, expected):
    sizes = {8 * MIB + 4096: 100, 12 * MIB: 2 * MIB, 20 * MIB + 64: 10, **others}
    gpu.allocations = {start: np.zeros(size, np.uint8) for start, size in sizes.items()}
    gpu.pinned = {20 * MIB + 64}
    arguments = np.array([8 * MIB + 4100, 7, 12 * MIB + 4, 20 * MIB + 64, 99 * MIB], np.uint64)
    assert holes(allocations.allowed_pieces(driver.connect(), arguments.tobytes())) == expected


def test_a_pointer_read_from_memory_raises_no_alarm(gpu):
    (follow,) = load('extern "C" __global__ void follow(int** p) { **p = 1; }', "follow")
    table, target = zeros(2), zeros(1)
    gpu.allocations[table].view(np.uint64)[0] = target
    found = probed(launch, follow, 1, 1, table)
    assert holes(found.info.address_space.allocations) == [(table + 8, table + 8 + 16384)]
    assert lab.analysis.hazards(found).empty
    untraced = probed(launch, follow, 1, 1, table, probe="block_sched")
    assert not untraced.info.address_space.allocations
