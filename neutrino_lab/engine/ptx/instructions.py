"""What an instruction does: the memory that it touches, and the positions that name it."""

import re
from dataclasses import dataclass, replace

from neutrino_lab.probes import tracepoints
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.probes.tensor_flops import warp_flops
from neutrino_lab.ptx_syntax import TYPE_BYTES, Address, Immediate, Instruction, Operand

_LOAD, _STORE, _ATOMIC = map(ACCESS_KINDS.index, ("load", "store", "atomic"))
_KINDS = {"ld": _LOAD, "ldu": _LOAD, "st": _STORE, "atom": _ATOMIC, "red": _ATOMIC}
_SPACES = ("global", "shared", "local", "const", "param")
_OPAQUE = {"tex", "tld4", "suld", "sust", "sured", "multimem"}
_OPAQUE_IN_SHARED = {"wgmma.mma_async", "tcgen05.mma", "tcgen05.cp", "st.bulk"}
#: These make a `cp` something other than a copy.
_NOT_COPIES = {"commit_group", "wait_group", "wait_all", "mbarrier", "prefetch"}
_MATRIX_ROWS, _ROW_BYTES = 8, 16


@dataclass(frozen=True, eq=False)
class Access:
    """`space` is None for a generic address in any space.

    If it `is_generic`, the address is generic and counts only where it lies in `space`. `size` is
    the bytes of a bulk copy, or what lets a `cp.async` read fewer than `nbytes`. Only the first
    `lanes` lanes give an address. A tensor copy's address is that of a descriptor of that `rank`.
    """

    space: str | None
    kind: int
    address: Address
    nbytes: int
    is_generic: bool = False
    size: Operand | None = None
    lanes: int = 32
    rank: int = 0


def accesses(instruction: Instruction) -> list[Access]:
    """That of global memory comes first."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    addresses = [operand for operand in instruction.operands if isinstance(operand, Address)]
    spaces = _spaces(instruction)
    if opcode == "cp" and _NOT_COPIES.isdisjoint(modifiers):
        return (
            _bulk(instruction, addresses) if "bulk" in modifiers else _copy(instruction, addresses)
        )
    if opcode in ("ldmatrix", "stmatrix") and "m8n8" in modifiers:
        count = next(int(each[1]) for each in modifiers if each in ("x1", "x2", "x4"))
        kind, lanes = _KINDS[opcode[:2]], count * _MATRIX_ROWS
        return [Access("shared", kind, addresses[0], _ROW_BYTES, not spaces, lanes=lanes)]
    if opcode not in _KINDS or "bulk" in modifiers:
        return []
    element = next(TYPE_BYTES[each] for each in reversed(modifiers) if each in TYPE_BYTES)
    vector = next((int(each[1]) for each in modifiers if each in ("v2", "v4", "v8")), 1)
    access = Access(spaces[0] if spaces else None, _KINDS[opcode], addresses[0], element * vector)
    within = [replace(access, space=space, is_generic=True) for space in ("global", "shared")]
    return [access] if spaces else [access, *within]


def match(position: str, instruction: Instruction, found: list[Access]) -> list[Access | None]:
    """Empty if `position` does not name the instruction, and else the access that it means."""
    opcode, modifiers = instruction.opcode, set(instruction.modifiers)
    if position in (tracepoints.GLOBAL, tracepoints.SHARED):
        return [access for access in found if access.space == position]
    first: list[Access | None] = [found[0] if found else None]
    if position in tracepoints.CLASSES:
        is_copy = opcode == "cp" and bool(found)
        is_named = {
            tracepoints.ATOMIC: opcode in ("atom", "red"),
            tracepoints.ASYNC_COPY: is_copy,
            tracepoints.TMA: is_copy and "bulk" in modifiers,
            tracepoints.TENSOR_CORE: flops(instruction) is not None,
            tracepoints.BARRIER: _waits(opcode, modifiers),
            tracepoints.BRANCH: opcode in ("bra", "brx"),
        }
        return first if is_named.get(position) else []

    wanted_opcode, *wanted = position.split(".")
    modifiers |= {modifier.partition("::")[0] for modifier in modifiers}
    missing = set(wanted) - modifiers
    is_aside = opcode == "cp" and not found and _NOT_COPIES.isdisjoint(wanted)
    is_named_by = wanted_opcode == opcode or (wanted_opcode, opcode) == ("ld", "ldu")
    if not is_named_by or is_aside or is_parameter(instruction):
        return []
    if missing:
        return [access for access in found if access.is_generic and missing == {access.space}]
    return first


def is_parameter(instruction: Instruction) -> bool:
    """Such a load or store is no site, as nothing may come between a call and its parameters."""
    return instruction.opcode in ("ld", "st") and _spaces(instruction) == ["param"]


def flops(instruction: Instruction) -> int | None:
    """Those of one warp's share of a tensor-core instruction, with a multiply-add as two."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", instruction.mnemonic)
    if not shape or not (opcode == "mma" or modifiers[:1] in (("mma",), ("mma_async",))):
        return None
    return warp_flops(opcode, tuple(map(int, shape.groups())), of_halves="f16" in modifiers)


