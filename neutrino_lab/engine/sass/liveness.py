"""Follow sets of registers along the paths through machine code."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line

Edges = Sequence[Sequence[int]]
JUMPS = ("BRA", "BRX", "BRXU", "CALL", "EXIT", "JMP", "JMX", "JMXU", "RET", "WARPSYNC")


def successors(lines: Sequence[Line], jump_tables: Mapping[int, Sequence[int]]) -> Edges:
    """Where a lane can go after each instruction. A return can go back to any call."""
    returns = [index + 1 for index, line in enumerate(lines) if line.opcode == "CALL"]
    edges = []
    for index, line in enumerate(lines):
        following = [index + 1]
        if line.opcode in JUMPS:
            following = [] if _always_leaves(line) else following
            if line.opcode == "RET":
                following += returns
            elif line.address in jump_tables:
                following += [each // INSTRUCTION_BYTES for each in jump_tables[line.address]]
            elif line.target is not None:
                following.append(line.target // INSTRUCTION_BYTES)
            elif line.opcode not in ("CALL", "EXIT", "WARPSYNC"):
                following = list(range(len(lines)))
        edges.append([each for each in following if 0 <= each < len(lines)])
    return edges


def reversed_edges(edges: Edges) -> Edges:
    sources: list[list[int]] = [[] for _ in edges]
    for index, following in enumerate(edges):
        for each in following:
            sources[each].append(index)
    return sources


def spread(
    edges: Edges, added: Sequence[int], removed: Sequence[int], *, backward: bool = False
) -> list[int]:
    """The bits that arrive at each instruction, which removes some, adds some and passes them on.

    `backward` suits edges that were reversed.
    """
    arriving, is_stale = [0] * len(edges), [True] * len(edges)
    order = range(len(edges))[:: -1 if backward else 1]
    while any(is_stale):
        for index in order:
            if is_stale[index]:
                is_stale[index] = False
                leaving = arriving[index] & ~removed[index] | added[index]
                for each in edges[index]:
                    if leaving & ~arriving[each]:
                        arriving[each] |= leaving
                        is_stale[each] = True
    return arriving


def union(sets: Iterable[int]) -> int:
    return reduce(operator.or_, sets, 0)


def live_after(lines: Sequence[Line], edges: Edges, reads: Sequence[int]) -> list[int]:
    """The registers whose values can still be read after each instruction."""
    sets = [0 if line.guard else line.usage.sets for line in lines]
    return spread(reversed_edges(edges), reads, sets, backward=True)


def _always_leaves(line: Line) -> bool:
    is_plain = len(line.operands) <= (line.opcode != "EXIT") and "P" not in line.arguments
    return line.opcode in ("BRA", "BRX", "EXIT", "RET") and is_plain and not line.guard
