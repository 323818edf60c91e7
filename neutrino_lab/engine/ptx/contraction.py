"""Where the assembler may fuse a product into a sum, which a branch between them would prevent."""

from bisect import bisect_right
from itertools import accumulate

from neutrino_lab.engine.ptx.dataflow import results, sources
from neutrino_lab.ptx_syntax import Function, Instruction

_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}
_ROUNDINGS = {"rn", "rz", "rm", "rp"}


class Contractions:
    def __init__(self, function: Function) -> None:
        products: dict[str, list[Instruction]] = {}
        self.pairs: list[tuple[Instruction, Instruction]] = []
        for instruction in function.instructions:
            carried = [each for name in sources(instruction) for each in products.get(name.key, ())]
            if _is_loose(instruction, "add", "sub"):
                self.pairs += [(product, instruction) for product in carried]
            if instruction.opcode not in ("mov", "neg", "abs"):
                # An approximate division ends in a product.
                carried = [instruction] if _is_loose(instruction, "mul", "div") else []
            for name in results(instruction):
                products[name.key] = list(dict.fromkeys(carried))
        spans = sorted((product.end, total.start) for product, total in self.pairs)
        self._starts = [start for start, _ in spans]
        self._ends = list(accumulate((end for _, end in spans), max))

    def may_branch(self, position: int) -> bool:
        """Whether no such pair lies around this offset in the text."""
        count = bisect_right(self._starts, position)
        return count == 0 or self._ends[count - 1] < position


def _is_loose(instruction: Instruction, *opcodes: str) -> bool:
    modifiers = set(instruction.modifiers)
    return (
        instruction.opcode in opcodes and bool(modifiers & _FLOATS) and not modifiers & _ROUNDINGS
    )