def unseen_access(instruction: Instruction, *, decodes_descriptors: bool) -> str | None:
    """The name of an instruction that reaches global memory at addresses that we cannot give."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode == "cp" and "tensor" in modifiers and "prefetch" not in modifiers:
        return (
            None if decodes_descriptors and accesses(instruction) else "cp.async.bulk.tensor (TMA)"
        )
    if (
        opcode == "wmma"
        and modifiers[0] in ("load", "store")
        and "shared" not in _spaces(instruction)
    ):
        return f"wmma.{modifiers[0]}"
    return opcode if opcode in _OPAQUE else None


def unseen_shared_access(instruction: Instruction) -> str | None:
    """The name of an instruction that moves data of shared memory, and gives no such `Access`."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    name = ".".join([opcode, *modifiers[:1]])
    if opcode == "cp" and "bulk" in modifiers and _NOT_COPIES.isdisjoint(modifiers):
        return "cp.async.bulk (TMA)"
    if name in ("wmma.load", "wmma.store"):
        return None if "global" in _spaces(instruction) else name
    if opcode in ("ldmatrix", "stmatrix") and not accesses(instruction):
        return opcode
    return name if name in _OPAQUE_IN_SHARED else None


def _copy(instruction: Instruction, addresses: list[Address]) -> list[Access]:
    has_policy = "L2::cache_hint" in instruction.modifiers
    nbytes, *size = instruction.operands[2 : -1 if has_policy else None]
    assert isinstance(nbytes, Immediate)
    read = Access("global", _LOAD, addresses[1], int(nbytes.value), size=size[0] if size else None)
    return [read, Access("shared", _STORE, addresses[0], read.nbytes)]


def _bulk(instruction: Instruction, addresses: list[Address]) -> list[Access]:
    modifiers, spaces = instruction.modifiers, _spaces(instruction)
    is_plain_tile = not any(each.startswith(("im2col", "tile::")) for each in modifiers)
    if "global" not in spaces or not is_plain_tile:
        return []
    address = addresses[spaces.index("global")]
    kind = _ATOMIC if "reduce" in modifiers else _STORE if spaces[0] == "global" else _LOAD
    if "tensor" not in modifiers:
        return [Access("global", kind, address, 0, size=instruction.operands[2])]
    rank = next(int(each[0]) for each in modifiers if re.fullmatch(r"\dd", each))
    return [Access("global", kind, address, 0, rank=rank)]


def _waits(opcode: str, modifiers: set[str]) -> bool:
    if opcode == "mbarrier":
        return not modifiers.isdisjoint(("try_wait", "test_wait"))
    return opcode in ("bar", "barrier") and modifiers.isdisjoint(("arrive", "warp"))


def _spaces(instruction: Instruction) -> list[str]:
    spaces = (modifier.partition("::")[0] for modifier in instruction.modifiers)
    return [space for space in spaces if space in _SPACES]
