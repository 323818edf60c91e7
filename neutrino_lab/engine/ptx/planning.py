"""What is known about one function before any code is inserted: its sites, places and exits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from neutrino_lab.engine.ptx.contraction import Contractions
from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.patterns import Patterns
from neutrino_lab.engine.ptx.sites import Access, global_access
from neutrino_lab.engine.ptx.uniformity import Uniformity
from neutrino_lab.probes.ir import Hook, Probe
from neutrino_lab.probes.passes import Place
from neutrino_lab.ptx_syntax import Function, Instruction, Module, Operand


@dataclass(frozen=True)
class Site:
    instruction: Instruction
    access: Access
    hooks: tuple[Hook, ...]


class FunctionPlan:
    def __init__(
        self, module: Module, function: Function, probe: Probe, *, whole_warps: bool
    ) -> None:
        self.function = function
        self.flow = Dataflow(function)
        self.contractions = Contractions(self.flow)
        self._uniformity = Uniformity(
            self.flow, set(module.variables), starts_converged=whole_warps and function.is_entry
        )
        self.sites: dict[Instruction, Site] = {}
        for instruction in function.instructions:
            if (access := global_access(instruction)) and self._may_be_global(access, module):
                hooks = tuple(h for h in probe.hooks if access.positions.intersection(h.positions))
                if hooks:
                    self.sites[instruction] = Site(instruction, access, hooks)
        self.exits = list(self._find_exits())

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

    def _may_be_global(self, access: Access, module: Module) -> bool:
        base = access.address.base
        variable = base and (self.flow.variable(base) or module.variables.get(base.text))
        return not variable or variable.space in ("reg", "global")

    def _find_exits(self) -> Iterator[Instruction]:
        """Where lanes leave the kernel, counting a jump to a `ret` that lanes reach apart.

        With code there, the assembler would make early lanes wait, perhaps for a barrier.
        """
        graph = self.flow.graph
        ends = ("ret", "exit") if self.function.is_entry else ("exit",)
        for last in (block.instructions[-1] for block in graph.blocks if block.instructions):
            end = last
            if last.opcode == "bra" and not self._uniformity.is_converged(graph.targets(last)[0]):
                end = next(iter(graph.blocks[graph.targets(last)[0]].instructions), last)
            if end.opcode in ends and (end is last or not end.guard):
                yield last
