"""Make the fragments of one function: visit each site, and group the visits into runs."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from neutrino_lab.engine.ptx.dataflow import results
from neutrino_lab.engine.ptx.inputs import InputBinder, Inputs
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.notes import Notes
from neutrino_lab.engine.ptx.operands import OperandReader
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.ptx.uniformity import WAITS
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Node, Op, Reg, Value
from neutrino_lab.probes.passes import Fragment, Lowering, Place, Visit
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.tracepoints import FUNCTION
from neutrino_lab.ptx_syntax import Instruction
from neutrino_lab.ptx_syntax.flow import BRANCHES, EXITS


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
        numbers: dict[Site, int],
        variables: dict[str, int],
    ) -> None:
        """`numbers` are those of the sites, and `variables` those of the module's globals."""
        self._plan, self._lowering, self._emit, self._numbers = plan, lowering, emit, numbers
        reader = OperandReader(emit, plan.flow, plan.module, variables)
        self._notes, self._binder = Notes(plan, lowering), InputBinder(emit, plan, reader)
        self._fragments = Fragments()
        self._run: list[tuple[int, Visit]] = []
        self._inputs: dict[tuple[Site, Access | None], Inputs] = {}
        self._starting: dict[Instruction, list[Site]] = defaultdict(list)
        self._ending: dict[Instruction, list[Site]] = defaultdict(list)
        for site in plan.sites:
            if site.opcode != FUNCTION:
                self._starting[site.first].append(site)
            for last in site.lasts:
                self._ending[last].insert(0, site)

    def make(self) -> Fragments:
        plan = self._plan
        for site in (site for site in plan.sites if site.opcode == FUNCTION):
            # Its first instruction may also start a loop.
            assert plan.function.body_start
            self._visit(site, None, Inputs(), plan.function.body_start, Place(), before=True)
            self._end_run()
        for block in plan.flow.graph.blocks:
            for instruction in block.instructions:
                self._before(instruction)
                self._binder.passed(instruction)
                # Lanes that were apart may go on together after a wait.
                if instruction.opcode in WAITS:
                    self._end_run()
                self._after(instruction)
            self._end_run()
        for instruction in plan.exits if self._lowering.kernel_hooks(before=False) else ():
            code = self._lowering.epilogue(plan.exit_place(instruction))
            self._fragments.exits.append((instruction, code))
        return self._fragments

    def _before(self, instruction: Instruction) -> None:
        if instruction in self._notes.indices:
            index, name = self._notes.indices[instruction]
            self._copy(instruction.start, index, name.text)
        if instruction in self._notes.before_accesses:
            key, base, maps = self._notes.before_accesses[instruction]
            self._note(
                instruction, instruction.start, maps, key, [Reg(base.text, Type.U64, "kernel")]
            )
        for site in self._starting.get(instruction, ()):
            for access, hooks in site.hooks.items():
                inputs = (
                    self._binder.before(instruction, access, hooks)
                    if site.is_instruction
                    else Inputs()
                )
                self._inputs[site, access] = inputs
                self._visit(
                    site,
                    access,
                    inputs,
                    instruction.start,
                    self._plan.place(instruction),
                    before=True,
                )

    def _after(self, instruction: Instruction) -> None:
        """After a jump would be never, so those hooks run just before it."""
        position = instruction.start if instruction.opcode in BRANCHES + EXITS else instruction.end
        for site in self._ending.get(instruction, ()):
            for access, hooks in site.hooks.items():
                inputs = self._inputs.pop((site, access), None) or self._binder.before(
                    instruction, None, []
                )
                if site.is_instruction:
                    inputs = replace(
                        inputs, values=inputs.values | self._binder.after(instruction, hooks)
                    )
                self._visit(
                    site, access, inputs, position, self._plan.place(instruction), before=False
                )
        if instruction in self._notes.after_roots:
            self._note_roots(instruction)

    def _visit(
        self,
        site: Site,
        access: Access | None,
        inputs: Inputs,
        position: int,
        place: Place,
        *,
        before: bool,
    ) -> None:
        values = {**inputs.values, **site.constants, ir.SITE: u32(self._numbers[site])}
        shape = self._notes.shapes.get(site.first) if access and access.space == "global" else None
        if shape and shape.base is None and inputs.base:
            shape = replace(shape, index=inputs.base)
        for hook in (hook for hook in site.hooks[access] if hook.before == before):
            guard = inputs.guard if hook.predicated else TRUE
            setup = tuple(self._emit.take())
            self._run.append(
                (
                    position,
                    Visit((hook,), place, values, guard, frozenset(inputs.uniform), shape, setup),
                )
            )
        if self._emit.nodes:
            self._run.append((position, Visit((), place, setup=tuple(self._emit.take()))))

    def _note_roots(self, root: Instruction) -> None:
        """A root's result is copied, as a loop may reuse its register before the sum is made."""
        (name,) = results(root)
        declared = self._plan.flow.variable(name)
        kind = Type.U64 if declared and declared.nbytes == 8 else Type.U32
        self._copy(root.end, Reg(f"root{root.start}", kind), name.text)
        for roots, maps in self._notes.after_roots[root].items():
            terms = [Reg(f"root{each.start}", kind) for each in roots]
            uniform = len(roots) == 1 and self._plan.is_uniform(name, root)
            self._note(root, root.end, maps, roots, terms, uniform)

    def _copy(self, position: int, copy: Reg, register: str) -> None:
        self._fragments.inserted.append(
            (position, [Op("mov", copy, (Reg(register, copy.type, "kernel"),))])
        )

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
        value: Value = self._emit.add(*terms)
        self._insert(
            position, self._lowering.note(maps, key, value, self._plan.place(at), uniform=uniform)
        )

    def _insert(self, position: int, fragment: Fragment) -> None:
        later = self._plan.contractions.next_gap(position)
        self._fragments.inserted += [(position, fragment.at_site), (later, fragment.recording)]

    def _end_run(self) -> None:
        if self._run:
            positions, visits = zip(*self._run, strict=True)
            for position, fragment in zip(positions, self._lowering.run(visits), strict=True):
                self._insert(position, fragment)
        self._run = []
        self._binder.forget_guards()
