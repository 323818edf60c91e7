"""Turn the operands of one function into readers and writers."""

import string
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from neutrino_lab.engine.cpu.code import Code, Reader, Routine, Writer
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.memory import WINDOWS, Buffer
from neutrino_lab.engine.cpu.registers import register_reader, register_writer
from neutrino_lab.engine.cpu.special_registers import SPECIAL_REGISTERS
from neutrino_lab.engine.cpu.values import DTYPES, Array, DType, uniform, unpack, unsigned_dtype
from neutrino_lab.engine.cpu.variables import ModuleVariables, literal
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.ptx_syntax import Address, Group, Immediate, Name, Operand, Variable

CARRY = Name("carry flag", "carry flag", 0, 0)
_COMPONENTS = "xyzw"
_BYTE = np.dtype(np.uint8)


class Scope:
    """The names that a function can see. Registers get their slots as they are first used."""

    def __init__(self, code: Code, routine: Routine, variables: ModuleVariables) -> None:
        self.code, self.routine, self.variables = code, routine, variables
        self.functions_named: set[str] = set()
        function = routine.function
        declared = [*function.params, *function.returns]
        declared += [statement for statement in function.body if isinstance(statement, Variable)]
        self._declared = {variable.name.key: variable for variable in declared}
        self._declared[CARRY.key] = Variable(CARRY, "reg", "pred", 0, 0)
        self._slots: dict[str, int] = {}
        # A probed kernel has many thousands of operands, and most of them repeat.
        self._register = cache(self._find_register)
        self._readers: dict[tuple[object, ...], Reader] = {}

    def reader(self, operand: Operand, ptx_type: str) -> Reader:
        key: tuple[object, ...]
        if isinstance(operand, Name):
            key = ptx_type, operand.key, operand.negated, operand.offset
        elif isinstance(operand, Immediate):
            # 0, 0.0 and -0.0 are equal, and their bits are not.
            key = ptx_type, repr(operand.value), operand.bits, operand.width
        else:
            raise UnsupportedError("an operand should be a register or a number")
        if key not in self._readers:
            self._readers[key] = self._new_reader(operand, ptx_type)
        return self._readers[key]

    def _new_reader(self, operand: Name | Immediate, ptx_type: str) -> Reader:
        dtype = DTYPES[ptx_type]
        if isinstance(operand, Immediate):
            value = literal(operand, ptx_type)
            return lambda lanes: value
        if not self.register(operand):
            number = self._named_number(operand)
            unsigned = unsigned_dtype(dtype)
            return lambda lanes: number(lanes).astype(unsigned, copy=False).view(dtype)
        if operand.negated or operand.offset:
            plain = self.reader(replace(operand, negated=False, offset=0), ptx_type)
            offset = uniform(operand.offset, ptx_type)
            return lambda lanes: ~plain(lanes) if operand.negated else plain(lanes) + offset

        slot, held = self._slot(operand, dtype)
        if held.itemsize == dtype.itemsize:
            return register_reader(slot, dtype)
        wide, narrow = register_reader(slot, held), unsigned_dtype(dtype)
        return lambda lanes: wide(lanes).astype(narrow).view(dtype)

    def writer(self, operand: Operand, ptx_type: str) -> Writer:
        if not isinstance(operand, Name):
            raise UnsupportedError("a result should go to a register")
        if operand.text == "_":
            return lambda lanes, value: None
        dtype = DTYPES[ptx_type]
        slot, held = self._slot(operand, dtype)
        write = register_writer(slot, dtype)
        if held.itemsize == dtype.itemsize:
            return write
        write_wide = register_writer(slot, held)
        extended = dtype if dtype.kind == "i" else unsigned_dtype(dtype)
        return lambda lanes, value: write_wide(
            lanes, value.astype(dtype, copy=False).view(extended)
        )

    def elements(self, operand: Operand) -> tuple[Operand, ...]:
        """The parts of `{a, b}`, `a|b` or a vector register. Any other operand is its only part."""
        if isinstance(operand, Group):
            return operand.items
        if isinstance(operand, Name) and "." not in operand.text:
            register = self.register(operand)
            if register and register.vector > 1:
                return tuple(
                    replace(operand, text=f"{operand.text}.{part}", key=f"{operand.key}.{part}")
                    for part in _COMPONENTS[: register.vector]
                )
        return (operand,)

    def address(self, operand: Operand, space: str) -> tuple[Reader, str]:
        """The reader of `[base + offset]`, and the space in which that address is valid."""
        if not isinstance(operand, Address) or operand.rest:
            raise UnsupportedError("an operand should be an address such as [%rd1+4]")
        base, ptx_type = operand.base, "u32" if WINDOWS[space] else "u64"
        register = self.register(base) if base else None
        if base and not register:
            variable = self._variable(base)
            buffer = self._buffer(variable)
            if space == "param" and variable in self.routine.variables:
                space = "local"
            offset = operand.offset - WINDOWS[space]
            return lambda lanes: uniform(buffer(lanes).address + offset, ptx_type), space

        if space == "param" and not self.routine.function.is_entry:
            space = "local"
        if base is None:
            return self.reader(Immediate(operand.offset), ptx_type), space
        return self.reader(replace(base, offset=operand.offset), ptx_type), space

    def bytes_reader(self, operand: Operand) -> Reader:
        """Read an argument or result of a call as a row of bytes for each lane."""
        if isinstance(operand, Name) and not self.register(operand):
            buffer = self._call_buffer(operand)
            return lambda lanes: buffer(lanes).copies[lanes.index]
        register = self.register(operand) if isinstance(operand, Name) else None
        is_single = isinstance(operand, Immediate) and operand.width == 32
        read = self.reader(operand, register.type if register else "b32" if is_single else "b64")
        return lambda lanes: unpack(read(lanes), _BYTE)

    def bytes_writer(self, operand: Operand) -> Writer:
        if not isinstance(operand, Name):
            raise UnsupportedError("a result should go to a register or a parameter")
        if register := self.register(operand):
            write, dtype = self.writer(operand, register.type), DTYPES[register.type]
            return lambda lanes, rows: write(lanes, _fit(rows, dtype.itemsize).view(dtype)[:, 0])
        buffer = self._call_buffer(operand)

        def write_rows(lanes: Lanes, rows: Array) -> None:
            target = buffer(lanes)
            target.copies[lanes.index] = _fit(rows, target.size)

        return write_rows

    def register(self, name: Name) -> Variable | None:
        return self._register(name.key.partition(".")[0])

    def _find_register(self, key: str) -> Variable | None:
        variable = self._declared.get(key)
        if variable and variable.count is None:
            return variable if variable.space == "reg" else None
        # `%r12` may come from `%r<20>` or from `%r1<5>`.
        for split in range(len(key.rstrip(string.digits)), len(key)):
            family = self._declared.get(key[:split])
            if family and int(key[split:]) < (family.count or 0):
                return family
        return None

    def _slot(self, name: Name, used_as: DType) -> tuple[int, DType]:
        register = self.register(name)
        if register is None:
            raise UnsupportedError(f"{name.text} is not a declared register")
        if register.type not in DTYPES:
            raise UnsupportedError(f"{name.text} is a .{register.type} register")
        dtype = DTYPES[register.type]
        if (dtype.kind == "b") != (used_as.kind == "b"):
            raise UnsupportedError(f"{name.text} has the wrong type")
        if name.key not in self._slots:
            self._slots[name.key] = len(self.routine.registers)
            self.routine.registers.append(dtype)
        return self._slots[name.key], unsigned_dtype(dtype)

    def _named_number(self, name: Name) -> Reader:
        if name.text in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[name.text]
        if name.key not in self._declared and name.text in self.code.module.functions:
            self.functions_named.add(name.text)
            address = uniform(self.variables.function_address(name.text), "u64")
            return lambda lanes: address
        buffer = self._buffer(self._variable(name))
        return lambda lanes: uniform(buffer(lanes).own_address + name.offset, "u64")

    def _variable(self, name: Name) -> Variable:
        variable = self._declared.get(name.key) or self.code.module.variables.get(name.text)
        if variable is None:
            raise UnsupportedError(f"{name.text} is unknown")
        return variable

    def _buffer(self, variable: Variable) -> Callable[[Lanes], Buffer]:
        function, name = self.routine.function, variable.name.text
        if variable.space in ("global", "const") and name in self.variables.buffers:
            buffer = self.variables.buffers[name]
            return lambda lanes: buffer
        if variable.space == "shared" and variable not in self.code.shared:
            self.code.shared.append(variable)
        if variable.space == "shared" or (function.is_entry and variable in function.params):
            return lambda lanes: lanes.wave.buffers[variable]
        if variable.space not in ("local", "param"):
            raise UnsupportedError(f"{name} is a .{variable.space} .{variable.type} variable")
        if variable not in self.routine.variables:
            self.routine.variables.append(variable)
        return lambda lanes: lanes.wave.frame.buffers[variable]

    def _call_buffer(self, name: Name) -> Callable[[Lanes], Buffer]:
        variable = self._variable(name)
        buffer = self._buffer(variable)
        if variable not in self.routine.variables:
            raise UnsupportedError(f"{name.text} cannot be passed in a call")
        return buffer


def _fit(rows: Array, width: int) -> Array:
    fitted = np.zeros((len(rows), width), np.uint8)
    fitted[:, : rows.shape[1]] = rows[:, :width]
    return fitted
