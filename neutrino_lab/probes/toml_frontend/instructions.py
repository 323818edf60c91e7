"""Turn an allowed PTX instruction into the IR."""

from neutrino_lab.probes import safe_ptx
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.ir import Value
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal
from neutrino_lab.probes.toml_frontend.operands import Operands
from neutrino_lab.ptx_syntax import Group, Instruction

_ROUNDINGS = {"rn", "rz", "rm", "rp"}


def translate(instruction: Instruction, operands: Operands) -> None:
    result_type, *source_types = safe_ptx.signature(instruction.mnemonic)
    if len(instruction.operands) != 1 + len(source_types):
        raise Refusal(
            f"'{instruction.mnemonic}' takes {1 + len(source_types)} operands.",
            f"Give a result ({result_type}), and then: {', '.join(source_types) or 'nothing'}.",
        )
    emit, guard = operands.emit, operands.guard(instruction.guard)
    target, *sources = instruction.operands
    match instruction.mnemonic, target, sources:
        case "mov.b64", Group("vector", (low, high)), [source]:
            words = emit.words(operands.read(source, Type.U64))
            for half, word in zip((low, high), words, strict=True):
                operands.write(half, word, guard)
        case "mov.b64", _, [Group("vector", (low, high))]:
            first, second = (emit.cast(operands.read(x, Type.U32), Type.U64) for x in (low, high))
            operands.write(target, emit.binary("or", first, emit.binary("shl", second, 32)), guard)
        case "activemask.b32", _, _:
            operands.write(target, emit.cast(emit.op("active_mask", Type.U64), Type.U32), guard)
        case _:
            args = [
                operands.read(source, kind, may_be_wider=instruction.opcode == "cvt")
                for source, kind in zip(sources, source_types, strict=True)
            ]
            operands.write(target, _compute(emit, instruction, result_type, args), guard)


def _compute(emit: Builder, instruction: Instruction, kind: Type, args: list[Value]) -> Value:
    """Units pass through moves, sums and differences, so those are not left opaque."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    is_plain = safe_ptx.PTX_TYPES.keys() >= set(modifiers)
    if opcode == "mov":
        return args[0]
    if is_plain and not any(value.type.is_float for value in args) and not kind.is_float:
        if opcode == "cvt":
            return emit.cast(args[0], kind)
        if opcode in ("add", "sub") and kind is not Type.PRED:
            return emit.binary(opcode, *args)
    if kind.is_float and opcode in ("add", "sub", "mul") and _ROUNDINGS.isdisjoint(modifiers):
        # Without a rounding, the assembler could fuse this with the kernel's own arithmetic.
        modifiers = ("rn", *modifiers)
    slots = ", ".join(["{d}", *(f"{{{index}}}" for index in range(len(args)))])
    return emit.op("ptx", kind, *args, text=f"{'.'.join([opcode, *modifiers])} {slots}")
