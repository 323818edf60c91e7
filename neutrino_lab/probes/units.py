"""Infer what each field measures from how its values are made."""

from collections import defaultdict
from dataclasses import replace

from neutrino_lab.probes import ir
from neutrino_lab.probes.ir import TRUE, Const, Op, Probe, Save, Value
from neutrino_lab.probes.schema import Field, Unit
from neutrino_lab.probes.tracepoints import KERNEL, SHARED

#: The units that a value may have. None stands for a constant.
Units = frozenset[Unit | None]

_CONSTANT: Units = frozenset([None])
_SOURCES: dict[Value | str, Unit] = {
    ir.ADDRESS: Unit.ADDRESS,
    ir.BYTES: Unit.BYTES,
    ir.SITE: Unit.SITE,
    ir.KIND: Unit.KIND,
    ir.PITCH: Unit.BYTES,
    ir.FLOPS: Unit.FLOPS,
    ir.REGION: Unit.REGION,
    "clock": Unit.CLOCK,
    "time": Unit.TIME,
    "elapsed": Unit.ELAPSED,
}
_DIFFERENCES = {Unit.CLOCK: Unit.CYCLES, Unit.TIME: Unit.NANOSECONDS}
_AMOUNTS = {Unit.CYCLES, Unit.NANOSECONDS, Unit.BYTES, Unit.FLOPS}
_INDICES = {Unit.SITE, Unit.KIND, Unit.REGION}
_READINGS = {Unit.CLOCK, Unit.TIME, Unit.ELAPSED}


def with_units(probe: Probe) -> Probe:
    held: dict[Value, Units] = {reg: _CONSTANT for reg, _ in probe.registers}
    held |= {reg: frozenset() for reg in _set_before_use(probe)}
    previous: dict[Value, Units] | None = None
    while held != previous:
        previous = dict(held)
        saved = _follow(probe, held)
    maps = []
    for schema in probe.maps:
        fields = (_with_unit(field, saved[schema.name, field.name]) for field in schema.fields)
        maps.append(replace(schema, fields=tuple(fields)))
    return replace(probe, maps=tuple(maps))


def _with_unit(field: Field, saved: set[Unit | None]) -> Field:
    """The decoder subtracts an origin from readings and names kinds, so those must be certain."""
    holds_readings = field.role == "value" and field.type.bits == 64 and not field.type.is_float
    if Unit.ELAPSED in saved and (len(saved) > 1 or not holds_readings):
        saved = saved - {Unit.ELAPSED} | {Unit.CYCLES}
    unit = _only(frozenset(saved))
    is_unsure = None in saved or field.type.is_float or field.role in ("sum", "histogram")
    if unit not in _AMOUNTS and (is_unsure or (unit in _READINGS and not holds_readings)):
        unit = Unit.NONE
    return replace(field, unit=unit)


def _set_before_use(probe: Probe) -> set[Value]:
    """The registers whose initial value nothing can see."""
    seen: set[Value] = set()
    replaced: set[Value] = set()
    for hook in probe.hooks:
        for node in hook.body if hook.before and KERNEL in hook.positions else ():
            seen.update(node.args)
            if isinstance(node, Op) and node.result and node.has_effect and node.guard == TRUE:
                replaced |= {node.result} - seen
    return replaced


def _follow(probe: Probe, held: dict[Value, Units]) -> dict[tuple[str, str], set[Unit | None]]:
    """Go through each hook once, widening `held`. Returns the units saved to each field."""
    saved: dict[tuple[str, str], set[Unit | None]] = defaultdict(set)
    fields = {schema.name: schema.fields for schema in probe.maps}
    for hook in probe.hooks:
        known = dict(held)
        # Only an offset in shared memory is still an address in 32 bits.
        is_shared = all(SHARED in position for position in hook.positions)
        castable = _INDICES | {Unit.ADDRESS} if is_shared else _INDICES
        for node in hook.body:
            args = [
                _CONSTANT
                if isinstance(arg, Const)
                else known.get(arg, frozenset([_SOURCES.get(arg, Unit.NONE)]))
                for arg in node.args
            ]
            if isinstance(node, Save):
                for field, units in zip(fields[node.map], args, strict=True):
                    saved[node.map, field.name] |= units
            elif node.result:
                known[node.result] = _result(node, args, castable)
                if node.result in held:
                    held[node.result] |= known[node.result]
                    known[node.result] = held[node.result]
    return saved


def _result(op: Op, args: list[Units], castable: set[Unit]) -> Units:
    if op.name in _SOURCES:
        return frozenset([_SOURCES[op.name]])
    # Only a direct result of nl.elapsed() is stored as a reading.
    units: Units = frozenset(
        Unit.CYCLES if unit is Unit.ELAPSED else unit for arg in args[:2] for unit in arg
    )
    if op.name in ("mov", "select", "min", "max", "warp_min", "warp_max"):
        return units
    if op.name == "cast" and _only(units) in castable:
        return units
    if args and units <= _CONSTANT:
        return units
    unit = _only(units)
    if op.name == "sub" and all(unit in arg for arg in args) and unit in _DIFFERENCES:
        return frozenset([_DIFFERENCES[unit]])
    is_kept = op.name in ("add", "sub", "cast", "warp_sum") and unit in _AMOUNTS
    return frozenset([unit if is_kept else Unit.NONE])


def _only(units: Units) -> Unit:
    first, *others = [unit for unit in units if unit is not None] or [Unit.NONE]
    return Unit.NONE if others else first
