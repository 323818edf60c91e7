"""Make the fragments of a kernel in machine code. Each stands alone, and assumes divergence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from neutrino_lab.engine.ptx.inputs import InputBinder, Inputs
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.sass.lifting import Skeleton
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
from neutrino_lab.probes.tracepoints import FUNCTION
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
        *,
        whole_warps: bool,
        warp_registers: int,
    ) -> None:
        self._skeleton, self._emit = skeleton, Builder()
        self.lowering = Lowering(
            probe,
            WARP_SIZE,
            probe.hooks,
            self._emit,
            whole_warps=whole_warps,
            keeps_warp=True,
            warp_registers=warp_registers,
        )
        self.entry = self.lowering.prologue()
        self.exit = self.lowering.any_epilogue() if self.lowering.kernel_hooks(before=False) else []
        self.stops: dict[int, Stop] = defaultdict(Stop)
        sites = [(plan, site) for plan in plans for site in plan.sites]
        for number, (plan, site) in enumerate(sites):
            index = _after_meeting(skeleton, site)
            self.stops[index].before += self._code(plan, site, number, site.first, before=True)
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
        self.state = State.of(self.lowering, self.entry, [self.exit, *around])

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
        fragments = self.lowering.run(visits) if visits else ()
        place = [] if prefix else [INSTRUCTION]
        return [node for each in fragments for node in (*each.at_site, *place, *each.recording)]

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


def _after_meeting(skeleton: Skeleton, site: Site) -> int:
    """Where a site starts. Where paths join, their lanes meet only at the convergence barrier."""
    index, last = site.first.line - 1, site.lasts[-1].line - 1 if site.lasts else 0
    while not site.is_instruction and index < last and skeleton.lines[index].opcode == "BSYNC":
        index += 1
    return index
