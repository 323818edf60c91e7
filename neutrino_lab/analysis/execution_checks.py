"""The findings about branches, and about the shape of a launch."""

import math
from collections.abc import Iterator

import numpy as np

from neutrino_lab.analysis import residency
from neutrino_lab.analysis.code_counts import CODE, branch_counts
from neutrino_lab.analysis.evidence import INSTRUCTIONS_PER_CYCLE, Evidence, Finding
from neutrino_lab.analysis.schedule import schedule
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import sm_clock
from neutrino_lab.trace.overview import counted

#: A basic block is divergent if it runs with less than this share of a warp's lanes.
_FULL = 0.9
#: A warp with fewer instructions is over about as soon as its launch, however full the device is.
_LONG_WARP = 1000
#: Blocks differ by chance, and by what `overview` records early on, unless they last this long.
_LONG_BLOCK_CYCLES = 1 << 18


def divergent_branches(evidence: Evidence) -> Iterator[Finding]:
    """Blame each run of divergent basic blocks on the branch in or before it that splits most."""
    launch, blocks, name = evidence.launch, evidence.basic_blocks, evidence.map("divergence", CODE)
    assert blocks is not None
    assert name
    branches = branch_counts(launch, name)
    whole = math.prod(launch.block_dim or ()) / residency.warps_per_block(launch)
    is_divergent = blocks["thread_instructions"] < _FULL * whole * blocks["warp_instructions"]
    full = blocks.index[~is_divergent]
    for after, run in blocks[is_divergent].groupby((~is_divergent).cumsum()):
        # Sites are numbered in the order of the code.
        first = full[after - 1] if after else 0
        last = full[after] if after < len(full) else len(launch.sites)
        splits = branches.loc[first:last, "splits"]
        site = int(splits.idxmax() if splits.any() else run.index[0])
        issued = int(run["warp_instructions"].sum())
        lanes = run["thread_instructions"].sum() / issued
        seen = f"{issued:,} of {evidence.instructions:,} warp instructions run so."
        if splits.any():
            times = int(branches["executions"][site])
            seen += f" The branch splits {splits.max():,} of {times:,} times."
        yield Finding(
            "divergence",
            issued * (1 - lanes / whole) / INSTRUCTIONS_PER_CYCLE / evidence.cycles,
            f"A branch splits warps: its code runs with {lanes:.3g} of {whole:.3g} lanes",
            seen,
            "Let the lanes of a warp go the same way: branch on the warp's index, or sort the "
            "work by kind or by length.",
            site,
        )


def tiny_blocks(evidence: Evidence) -> Iterator[Finding]:
    launch = evidence.launch
    threads, warps = math.prod(launch.block_dim or ()), residency.warps_per_block(launch)
    limits, resident = residency.block_limits(launch), residency.resident_blocks(launch)
    wanted = -(-launch.block_count // launch.device.sm_count)
    possible = min(wanted, *(n for name, n in limits.items() if name != "blocks per SM"))
    filled = resident / possible if limits["blocks per SM"] == resident < possible else 1
    warp_size = launch.device.warp_size
    lanes = threads / (warps * warp_size)
    faults = [f"leave {1 - lanes:.0%} of their lanes idle"] * (lanes < 1)
    faults += [f"fill only {filled:.0%} of the warp slots that they could"] * (filled < 1)
    if faults and launch.block_count >= launch.device.sm_count:
        yield Finding(
            "tiny blocks",
            1 - lanes * filled,
            f"Blocks of {counted(threads, 'thread', 'threads')} {', and '.join(faults)}",
            f"A warp has {warp_size} lanes. An SM holds {residency.warp_slots(launch)} warps, "
            f"and at most {limits['blocks per SM']} blocks.",
            f"Use blocks of 128 or 256 threads, or another multiple of {warp_size}.",
        )


def tail_wave(evidence: Evidence) -> Iterator[Finding]:
    launch, resident = evidence.launch, residency.resident_blocks(evidence.launch)
    blocks, sms = launch.block_count, launch.device.sm_count
    slots = resident * sms
    holds = f"The device holds {slots:,} blocks at once: {resident} on each of {sms} SMs."
    if blocks > slots and blocks % slots:
        # Blocks that wait on latency lose the empty slots. Those that fill an SM lose the idle SMs.
        bounds = [1 - blocks / (room * -(-blocks // room)) for room in (slots, sms)]
        yield Finding(
            "tail wave",
            sum(bounds) / 2,
            f"The last of {-(-blocks // slots)} waves has {blocks % slots:,} of {slots:,} blocks, "
            f"which wastes up to {bounds[0]:.0%} of the time",
            f"The grid has {blocks:,} blocks. {holds}",
            f"Launch a multiple of {slots:,} blocks with a grid-stride loop, or many smaller ones.",
        )
    warps = len(launch.recorded_blocks) * residency.warps_per_block(launch)
    if evidence.instructions >= _LONG_WARP * warps and (idle := idle_sm_share(launch)):
        most, busy = -(-blocks // sms), blocks % sms
        rest = f"have {most - 1} and wait for those with {most}" if most > 1 else "are idle"
        grid = counted(blocks, "block", "blocks")
        yield Finding(
            "small grid",
            idle,
            f"The grid has {grid}, so {sms - busy} of {sms} SMs {rest}",
            holds,
            "Split the work into more blocks" + f", or into a multiple of {sms}" * (most > 1) + ".",
        )


def idle_sm_share(launch: Launch) -> float:
    """What a single wave loses to SMs with less to do. Blocks that share an SM partly overlap."""
    blocks, sms = launch.block_count, launch.device.sm_count
    if residency.why_unknown(launch) or blocks > residency.resident_blocks(launch) * sms:
        return 0
    return (1 - blocks / (sms * -(-blocks // sms))) / (1 if blocks < sms else 2)


def block_schedule(evidence: Evidence) -> Iterator[Finding]:
    found, route = schedule(evidence.launch), evidence.launch.route
    if (tail := found.tail_effect) is None:
        return
    longest, usual = int(found.cycles.max()), float(np.median(found.cycles))
    if longest >= max(_LONG_BLOCK_CYCLES, 2 * usual):
        yield Finding(
            "uneven blocks",
            tail,
            f"Block {found.grid[found.cycles.argmax()]} runs {longest / max(usual, 1):.3g}× as "
            "long as the median block, and the device waits for it",
            f"Slots are empty at the end for {tail:.0%} of the time.",
            "Even out the blocks' work, or start the longest first.",
        )
    # The CPU executor's steps between blocks say nothing of what a GPU takes to start one.
    if route != "cpu" and (share := found.scheduling_share) >= 0.5:
        yield Finding(
            "short blocks",
            share,
            f"Blocks are so short that slots spend {share:.0%} of their time between blocks",
            f"The median block runs for {usual:,.0f} {sm_clock(route).unit}.",
            "Give each thread more elements, as with a grid-stride loop.",
        )
