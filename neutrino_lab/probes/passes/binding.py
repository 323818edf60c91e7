"""Bind a hook to a site: fill in its inputs, apply the site's guard, and learn what is known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from neutrino_lab.probes.builder import COMPARISONS, u32
from neutrino_lab.probes.ir import ADDRESS, OUT, TRUE, Const, Hook, Op, Reg, Save, Value
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.places import Forecast, Place, Shape, Visit
from neutrino_lab.probes.schema import MapSchema, Type, Unit

_BINARY = {*COMPARISONS, "add", "sub", "mul", "and", "or", "xor", "min", "max", "shl", "shr"}
_UNIFORM_READS = {"clock", "time", "sm", "block", "block_threads"}
_REDUCTIONS = {"warp_sum": "add", "warp_min": "min", "warp_max": "max"}
_WARP_OPS = {*_REDUCTIONS, "active_mask", "warp_ballot"}
START_CLOCK = Reg("start_clock", Type.U64, "state")


@dataclass
class Facts:
    """What is known about the values of one visit."""

    uniform: set[Value]
    #: The operation that made each clock reading or SM number.
    readings: dict[Value, str] = field(default_factory=dict)
    #: The clock reading behind each count of cycles since the warp started.
    elapsed: dict[Value, Value] = field(default_factory=dict)
    shapes: dict[Value, Shape] = field(default_factory=dict)
    #: The values that are another one plus a constant.
    sums: Mapping[Value, tuple[Value, int]] = field(default_factory=dict)
    forecasts: Mapping[Value, Forecast] = field(default_factory=dict)
    #: The values that were read from the probe's registers.
    states: set[Value] = field(default_factory=set)

    def is_uniform(self, value: Value) -> bool:
        return isinstance(value, Const) or value in self.uniform


@dataclass(frozen=True)
class BoundSave:
    """`clock` is read at the site, in case the record needs a stamp and no field gives one."""

    save: Save
    place: Place
    facts: Facts
    clock: Value
    #: The number of its visit in the run, and that of the visit that makes each temporary.
    visit: int
    births: Mapping[Value, int]
    #: Whether the probe has it under an `if`. Such a save is expected to be rare.
    is_conditional: bool = False

    def knows(self, value: Value) -> bool:
        """Whether a value of the run has been made by the end of this visit."""
        return isinstance(value, Const) or self.births.get(value, math.inf) <= self.visit

    def stored_values(self, schema: MapSchema) -> list[Value]:
        """Cycles since the warp started are stored as the reading, and subtracted on the host."""
        return [
            self.facts.elapsed[value] if field.unit is Unit.ELAPSED else value
            for field, value in zip(schema.fields, self.save.args, strict=True)
        ]

    def active(self, lanes: Lanes) -> tuple[Value, Value]:
        """The mask of the lanes that save, and whether there are any."""
        if self.facts.is_uniform(self.save.guard):
            return lanes.members, self.save.guard
        mask = lanes.ballot(self.save.guard)
        return mask, lanes.emit.binary("ne", mask, 0)


def bind(
    lanes: Lanes, visit: Visit, buffer: Buffer, number: int, births: Mapping[Value, int]
) -> list[BoundSave]:
    """Emit all that the hooks compute, and return their saves."""
    facts = Facts(set(visit.uniform), sums=visit.sums, forecasts=visit.forecasts)
    if visit.shape:
        facts.shapes[visit.inputs[ADDRESS]] = visit.shape
    binders = ((_HookBinder(lanes, visit, facts, buffer), hook) for hook in visit.hooks)
    return [save for binder, hook in binders for save in binder.bind(hook, number, births)]


class _HookBinder:
    def __init__(self, lanes: Lanes, visit: Visit, facts: Facts, buffer: Buffer) -> None:
        self._lanes, self._emit = lanes, lanes.emit
        self._visit, self._facts, self._buffer = visit, facts, buffer
        self._values: dict[Value, Value] = dict(visit.inputs.items())

    def bind(self, hook: Hook, number: int, births: Mapping[Value, int]) -> list[BoundSave]:
        emit, site_guard = self._emit, self._visit.guard
        # A warp-level hook keeps its registers in step across the lanes that run it.
        updates = site_guard
        writes_state = any(
            isinstance(node, Op) and node.result and node.has_effect for node in hook.body
        )
        if writes_state and hook.level == "warp" and not self._facts.is_uniform(site_guard):
            updates = self._lanes.any(site_guard)

        bound: list[BoundSave] = []
        for node in hook.body:
            args = tuple(self._values.get(arg, arg) for arg in node.args)
            guard = self._values.get(node.guard, node.guard)
            if isinstance(node, Save):
                save = Save(
                    node.map, args, self._learn(emit.both(site_guard, guard), site_guard, guard)
                )
                clock = emit.op("clock", Type.U64)
                is_conditional = not isinstance(guard, Const)
                bound.append(
                    BoundSave(
                        save, self._visit.place, self._facts, clock, number, births, is_conditional
                    )
                )
            elif node.result and node.result.home == "state":
                emit.assign(node.result, args[0], emit.both(updates, guard))
            elif node.name == "wait":
                self._wait()
            elif node.result and node.name in _WARP_OPS:
                value = self._across_lanes(node.name, args, emit.both(site_guard, guard))
                self._facts.uniform.add(value)
                self._values[node.result] = value
            elif node.result:
                self._values[node.result] = self._learn(self._compute(node, args), *args)
        return bound

    def _compute(self, node: Op, args: tuple[Value, ...]) -> Value:
        emit, facts, name = self._emit, self._facts, node.name
        assert node.result
        if name in _BINARY:
            return emit.binary(name, *args)
        if name == "mov" and isinstance(args[0], Const):
            return args[0]
        if name == "cast":
            return emit.cast(args[0], node.result.type)
        if name == "select":
            return emit.select(args[2], args[0], args[1])
        if name == "warp":
            shift = self._lanes.warp_size.bit_length() - 1
            facts.uniform.add(warp := emit.binary("shr", emit.op("thread", Type.U32), shift))
            return warp
        if name == "elapsed":
            cycles = emit.binary("sub", args[0], START_CLOCK)
            facts.elapsed[cycles] = args[0]
            return cycles
        if name == "clock" and self._visit.clock and self._visit.clock not in facts.readings:
            value = self._visit.clock
        else:
            value = emit.op(name, node.result.type, *args, text=node.text)
        if name == "mov" and isinstance(args[0], Reg) and args[0].home == "state":
            facts.states.add(value)
        if name in _UNIFORM_READS:
            facts.uniform.add(value)
            facts.readings[value] = name
        return value

    def _across_lanes(self, name: str, args: tuple[Value, ...], takes_part: Value) -> Value:
        if name in _REDUCTIONS:
            return self._lanes.reduce(_REDUCTIONS[name], args[0], takes_part)
        return self._emit.cast(self._lanes.ballot(self._emit.both(takes_part, *args)), Type.U64)

    def _wait(self) -> None:
        """Instructions issue in order, and the assembler keeps a sync before a later clock."""
        emit, members = self._emit, self._lanes.members
        result = emit.cast(self._values.get(OUT, u32(1)), Type.U32)
        nothing = emit.binary("and", self._buffer.opaque_zero(), result)
        emit.effect("sync", emit.binary("xor", emit.cast(nothing, members.type), members))

    def _learn(self, value: Value, *made_from: Value) -> Value:
        if made_from and all(map(self._facts.is_uniform, made_from)) and value != TRUE:
            self._facts.uniform.add(value)
        return value
