"""The functions and variables that a kernel can reach."""

from neutrino_lab.errors import InstrumentError
from neutrino_lab.ptx_syntax import Function, Instruction, Module, Name, Variable
from neutrino_lab.ptx_syntax.nodes import names_in


def callee(call: Instruction) -> Name:
    return next(operand for operand in call.operands if isinstance(operand, Name))


class Reach:
    """`functions` starts with the kernel. `calls` lists the calls that each function makes."""

    def __init__(self, module: Module, kernel: Function) -> None:
        self.functions = [kernel]
        self.calls: dict[Function, list[tuple[Instruction, Function]]] = {}
        self.variables: dict[str, Variable] = {}
        for function in self.functions:
            self.calls[function] = []
            own = {each.name.key for each in function.body if isinstance(each, Variable)}
            for instruction in function.instructions:
                called = callee(instruction) if instruction.opcode == "call" else None
                if called and called.key in module.functions:
                    target = module.functions[called.key]
                    self.calls[function].append((instruction, target))
                    self.functions += [target] if target not in self.functions else []
                elif called:
                    raise _uses_function_pointers(function)
                for name in instruction.names():
                    if name.key in module.variables and name.key not in own:
                        self.variables[name.key] = module.variables[name.key]
                    elif name.key in module.functions and name is not called:
                        raise _uses_function_pointers(function)

    def callers(self, functions: set[Function]) -> set[Function]:
        """These functions, and all that can call them."""
        found = set(functions)
        while more := {
            caller
            for caller, calls in self.calls.items()
            if caller not in found and any(target in found for _, target in calls)
        }:
            found |= more
        return found


def holds_addresses(variable: Variable) -> bool:
    return any(True for value in variable.initializer for _ in names_in(value))


def _uses_function_pointers(function: Function) -> InstrumentError:
    return InstrumentError(
        f"{function.name} uses a function pointer, which would lead out of the probed code. "
        "Call the function directly to probe this kernel."
    )
