"""The launches of counted.cu. `python -m tests.analysis.counted FILE` counts them with ncu."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import neutrino_lab as lab

SOURCE = Path(__file__).with_suffix(".cu").read_text()
TRUTH = Path(__file__).with_suffix(".json")
PATTERNS, ELEMENTS = 48, 1024

#: The kernel, grid, block and integer arguments.
LAUNCHES = [
    ("copy<char>", 4, 256, [1000, 3, 5]),
    ("copy<short>", 4, 256, [1000, 1, 1]),
    ("copy<float2>", 4, 256, [1000, 2, 1]),
    ("copy<float4>", 4, 256, [1000, 1, 1]),
    ("copy<float4>", 21, 48, [1000, 3, 0]),
    ("ragged", 9, (10, 7), [600]),
    ("gather", 8, 128, [4099]),
    ("matmul", (4, 4), (16, 16), [64]),
    ("reduce", 8, 256, []),
    ("fragments", 8, 128, [0]),
    ("fragments", 8, 128, [7]),
    *((f"patterns<{name}>", 1, 32, []) for name in ("char", "short", "int", "int2", "int4")),
    *((f"matrix_patterns<{count}>", 1, 32, []) for count in (1, 2, 4)),
    ("atomic_patterns", 1, 32, []),
    ("async_patterns<int>", 1, 32, []),
]
METRICS = {
    "load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "load_bytes": "smsp__sass_data_bytes_mem_global_op_ld.sum",
    "store_bytes": "smsp__sass_data_bytes_mem_global_op_st.sum",
    # These have a count for each instruction.
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "wavefronts": "memory_l1_wavefronts_shared",
    "ideal_wavefronts": "memory_l1_wavefronts_shared_ideal",
}


def lane_patterns():
    """Strides, broadcasts and tiles, then those with idle lanes, and then scrambled ones."""
    lane = np.arange(32)
    rows = [lane * stride for stride in (1, 2, 3, 4, 8, 16, 32, 0)]
    rows += [lane // 2, lane // 4, lane // 8, lane // 16, lane % 2, lane % 4, lane % 8, lane % 16]
    rows += [lane // 4 * 2 + lane % 2, lane // 2 * 8, lane // 2 * 16, lane // 16 * 32, lane + 1]
    rows += [lane % 2 * 32, np.where(lane < 16, lane // 2, lane), lane // 8 * 32 + lane % 2]
    rows += [np.where(lane < 16, lane // 2, lane // 4 * 2 + lane % 2), 31 - lane]
    masks = [lane < 1, lane < 8, lane < 16, lane >= 24, lane % 2 == 0, lane % 8 == 0, lane % 16 < 8]
    rows += [np.where(mask, lane, -1) for mask in masks]
    rows += [np.where(mask, lane * 32, -1) for mask in masks[1:6]]
    rows += [np.where(lane < 8, lane // 2, -1), np.where(lane % 16 < 3, lane, -1)]
    for row in range(len(rows), PATTERNS):
        noise = (lane + 32 * row + 1) ** 3 * 2654435761 >> 13
        rows.append(np.where(noise % 7 < 2 * (row % 2), -1, noise // 7 % (8 << row % 8)))
    return np.int32(rows)


def run(case, backend):
    name, grid, block, integers = case
    source, out = np.zeros((2, 1 << 17), np.uint8)
    if "patterns" in name:
        source = lane_patterns()
    lab.Kernel(SOURCE, name, backend=backend)[grid, block](source, out.copy(), *integers)


def count(path):
    """All launches run in one process, which must not load the hook."""
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--print-metric-instances", "values", "--metrics", ",".join(METRICS.values())]
    command += [sys.executable, "-m", "tests.analysis.counted"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    _units, *rows = csv.DictReader(line for line in output.split("\n") if line.startswith('"'))
    lines = []
    for case, row in zip(LAUNCHES, rows, strict=True):
        counts = {"kernel": case[0]}
        for name, metric in METRICS.items():
            total, *each = map(int, re.findall(r"\d+", row[metric].replace(",", "")))
            counts[name] = total if "." in metric else [value for value in each if value]
        lines.append(json.dumps(counts))
    Path(path).write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        count(sys.argv[1])
    else:
        for case in LAUNCHES:
            run(case, "gpu")
