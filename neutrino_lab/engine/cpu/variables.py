"""The module-scope variables, which outlive a launch, and the addresses of functions."""

from __future__ import annotations

import numpy as np

from neutrino_lab.engine.cpu.memory import FUNCTIONS_START, VARIABLES_START, AddressSpace, Buffer
from neutrino_lab.engine.cpu.values import DTYPES, Array, uniform
from neutrino_lab.errors import KernelError
from neutrino_lab.ptx_syntax import TYPE_BYTES, Group, Immediate, Module, Name, Operand, Variable

_FUNCTION_SPACING = 256


class ModuleVariables:
    """`buffers` holds the `.global` and `.const` variables, by name."""

    def __init__(self, module: Module, shares: ModuleVariables | None) -> None:
        # Programs that share variables may store addresses in them, so all agree on addresses.
        self._space: AddressSpace = shares._space if shares else AddressSpace(VARIABLES_START)
        self._functions: dict[str, int] = shares._functions if shares else {}
        self._module = module
        # A probed copy reaches the original's variables by address, without declaring them.
        self.buffers: dict[str, Buffer] = dict(shares.buffers) if shares else {}
        fresh = []
        for name, variable in module.variables.items():
            if variable.space not in ("global", "const") or variable.type not in TYPE_BYTES:
                continue
            if shares and name in shares.buffers:
                self.buffers[name] = _matching(shares.buffers[name], variable)
            else:
                data = np.zeros(variable.nbytes, np.uint8)
                self.buffers[name] = self._space.add(
                    f"variable '{name}'", variable.space, data, variable.alignment
                )
                fresh.append(variable)
        for variable in fresh:
            self._initialize(variable)

    def function_address(self, name: str) -> int:
        unused = FUNCTIONS_START + _FUNCTION_SPACING * len(self._functions)
        return self._functions.setdefault(name, unused)

    def _initialize(self, variable: Variable) -> None:
        if not variable.initializer:
            return
        data = self.buffers[variable.name.text].data
        values = b"".join(
            literal(self._constant(item), variable.type).tobytes() for item in variable.initializer
        )
        if len(values) > data.size:
            raise KernelError(
                f"The initializer of '{variable.name.text}' is longer than the variable. "
                "Shorten it, or enlarge the array."
            )
        data[: len(values)] = np.frombuffer(values, np.uint8)

    def _constant(self, item: Operand) -> Immediate:
        match item:
            case Immediate():
                return item
            case Name(text=name) if name in self._module.functions:
                return Immediate(self.function_address(name))
            case Name(text=name, offset=offset) if name in self.buffers:
                return Immediate(self.buffers[name].own_address + offset)
            case Group("generic", (Name(text=name, offset=offset),)) if name in self.buffers:
                return Immediate(self.buffers[name].address + offset)
            case Group("list", (Immediate(int(mask)), whole)) if mask:
                return Immediate((int(self._constant(whole).value) & mask) // (mask & -mask))
        raise KernelError(
            "An initializer holds something other than a number or the address of a function "
            "or of a .global or .const variable. Run this kernel on a GPU."
        )


def literal(number: Immediate, ptx_type: str) -> Array:
    """The uniform value of a number that is used as `ptx_type`."""
    dtype = DTYPES[ptx_type]
    if number.bits is not None and number.width == 8 * dtype.itemsize:
        return uniform(number.bits, ptx_type)
    if dtype.kind in "fb":
        return np.array([number.value]).astype(dtype)
    if isinstance(number.value, float):
        return np.array([number.value]).astype(f"f{max(dtype.itemsize, 2)}").view(dtype)
    return uniform(number.value, ptx_type)


def _matching(buffer: Buffer, variable: Variable) -> Buffer:
    if (buffer.space, buffer.size) != (variable.space, variable.nbytes):
        raise KernelError(
            f"Cannot share {buffer.name}: it is {buffer.size} bytes of .{buffer.space} in one "
            f"program and {variable.nbytes} bytes of .{variable.space} in the other. "
            "Declare it alike in both."
        )
    return buffer
