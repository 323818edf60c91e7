"""Which instructions write each register of a function, and where they stand."""

from collections import defaultdict

from neutrino_lab.ptx_syntax import Address, Function, Instruction, Name, Variable
from neutrino_lab.ptx_syntax.flow import FlowGraph
from neutrino_lab.ptx_syntax.nodes import Group, names_in

#: Instructions that only read their first operand, where it can be a register.
_NO_RESULT = {"bra", "brx", "nanosleep", "setmaxnreg", "stackrestore", "pmevent", "bar", "barrier"}


def results(instruction: Instruction) -> list[Name]:
    return names_in(instruction.operands[0]) if _has_result(instruction) else []


def sources(instruction: Instruction) -> list[Name]:
    return names_in(*instruction.operands[_has_result(instruction) :])


def _has_result(instruction: Instruction) -> bool:
    if not instruction.operands or isinstance(first := instruction.operands[0], Address):
        return False
    if instruction.opcode in _NO_RESULT:
        return "red" in instruction.modifiers
    return instruction.opcode != "call" or isinstance(first, Group)


def register(name: Name) -> str:
    """A part of a vector register, such as `v.x`, counts as the register."""
    return name.key.partition(".")[0]


class Dataflow:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.graph = FlowGraph(function)
        self.block_of = {
            instruction: block.index
            for block in self.graph.blocks
            for instruction in block.instructions
        }
        self.writers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in function.instructions:
            for name in results(instruction):
                self.writers[register(name)].append(instruction)
        declared = [*function.params, *function.returns, *function.body]
        self._variables = {each.name.key: each for each in declared if isinstance(each, Variable)}

    def variable(self, name: Name) -> Variable | None:
        """The declaration of a name within the function, as `%r<9>` is of `%r3`."""
        key = register(name)
        prefixes = (key[:end] for end in range(len(key), len(key.rstrip("0123456789")) - 1, -1))
        return next((self._variables[each] for each in prefixes if each in self._variables), None)

    def only_writer(self, name: Name, reader: Instruction) -> Instruction | None:
        """The one instruction that gives `name` the value that `reader` sees, if there is one."""
        writers = self.writers.get(name.key, ())
        if len(writers) == 1 and not writers[0].guard and self.precedes(writers[0], reader):
            return writers[0]
        return None

    def precedes(self, first: Instruction, second: Instruction) -> bool:
        """Whether every path to `second` runs `first`."""
        if self.block_of[first] == self.block_of[second]:
            return first.start < second.start
        return self.graph.dominates(self.block_of[first], self.block_of[second])

    def repeats(self, instruction: Instruction) -> bool:
        return not self.function.is_entry or self.block_of[instruction] in self.graph.looping
