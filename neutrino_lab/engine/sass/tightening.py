"""Take the scaffolding out of a compiled fragment, and count its stalls and waits again.

The order stays ptxas's. Two dependent instructions stay as far apart as it put them, or as far as
the slowest architecture needs, whichever is less.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from neutrino_lab.engine.sass import liveness
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.encoding import (
    BARRIER_STALL,
    LONGEST_STALL,
    NO_BARRIER,
    OPERAND_STALL,
    READ_BARRIER,
    RESULT_STALL,
    REUSE,
    STALL,
    WAITS,
    WRITE_BARRIER,
    with_stall,
)
from neutrino_lab.engine.sass.usage import GENERAL, LOADS, QUEUED, QUICK, STORES

_LEAVES = ("BRA", "EXIT")
#: A clock reading takes this much longer than a sum.
_CLOCK_DELAY = 2


@dataclass(frozen=True)
class Tightened:
    """The control bits of the instructions that stay, by their old index. All use barrier 0.

    `unsettled` are the registers that can still be in flight at the end.
    """

    bits: dict[int, int]
    unsettled: int


@dataclass
class _InFlight:
    """`ages` counts the cycles since each recent instruction. `barriers` are ptxas's own."""

    ages: dict[int, int]
    reading: int = 0
    writing: int = 0
    barriers: int = 0

    def merged(self, other: "_InFlight") -> "_InFlight":
        ages = self.ages | {n: min(age, self.ages.get(n, age)) for n, age in other.ages.items()}
        masks = self.reading | other.reading, self.writing | other.writing
        return _InFlight(ages, *masks, self.barriers | other.barriers)


def tighten(lines: Sequence[Line], markers: Collection[int], needed: Collection[int]) -> Tightened:
    """`markers` were scheduled as other instructions. Those that are `needed` stay in any case."""
    effects = (n for n, line in enumerate(lines) if n not in markers and _has_effect(line))
    kept = _useful(lines, {*needed, *effects})
    cycles = [0, *accumulate(STALL.get(line.bits) for line in lines)]
    bits: dict[int, int] = {}
    jumps: dict[int, tuple[int, _InFlight]] = {}
    state, unsettled = _InFlight({}), 0
    for previous, index, following in zip([-1, *kept], kept, [*kept[1:], len(lines)], strict=False):
        line, usage, sources = lines[index], lines[index].usage, [previous] * (previous >= 0)
        for jump in [jump for jump, (target, _) in jumps.items() if target <= index]:
            state = state.merged(jumps.pop(jump)[1])
            sources.append(jump)

        delay = 0
        for earlier, age in state.ages.items():
            distance = _distance(lines[earlier], line, bits[earlier])
            is_scheduled = earlier not in markers and index not in markers
            distance = min(distance, cycles[index] - cycles[earlier]) if is_scheduled else distance
            delay = max(delay, distance - age)
        for source in sources:
            stall = min(LONGEST_STALL, STALL.get(bits[source]) + delay)
            bits[source] = with_stall(bits[source], stall)

        is_loop = line.target is not None and line.target <= line.address
        waited = 0
        for each in lines[previous + 1 : index + 1]:
            waited |= WAITS.get(each.bits)
        waits = line.opcode != "EXIT" and bool(
            is_loop
            or waited & state.barriers
            or (usage.reads | usage.writes) & state.writing
            or usage.writes & state.reading
        )
        state = _InFlight(state.ages) if waits else state
        stall = min(cycles[following] - cycles[index], 2)
        stall = max(stall, min(STALL.get(line.bits), _usual_stall(line, index in markers)))
        own = STALL.set(WAITS.set(REUSE.set(line.bits, 0), waits), 0)
        own = _on_first_barrier(line, own)
        stall = LONGEST_STALL if is_loop else max(stall, 1, BARRIER_STALL * _has_barrier(own))
        bits[index] = own = with_stall(own, stall)

        if _has_barrier(own):
            state.reading |= usage.reads & GENERAL
            state.writing |= usage.writes
            for part in (WRITE_BARRIER, READ_BARRIER) if index not in markers else ():
                state.barriers |= 1 << part.get(line.bits)
        ages = {n: age + delay for n, age in state.ages.items()} | {index: 0}
        ages = {n: age + STALL.get(own) for n, age in ages.items()}
        state.ages = {n: age for n, age in ages.items() if age < LONGEST_STALL}
        if line.opcode == "EXIT":
            unsettled |= state.reading | state.writing
        elif line.target is not None and not is_loop:
            jumps[index] = line.target // INSTRUCTION_BYTES, replace(state)
    return Tightened(bits, unsettled)


def _useful(lines: Sequence[Line], kept: set[int]) -> list[int]:
    """These instructions, and those whose results they need."""
    edges, reads = liveness.successors(lines, {}), [0] * len(lines)
    while True:
        for index in kept:
            reads[index] = lines[index].usage.reads
        live = liveness.live_after(lines, edges, reads)
        wanted = {n for n, line in enumerate(lines) if line.usage.writes & live[n]}
        if wanted <= kept:
            return sorted(kept)
        kept |= wanted


def _has_effect(line: Line) -> bool:
    return line.opcode in LOADS or (line.opcode != "NOP" and not line.usage.sets)


def _distance(earlier: Line, later: Line, earlier_bits: int) -> int:
    """The most cycles that can be needed between two instructions."""
    first, second = earlier.usage, later.usage
    if _has_barrier(earlier_bits):
        return LONGEST_STALL if first.reads & second.writes & ~GENERAL else 0
    if depends := first.writes & (second.reads | second.writes):
        if not (earlier.opcode in QUICK or earlier.opcode == "CS2R") or depends & ~GENERAL:
            return LONGEST_STALL
        cycles = RESULT_STALL if later.opcode in QUICK else OPERAND_STALL
        return cycles + _CLOCK_DELAY * (earlier.opcode == "CS2R")
    if first.reads & second.writes and later.opcode != "R2UR":
        is_quick = earlier.opcode in QUICK or earlier.opcode == "R2UR"
        return 2 if is_quick and later.opcode in QUICK else LONGEST_STALL
    return 0


def _usual_stall(line: Line, is_marker: bool) -> int:
    if line.opcode in _LEAVES:
        return 5
    return 2 if is_marker or line.opcode in QUICK else 4


def _on_first_barrier(line: Line, bits: int) -> int:
    """ptxas may have left an instruction to the barrier of a later one, which is now gone."""
    is_queued = line.opcode in QUEUED and line.usage.writes
    writes = is_queued or WRITE_BARRIER.get(bits) != NO_BARRIER
    reads = line.opcode in STORES | LOADS or READ_BARRIER.get(bits) != NO_BARRIER
    bits = WRITE_BARRIER.set(bits, 0 if writes else NO_BARRIER)
    return READ_BARRIER.set(bits, 0 if reads and not writes else NO_BARRIER)


def _has_barrier(bits: int) -> bool:
    return min(WRITE_BARRIER.get(bits), READ_BARRIER.get(bits)) != NO_BARRIER
