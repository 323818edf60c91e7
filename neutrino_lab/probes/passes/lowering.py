"""Turn a probe into the fragments that a route puts into one kernel."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import (
    ADDRESS,
    TRUE,
    Const,
    Hook,
    Node,
    Op,
    Probe,
    Rarely,
    Reg,
    Save,
    Value,
    all_ops,
)
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.probes.passes.binding import START_CLOCK, BoundSave, bind
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.places import Fragment, Place, Visit
from neutrino_lab.probes.passes.ring import RingWriter
from neutrino_lab.probes.passes.saving import ArrayWriter
from neutrino_lab.probes.passes.stream import Stream, WarpStream, stamp
from neutrino_lab.probes.passes.table import TableWriter
from neutrino_lab.probes.schema import MapSchema, Type
from neutrino_lab.probes.tracepoints import KERNEL

START_TIME = Reg("start_time", Type.U64, "state")
Writer = ArrayWriter | RingWriter | TableWriter


class Lowering:
    """Ask for every fragment of the kernel, and then for the `layouts`."""

    def __init__(
        self,
        probe: Probe,
        warp_size: int,
        present: Iterable[Hook],
        divergent: Iterable[Hook],
        emit: Builder,
        *,
        whole_warps: bool = False,
        is_apart: bool = False,
        warp_registers: int = 0,
    ) -> None:
        """The hooks that are `present` have a site, and the `divergent` run at one not converged.

        `whole_warps` promises that no warp is partial. If each fragment `is_apart`, it is compiled
        on its own, and only state passes from one to the next. A route can
        offer `warp_registers`, which belong to the whole warp. It keeps the `warp_state` in them.
        """
        self._whole_warps, self._warp_registers = whole_warps, warp_registers
        self._is_apart = is_apart
        self._probe, self._warp_size, self._emit = probe, warp_size, emit
        running = {*present, *(hook for hook in probe.hooks if KERNEL in hook.positions)}
        written = {node.result for hook in running for node in hook.body if isinstance(node, Op)}
        self._constants: dict[Reg, Value] = {
            reg: initial for reg, initial in probe.registers if reg not in written
        }
        # A map that is saved only at the exit needs no register until then.
        early = (h for h in probe.hooks if h.before or h.positions != (KERNEL,))
        self._opened_early = {save.map for hook in early for save in _saves(hook)}
        # If all are, the warps' headers can wait too. The kernel then starts sooner.
        self._has_late_headers = (
            (warp_registers > 0 or not is_apart)
            and not self._opened_early
            and bool(self.kernel_hooks(before=False))
            and probe.focus.sample == 1
        )
        self.warp_state: set[Reg] = set()
        self._buffer = Buffer(
            emit, warp_size, len(probe.maps), probe.focus.sample, keeps_warp=is_apart
        )
        self.argument_bytes = self._buffer.argument_bytes
        diverging = {save.map for hook in divergent for save in _saves(hook)}
        self._writers = {
            schema.name: self._writer(index, schema, diverges=schema.name in diverging)
            for index, schema in enumerate(probe.maps)
        }

    @property
    def state(self) -> list[Reg]:
        """The registers that must survive from one fragment to the next."""
        cursors = (
            reg
            for name, each in self._writers.items()
            if name in self._opened_early
            for reg in each.state
        )
        return [
            START_CLOCK,
            *([START_TIME] if self._has_late_headers else self._buffer.state),
            *(reg for reg, _ in self._probe.registers),
            *cursors,
        ]

    def layouts(self, usual_share: float = 1) -> tuple[MapLayout, ...]:
        """Sparse slabs are slow to write, so they fit only the `usual_share` of the sites."""
        return tuple(
            each.layout(self._warp_size, usual_share if name in self._opened_early else 1)
            if isinstance(each, ArrayWriter)
            else each.layout(self._warp_size)
            for name, each in self._writers.items()
        )

    def prologue(self, exists: Value = TRUE) -> list[Node]:
        """The first thing that the kernel runs. Hooks skip the lanes where no thread `exists`."""
        emit, is_late = self._emit, self._has_late_headers
        time, clock = emit.op("time", Type.U64), emit.op("clock", Type.U64)
        if is_late:
            emit.assign(START_TIME, time)
        else:
            self._write_headers(self._lanes(converged=True), clock, time)
        emit.assign(START_CLOCK, clock)
        for reg, initial in self._probe.registers:
            emit.assign(reg, initial)
        self._open(early=True)
        hooks, place = self.kernel_hooks(before=True), Place(self._whole_warps, repeats=False)
        return self._whole(Visit(hooks, place, guard=exists, clock=clock if is_late else None))

    def epilogue(self, place: Place, exists: Value = TRUE) -> list[Node]:
        """What runs where lanes leave the kernel. Warp-level hooks wait for a warp's last lanes."""
        emit, hooks = self._emit, self.kernel_hooks(before=False)
        place, lanes = replace(place, repeats=False), self._lanes(place.converged)
        if place.converged:
            emit.effect("sync", lanes.members)
        if self._has_late_headers:
            self._write_headers(lanes, START_CLOCK, START_TIME)
        self._open(early=False)
        first, visit = (
            Visit(tuple(hook for hook in hooks if hook.level == level), place, guard=exists)
            for level in ("thread", "warp")
        )
        code = self._whole(first, lanes)
        if visit.hooks and not place.converged:
            are_last = self._are_last(lanes)
            visit = replace(visit, guard=are_last, uniform=frozenset([are_last]))
        return code + self._whole(visit, lanes)

    def any_epilogue(self) -> list[Node]:
        """One epilogue for all exits, with a short way for a warp that leaves whole."""
        emit, hooks = self._emit, self.kernel_hooks(before=False)
        schemas = [self._writers[save.map].schema for hook in hooks for save in _saves(hook)]
        # Values of each lane have a short way of their own.
        if any(schema.has_lanes for schema in schemas):
            return self.epilogue(Place())
        lanes = self._lanes(converged=False)
        is_whole = emit.binary("eq", lanes.ballot(emit.op("mov", Type.PRED, TRUE)), lanes.everyone)
        test, is_split = emit.take(), Reg("is_split", Type.PRED)
        whole = self.epilogue(Place(converged=True))
        room = {name: each.expected for name, each in self._arrays()}
        split = self.epilogue(Place())
        for name, each in self._arrays():
            each.expected = room[name]
        negation = Op("not", is_split, (is_whole,))
        return [*test, negation, Rarely(is_whole, tuple(whole)), Rarely(is_split, tuple(split))]

    def kernel_hooks(self, *, before: bool) -> tuple[Hook, ...]:
        return tuple(
            hook for hook in self._probe.hooks if KERNEL in hook.positions and hook.before == before
        )

    def run(self, visits: Sequence[Visit], lanes: Lanes | None = None) -> list[Fragment]:
        """A fragment for each visit, where the same lanes run them all, in order.

        A guard that visits share must keep its value from the first to the last.
        """
        emit, lanes = self._emit, lanes or self._lanes(visits[0].place.converged)
        is_sampled, bound = self._buffer.is_sampled(), []
        guards: dict[Value, Value] = {}
        births: dict[Value, int] = dict.fromkeys([is_sampled], 0)
        waiting = dict.fromkeys(visit.guard for visit in visits if visit.hooks)
        for number, visit in enumerate(visits):
            births |= {op.result: number for op in all_ops(visit.setup) if op.result}
            # A later visit's guard is ready as soon as can be, for those before it to know.
            for guard in [g for g in waiting if g in births or g == visit.guard or g == TRUE]:
                guards[guard] = emit.both(is_sampled, guard)
                births.setdefault(guards[guard], number)
                del waiting[guard]
            saves = []
            if visit.hooks:
                guard = guards[visit.guard]
                is_uniform = visit.guard in visit.uniform or isinstance(visit.guard, Const)
                uniform = visit.uniform | ({guard} if is_uniform else set())
                inputs = {**visit.inputs, **self._constants}
                own = replace(visit, guard=guard, uniform=uniform, inputs=inputs)
                saves = bind(lanes, own, self._buffer, number, births)
            births |= {op.result: number for op in all_ops(emit.nodes) if op.result}
            bound.append((saves, [*visit.setup, *emit.take()]))
        queues: dict[str, list[BoundSave]] = defaultdict(list)
        for each in (each for saves, _ in bound for each in saves):
            queues[each.save.map].append(each)

        fragments = []
        for saves, at_site in bound:
            for each in saves:
                writer, queue = self._writers[each.save.map], queues[each.save.map]
                if each.is_conditional:
                    with emit.rarely(lanes.any(each.save.guard)):
                        writer.save(self._lanes(lanes.converged), [each])
                else:
                    writer.save(lanes, queue)
                queue.pop(0)
            fragments.append(Fragment(at_site, emit.take()))
        return fragments

    def maps_with_addresses(self, hooks: Iterable[Hook]) -> set[str]:
        """The maps that would gain if these hooks' visit had a `Shape`."""
        return {
            save.map
            for hook in hooks
            for save in _saves(hook)
            if (schema := self._writers[save.map].schema).cap is None and save.guard == TRUE
            for field, value in zip(schema.fields, save.args, strict=True)
            if field.per_lane and value == ADDRESS
        }

    def note(
        self, maps: set[str], key: Hashable, value: Value, place: Place, *, uniform: bool = False
    ) -> Fragment:
        """Record each lane's `value` under `key`, for a later `Shape`. This ends a run."""
        emit, lanes = self._emit, self._lanes(place.converged)
        value, clock = emit.op("mov", value.type, value), emit.op("clock", Type.U64)
        at_site = emit.take()
        for name, writer in self._writers.items():
            if name in maps and isinstance(writer, ArrayWriter):
                writer.note(lanes, key, value, place, clock, self._buffer.is_sampled(), uniform)
        return Fragment(at_site, emit.take())

    def _write_headers(self, lanes: Lanes, clock: Value, time: Value) -> None:
        emit = self._emit
        self._buffer.open()
        header = [*stamp(emit, clock, emit.op("sm", Type.U32)), *emit.words(time)]
        writes = emit.both(lanes.is_leader, self._buffer.is_sampled())
        for index, schema in enumerate(self._probe.maps):
            if schema.type != "hash":
                self._buffer.open_slab(index, header, writes)

    def _whole(self, visit: Visit, lanes: Lanes | None = None) -> list[Node]:
        """The code of one visit, after what has been emitted so far."""
        (fragment,) = self.run([visit], lanes)
        return fragment.at_site + fragment.recording

    def _arrays(self) -> list[tuple[str, ArrayWriter]]:
        return [(name, w) for name, w in self._writers.items() if isinstance(w, ArrayWriter)]

    def _lanes(self, converged: bool) -> Lanes:
        return Lanes(self._emit, self._warp_size, converged)

    def _open(self, *, early: bool) -> None:
        for name, writer in self._writers.items():
            if (name in self._opened_early) == early:
                writer.open(self._lanes(converged=True))

    def _writer(self, index: int, schema: MapSchema, *, diverges: bool) -> Writer:
        saves = [
            (h, save) for h in self._probe.hooks for save in _saves(h) if save.map == schema.name
        ]
        if schema.type == "hash":
            return TableWriter(schema, self._buffer, index, [save for _, save in saves])
        if schema.type == "ring":
            return RingWriter(schema, self._buffer, index, diverges=diverges)
        # A thread-level hook at an exit runs again for each group of lanes that leaves.
        is_counted = all(
            h.positions == (KERNEL,) and (h.level == "warp" or schema.level == "thread")
            for h, _ in saves
        )
        capped = schema.cap is not None and not (is_counted and len(saves) <= schema.cap)
        grows = not is_counted or schema.has_lanes
        stream = Stream(self._emit, self._buffer, index, grows=grows, diverges=diverges)
        has_room = len(self.warp_state) + len(stream.state) <= self._warp_registers
        if has_room and grows and schema.name in self._opened_early:
            stream = WarpStream(self._emit, self._buffer, index)
            self.warp_state.update(stream.state)
        is_single = is_counted and len(saves) == 1
        return ArrayWriter(
            schema,
            stream,
            f"map{index}",
            capped=capped,
            is_single=is_single,
            is_apart=self._is_apart,
        )

    def _are_last(self, lanes: Lanes) -> Value:
        """Count the lanes that leave. Waiting for the others could deadlock with a barrier."""
        emit, are_last = self._emit, Reg("are_last", Type.PRED, "state")
        emit.assign(are_last, TRUE)
        # A whole warp usually leaves at once.
        with emit.rarely(lanes.any(emit.binary("ne", lanes.members, lanes.everyone))):
            existing: Value = u32(self._warp_size)
            if not self._whole_warps:
                first_thread = emit.binary("and", emit.op("thread", Type.U32), -self._warp_size)
                rest = emit.binary("sub", emit.op("block_threads", Type.U32), first_thread)
                existing = emit.binary("min", rest, existing)
            leaving, tally = lanes.count(lanes.members), self._buffer.exit_tally()
            is_part = emit.binary("ne", leaving, existing)
            counts = emit.both(lanes.is_leader, self._buffer.is_sampled(), is_part)
            counted = emit.op("atomic_add", Type.U32, tally, leaving, guard=counts)
            gone = lanes.shuffle(counted, lanes.leader)
            emit.assign(are_last, emit.binary("eq", emit.add(gone, leaving), existing))
        return are_last


def _saves(hook: Hook) -> list[Save]:
    return [node for node in hook.body if isinstance(node, Save)]
