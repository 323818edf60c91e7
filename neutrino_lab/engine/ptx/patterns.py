"""Find the accesses whose lanes lie in the same pattern, so that it is recorded only once.

Two values have one pattern if their difference is the same in every lane. Addresses in a loop
usually keep the pattern that they had before it, and a block's accesses often share one.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from neutrino_lab.engine.ptx.dataflow import Dataflow, register, results
from neutrino_lab.engine.ptx.uniformity import Uniformity
from neutrino_lab.ptx_syntax import Immediate, Instruction, Name, Operand
from neutrino_lab.ptx_syntax.flow import Block

_INTEGERS = {"s32", "u32", "b32", "s64", "u64", "b64"}
_MOST_SUMS = 4

#: Instructions that run once, in order. The sum of their results has a value's pattern.
Roots = tuple[Instruction, ...]


@dataclass(frozen=True)
class Indexed:
    """An address `offset + base + scale * index`, where `widening` extends a 32-bit `index`.

    `base` runs once, before the loop, and `index` has the pattern of `roots`.
    """

    base: Instruction
    roots: Roots
    widening: Instruction
    index: Name
    signed: bool
    scale: int
    offset: int


class Patterns:
    def __init__(self, flow: Dataflow, uniformity: Uniformity) -> None:
        self._flow, self._uniformity = flow, uniformity

    def roots(self, name: Name, reader: Instruction) -> Roots | None:
        """Where the pattern that `reader` sees is made, if that is before any loop."""
        flow, is_converged = self._flow, self._is_converged(reader)
        roots = self._advancing_roots(name, frozenset()) if is_converged else None
        if roots is None and (root := self._fixed_root(name, reader)):
            roots = (root,)
        if roots is None or not all(
            not (flow.repeats(root) or root.guard)
            and flow.precedes(root, reader)
            and len(results(root)) == 1
            and (self._is_converged(root) or not is_converged)
            for root in roots
        ):
            return None
        return tuple(sorted(roots, key=lambda a: sum(flow.precedes(b, a) for b in roots)))

    def indexed(self, name: Name, reader: Instruction) -> Indexed | None:
        """A 32-bit index can wrap, so the pattern is that of the index and not of the address."""
        offset, step = 0, self._flow.only_writer(name, reader)
        while step and (kept := self._kept(step, constant=True)):
            offset += _added(step)
            step = self._flow.only_writer(kept, step)
        if step is None or step.opcode not in ("add", "mad"):
            return None
        if step.opcode == "mad":
            choices = [(step.operands[3], step)] if "wide" in step.modifiers else []
        else:
            first, second = step.operands[1:]
            choices = [
                (base, product)
                for base, other in ((first, second), (second, first))
                if (product := self._writer(other, step))
            ]
        for base_name, product in choices:
            base, scaled = self._writer(base_name, step), self._scaled_index(product)
            # Any other `mad` adds a term of its own, which is not the base.
            if scaled and scaled[0].opcode == "mad" and scaled[0] is not step:
                continue
            if not (base and scaled) or self._flow.repeats(base) or len(results(base)) != 1:
                continue
            widening, index, scale = scaled
            is_steady = self._is_converged(widening) == self._is_converged(reader)
            is_steady &= self._is_converged(base) or not self._is_converged(reader)
            if is_steady and (roots := self.roots(index, widening)):
                signed = widening.modifiers[-1] == "s32"
                return Indexed(base, roots, widening, index, signed, scale, offset)
        return None

    def local_classes(
        self, block: Block, readers: dict[Instruction, Name]
    ) -> dict[Instruction, Hashable]:
        """For each of a block's `readers`, a key that those with one pattern share."""
        classes: dict[str, Hashable] = {}
        found: dict[Instruction, Hashable] = {}

        def class_of(name: Name, reader: Instruction) -> Hashable:
            return classes.get(name.key) or self._fixed_root(name, reader) or name.key

        for instruction in block.instructions:
            if instruction in readers:
                found[instruction] = (block, class_of(readers[instruction], instruction))
            kept = None if instruction.guard else self._kept(instruction)
            for name in results(instruction):
                # A number, unlike the instruction, differs from the value of the last iteration.
                classes[name.key] = class_of(kept, instruction) if kept else name.start
        return found

    def local_sums(
        self, block: Block, readers: dict[Instruction, Name]
    ) -> dict[Instruction, tuple[Hashable, int]]:
        """For each of a block's `readers`: a key for some value, and the constant added to that."""
        sums: dict[str, tuple[Hashable, int]] = {}
        found = {}
        for instruction in block.instructions:
            if name := readers.get(instruction):
                found[instruction] = sums.get(name.key, ((block, name.key), 0))
            kept = None if instruction.guard else self._kept(instruction, constant=True)
            for name in results(instruction):
                key, offset = (block, name.start), 0
                if kept and instruction.modifiers[-1].endswith("64"):
                    key, offset = sums.get(kept.key, ((block, kept.key), 0))  # type: ignore[assignment]
                    offset += _added(instruction)
                sums[register(name)] = sums[name.key] = key, offset
        return found

    def _fixed_root(self, name: Name, reader: Instruction) -> Instruction | None:
        """Follow differences that never change, which holds under any divergence."""
        root = self._flow.only_writer(name, reader)
        while root and (kept := self._kept(root, invariant=True)):
            if not (earlier := self._flow.only_writer(kept, root)):
                break
            root = earlier
        return root

    def _advancing_roots(self, name: Name, sums: frozenset[Instruction]) -> Roots | None:
        """Follow every writer, through loops that all lanes run in step."""
        roots, seen, pending = set(), {name.key}, [name.key]
        while pending:
            for writer in self._flow.writers.get(pending.pop(), ()):
                block, kept = self._flow.block_of[writer], self._kept(writer)
                is_shared = not writer.guard or self._uniformity.is_uniform(writer.guard, block)
                if not (self._is_converged(writer) and is_shared):
                    return None
                if kept is None:
                    roots.add(writer)
                elif kept.key not in seen:
                    seen.add(kept.key)
                    pending.append(kept.key)
        if len(roots) != 1:
            return None
        root = roots.pop()
        if not self._flow.repeats(root):
            return (root,)
        is_sum = root.opcode == "add" and root.mnemonic[4:] in _INTEGERS and not root.guard
        if not is_sum or root in sums or len(sums) == _MOST_SUMS:
            return None
        first, second = (
            self._advancing_roots(term, sums | {root}) if isinstance(term, Name) else None
            for term in root.operands[1:]
        )
        return first + second if first and second else None

    def _kept(
        self, instruction: Instruction, *, invariant: bool = False, constant: bool = False
    ) -> Name | None:
        """The operand whose pattern the result keeps, as all else is uniform or as asked."""
        opcode, modifiers, operands = (
            instruction.opcode,
            instruction.modifiers,
            instruction.operands,
        )
        if not (modifiers and modifiers[-1] in _INTEGERS and isinstance(operands[0], Name)):
            return None
        candidates: tuple[int, ...] = ()
        if opcode == "mov" or (opcode == "cvta" and "global" in modifiers):
            candidates = (1,)
        elif opcode in ("add", "sub") and len(modifiers) == 1:
            candidates = (1, 2) if opcode == "add" else (1,)
        elif opcode == "mad" and modifiers[:-1] in (("lo",), ("wide",)) and not constant:
            candidates = (3,)

        def is_shared(operand: Operand) -> bool:
            if constant:
                return isinstance(operand, Immediate)
            if invariant:
                return self._uniformity.is_invariant(operand)
            return self._uniformity.is_uniform(operand, self._flow.block_of[instruction])

        for position in candidates:
            kept, others = operands[position], operands[1:position] + operands[position + 1 :]
            if (
                isinstance(kept, Name)
                and kept.key in self._flow.writers
                and all(map(is_shared, others))
            ):
                return kept
        return None

    def _scaled_index(self, product: Instruction | None) -> tuple[Instruction, Name, int] | None:
        scale = 1
        if product and product.mnemonic == "shl.b64" and isinstance(product.operands[2], Immediate):
            scale = 1 << min(int(product.operands[2].value), 64)
            product = self._writer(product.operands[1], product)
        if product is None or product.modifiers[-1:] not in (("s32",), ("u32",)):
            return None
        index = product.operands[1]
        if product.opcode in ("mul", "mad") and "wide" in product.modifiers:
            factor = product.operands[2]
            if not (isinstance(factor, Immediate) and 0 < factor.value < 1 << 31):
                return None
            scale *= int(factor.value)
        elif product.opcode != "cvt" or product.modifiers[:-1] not in (("s64",), ("u64",)):
            return None
        # A cvt may also read the low half of a wider register.
        declared = self._flow.variable(index) if isinstance(index, Name) else None
        if isinstance(index, Name) and declared and declared.type.endswith("32"):
            return product, index, scale
        return None

    def _writer(self, operand: Operand, reader: Instruction) -> Instruction | None:
        return self._flow.only_writer(operand, reader) if isinstance(operand, Name) else None

    def _is_converged(self, instruction: Instruction) -> bool:
        return self._uniformity.is_converged(self._flow.block_of[instruction])


def _added(instruction: Instruction) -> int:
    """By one that moves a register, or adds or subtracts a constant."""
    total = sum(int(each.value) for each in instruction.operands if isinstance(each, Immediate))
    return -total if instruction.opcode == "sub" else total
