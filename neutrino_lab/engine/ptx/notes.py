"""Decide where the lane patterns of a function's accesses are noted."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from neutrino_lab.engine.ptx.patterns import Roots
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.probes.ir import Reg
from neutrino_lab.probes.passes import Lowering, Shape
from neutrino_lab.probes.schema import Type
from neutrino_lab.ptx_syntax import Instruction, Name


@dataclass(frozen=True)
class _Candidate:
    base: Name
    offset: int
    maps: set[str]


class Notes:
    """The index of a `Shape` with no base stands for the access's own base register."""

    def __init__(self, plan: FunctionPlan, lowering: Lowering) -> None:
        self._plan, self._patterns = plan, plan.patterns()
        self.shapes: dict[Instruction, Shape] = {}
        #: For each root: the sums that end with it, and the maps that note each.
        self.after_roots: dict[Instruction, dict[Roots, set[str]]] = {}
        #: For an access: the key, the register and the maps of a note just before it.
        self.before_accesses: dict[Instruction, tuple[Hashable, Name, set[str]]] = {}
        #: For each widening of an index: the register that keeps the index, and the kernel's own.
        self.indices: dict[Instruction, tuple[Reg, Name]] = {}

        candidates = {
            site.first: _Candidate(base, access.address.offset, maps)
            for site in plan.sites
            for access, hooks in site.hooks.items()
            if access and access.space == "global" and not access.rank
            if (base := access.address.base) and not plan.is_uniform(base, site.first)
            if (maps := lowering.maps_with_addresses(hooks))
        }
        for instruction in sorted(candidates, key=lambda each: not plan.flow.repeats(each)):
            self._note_early(instruction, candidates[instruction])
        for block in plan.flow.graph.blocks:
            rest = {
                i: candidates[i]
                for i in block.instructions
                if i in candidates and i not in self.shapes
            }
            if len(rest) > 1:
                bases = {instruction: each.base for instruction, each in rest.items()}
                self._note_in_block(rest, self._patterns.local_classes(block, bases))

    def _note_early(self, instruction: Instruction, access: _Candidate) -> None:
        """Note a pattern before the loop that uses it. Other sites may share such a note."""
        in_loop = self._plan.flow.repeats(instruction)
        roots, noted = self._patterns.roots(access.base, instruction), []
        if roots and (in_loop or roots in self.after_roots.get(roots[-1], ())):
            self.shapes[instruction] = Shape(roots, _own(access.base), access.offset)
            noted = [roots]
        elif in_loop and (found := self._patterns.indexed(access.base, instruction)):
            index = Reg(f"index{found.widening.start}", Type.S32 if found.signed else Type.U32)
            self.indices[found.widening] = index, found.index
            offset, base = access.offset + found.offset, (found.base,)
            self.shapes[instruction] = Shape(found.roots, index, offset, found.scale, base)
            noted = [found.roots, base]
        for roots in noted:
            for root in roots:
                self.after_roots.setdefault(root, {})
            self.after_roots[roots[-1]].setdefault(roots, set()).update(access.maps)

    def _note_in_block(
        self, accesses: dict[Instruction, _Candidate], classes: dict[Instruction, Hashable]
    ) -> None:
        counts = Counter(classes.values())
        maps: dict[Hashable, set[str]] = defaultdict(set)
        for instruction, key in classes.items():
            access = accesses[instruction]
            if counts[key] > 1:
                if key not in maps:
                    self.before_accesses[instruction] = key, access.base, maps[key]
                maps[key] |= access.maps
                self.shapes[instruction] = Shape(key, _own(access.base), access.offset)


def _own(base: Name) -> Reg:
    return Reg(base.text, Type.U64, "kernel")
