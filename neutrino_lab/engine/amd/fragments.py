"""Have the passes make the code for a kernel's entry, its exits and each site.

A wave has one program counter, and EXEC only switches lanes off. So a fragment switches them all
on, and every place is converged.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from neutrino_lab.engine.amd.descriptor import WAVE_SIZE
from neutrino_lab.engine.amd.instructions import is_matrix
from neutrino_lab.engine.amd.listing import Body, Instruction
from neutrino_lab.engine.amd.reading import InputReader
from neutrino_lab.engine.amd.wave import ARGUMENTS, BLOCK, FIRST_THREAD, WaveBuilder
from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.inputs import Inputs
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.sass.fragments import Stop
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.ir import TRUE, Hook, Node, Op, Probe, Reg, Save, Value, all_ops
from neutrino_lab.probes.passes import Lowering, Place, Visit
from neutrino_lab.probes.passes.dead_code import remove_dead_code
from neutrino_lab.probes.schema import Type

_PER_LANE = {"lane", "in_mask", "atomic_add", "atomic_max", "atomic_cas"}


class Fragments:
    """`stops` are by line. `state` passes between fragments, and `varying` differs by lane."""

    def __init__(
        self, emit: WaveBuilder, body: Body, flow: Dataflow, sites: Sequence[Site], probe: Probe
    ) -> None:
        self._emit, self._flow = emit, flow
        self._instructions = {each.line: each for each in body.instructions}
        self._earlier: dict[str, Reg] = {}
        self.lowering = Lowering(probe, WAVE_SIZE, probe.hooks, (), emit, whole_warps=True)
        emit.enter()
        self.entry = self.lowering.prologue(emit.exists())
        self.exit: list[Node] = []
        if self.lowering.kernel_hooks(before=False):
            self.exit = self.lowering.epilogue(Place(converged=True), emit.exists())

        self.stops: dict[int, Stop] = defaultdict(Stop)
        for number, site in enumerate(sites):
            first = self._instructions[site.first.line]
            self.stops[first.line].before += self._code(site, number, first, before=True)
        for number, site in reversed(list(enumerate(sites))):
            for last in site.lasts:
                self._add_after(site, number, self._instructions[last.line])

        later = [self.exit, *(code for s in self.stops.values() for code in (s.before, s.after))]
        remove_dead_code([self.entry, *later])
        used = ir.all_reads(node for code in later for node in code)
        kept = (ARGUMENTS, BLOCK, FIRST_THREAD, *self.lowering.state, *self._earlier.values())
        self.state = [reg for reg in kept if reg in used]
        self.varying = _varying([op for code in (self.entry, *later) for op in all_ops(code)])

    def _add_after(self, site: Site, number: int, last: Instruction) -> None:
        stop = self.stops[last.line]
        if last.is_branch or last.is_exit or last.sets_exec:
            stop.before += self._code(site, number, last, before=False)
            return
        # The instruction can overwrite its operands, so they are copied before it.
        copies: dict[str, Reg] = {}
        stop.after += self._code(site, number, last, before=False, copies=copies)
        for name, copy in copies.items():
            self._emit.assign(copy, self._emit.kernel([name]))
        stop.before += self._emit.take()
        hooks = [hook for each in site.hooks.values() for hook in each if not hook.before]
        ops = (node for hook in hooks for node in hook.body if isinstance(node, Op))
        stop.needs_result |= any(op.name == "wait" for op in ops) or any(
            ir.OUT in hook.inputs for hook in hooks
        )

    def _code(
        self,
        site: Site,
        number: int,
        at: Instruction,
        *,
        before: bool,
        copies: dict[str, Reg] | None = None,
    ) -> list[Node]:
        emit, place = self._emit, Place(converged=True, repeats=self._flow.repeats(site.first))
        read = emit.kernel if copies is None else partial(self._read_copies, copies)
        visits = []
        for access, hooks in site.hooks.items():
            for hook in (hook for hook in hooks if hook.before == before):
                running = self._lanes(at, hook) if site.is_instruction else emit.running()
                reader = InputReader(emit, at, read)
                for inputs in reader.inputs(access) if site.is_instruction else [Inputs()]:
                    values = {**inputs.values, **site.constants, ir.SITE: u32(number)}
                    guard = emit.both(running, inputs.guard if hook.predicated else TRUE)
                    visits.append(Visit((hook,), place, values, guard, setup=tuple(emit.take())))
        fragments = self.lowering.run(visits) if visits else ()
        return [node for fragment in fragments for node in fragment.at_site + fragment.recording]

    def _lanes(self, instruction: Instruction, hook: Hook) -> Value:
        """Matrix instructions ignore EXEC. Lanes with no thread may count, but must not save."""
        if not is_matrix(instruction):
            return self._emit.running()
        return self._emit.exists() if any(isinstance(node, Save) for node in hook.body) else TRUE

    def _read_copies(self, copies: dict[str, Reg], names: Sequence[str]) -> Value:
        for name in (name for name in names if name not in copies):
            is_vector = is_vector_register(name)
            place = sum(is_vector_register(other) == is_vector for other in copies)
            key = f"earlier_{'v' if is_vector else 's'}{place}"
            copies[name] = self._earlier.setdefault(key, Reg(key, Type.U32, "state"))
        return self._emit.join([self._emit.op("mov", Type.U32, copies[name]) for name in names])


def is_vector_register(name: str) -> bool:
    return name[0] in "va" and name[1:].isdigit()


def _varying(ops: Sequence[Op]) -> set[Reg]:
    """The registers whose lanes may differ. All others fit in scalar registers."""
    readers: dict[Reg, list[Reg]] = defaultdict(list)
    pending: list[Reg] = []
    for op in ops:
        if op.result and op.name != "ballot":
            # A shuffle from one lane gives all lanes one value.
            sources = [op.args[1]] if op.name == "shuffle" else list(ir.reads(op))
            for source in (each for each in sources if isinstance(each, Reg)):
                readers[source].append(op.result)
            pending += [op.result] * (op.name in _PER_LANE)
    pending += (reg for reg in readers if reg.home == "kernel" and is_vector_register(reg.name))
    varying: set[Reg] = set()
    while pending:
        if (reg := pending.pop()) not in varying:
            varying.add(reg)
            pending += readers.get(reg, ())
    return varying
