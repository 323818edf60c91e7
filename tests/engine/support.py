"""Run kernels under a probe, and sum up their records."""

import re

import numpy as np

import neutrino_lab as lab

PTX_HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def probed(launch, *args, probe="dmat", **options):
    """The one launch that `launch(*args)` makes, which must have been probed."""
    with lab.profile(probe, **options) as trace:
        launch(*args)
    assert statuses(trace) == ["probed"], trace
    return trace[0]


def statuses(trace):
    """Of its kernels, without its copies and memsets."""
    return [launch.status for launch in trace.all_launches if launch.activity == "kernel"]


def counts(launch):
    """Requests, sectors and bytes, by Nsight Compute's names, from the flat records."""
    records, found = launch.records("dmat"), {}
    for kind in ("load", "store"):
        rows = records[records.kind == kind]
        requests = rows[["grid", "warp", "event"]]
        found[f"{kind}_requests"] = len(requests.drop_duplicates())
        found[f"{kind}_sectors"] = len(requests.assign(sector=rows.addr // 32).drop_duplicates())
        found[f"{kind}_bytes"] = int(rows["nbytes"].sum())
    return found


def total_bytes(launch):
    """Loaded, stored and atomic bytes, for launches whose flat records would be too large."""
    totals = np.zeros(3, np.int64)
    for batch in launch.batches("dmat", ["kind", "nbytes"]):
        np.add.at(totals, batch.fields["kind"], (batch.fields["nbytes"] * batch.active).sum(1))
    return totals.tolist()


def by_thread(launch):
    """Each thread's accesses in order, as (kind, offset, bytes). Offsets count from the lowest."""
    records = launch.records("dmat")
    origin = records.addr.min()
    thread = records.grid * int(np.prod(launch.block_dim)) + records.warp * 32 + records.lane
    found = {}
    offsets = (records.addr - origin).tolist()
    for key, *access in zip(thread.tolist(), records.kind, offsets, records["nbytes"], strict=True):
        found.setdefault(key, []).append(tuple(access))
    return found


def basic_blocks(ptx):
    """The instructions of each block of Triton's PTX by its first line, without our parser."""
    blocks, start = {}, None
    for number, line in enumerate(ptx.split("\n"), 1):
        line = line.partition("//")[0].strip()
        if re.fullmatch(r"(\$L__BB\w+|waitLoop):", line):
            start = None
        for statement in re.findall(r"(?:^|(?<=;))[\s{}]*([@a-z][^;]*);", line):
            blocks.setdefault(start := start or number, []).append(statement)
            if re.search(r"\b(bra|ret)\b", statement):
                start = None
    return blocks


#: All of its 40 loads are live at once, so a probe finds next to no dead registers.
CROWDED = """extern "C" __global__ void walk(const float* x, float* y, int step) {
    float v[40];
    const volatile float* from = x + threadIdx.x * step % 97;
    #pragma unroll
    for (int i = 0; i < 40; i++) v[i] = from[128 * i];
    __syncthreads();
    volatile float* to = y + threadIdx.x;
    #pragma unroll
    for (int i = 39; i >= 0; i--) to[128 * i] = v[i] * v[(i + 7) % 40] + (double)v[i] / step;
}"""
