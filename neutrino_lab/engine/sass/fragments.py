"""Make the fragments of a kernel in machine code. Each stands alone, and assumes divergence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from neutrino_lab.engine.ptx.forecasting import partial_accesses
from neutrino_lab.engine.ptx.inputs import InputBinder, Inputs
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.planning import FunctionPlan, Geometry
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.sass.forecasting import Forecasts
from neutrino_lab.engine.sass.grouping import groups
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.lifting import Skeleton, Sum
from neutrino_lab.engine.sass.reading import EARLIER, RegisterReader
from neutrino_lab.engine.sass.rendering import INSTRUCTION
from neutrino_lab.engine.sass.state import State
from neutrino_lab.engine.sass.usage import LOADS, STORES
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Node, Op, Probe
from neutrino_lab.probes.passes import Lowering, Place, Visit
from neutrino_lab.probes.passes.dead_code import remove_dead_code
from neutrino_lab.probes.tracepoints import FUNCTION, KERNEL
from neutrino_lab.ptx_syntax import Instruction
from neutrino_lab.ptx_syntax.flow import BRANCHES, EXITS


@dataclass
class Stop:
    """The code around one instruction. That after it can need to wait for its result."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    needs_result: bool = False
    repeats: bool = False

    def choose_place(self, is_access: bool) -> None:
        """Keep the last place for the instruction, if an access can be under way as it records."""
        places = [index for index, node in enumerate(self.before) if node is INSTRUCTION]
        if is_access and places and not self.after and self.before[-1] is not INSTRUCTION:
            places.pop()
        self.before = [node for index, node in enumerate(self.before) if index not in places]


