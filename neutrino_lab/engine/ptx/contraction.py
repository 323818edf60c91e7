"""Where the assembler may fuse a product into a sum.

It does so only within a basic block, and it ends one at each branch and predicated store. So a
record that is written between the two would change the rounding.
"""

from bisect import bisect_right

from neutrino_lab.engine.ptx.dataflow import Dataflow, results, sources
from neutrino_lab.ptx_syntax import Instruction

_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}
_ROUNDINGS = {"rn", "rz", "rm", "rp"}


class Contractions:
    def __init__(self, flow: Dataflow) -> None:
        products: dict[str, list[Instruction]] = {}
        self.pairs: list[tuple[Instruction, Instruction]] = []
        spans, last_call = [], 0
        for instruction in flow.function.instructions:
            carried = [each for name in sources(instruction) for each in products.get(name.key, ())]
            for product in carried if _is_loose(instruction, "add", "sub") else ():
                self.pairs.append((product, instruction))
                is_same_block = flow.block_of[product] == flow.block_of[instruction]
                if is_same_block and product.start > last_call:
                    spans.append((product.end, instruction.end))
            if instruction.opcode not in ("mov", "neg", "abs"):
                # An approximate division ends in a product.
                carried = [instruction] if _is_loose(instruction, "mul", "div") else []
            for name in results(instruction):
                products[name.key] = list(dict.fromkeys(carried))
            last_call = instruction.start if instruction.opcode == "call" else last_call

        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(spans):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def next_gap(self, position: int) -> int:
        """The first offset in the text, from this one on, that no such pair lies around."""
        count = bisect_right(self._starts, position)
        return max(position, self._ends[count - 1]) if count else position


def _is_loose(instruction: Instruction, *opcodes: str) -> bool:
    modifiers = set(instruction.modifiers)
    return (
        instruction.opcode in opcodes and bool(modifiers & _FLOATS) and not modifiers & _ROUNDINGS
    )
