"""Recognise the instructions that access global memory."""

from dataclasses import dataclass

from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.probes.tracepoints import GLOBAL
from neutrino_lab.ptx_syntax import TYPE_BYTES, Address, Immediate, Instruction, Operand

_KINDS = {"ld": "load", "ldu": "load", "st": "store", "atom": "atomic", "red": "atomic"}
_SPACES = ("global", "shared", "local", "const", "param")
_OPAQUE = {"tex", "tld4", "suld", "sust", "sured", "multimem"}


@dataclass(frozen=True)
class Access:
    """`limit` is the operand of a `cp.async` that lets it read fewer than `nbytes` bytes."""

    positions: frozenset[str]
    kind: int
    address: Address
    nbytes: int
    is_generic: bool = False
    limit: Operand | None = None


def global_access(instruction: Instruction) -> Access | None:
    opcode, modifiers, operands = instruction.opcode, instruction.modifiers, instruction.operands
    addresses = [operand for operand in operands if isinstance(operand, Address)]
    if opcode == "cp" and modifiers[:2] in (("async", "ca"), ("async", "cg")):
        size, *rest = operands[2 : -1 if "L2::cache_hint" in modifiers else None]
        assert isinstance(size, Immediate)
        positions = frozenset([GLOBAL, "cp.async"])
        limit = rest[0] if rest else None
        return Access(
            positions, ACCESS_KINDS.index("load"), addresses[1], int(size.value), limit=limit
        )
    if opcode not in _KINDS or "bulk" in modifiers or _space(instruction) not in ("global", None):
        return None
    element = next(TYPE_BYTES[each] for each in reversed(modifiers) if each in TYPE_BYTES)
    vector = next((int(each[1]) for each in modifiers if each in ("v2", "v4", "v8")), 1)
    positions = frozenset([GLOBAL, f"{opcode.replace('ldu', 'ld')}.global"])
    kind, is_generic = ACCESS_KINDS.index(_KINDS[opcode]), _space(instruction) is None
    return Access(positions, kind, addresses[0], element * vector, is_generic)


def unseen_access(instruction: Instruction) -> str | None:
    """The name of an instruction that reaches global memory with no address for each lane."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode == "cp" and "bulk" in modifiers and "global" in modifiers:
        return None if "prefetch" in modifiers else "cp.async.bulk (TMA)"
    if opcode == "wmma" and modifiers[0] in ("load", "store") and _space(instruction) != "shared":
        return f"wmma.{modifiers[0]}"
    return opcode if opcode in _OPAQUE else None


def _space(instruction: Instruction) -> str | None:
    spaces = (modifier.partition("::")[0] for modifier in instruction.modifiers)
    return next((space for space in spaces if space in _SPACES), None)
