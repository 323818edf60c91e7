"""Make the fragments of one function: bind each site's inputs, and group sites into runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from neutrino_lab.engine.ptx.dataflow import results
from neutrino_lab.engine.ptx.patterns import Roots
from neutrino_lab.engine.ptx.planning import FunctionPlan, Site
from neutrino_lab.engine.ptx.sites import Access
from neutrino_lab.engine.ptx.uniformity import WAITS
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Node, Reg, Value, wrap
from neutrino_lab.probes.passes import Fragment, Lowering, Shape, Visit
from neutrino_lab.probes.schema import Type
from neutrino_lab.ptx_syntax import Immediate, Instruction, Name
from neutrino_lab.ptx_syntax.flow import Block


@dataclass
class Fragments:
    """The code for one function, by its offset in the text. That of `exits` replaces a jump."""

    inserted: list[tuple[int, list[Node]]] = field(default_factory=list)
    exits: list[tuple[Instruction, list[Node]]] = field(default_factory=list)

    def all(self) -> list[list[Node]]:
        return [code for _, code in (*self.inserted, *self.exits)]


class FragmentMaker:
    def __init__(
        self,
        plan: FunctionPlan,
        lowering: Lowering,
        emit: Builder,
        numbers: dict[Instruction, int],
        variables: dict[str, int],
    ) -> None:
        """`numbers` are those of the sites, and `variables` those of the module's globals."""
        self._plan, self._lowering, self._emit = plan, lowering, emit
        self._numbers, self._variables = numbers, variables
        self._patterns = plan.patterns()
        self._fragments = Fragments()
        self._run: list[tuple[int, list[Node], Visit]] = []
        self._guards: dict[Hashable, Value] = {}
        self._versions: Counter[str] = Counter()
        self._shapes: dict[Instruction, Shape] = {}
        #: For each root: the sums that end with it, and the maps that note each.
        self._noted: dict[Instruction, dict[Roots, set[str]]] = {}
        #: For each widening of an index: the register that keeps the index, and the kernel's own.
        self._indices: dict[Instruction, tuple[Reg, Name]] = {}

    def make(self) -> Fragments:
        plan = self._plan
        shaped = {
            instruction: base
            for instruction, site in plan.sites.items()
            if self._lowering.maps_with_addresses(site.hooks)
            and (base := site.access.address.base)
            and not plan.is_uniform(base, instruction)
        }
        for in_loop in (True, False):
            for instruction, base in shaped.items():
                if plan.flow.repeats(instruction) == in_loop:
                    self._find_early_note(plan.sites[instruction], base)
        for block in plan.flow.graph.blocks:
            self._block(block, {i: shaped[i] for i in block.instructions if i in shaped})
        for instruction in plan.exits if self._lowering.kernel_hooks(before=False) else ():
            code = self._lowering.epilogue(plan.exit_place(instruction))
            self._fragments.exits.append((instruction, code))
        return self._fragments

    def _find_early_note(self, site: Site, base: Name) -> None:
        """Note a pattern before the loop that uses it. Other sites may share such a note."""
        instruction, offset = site.instruction, site.access.address.offset
        in_loop = self._plan.flow.repeats(instruction)
        roots, noted = self._patterns.roots(base, instruction), []
        if roots and (in_loop or roots in self._noted.get(roots[-1], ())):
            self._shapes[instruction] = Shape(roots, _kernel(base, Type.U64), offset)
            noted = [roots]
        elif in_loop and (found := self._patterns.indexed(base, instruction)):
            kind = Type.S32 if found.signed else Type.U32
            index = Reg(f"index{found.widening.start}", kind)
            self._indices[found.widening] = index, found.index
            offset += found.offset
            self._shapes[instruction] = Shape(
                found.roots, index, offset, found.scale, (found.base,)
            )
            noted = [found.roots, (found.base,)]
        for roots in noted:
            for root in roots:
                self._noted.setdefault(root, {})
            maps = self._noted[roots[-1]].setdefault(roots, set())
            maps |= self._lowering.maps_with_addresses(site.hooks)

    def _block(self, block: Block, shaped: dict[Instruction, Name]) -> None:
        plan = self._plan
        local = {each: base for each, base in shaped.items() if each not in self._shapes}
        classes = self._patterns.local_classes(block, local) if local else {}
        maps: dict[Hashable, set[str]] = {}
        for instruction, key in classes.items():
            hooks = plan.sites[instruction].hooks
            maps.setdefault(key, set()).update(self._lowering.maps_with_addresses(hooks))
        counts = Counter(classes.values())

        for instruction in block.instructions:
            if instruction in self._indices:
                index, name = self._indices[instruction]
                copy = ir.Op("mov", index, (_kernel(name, index.type),))
                self._fragments.inserted.append((instruction.start, [copy]))
            if instruction in classes and counts[key := classes[instruction]] > 1:
                base = _kernel(local[instruction], Type.U64)
                if key in maps:
                    self._note(instruction, instruction.start, maps.pop(key), key, [base])
                offset = plan.sites[instruction].access.address.offset
                self._shapes[instruction] = Shape(key, base, offset)
            if instruction in plan.sites:
                self._site(plan.sites[instruction])
            self._versions.update(name.key for name in results(instruction))
            if instruction in self._noted:
                self._note_roots(instruction)
            if instruction.opcode in WAITS:
                self._end_run()
        self._end_run()

    def _note_roots(self, root: Instruction) -> None:
        """A root's result is copied, as a loop may reuse its register before the sum is made."""
        (name,) = results(root)
        declared = self._plan.flow.variable(name)
        kind = Type.U64 if declared and declared.nbytes == 8 else Type.U32
        copy = ir.Op("mov", Reg(f"root{root.start}", kind), (_kernel(name, kind),))
        self._fragments.inserted.append((root.end, [copy]))
        for roots, maps in self._noted[root].items():
            terms = [Reg(f"root{each.start}", kind) for each in roots]
            uniform = len(roots) == 1 and self._plan.is_uniform(name, root)
            self._note(root, root.end, maps, roots, terms, uniform)

    def _note(
        self,
        at: Instruction,
        position: int,
        maps: set[str],
        key: Hashable,
        terms: list[Reg],
        uniform: bool = False,
    ) -> None:
        self._end_run()
        value, place = self._emit.add(*terms), self._plan.place(at)
        self._insert(position, self._lowering.note(maps, key, value, place, uniform=uniform))

    def _insert(self, position: int, fragment: Fragment) -> None:
        later = self._plan.contractions.next_gap(position)
        self._fragments.inserted += [(position, fragment.at_site), (later, fragment.recording)]

    def _site(self, site: Site) -> None:
        """Inputs are copied before the instruction, which may overwrite their registers."""
        plan, emit, instruction, access = self._plan, self._emit, site.instruction, site.access
        base = access.address.base
        address: Value = wrap(access.address.offset, Type.U64)
        shape = self._shapes.get(instruction)
        if base:
            if base.key in self._variables and not plan.flow.variable(base):
                copy = emit.op("variable", Type.U64, u32(8 * self._variables[base.key]))
            else:
                copy = emit.op("mov", Type.U64, _kernel(base, Type.U64))
            address = emit.add(copy, address)
            if shape and shape.base is None:
                shape = replace(shape, index=copy)
        nbytes, limit = self._size(access, instruction)
        conditions = [each for each in (instruction.guard, limit) if each]
        guard = self._guard(conditions, instruction)
        uniform: set[Value] = {address} if plan.is_uniform(access.address, instruction) else set()
        if all(plan.is_uniform(each, instruction) for each in conditions):
            uniform |= {guard, nbytes}
        if access.is_generic:
            guard = emit.both(guard, emit.op("is_global", Type.PRED, address))

        inputs = {ir.ADDRESS: address, ir.BYTES: nbytes, ir.KIND: u32(access.kind)}
        inputs[ir.SITE] = u32(self._numbers[instruction])
        for before, position in ((True, instruction.start), (False, instruction.end)):
            hooks = tuple(hook for hook in site.hooks if hook.before == before)
            visit = Visit(hooks, plan.place(instruction), inputs, guard, frozenset(uniform), shape)
            self._run.append((position, emit.take(), visit))

    def _size(self, access: Access, instruction: Instruction) -> tuple[Value, Name | None]:
        """The bytes that an active lane reads, and the operand that can switch a lane off."""
        limit = access.limit
        if isinstance(limit, Immediate):
            return u32(int(limit.value)), None
        if not isinstance(limit, Name):
            return u32(access.nbytes), None
        if self._is_predicate(limit):
            return u32(access.nbytes), replace(limit, negated=not limit.negated)
        writer = self._plan.flow.only_writer(limit, instruction)
        all_or_nothing = (Immediate(0), Immediate(access.nbytes))
        is_choice = writer is not None and writer.opcode in ("selp", "mov")
        if writer and is_choice and all(size in all_or_nothing for size in writer.operands[1:3]):
            return u32(access.nbytes), limit
        return self._emit.op("mov", Type.U32, _kernel(limit, Type.U32)), limit

    def _guard(self, conditions: list[Name], instruction: Instruction) -> Value:
        """One value for sites with the same conditions, so that they can share their room."""
        emit, access = self._emit, self._plan.sites[instruction].access
        if access.limit == Immediate(0):
            return ir.FALSE
        key = tuple((each.key, each.negated, self._versions[each.key]) for each in conditions)
        if key not in self._guards:
            guard: Value = TRUE
            for name in conditions:
                if self._is_predicate(name):
                    holds: Value = emit.op(
                        "not" if name.negated else "mov", Type.PRED, _kernel(name, Type.PRED)
                    )
                else:
                    holds = emit.binary("ne", _kernel(name, Type.U32), 0)
                guard = emit.both(guard, holds)
            self._guards[key] = guard
        return self._guards[key]

    def _is_predicate(self, name: Name) -> bool:
        declared = self._plan.flow.variable(name)
        return declared is not None and declared.type == "pred"

    def _end_run(self) -> None:
        if self._run:
            fragments = self._lowering.run([visit for _, _, visit in self._run])
            for (position, setup, _), fragment in zip(self._run, fragments, strict=True):
                self._insert(position, replace(fragment, at_site=setup + fragment.at_site))
        self._run, self._guards = [], {}


def _kernel(name: Name, kind: Type) -> Reg:
    return Reg(name.text, kind, "kernel")
