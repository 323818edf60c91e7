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
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Node, Op, Probe, Reg, all_ops
from neutrino_lab.probes.passes import Lowering, Place, Visit
from neutrino_lab.probes.passes.buffer import WARP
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


class Fragments:
    """`stops` are by the instruction's index. `state` is the registers that fragments pass on.

    Those that are `fixed` have one value for the whole warp, from the entry on.
    """

    def __init__(
        self, skeleton: Skeleton, plans: Sequence[FunctionPlan], probe: Probe, *, whole_warps: bool
    ) -> None:
        self._skeleton, self._emit = skeleton, Builder()
        self.lowering = Lowering(
            probe, WARP_SIZE, probe.hooks, self._emit, whole_warps=whole_warps, keeps_warp=True
        )
        self.entry = self.lowering.prologue()
        self.exit = (
            self.lowering.epilogue(Place()) if self.lowering.kernel_hooks(before=False) else []
        )
        self.stops: dict[int, Stop] = defaultdict(Stop)
        sites = [(plan, site) for plan in plans for site in plan.sites]
        for number, (plan, site) in enumerate(sites):
            self.stops[site.first.line - 1].before += self._code(
                plan, site, number, site.first, before=True
            )
        for number, (plan, site) in reversed(list(enumerate(sites))):
            for last in site.lasts:
                self._add_after(plan, site, number, last)

        around = [code for stop in self.stops.values() for code in (stop.before, stop.after)]
        live = remove_dead_code([self.entry, self.exit, *around])
        self.stops = {
            index: stop for index, stop in self.stops.items() if stop.before or stop.after
        }
        self.state = [reg for reg in self.lowering.state if reg in live]
        changed = {op.result for code in (self.exit, *around) for op in all_ops(code)}
        self.fixed = _uniform_results(self.entry) - changed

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
        return [node for fragment in fragments for node in fragment.at_site + fragment.recording]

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
        for access, hooks in site.hooks.items():
            for hook in (hook for hook in hooks if hook.before == before):
                inputs = self._inputs(plan, site, at, access, hook, prefix)
                values = {**inputs.values, **site.constants, ir.SITE: u32(number)}
                guard = inputs.guard if hook.predicated else TRUE
                yield Visit((hook,), place, values, guard, setup=tuple(self._emit.take()))

    def _inputs(
        self,
        plan: FunctionPlan,
        site: Site,
        at: Instruction,
        access: Access | None,
        hook: ir.Hook,
        prefix: str,
    ) -> Inputs:
        def binder(prefix: str) -> InputBinder:
            return InputBinder(
                self._emit, plan, RegisterReader(self._emit, plan.flow, self._skeleton, prefix)
            )

        if not site.is_instruction:
            is_return = site.opcode == FUNCTION and not hook.before
            return binder(prefix).before(at, None, []) if is_return else Inputs()
        inputs = binder(prefix).before(at, access, [hook])
        inputs.values |= {} if hook.before else binder("").after(at, [hook])
        return inputs


def _uniform_results(nodes: Sequence[Node]) -> set[Reg]:
    """The warp's index, and plain copies of constants and clocks."""
    uniform = {WARP}
    for op in all_ops(nodes):
        read = [each for each in (*op.args, op.guard) if isinstance(each, Reg)]
        if op.result and op.result != WARP:
            is_uniform = op.name in ("mov", "clock", "time") and op.guard == TRUE and op in nodes
            (uniform.add if is_uniform and uniform.issuperset(read) else uniform.discard)(op.result)
    return uniform
