"""Where and when a launch's blocks ran, as plain arrays."""

from dataclasses import dataclass

import numpy as np

from neutrino_lab.analysis.blocks import block_spans
from neutrino_lab.analysis.compiling import Integers, compiled
from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.residency import resident_blocks
from neutrino_lab.trace import Launch


@dataclass(frozen=True)
class Schedule:
    """The figures of `scheduling`, which describes them. What is unknown is None.

    `sms` lists the SMs in use, and is empty unless the schedule `is_whole`. `blocks`, `slots`,
    `execution_cycles` and `scheduling_cycles` run over it, and the other arrays over `grid`.
    """

    grid: Integers
    block_sm: Integers
    cycles: Integers
    start_time: Integers
    end_time: Integers
    sms: Integers
    blocks: Integers
    slots: Integers
    execution_cycles: Integers
    scheduling_cycles: Integers
    is_whole: bool
    waves: float | None
    tail_effect: float | None

    @property
    def scheduling_share(self) -> float:
        gaps = int(self.scheduling_cycles.sum())
        return gaps / (int(self.execution_cycles.sum()) + gaps or 1)


def schedule(launch: Launch) -> Schedule:
    required_map(launch, "scheduling", "block_sched")
    blocks, ghz = block_spans(launch), sm_frequency(launch).cycles_per_tick
    sm, began, start, cycles = (blocks[name].to_numpy() for name in blocks)
    ended = began + np.rint(cycles / ghz).astype(np.int64)
    unrecorded = set(launch.info.unrecorded)
    is_whole = len(blocks) == launch.block_count and not unrecorded & {"sm", "start_clock"}
    order = np.lexsort((start, sm))[: len(blocks) * is_whole]
    by_sm = np.zeros((sm.max(initial=-1) + 1, 4), np.int64)
    _replay(sm[order], start[order], cycles[order], np.empty((len(order), 2), np.int64), by_sm)
    used = np.flatnonzero(by_sm[:, 0])
    counts, slots, execution, gaps = by_sm[used].T

    tail = None
    if is_whole and "start_time" not in unrecorded and (span := ended.max() - began.min()):
        tail = float((ended.max() - np.sort(ended)[-slots.sum() :]).mean() / span)
    room = resident_blocks(launch) * launch.device.sm_count
    return Schedule(
        *(blocks.index.to_numpy(), sm, cycles, began, ended),
        *(used, counts, slots, execution, gaps),
        *(is_whole, launch.block_count / room if room else None, tail),
    )


@compiled
def _replay(
    sm: Integers, start: Integers, cycles: Integers, queue: Integers, totals: Integers
) -> None:
    """Add up each SM's blocks, slots, execution and scheduling. Blocks are sorted by SM and start.

    A block that starts after a resident one has ended replaces the one that ended first. The ends
    and cycles of the resident blocks lie in order, in `queue[first:block]`.
    """
    first = 0
    for block in range(len(sm)):
        row = totals[sm[block]]
        if not row[0]:
            first = block
        row[0] += 1
        if first < block and queue[first, 0] <= start[block]:
            row[2] += queue[first, 1]
            row[3] += start[block] - queue[first, 0]
            first += 1
        else:
            row[1] += 1
        at, entry = block, (start[block] + cycles[block], cycles[block])
        while at > first and (queue[at - 1, 0], queue[at - 1, 1]) > entry:
            queue[at, 0], queue[at, 1] = queue[at - 1, 0], queue[at - 1, 1]
            at -= 1
        queue[at, 0], queue[at, 1] = entry
