"""What is known about one function before any code is inserted: its sites, places and exits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from neutrino_lab.engine.ptx.contraction import Contractions
from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.patterns import Patterns
from neutrino_lab.engine.ptx.sites import SiteFinder
from neutrino_lab.engine.ptx.uniformity import Uniformity, may_poll
from neutrino_lab.probes.ir import Hook
from neutrino_lab.probes.passes import Place
from neutrino_lab.ptx_syntax import Function, Instruction, Module, Operand


@dataclass(frozen=True)
class Geometry:
    """What is known of a launch's shape. What is flat extends only in x.

    `whole_warps` promises that the block size is a multiple of the warp size. A row of the block is
    likely to have `row_lanes` of a warp's lanes. Unless it `can_reorder`, instructions keep
    their lines.
    """

    whole_warps: bool
    has_flat_blocks: bool = False
    has_flat_grid: bool = False
    row_lanes: int = 32
    can_reorder: bool = True


class FunctionPlan:
    def __init__(
        self, module: Module, function: Function, finder: SiteFinder, *, whole_warps: bool
    ) -> None:
        self.module, self.function = module, function
        self.flow = Dataflow(function)
        self.contractions = Contractions(self.flow)
        self._uniformity = Uniformity(
            self.flow, set(module.variables), starts_converged=whole_warps and function.is_entry
        )
        self.sites = finder.find(self.flow)
        self.exits = list(self._find_exits())

    @property
    def hooks(self) -> set[Hook]:
        return {hook for site in self.sites for hooks in site.hooks.values() for hook in hooks}

    @property
    def polls(self) -> bool:
        """Whether it may wait for another block, which must then be resident."""
        instructions = self.function.instructions
        return any(may_poll(each) and self.flow.repeats(each) for each in instructions)

    def usual_sites(self) -> int:
        """How many of its sites a warp is likely to pass, not counting repeats.

        Libraries give a kernel a vector path, and a scalar one for the last block. So where all
        sites are accesses, this is the fewest on any of the paths that move the most bytes.
        """
        if any(None in site.hooks for site in self.sites):
            return len(self.sites)
        blocks = self.flow.graph.blocks
        nbytes, counts = [0] * len(blocks), [0] * len(blocks)
        for site in self.sites:
            index = self.flow.block_of[site.first]
            nbytes[index] += sum(access.nbytes for access in site.hooks if access)
            counts[index] -= 1
        for block in reversed(blocks):
            later = ((nbytes[n], counts[n]) for n in block.successors if n > block.index)
            most, fewest = max(later, default=(0, 0))
            nbytes[block.index] += most
            counts[block.index] += fewest
        return -counts[0]

    def place(self, instruction: Instruction) -> Place:
        return Place(
            self._uniformity.is_converged(self.flow.block_of[instruction]),
            self.flow.repeats(instruction),
        )

    def exit_place(self, instruction: Instruction) -> Place:
        place = self.place(instruction)
        is_shared = not instruction.guard or self.is_uniform(instruction.guard, instruction)
        return replace(place, converged=place.converged and is_shared)

    def is_uniform(self, operand: Operand, reader: Instruction) -> bool:
        return self._uniformity.is_uniform(operand, self.flow.block_of[reader])

    def patterns(self) -> Patterns:
        return Patterns(self.flow, self._uniformity)

    def _find_exits(self) -> Iterator[Instruction]:
        """Where lanes leave the kernel, counting a jump to a `ret` that lanes reach apart.

        With code there, the assembler would make early lanes wait, perhaps for a barrier.
        """
        graph = self.flow.graph
        ends = ("ret", "exit") if self.function.is_entry else ("exit",)
        probed = {site.first for site in self.sites}
        for last in (block.instructions[-1] for block in graph.blocks if block.instructions):
            end = last
            if last.opcode == "bra" and not self._uniformity.is_converged(graph.targets(last)[0]):
                end = next(iter(graph.blocks[graph.targets(last)[0]].instructions), last)
            if end.opcode in ends and (end is last or not (end.guard or end in probed)):
                yield last
