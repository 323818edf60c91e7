"""Make the fragments of one function: visit each site, and group the visits into runs."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from neutrino_lab.engine.ptx.dataflow import results
from neutrino_lab.engine.ptx.hoisting import Hoister, Schedule
from neutrino_lab.engine.ptx.inputs import InputBinder, Inputs
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.notes import Notes
from neutrino_lab.engine.ptx.operands import OperandReader
from neutrino_lab.engine.ptx.planning import FunctionPlan, Geometry
from neutrino_lab.engine.ptx.selection import verbatim
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.ptx.uniformity import WAITS
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Node, Op, Reg, Value
from neutrino_lab.probes.passes import Forecast, Fragment, Lowering, Place, Visit
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.tracepoints import FUNCTION
from neutrino_lab.ptx_syntax import Instruction
from neutrino_lab.ptx_syntax.flow import BRANCHES, EXITS
from neutrino_lab.ptx_syntax.tokens import COMMENT

_ACCESSES = ("ld", "ldu", "st", "atom", "red", "cp")


@dataclass
class Fragments:
    """The code for one function, by its offset in the text. That of `exits` replaces a jump."""

    inserted: list[tuple[int, list[Node]]] = field(default_factory=list)
    exits: list[tuple[Instruction, list[Node]]] = field(default_factory=list)
    #: The instructions that leave their place, as they are among what is inserted.
    moved: list[Instruction] = field(default_factory=list)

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
        geometry: Geometry,
    ) -> None:
        """`numbers` are those of the sites, and `variables` those of the module's globals."""
        self._plan, self._lowering, self._emit, self._numbers = plan, lowering, emit, numbers
        self._reader = OperandReader(emit, plan.flow, plan.module, variables)
        self._binder = InputBinder(emit, plan, self._reader)
        self._notes = Notes(plan, lowering, self._binder, geometry.row_lanes)
        self._hoister, self._schedule = _hoister(plan, can_move=geometry.can_reorder), Schedule()
        #: For each key of `Notes.sums`: the run's first value with it, its constant and forecast.
        self._bases: dict[Hashable, tuple[Value, int, Forecast]] = {}
        self._fragments = Fragments()
        self._run: list[tuple[int, Visit]] = []
        #: The visits of the run whose recording waits for the next, and the instruction's first.
        self._waiting, self._first_visit = set[int](), 0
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
            self._schedule = self._hoister.schedule(block, self._notes.needs)
            for instruction in self._schedule.order:
                self._before(instruction)
                if instruction in self._schedule.places:
                    self._move(instruction)
                self._record_after(instruction)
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

    def _span(self, instruction: Instruction) -> tuple[int, int]:
        """Where code goes that is to run before it, and after it."""
        place = self._schedule.places.get(instruction)
        return (place, place) if place else (instruction.start, instruction.end)

    def _move(self, instruction: Instruction) -> None:
        text = self._plan.module.text[instruction.start : instruction.end - 1]
        # Its lines will be joined, so a comment would take the rest with it.
        text = re.sub(COMMENT, " ", text, flags=re.DOTALL)
        self._fragments.moved.append(instruction)
        self._add(self._span(instruction)[0], [verbatim(text)])

    def _record_after(self, instruction: Instruction) -> None:
        """An access is under way while it is recorded."""
        if instruction.opcode in _ACCESSES and instruction in self._starting and self._run:
            self._waiting.update(range(self._first_visit, len(self._run)))
            self._run.append((self._span(instruction)[1], Visit(())))

    def _before(self, instruction: Instruction) -> None:
        self._first_visit = len(self._run)
        if instruction in self._notes.indices:
            index, name = self._notes.indices[instruction]
            self._copy(self._span(instruction)[0], index, name.text)
        for later, base in self._schedule.ready.get(instruction, {}).items():
            self._binder.guard(self._notes.needs[later].conditions)
            if base:
                self._base(later, self._reader.name(base))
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
                    self._span(instruction)[0],
                    self._plan.place(instruction),
                    before=True,
                )

    def _after(self, instruction: Instruction) -> None:
        """After a jump would be never, so those hooks run just before it."""
        position = self._span(instruction)[instruction.opcode not in BRANCHES + EXITS]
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
        visit = Visit((), place, values, uniform=frozenset(inputs.uniform))
        if access and access.space == "global" and site.first in self._notes.forecasts:
            visit = self._with_address(visit, site.first, access, inputs)
        for hook in (hook for hook in site.hooks[access] if hook.before == before):
            guard = inputs.guard if hook.predicated else TRUE
            setup = tuple(self._emit.take())
            self._run.append((position, replace(visit, hooks=(hook,), guard=guard, setup=setup)))
        if self._emit.nodes:
            self._run.append((position, Visit((), place, setup=tuple(self._emit.take()))))

    def _with_address(self, visit: Visit, at: Instruction, access: Access, inputs: Inputs) -> Visit:
        notes, shape = self._notes, self._notes.shapes.get(at)
        visit = replace(visit, place=replace(visit.place, is_partial=at in notes.partial))
        assert inputs.base
        base, added, forecast = self._base(at, inputs.base)
        if shape and shape.base is None:
            shape = replace(shape, index=base, offset=shape.offset + added)
        sums = {inputs.values[ir.ADDRESS]: (base, access.address.offset + added)}
        return replace(visit, shape=shape, sums=sums, forecasts={base: forecast})

    def _base(self, access: Instruction, own: Value) -> tuple[Value, int, Forecast]:
        """A value of the run that its `own` base is a constant from, with that and its forecast."""
        (key, added), forecast = self._notes.sums[access], self._notes.forecasts[access]
        base, first, forecast = self._bases.setdefault(key, (own, added, forecast))
        return base, added - first, forecast

    def _note_roots(self, root: Instruction) -> None:
        """A root's result is copied, as a loop may reuse its register before the sum is made."""
        (name,) = results(root)
        declared = self._plan.flow.variable(name)
        kind = Type.U64 if declared and declared.nbytes == 8 else Type.U32
        self._copy(end := self._span(root)[1], Reg(f"root{root.start}", kind), name.text)
        order = self._schedule.order
        for roots, maps in self._notes.after_roots[root].items():
            # Hoisting can change which of a block's roots comes last.
            if roots[-1] not in order or {*roots} & {*order[order.index(root) + 1 :]}:
                continue
            terms = [Reg(f"root{each.start}", kind) for each in roots]
            uniform = len(roots) == 1 and self._plan.is_uniform(name, root)
            self._note(root, end, maps, roots, terms, uniform)

    def _copy(self, position: int, copy: Reg, register: str) -> None:
        self._add(position, [Op("mov", copy, (Reg(register, copy.type, "kernel"),))])

    def _add(self, position: int, code: list[Node]) -> None:
        """It keeps its place among the visits at the same position."""
        if self._run:
            self._run.append((position, Visit((), setup=tuple(code))))
        else:
            self._fragments.inserted.append((position, code))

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
            recording: list[Node] = []
            for number, fragment in enumerate(self._lowering.run(visits)):
                due, recording = recording + fragment.recording, []
                if number in self._waiting:
                    due, recording = [], due
                self._insert(positions[number], Fragment(fragment.at_site, due))
        self._run, self._bases, self._waiting = [], {}, set()
        self._binder.forget_guards()


def _hoister(plan: FunctionPlan, *, can_move: bool) -> Hoister:
    """A load moves only with hooks that read the clock before it, and do nothing after it."""
    ends = {each for site in plan.sites for each in (site.first, *site.lasts)}
    fixed = {
        each
        for site in plan.sites
        if not (site.is_instruction and _times_only_its_start(site))
        for each in (site.first, *site.lasts)
    }
    return Hoister(plan.flow, ends, ends - fixed if can_move else ())


def _times_only_its_start(site: Site) -> bool:
    hooks = [hook for each in site.hooks.values() for hook in each]
    ops = ir.all_ops(node for hook in hooks for node in hook.body)
    return all(hook.before for hook in hooks) and any(op.name == "clock" for op in ops)