class Fragments:
    """`stops` are by the instruction's index."""

    def __init__(
        self,
        skeleton: Skeleton,
        plans: Sequence[FunctionPlan],
        probe: Probe,
        hazards: Hazards,
        *,
        geometry: Geometry,
        warp_registers: int,
        meets_at_exit: bool,
        most_bases: int,
    ) -> None:
        """If the warp `meets_at_exit`, it leaves whole. `most_bases` is for `groups`."""
        self._forecasts = cache(lambda: Forecasts(skeleton.lines, geometry.row_lanes))
        self._partial: dict[FunctionPlan, set[Instruction]] = {}
        self._hazards, self._most_bases = hazards, most_bases
        divergent = [h for h in probe.hooks if not (meets_at_exit and h.positions == (KERNEL,))]
        self._skeleton, self._emit = skeleton, Builder(can_match=True)
        self.lowering = Lowering(
            probe,
            WARP_SIZE,
            {hook for plan in plans for hook in plan.hooks},
            divergent,
            self._emit,
            whole_warps=geometry.whole_warps,
            is_apart=True,
            warp_registers=warp_registers,
        )
        self.entry = self.lowering.prologue()
        self.exit: list[Node] = []
        if self.lowering.kernel_hooks(before=False):
            whole = Place(converged=True)
            self.exit = (
                self.lowering.epilogue(whole) if meets_at_exit else self.lowering.any_epilogue()
            )
        self.stops: dict[int, Stop] = defaultdict(Stop)
        sites = [(plan, site) for plan in plans for site in plan.sites]
        self._numbers = {site: number for number, (_, site) in enumerate(sites)}
        for plan in plans:
            self._add_before(plan)
        for number, (plan, site) in reversed(list(enumerate(sites))):
            for last in site.lasts:
                self._add_after(plan, site, number, last)

        for index, stop in self.stops.items():
            stop.choose_place(skeleton.lines[index].opcode in LOADS | STORES)

        around = [code for stop in self.stops.values() for code in (stop.before, stop.after)]
        remove_dead_code([self.entry, self.exit, *around])
        self.stops = {
            index: stop for index, stop in self.stops.items() if stop.before or stop.after
        }
        assert all(map(_stands_alone, around))
        self.state = State.of(self.lowering, self.entry, [self.exit, *around])

    def _add_before(self, plan: FunctionPlan) -> None:
        for group in groups(plan, self._skeleton, self.lowering, self._hazards, self._most_bases):
            if group.kind == "burst":
                self._add_burst(plan, group.sites)
                continue
            # The counts of a group are all made at its first site.
            index = _after_meeting(self._skeleton, group.sites[0])
            visits = [
                visit
                for site in group.sites
                for visit in self._visits(plan, site, self._numbers[site], site.first, True, "")
            ]
            self.stops[index].before += self._joined(visits, [INSTRUCTION])

    def _add_burst(self, plan: FunctionPlan, sites: Sequence[Site]) -> None:
        """All inputs are read at the first site. The others only add to its record."""
        first = sites[0].first
        reader = RegisterReader(self._emit, plan.flow, self._skeleton)
        binder, visits = InputBinder(self._emit, plan, reader), []
        for site in sites:
            ((access, (hook,)),) = site.hooks.items()
            assert access
            assert access.address.base
            inputs, index = binder.before(site.first, access, [hook]), site.first.line - 1
            address, source = (
                inputs.values[ir.ADDRESS],
                self._skeleton.sources[access.address.base.text],
            )
            assert isinstance(source, Sum)
            forecast = self._forecasts().address(index, source)
            place = Place(repeats=plan.flow.repeats(first), is_partial=self._is_partial(plan, site))
            self.stops[index].repeats = place.repeats
            values = {**inputs.values, **site.constants, ir.SITE: u32(self._numbers[site])}
            base = reader.sums.get(address, (address, 0))[0]
            forecasts = {base: forecast} if forecast else {}
            visits.append(
                Visit((hook,), place, values, inputs.guard, sums=reader.sums, forecasts=forecasts)
            )
        visits[0] = replace(visits[0], setup=tuple(self._emit.take()))
        for site, fragment in zip(sites, self.lowering.run(visits), strict=True):
            code = [*fragment.at_site, INSTRUCTION, *fragment.recording]
            self.stops[site.first.line - 1].before += code

    def _is_partial(self, plan: FunctionPlan, site: Site) -> bool:
        if plan not in self._partial:
            accesses = dict.fromkeys(each.first for each in plan.sites)
            tests = (
                x
                for x in plan.function.instructions
                if x in accesses or x.opcode in BRANCHES + EXITS
            )
            split = {each for each in tests if self._forecasts().splits(each.line - 1)}
            self._partial[plan] = partial_accesses(plan.flow, split, accesses)
        return site.first in self._partial[plan]

    def _joined(self, visits: list[Visit], place: list[Op]) -> list[Node]:
        fragments = self.lowering.run(visits) if visits else ()
        return [node for each in fragments for node in (*each.at_site, *place, *each.recording)]

    def _add_after(self, plan: FunctionPlan, site: Site, number: int, last: Instruction) -> None:
        stop, hooks = (
            self.stops[last.line - 1],
            [h for each in site.hooks.values() for h in each if not h.before],
        )
        if last.opcode == "call" and site.is_instruction and hooks:
            raise InstrumentError(
                "Machine code has no place after a call. Probe it with before=True."
            )
        if last.opcode in (*BRANCHES, *EXITS, "call"):
            stop.before += self._code(plan, site, number, last, before=False)
            return
        stop.after += self._code(plan, site, number, last, before=False, prefix=EARLIER)
        ops = (node for hook in hooks for node in hook.body if isinstance(node, Op))
        stop.needs_result |= any(op.name == "wait" for op in ops) or any(
            ir.OUT in h.inputs for h in hooks
        )

    def _code(
        self,
        plan: FunctionPlan,
        site: Site,
        number: int,
        at: Instruction,
        *,
        before: bool,
        prefix: str = "",
    ) -> list[Node]:
        visits = list(self._visits(plan, site, number, at, before, prefix))
        return self._joined(visits, [] if prefix else [INSTRUCTION])

    def _visits(
        self,
        plan: FunctionPlan,
        site: Site,
        number: int,
        at: Instruction,
        before: bool,
        prefix: str,
    ) -> Iterator[Visit]:
        place = Place(repeats=plan.flow.repeats(at))
        self.stops[at.line - 1].repeats = place.repeats
        for access, hooks in site.hooks.items():
            for hook in (hook for hook in hooks if hook.before == before):
                reader = RegisterReader(self._emit, plan.flow, self._skeleton, prefix)
                inputs = self._inputs(plan, site, at, access, hook, reader)
                values = {**inputs.values, **site.constants, ir.SITE: u32(number)}
                guard = inputs.guard if hook.predicated else TRUE
                yield Visit(
                    (hook,), place, values, guard, setup=tuple(self._emit.take()), sums=reader.sums
                )

    def _inputs(
        self,
        plan: FunctionPlan,
        site: Site,
        at: Instruction,
        access: Access | None,
        hook: ir.Hook,
        reader: RegisterReader,
    ) -> Inputs:
        binder = InputBinder(self._emit, plan, reader)
        if not site.is_instruction:
            is_return = site.opcode == FUNCTION and not hook.before
            return binder.before(at, None, []) if is_return else Inputs()
        inputs = binder.before(at, access, [hook])
        if not hook.before:
            later = RegisterReader(self._emit, plan.flow, self._skeleton)
            inputs.values |= InputBinder(self._emit, plan, later).after(at, [hook])
        return inputs


def _stands_alone(code: list[Node]) -> bool:
    made = {op.result for op in ir.all_ops(code)}
    return all(reg in made for reg in ir.all_reads(code) if reg.home == "temporary")


def _after_meeting(skeleton: Skeleton, site: Site) -> int:
    """Where a site starts. Where paths join, their lanes meet only at the convergence barrier."""
    index, last = site.first.line - 1, site.lasts[-1].line - 1 if site.lasts else 0
    while not site.is_instruction and index < last and skeleton.lines[index].opcode == "BSYNC":
        index += 1
    return index
