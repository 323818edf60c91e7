"""Whether the lanes that leave a kernel early can wait for the others, and leave together."""

from collections.abc import Mapping, Sequence

from neutrino_lab.engine.sass import liveness
from neutrino_lab.engine.sass.disassembly import Line

#: These can wait for lanes that have not yet exited, or lead to code that we cannot see.
_WAITS = (
    "BAR",
    "UCGABAR",
    "WARPSYNC",
    "WARPGROUP",
    "CALL",
    "BRA.DIV",
    "BRA.CONV",
    "BMOV",
    "USETMAX",
)


def can_meet_at_exit(lines: Sequence[Line], jump_tables: Mapping[int, Sequence[int]]) -> bool:
    """A convergence barrier also waits for its lanes, so no exit may lie within one."""
    if any(line.mnemonic.startswith(_WAITS) for line in lines):
        return False

    def barriers(opcode: str) -> list[int]:
        return [
            1 << int(line.operands[0][1:])
            if line.opcode == opcode and line.operands[0][0] == "B"
            else 0
            for line in lines
        ]

    joined = barriers("BSSY")
    if sum(map(bool, joined)) < sum(line.opcode == "BSSY" for line in lines):
        return False
    left = [each * (not line.guard) for each, line in zip(barriers("BSYNC"), lines, strict=True)]
    within = liveness.spread(liveness.successors(lines, jump_tables), joined, left)
    return not any(each for each, line in zip(within, lines, strict=True) if line.opcode == "EXIT")
