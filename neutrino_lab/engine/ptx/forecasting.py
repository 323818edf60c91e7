"""Foresee the addresses of a function's accesses, and where only some lanes will make them."""

from collections.abc import Mapping

from neutrino_lab.engine.ptx import imagining
from neutrino_lab.engine.ptx.dataflow import Dataflow, register, results, sources
from neutrino_lab.engine.ptx.imagining import OPERATIONS, Samples
from neutrino_lab.ptx_syntax import Address, Immediate, Instruction, Name, Operand
from neutrino_lab.ptx_syntax.flow import BRANCHES, EXITS

_INTEGERS = {f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64)} | {"pred"}


class Forecasts:
    """It follows the text, whatever the branches do."""

    def __init__(self, flow: Dataflow, bases: Mapping[Instruction, Name], row_lanes: int) -> None:
        """`bases` has the register of each access's address."""
        self._row_lanes = row_lanes
        self._values: dict[str, Samples] = {}
        self.samples: dict[Instruction, Samples] = {}
        instructions = flow.function.instructions if bases else []
        tests = {
            each: each.guard
            for each in instructions
            if each.guard and (each in bases or each.opcode in BRANCHES + EXITS)
        }
        needed, split = _writers_of(flow, [*bases.values(), *tests.values()]), set()
        blocks = flow.graph.blocks if bases else []
        order = imagining.walk([block.successors for block in blocks])
        for instruction in (each for index in order for each in blocks[index].instructions):
            if instruction in bases:
                self.samples[instruction] = self._read(bases[instruction])
            if instruction in tests and imagining.varies(self._read(tests[instruction]) & 1):
                split.add(instruction)
            if instruction in needed:
                self._run(instruction)
        self.partial = partial_accesses(flow, split, self.samples)

    def _read(self, operand: Operand, kind: str = "") -> Samples:
        if isinstance(operand, Address):
            return operand.offset + self._read(operand.base or Immediate(0))
        if not isinstance(operand, Name):
            return imagining.constant(int(getattr(operand, "bits", 0) or _integer(operand)))
        if operand.key not in self._values:
            self._values[operand.key] = imagining.special(operand.key, self._row_lanes)
        value = self._values[operand.key]
        return imagining.narrowed(value, signed=kind[0] == "s") if "32" in kind else value

    def _run(self, instruction: Instruction) -> None:
        opcode, modifiers = instruction.opcode, instruction.modifiers
        kind, inputs = modifiers[-1] if modifiers else "", instruction.operands[1:]
        operation = OPERATIONS.get(modifiers[0] if opcode == "setp" else opcode)
        is_plain = len(results(instruction)) == 1 and (opcode != "setp" or len(inputs) == 2)
        if operation and is_plain and kind in _INTEGERS and "hi" not in modifiers:
            # The addend of a wide product is wide.
            kinds = [kind, kind, "" if "wide" in modifiers else kind]
            value = 1 * operation(*map(self._read, inputs, kinds))
        elif opcode == "shfl" and "idx" in modifiers and isinstance(inputs[1], Immediate):
            value = self._read(inputs[0])[:, :1] + imagining.constant(0)
        elif opcode == "ld" and {"param", "const"} & {*modifiers}:
            bits = 64 if "64" in kind else 32
            value = imagining.parameter("", self._read(inputs[0]), bits=bits)
            value = value + imagining.parameter(sources(instruction)[0].key, bits=bits)
        else:
            names: list[Operand] = [
                *sources(instruction),
                *(x for x in inputs if isinstance(x, Address)),
            ]
            value = imagining.unknown(instruction.mnemonic, *map(self._read, names))
        for number, name in enumerate(results(instruction)):
            self._values[name.key] = imagining.unknown(name.key, value) if number else value


def partial_accesses(
    flow: Dataflow, split: set[Instruction], accesses: Mapping[Instruction, object]
) -> set[Instruction]:
    """Those that only some lanes make, if the lanes disagree on the guards of `split`."""
    graph, blocks = flow.graph, set[int]()
    for index in (flow.block_of[each] for each in split if each.opcode in BRANCHES + EXITS):
        blocks |= graph.reachable(graph.blocks[index].successors, graph.post_dominators.get(index))
    return {each for each in accesses if each in split or flow.block_of[each] in blocks}


def _integer(operand: Operand) -> int:
    return operand.value if isinstance(operand, Immediate) and type(operand.value) is int else 0


def _writers_of(flow: Dataflow, names: list[Name]) -> set[Instruction]:
    """All instructions that these names' values can come from."""
    found, pending, seen = set(), list(map(register, names)), set()
    while pending:
        if (key := pending.pop()) not in seen:
            seen.add(key)
            for writer in flow.writers.get(key, ()):
                found.add(writer)
                pending += map(register, sources(writer))
    return found
