"""Bind the inputs and the guard of hooks at a site."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from neutrino_lab.engine.ptx import tensor_maps
from neutrino_lab.engine.ptx.dataflow import results
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.operands import OperandReader, offered_operands
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import FALSE, TRUE, Hook, Op, Reg, Value, wrap
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.tracepoints import ACCESS_INPUTS
from neutrino_lab.ptx_syntax import Group, Immediate, Instruction, Name, Operand


@dataclass
class Inputs:
    """`guard` holds in the lanes that make the access, and `base` is its address's register."""

    values: dict[Reg, Value] = field(default_factory=dict)
    guard: Value = TRUE
    uniform: set[Value] = field(default_factory=set)
    base: Value | None = None


class InputBinder:
    def __init__(self, emit: Builder, plan: FunctionPlan, reader: OperandReader) -> None:
        self._emit, self._plan, self._read = emit, plan, reader
        self._guards: dict[Hashable, Value] = {}
        self._versions: Counter[str] = Counter()

    def bits(self, name: Name) -> int:
        return self._read.bits(name)

    def conditions(self, instruction: Instruction, access: Access | None) -> list[Name]:
        """What can switch a lane off: the guard, and the size of a copy or what has it ignored."""
        names = [instruction.guard] if instruction.guard else []
        if access and not access.rank and isinstance(size := access.size, Name):
            is_flag = self._read.bits(size) == 1
            names.append(replace(size, negated=not size.negated) if is_flag else size)
        return names

    def passed(self, instruction: Instruction) -> None:
        self._versions.update(name.key for name in results(instruction))

    def forget_guards(self) -> None:
        self._guards = {}

    def before(
        self, instruction: Instruction, access: Access | None, hooks: Sequence[Hook]
    ) -> Inputs:
        inputs = Inputs({ir.PREDICATE: self.guard(self.conditions(instruction, None))})
        wanted = {reg for hook in hooks for reg in hook.inputs}
        if access and not access.rank:
            self._size(instruction, access, inputs)
        names = self.conditions(instruction, access)
        inputs.guard = FALSE if access and access.size == Immediate(0) else self.guard(names)
        if all(self._plan.is_uniform(each, instruction) for each in names):
            inputs.uniform |= {inputs.guard, *inputs.values.values()}
        if access and not access.rank:
            self._address(instruction, access, inputs)
        elif access and wanted & ACCESS_INPUTS:
            self._box(instruction, access, inputs)
        if access:
            inputs.values[ir.KIND] = u32(access.kind)
        for reg, operand in self._operands(instruction).items():
            if reg in wanted and reg != ir.OUT:
                inputs.values[reg] = self._read.raw(operand, instruction)
        return inputs

    def after(self, instruction: Instruction, hooks: Sequence[Hook]) -> dict[Reg, Value]:
        waits = any(isinstance(op, Op) and op.name == "wait" for hook in hooks for op in hook.body)
        is_wanted = any(ir.OUT in hook.inputs for hook in hooks) or (waits and results(instruction))
        result = self._operands(instruction).get(ir.OUT)
        return {ir.OUT: self._read.raw(result, instruction)} if result and is_wanted else {}

    def _operands(self, instruction: Instruction) -> dict[Reg, Operand]:
        return offered_operands(self._plan.flow, self._plan.module, instruction)

    def _address(self, instruction: Instruction, access: Access, inputs: Inputs) -> None:
        emit = self._emit
        inputs.base, address = self._read.address(access.address)
        base = access.address.base
        declared = base and (
            self._plan.flow.variable(base) or self._plan.module.variables.get(base.text)
        )
        if access.is_generic and not (declared and declared.space != "reg"):
            is_inside = emit.op(
                "ptx", Type.PRED, address, text=f"isspacep.{access.space} {{d}}, {{0}}"
            )
            inputs.guard = emit.both(inputs.guard, is_inside)
            if access.space == "shared":
                address = emit.op("ptx", Type.U64, address, text="cvta.to.shared.u64 {d}, {0}")
        if access.lanes < 32:
            gives_address = emit.binary("lt", emit.op("lane", Type.U32), access.lanes)
            inputs.guard = emit.both(inputs.guard, gives_address)
        if self._plan.is_uniform(access.address, instruction):
            inputs.uniform.add(address)
        inputs.values |= {ir.ADDRESS: address, ir.ROWS: u32(1), ir.PITCH: wrap(0, Type.U64)}

    def _size(self, instruction: Instruction, access: Access, inputs: Inputs) -> None:
        """Bind the bytes of an active lane."""
        size, inputs.values[ir.BYTES] = access.size, u32(access.nbytes)
        if isinstance(size, Name) and self._read.bits(size) == 1:
            return
        writer = self._plan.flow.only_writer(size, instruction) if isinstance(size, Name) else None
        choices = writer.operands[1:3] if writer and writer.opcode in ("selp", "mov") else [None]
        if size and not all(each in (Immediate(0), Immediate(access.nbytes)) for each in choices):
            inputs.values[ir.BYTES] = self._read.integer(size, Type.U32)

    def _box(self, instruction: Instruction, access: Access, inputs: Inputs) -> None:
        emit, (vector, *_) = self._emit, access.address.rest
        operands = vector.items if isinstance(vector, Group) else (vector,)
        coordinates = [self._read.integer(each, Type.S32) for each in operands]
        writer = access.address.base and self._plan.flow.only_writer(
            access.address.base, instruction
        )
        is_constant = bool(writer and writer.opcode == "cvta" and "global" not in writer.modifiers)
        descriptor = self._read.address(access.address)[1]
        box = tensor_maps.decode(
            emit, descriptor, coordinates, inputs.guard, is_constant=is_constant
        )
        inputs.guard = emit.both(inputs.guard, emit.negate(box.is_empty))
        inputs.values |= {ir.ADDRESS: box.address, ir.BYTES: box.nbytes}
        inputs.values |= {ir.ROWS: box.rows, ir.PITCH: box.pitch}

    def guard(self, names: list[Name]) -> Value:
        """One value for sites with the same conditions, so that they can share a record."""
        key = tuple((each.key, each.negated, self._versions[each.key]) for each in names)
        if key not in self._guards:
            self._guards[key] = self._emit.both(*map(self._holds, names))
        return self._guards[key]

    def _holds(self, name: Name) -> Value:
        return self._emit.cast(self._read.name(name), Type.PRED)
