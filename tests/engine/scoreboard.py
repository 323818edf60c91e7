"""Find races in spliced machine code, by following what each barrier has in flight."""

from itertools import pairwise

from neutrino_lab.engine.sass import liveness
from neutrino_lab.engine.sass.usage import GENERAL

ROW = 600


def field(line, first, count):
    return line.bits >> first & (1 << count) - 1


def races(lines, own, jump_tables=None):
    """The instructions that use a register too soon, where one of the two belongs to the probe.

    `own` says of each instruction whether it is the kernel's. Among those, ptxas relies on queues.
    """
    edges, found = liveness.successors(lines, jump_tables or {}), []
    for line, following in pairwise(lines):
        # A barrier takes a cycle to be set, so the very next cycle does not see it.
        barriers = 1 << field(line, 110, 3) | 1 << field(line, 113, 3)
        if field(line, 105, 4) < 2 and barriers & field(following, 116, 6):
            found.append(f"{following.address:#x} {following.text}")
    for of_kernel in (False, True):
        started, waited = [], []
        for line, is_own in zip(lines, own, strict=True):
            written, read, usage = field(line, 110, 3), field(line, 113, 3), line.usage
            read = written if read == 7 else read
            rows = usage.sets << written * ROW if written < 7 else 0
            rows |= (usage.reads & GENERAL) << (6 + read) * ROW if read < 7 else 0
            started.append(rows * (is_own == of_kernel))
            barriers = [row for row in range(12) if field(line, 116 + row % 6, 1)]
            waited.append(sum((1 << ROW) - 1 << row * ROW for row in barriers))
        # ptxas has made sure of whatever its own quick instructions overwrite.
        ended = [
            rows | sum(line.usage.sets << row * ROW for row in range(12))
            if of_kernel and is_own and not (line.guard or line.usage.is_late)
            else rows
            for line, rows, is_own in zip(lines, waited, own, strict=True)
        ]
        arriving = liveness.spread(edges, started, ended)
        for line, state, rows, is_own in zip(lines, arriving, waited, own, strict=True):
            pending = [(state & ~rows) >> row * ROW & (1 << ROW) - 1 for row in range(12)]
            is_idle = line.opcode == "MOV" and line.operands[0] == line.operands[1]
            writes = 0 if is_idle else line.usage.sets
            clash = liveness.union(pending[:6]) & (line.usage.reads | writes)
            clash |= liveness.union(pending[6:]) & writes
            if clash and not (of_kernel and is_own):
                found.append(f"{line.address:#x} {line.text}")
    return found
