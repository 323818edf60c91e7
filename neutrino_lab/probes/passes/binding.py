"""Bind a hook to a site: fill in its inputs, apply the site's guard, and learn what is known."""

from dataclasses import dataclass, field

from neutrino_lab.probes.builder import COMPARISONS
from neutrino_lab.probes.ir import ADDRESS, TRUE, Const, Hook, Op, Reg, Save, Value
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.places import Place, Shape, Visit
from neutrino_lab.probes.schema import Type

_BINARY = {*COMPARISONS, "add", "sub", "mul", "and", "or", "xor", "min", "max", "shl", "shr"}
_UNIFORM_READS = {"clock", "time", "sm", "block", "block_threads"}


@dataclass
class Facts:
    """What is known about the values of one visit."""

    uniform: set[Value]
    #: The operation that made each clock reading or SM number.
    readings: dict[Value, str] = field(default_factory=dict)
    #: The clock reading behind each count of cycles since the warp started.
    elapsed: dict[Value, Value] = field(default_factory=dict)
    shapes: dict[Value, Shape] = field(default_factory=dict)

    def is_uniform(self, value: Value) -> bool:
        return isinstance(value, Const) or value in self.uniform


@dataclass(frozen=True)
class BoundSave:
    """`clock` is read at the site, in case the record needs a stamp and no field gives one."""

    save: Save
    place: Place
    facts: Facts
    clock: Value


def bind(lanes: Lanes, visit: Visit, start_clock: Reg) -> list[BoundSave]:
    """Emit all that the hooks compute, and return their saves."""
    facts = Facts(set(visit.uniform))
    if visit.shape:
        facts.shapes[visit.inputs[ADDRESS]] = visit.shape
    binders = ((_HookBinder(lanes, visit, facts, start_clock), hook) for hook in visit.hooks)
    return [save for binder, hook in binders for save in binder.bind(hook)]


class _HookBinder:
    def __init__(self, lanes: Lanes, visit: Visit, facts: Facts, start_clock: Reg) -> None:
        self._lanes, self._emit = lanes, lanes.emit
        self._visit, self._facts, self._start_clock = visit, facts, start_clock
        self._values: dict[Value, Value] = dict(visit.inputs.items())

    def bind(self, hook: Hook) -> list[BoundSave]:
        emit, site_guard = self._emit, self._visit.guard
        # A warp-level hook keeps its registers in step across the lanes that run it.
        updates = site_guard
        writes_state = any(isinstance(node, Op) and node.has_effect for node in hook.body)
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
                bound.append(BoundSave(save, self._visit.place, self._facts, clock))
            elif node.result and node.result.home == "state":
                emit.assign(node.result, args[0], emit.both(updates, guard))
            elif node.result:
                self._values[node.result] = self._learn(self._compute(node, args), *args)
        return bound

    def _compute(self, node: Op, args: tuple[Value, ...]) -> Value:
        emit, facts, name = self._emit, self._facts, node.name
        assert node.result
        if name in _BINARY:
            return emit.binary(name, *args)
        if name == "cast":
            return emit.cast(args[0], node.result.type)
        if name == "select":
            return emit.select(args[2], args[0], args[1])
        if name == "elapsed":
            cycles = emit.binary("sub", args[0], self._start_clock)
            facts.elapsed[cycles] = args[0]
            return cycles
        value = emit.op(name, node.result.type, *args, text=node.text)
        if name in _UNIFORM_READS:
            facts.uniform.add(value)
            facts.readings[value] = name
        return value

    def _learn(self, value: Value, *made_from: Value) -> Value:
        if made_from and all(map(self._facts.is_uniform, made_from)) and value != TRUE:
            self._facts.uniform.add(value)
        return value
