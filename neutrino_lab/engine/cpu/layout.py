"""Order the blocks of a function so that running the earliest lanes first reconverges them.

Every block comes after all that lead to it, except along a back edge, and a loop's blocks come
before its exits. Back edges lead to a latch after the loop's last block, where the lanes wait
for each other before the next iteration. Lanes that part thus meet in the first block that
their paths share. Where some can only get to the post-dominator of their branch by going round
a loop, order is not enough, and that block names the later places that it awaits.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from neutrino_lab.ptx_syntax import Instruction
from neutrino_lab.ptx_syntax.flow import FlowGraph, components, is_cycle
from neutrino_lab.ptx_syntax.nodes import names_in


class Place(NamedTuple):
    """A block, or the latch of the loop that it heads."""

    block: int
    is_latch: bool = False


class Layout:
    """`loops` has the blocks of each loop, by its first block."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph = graph
        self.places: list[Place] = []
        self.loops: dict[int, set[int]] = {}
        self._arrange([block.successors for block in graph.blocks], 0)

    def destination(self, source: int, target: int) -> Place:
        return Place(target, is_latch=source in self.loops.get(target, ()))

    @cached_property
    def awaited(self) -> dict[int, set[Place]]:
        """For a post-dominator, the later places from which lanes are still on their way to it."""
        graph, rank = self.graph, {place: number for number, place in enumerate(self.places)}
        awaited: dict[int, set[Place]] = {}
        for branch, join in graph.post_dominators.items():
            successors = graph.blocks[branch].successors
            if len(successors) < 2 or join not in graph.looping or Place(branch) not in rank:
                continue
            region = {join, *graph.reachable(successors, join)}
            places = (Place(block, is_latch) for block in region for is_latch in (False, True))
            later = {place for place in places if rank.get(place, -1) > rank[Place(join)]}
            awaited.setdefault(join, set()).update(later)
        return awaited

    def ends_a_loop(self, block: int, instruction: Instruction) -> bool:
        """Whether the result of `instruction` feeds the exit test of a loop around it."""
        for loop in self.loops.values():
            if block not in loop:
                continue
            blocks = [self.graph.blocks[index] for index in loop]
            derived = _derived(instruction, [item for b in blocks for item in b.instructions])
            exits = [b.instructions[-1] for b in blocks if not loop.issuperset(b.successors)]
            if any(branch.guard and branch.guard.key in derived for branch in exits):
                return True
        return False

    def _arrange(self, edges: Sequence[Sequence[int]], root: int) -> None:
        for part in components(edges, root):
            header = part[0]
            if not is_cycle(edges, part):
                self.places.append(Place(header))
                continue
            self.loops[header], rest = set(part), set(part[1:])
            self._arrange([[to for to in targets if to in rest] for targets in edges], header)
            self.places.append(Place(header, is_latch=True))


def _derived(origin: Instruction, instructions: Sequence[Instruction]) -> set[str]:
    """The registers whose values can depend on the result of `origin`."""
    derived = _written(origin)
    known = 0
    while len(derived) > known:
        known = len(derived)
        for instruction in instructions:
            if any(name.key in derived for name in instruction.names()):
                derived |= _written(instruction)
    return derived


def _written(instruction: Instruction) -> set[str]:
    if instruction.opcode in ("st", "red"):
        return set()
    return {name.key for operand in instruction.operands[:1] for name in names_in(operand)}
