"""Read an instruction's operands into the IR."""

import struct
from collections.abc import Mapping

from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import Reg, Value, wrap
from neutrino_lab.probes.schema import Type
from neutrino_lab.ptx_syntax import (
    TYPE_BYTES,
    Address,
    Group,
    Immediate,
    Instruction,
    Module,
    Name,
    Operand,
)

_WIDE_SPECIALS = ("%clock64", "%globaltimer", "%gridid")


def offered_operands(
    flow: Dataflow, module: Module, instruction: Instruction
) -> dict[Reg, Operand]:
    """Each operand that has a value, by its input. A vector stands for its first element."""
    offered: dict[Reg, Operand] = {}
    # Reading an accumulator in flight would make the assembler wait for the wgmma.
    operands = () if instruction.opcode in ("call", "wgmma") else instruction.operands
    for reg, operand in zip((ir.OUT, *ir.OPERANDS), operands, strict=False):
        while isinstance(operand, Group):
            operand = operand.items[0]
        name = operand.base if isinstance(operand, Address) else operand
        if not isinstance(name, Name) or _bits(flow, module, name):
            offered[reg] = operand
    return offered


class OperandReader:
    """Every value is a copy, as the instruction may overwrite the register."""

    def __init__(
        self, emit: Builder, flow: Dataflow, module: Module, variables: Mapping[str, int]
    ) -> None:
        """`variables` numbers the module's global variables."""
        self._emit, self._flow, self._module, self._variables = emit, flow, module, variables

    def bits(self, name: Name) -> int:
        return _bits(self._flow, self._module, name)

    def name(self, name: Name) -> Value:
        emit, bits = self._emit, self.bits(name)
        if name.key in self._variables and not self._flow.variable(name):
            return emit.op("variable", Type.U64, u32(8 * self._variables[name.key]))
        if bits == 1:
            return emit.op(
                "not" if name.negated else "mov", Type.PRED, Reg(name.text, Type.PRED, "kernel")
            )
        if bits < 32:
            return emit.op("ptx", Type.U32, text=f"cvt.u32.u{bits} {{d}}, {name.text}")
        kind = Type(f"u{bits}")
        return emit.op("mov", kind, Reg(name.text, kind, "kernel"))

    def integer(self, operand: Operand, kind: Type) -> Value:
        if isinstance(operand, Immediate):
            return wrap(operand.value, kind)
        assert isinstance(operand, Name)
        return self._emit.cast(self._emit.add(self.name(operand), operand.offset), kind)

    def address(self, address: Address) -> tuple[Value, Value]:
        """Its base, and the whole of it in 64 bits. The sum wraps at the base's own width."""
        base = self.name(address.base) if address.base else wrap(0, Type.U64)
        return base, self._emit.cast(self._emit.add(base, address.offset), Type.U64)

    def raw(self, operand: Operand, instruction: Instruction) -> Value:
        """The operand's bits, extended with zeros."""
        if isinstance(operand, Address):
            return self.address(operand)[1]
        if not isinstance(operand, Immediate):
            return self.integer(operand, Type.U64)
        nbytes = next(
            (TYPE_BYTES[each] for each in reversed(instruction.modifiers) if each in TYPE_BYTES), 4
        )
        bits = operand.value if operand.bits is None else operand.bits
        if isinstance(bits, float):
            bits = int.from_bytes(struct.pack("<d" if nbytes == 8 else "<f", bits), "little")
        return wrap(bits % (1 << 8 * nbytes) if bits < 0 else bits, Type.U64)


def _bits(flow: Dataflow, module: Module, name: Name) -> int:
    """0 for what has no value that a probe could hold, such as a label or a whole vector."""
    variable = flow.variable(name) or module.variables.get(name.text)
    if variable is None:
        is_special = name.text.startswith("%") and not name.text.startswith("%is_")
        return 0 if not is_special else 64 if name.text in _WIDE_SPECIALS else 32
    if variable.space != "reg":
        return 0 if variable.space == "param" else 64
    if variable.type == "b128" or (variable.vector > 1 and "." not in name.text):
        return 0
    return 1 if variable.type == "pred" else 8 * TYPE_BYTES[variable.type]
