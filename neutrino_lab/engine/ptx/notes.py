"""What is known of the addresses of a function's accesses, and which patterns are noted early."""

from collections.abc import Hashable
from dataclasses import dataclass

from neutrino_lab.engine.ptx.forecasting import Forecasts
from neutrino_lab.engine.ptx.hoisting import Needs
from neutrino_lab.engine.ptx.inputs import InputBinder
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.patterns import Roots
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.probes.ir import Reg
from neutrino_lab.probes.passes import Forecast, Lowering, Shape
from neutrino_lab.probes.schema import Type
from neutrino_lab.ptx_syntax import Instruction, Name


@dataclass(frozen=True)
class _Candidate:
    base: Name
    access: Access
    maps: set[str]


class Notes:
    """The index of a `Shape` with no base stands for the access's own base register."""

    def __init__(
        self, plan: FunctionPlan, lowering: Lowering, binder: InputBinder, row_lanes: int
    ) -> None:
        self._plan, self._patterns = plan, plan.patterns()
        self.shapes: dict[Instruction, Shape] = {}
        #: For each root: the sums that it is part of, and the maps that note each.
        self.after_roots: dict[Instruction, dict[Roots, set[str]]] = {}
        self.forecasts: dict[Instruction, Forecast] = {}
        #: For an access: a key for some value, and the constant that its register adds to that.
        self.sums: dict[Instruction, tuple[Hashable, int]] = {}
        #: For each widening of an index: the register that keeps the index, and the kernel's own.
        self.indices: dict[Instruction, tuple[Reg, Name]] = {}

        candidates = {
            site.first: _Candidate(base, access, maps)
            for site in plan.sites
            for access, hooks in site.hooks.items()
            if access and access.space == "global" and not access.rank
            if (base := access.address.base) and binder.bits(base) == 64
            if (maps := lowering.maps_with_addresses(hooks))
        }
        bases = {instruction: each.base for instruction, each in candidates.items()}
        foreseen = Forecasts(plan.flow, bases, row_lanes)
        self.partial = foreseen.partial
        for index in {plan.flow.block_of[each] for each in bases}:
            block = plan.flow.graph.blocks[index]
            self.sums |= self._patterns.local_sums(block, bases)
            for each, kin in self._patterns.local_classes(block, bases).items():
                self.forecasts[each] = Forecast(foreseen.samples[each], kin)
        for each in sorted(candidates, key=lambda each: not plan.flow.repeats(each)):
            # Testing a known stride costs less than a note.
            rows = self.forecasts[each].rows
            if not (rows and rows[0] == WARP_SIZE) and not plan.is_uniform(bases[each], each):
                self._note_early(each, candidates[each])
        self.needs = {
            each: Needs(
                binder.conditions(each, candidate.access),
                None if each in self.shapes else candidate.base,
                self.forecasts[each].kin,
            )
            for each, candidate in candidates.items()
        }

    def _note_early(self, instruction: Instruction, candidate: _Candidate) -> None:
        """Note a pattern before the loop that uses it. Other sites may share such a note."""
        in_loop, offset = self._plan.flow.repeats(instruction), candidate.access.address.offset
        roots, noted = self._patterns.roots(candidate.base, instruction), []
        if roots and (in_loop or roots in self.after_roots.get(roots[-1], ())):
            self.shapes[instruction] = Shape(roots, _own(candidate.base), offset)
            noted = [roots]
        elif in_loop and (found := self._patterns.indexed(candidate.base, instruction)):
            index = Reg(f"index{found.widening.start}", Type.S32 if found.signed else Type.U32)
            self.indices[found.widening] = index, found.index
            offset, base = offset + found.offset, (found.base,)
            self.shapes[instruction] = Shape(found.roots, index, offset, found.scale, base)
            noted = [found.roots, base]
        for roots in noted:
            for root in roots:
                sums = self.after_roots.setdefault(root, {})
                sums.setdefault(roots, set()).update(candidate.maps)


def _own(base: Name) -> Reg:
    return Reg(base.text, Type.U64, "kernel")
