"""Prove that a probe cannot change what its kernel does, from lists of what is allowed.

The front ends apply these rules as they go, so that an error can point into the source. `verify`
applies them to the finished IR, whoever made it.
"""

from collections.abc import Iterable, Sequence

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes import ir, safe_ptx, tracepoints
from neutrino_lab.probes.builder import COMPARISONS
from neutrino_lab.probes.ir import Hook, Node, Op, Probe, Reg, Save
from neutrino_lab.probes.schema import Field, MapSchema, Type
from neutrino_lab.probes.source import Refusal, suggest

_OPERATIONS = {
    *COMPARISONS,
    *("mov", "select", "cast", "bitcast", "add", "sub", "mul", "div", "rem", "neg", "abs"),
    *("min", "max", "and", "or", "xor", "not", "shl", "shr", "popcount"),
    *("clock", "time", "elapsed", "sm", "block", "thread", "warp", "lane"),
    *("active_mask", "warp_ballot", "warp_sum", "warp_min", "warp_max", "wait", "ptx"),
}


def verify(probe: Probe) -> None:
    """Raises `ProbeError`."""
    for hook in probe.hooks:
        known = {reg for reg, _ in probe.registers}
        for node in hook.body:
            try:
                _check_node(node, hook, probe, known)
            except Refusal as refusal:
                raise ProbeError(
                    f"{probe.name}, in {hook.name}: {refusal.message}\n    {node}\n{refusal.remedy}"
                ) from None


def _check_node(node: Node, hook: Hook, probe: Probe, known: set[Reg]) -> None:
    for reg in ir.reads(node):
        if reg.home == "input":
            check_input(reg, str(reg), hook.positions, hook.before)
        elif reg not in known:
            raise never_set(reg.name)
    if isinstance(node, Save):
        maps = {schema.name: schema for schema in probe.maps}
        check_map(node.map, maps)
        check_record(maps[node.map], [value.type for value in node.args])
        return
    if not isinstance(node, Op) or node.name not in _OPERATIONS:
        raise Refusal("A probe may not do this.", "It can compute, and save to its maps.")
    if node.name == "wait":
        check_wait(hook.positions, hook.before)
    if node.name == "ptx":
        safe_ptx.check_template(node.text)
    if result := node.result:
        if result.home != "temporary" and result not in known:
            raise foreign_write(str(result))
        known.add(result)


def check_input(reg: Reg, spelling: str, positions: Sequence[str], before: bool) -> None:
    for position in positions:
        if reg not in tracepoints.inputs_at(position):
            offers = [name for name in tracepoints.CLASSES if reg in tracepoints.inputs_at(name)]
            raise Refusal(
                f"{spelling} does not exist at '{position}'.",
                f"Read it at one of: {', '.join(offers)}. A register can carry it from there.",
            )
    if reg == ir.OUT and before:
        raise Refusal(
            f"{spelling} does not exist before the instruction has run.",
            "Read it in a probe that runs after.",
        )


def check_wait(positions: Sequence[str], before: bool) -> None:
    if before or not all(ir.OUT in tracepoints.inputs_at(position) for position in positions):
        raise Refusal(
            "There is no result to wait for here.",
            "Call nl.wait() in a probe that runs after an instruction.",
        )


def check_map(name: str, maps: Iterable[str]) -> None:
    if name not in maps:
        raise Refusal(f"There is no map '{name}'.", suggest(name, maps))


def check_save(name: str, fields: Sequence[Field], count: int) -> None:
    """`fields` are those that take a value."""
    if count != len(fields):
        raise _mismatch(name, fields)


def check_record(schema: MapSchema, kinds: list[Type]) -> None:
    if kinds != [field.type for field in schema.fields]:
        raise _mismatch(schema.name, schema.fields)


def check_narrowing(value: Type, name: str, to: Type) -> None:
    if value.is_float and not to.is_float:
        raise Refusal(
            f"This is a float, and '{name}' holds {to}.",
            f"Declare '{name}' as {value}, or convert the value to {to} first.",
        )


def never_set(name: str, others: Iterable[str] = ()) -> Refusal:
    hint = suggest(name, others)
    remedy = hint if hint.endswith("?") else "Give it a value first."
    return Refusal(f"'{name}' is read, but was never set.", remedy)


def foreign_write(name: str) -> Refusal:
    return Refusal(
        f"A probe may not write to '{name}', which belongs to the kernel.",
        "Declare a register of the probe's own, and write to that.",
    )


def control_flow(what: str, remedy: str) -> Refusal:
    return Refusal(f"A probe runs straight through, so it may not use {what}.", remedy)


def _mismatch(name: str, fields: Sequence[Field]) -> Refusal:
    listed = ", ".join(f"{field.name} ({field.type})" for field in fields)
    return Refusal(
        f"This save does not match the fields of '{name}'.",
        f"Give one value for each, in order: {listed}." if fields else "Give it no values.",
    )
