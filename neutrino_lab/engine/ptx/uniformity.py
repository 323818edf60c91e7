"""Prove where all lanes of a warp run together, and which registers they agree on."""

from collections import defaultdict

from neutrino_lab.engine.ptx.dataflow import Dataflow, register, results, sources
from neutrino_lab.ptx_syntax import Immediate, Instruction, Name, Operand
from neutrino_lab.ptx_syntax.flow import BRANCHES, EXITS
from neutrino_lab.ptx_syntax.nodes import names_in

PURE = {
    *("mov", "cvt", "cvta", "add", "sub", "mul", "mad", "fma", "div", "rem", "neg", "abs", "min"),
    *("max", "and", "or", "xor", "not", "shl", "shr", "shf", "lop3", "bfe", "bfi", "prmt", "popc"),
    *("clz", "brev", "bfind", "setp", "set", "selp", "mul24", "mad24", "rcp", "sqrt", "isspacep"),
}
_LAUNCH_CONSTANTS = {
    *("%ctaid", "%nctaid", "%ntid", "%clusterid", "%nclusterid", "%cluster_ctaid", "%gridid"),
    *("%cluster_nctaid", "%cluster_ctarank", "%cluster_nctarank", "%dynamic_smem_size", "%nsmid"),
}
ORDERED = {"volatile", "relaxed", "acquire", "mmio"}
#: Instructions at which a lane can wait for others.
WAITS = {"bar", "barrier", "mbarrier", "shfl", "vote", "match", "redux", "elect", "call"}


class Uniformity:
    """A *uniform* register has one value in the lanes that run a converged block.

    An *invariant* one has one value for the whole block of threads, wherever it is read.
    """

    def __init__(self, flow: Dataflow, symbols: set[str], *, starts_converged: bool) -> None:
        """`symbols` are the names of the module's variables."""
        self._flow, self._symbols = flow, symbols
        self._invariant: set[str] = set()
        self._varying: set[str] = set()
        self._divergent: set[int] = set()
        self._readers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in flow.function.instructions:
            for name in instruction.names():
                self._readers[register(name)].append(instruction)
        for instruction in flow.function.instructions:
            if self._makes_invariant(instruction):
                self._invariant.update(map(register, results(instruction)))
        self._pending = list(flow.function.instructions)
        self._split: set[Instruction] = set()
        if not starts_converged:
            self._divergent.update(range(len(flow.graph.blocks)))
        while self._pending:
            self._visit(self._pending.pop())

    def is_converged(self, block: int) -> bool:
        return block not in self._divergent

    def is_invariant(self, operand: Operand) -> bool:
        return all(
            register(name) in self._invariant or self._is_constant(name)
            for name in names_in(operand)
        )

    def is_uniform(self, operand: Operand, block: int) -> bool:
        if not self.is_converged(block):
            return self.is_invariant(operand)
        return not any(map(self._varies, names_in(operand)))

    def _is_constant(self, name: Name) -> bool:
        if variable := self._flow.variable(name):
            is_argument = self._flow.function.is_entry and variable in self._flow.function.params
            return is_argument or variable.space == "shared"
        return name.text.partition(".")[0] in _LAUNCH_CONSTANTS or name.text in self._symbols

    def _varies(self, name: Name) -> bool:
        if register(name) in self._flow.writers:
            return register(name) in self._varying
        return not self._is_constant(name)

    def _makes_invariant(self, instruction: Instruction) -> bool:
        is_constant_load = instruction.opcode == "ld" and _reads_constants(instruction)
        return (
            (instruction.opcode in PURE or is_constant_load)
            and not instruction.guard
            and all(len(self._flow.writers[register(name)]) == 1 for name in results(instruction))
            and all(map(self.is_invariant, sources(instruction)))
            # A lane that came around it has no value, and could be the one that records.
            and all(
                reader is instruction or self._flow.precedes(instruction, reader)
                for name in results(instruction)
                for reader in self._readers[register(name)]
            )
        )

    def _visit(self, instruction: Instruction) -> None:
        block = self._flow.block_of[instruction]
        guard_varies = instruction.guard is not None and self._varies(instruction.guard)
        if instruction.opcode in BRANCHES + EXITS:
            index_varies = instruction.opcode == "brx" and self._varies(sources(instruction)[0])
            if (guard_varies or index_varies) and instruction not in self._split:
                self._split.add(instruction)
                self._diverge_after(block)
        elif instruction.opcode == "call" and instruction not in self._split:
            # Lanes can exit, or wait for each other, in the callee.
            self._split.add(instruction)
            self._diverge(self._flow.graph.reachable([block]))
        if guard_varies or not self.is_converged(block) or not self._agrees(instruction):
            for key in set(map(register, results(instruction))) - self._invariant - self._varying:
                self._varying.add(key)
                self._pending += self._readers[key]

    def _agrees(self, instruction: Instruction) -> bool:
        """Whether converged lanes all get one result."""
        opcode, modifiers, operands = (
            instruction.opcode,
            instruction.modifiers,
            instruction.operands,
        )
        if opcode == "shfl":
            is_broadcast = "idx" in modifiers and operands[3:4] == (Immediate(31),)
            return (
                is_broadcast and _is_everyone(operands[-1]) and isinstance(operands[2], Immediate)
            )
        if opcode in ("vote", "redux"):
            return _is_everyone(operands[-1])
        if opcode in ("ld", "ldu"):
            # Lanes that read one address agree, unless the program has a data race.
            is_shared = any(each.startswith(("global", "shared")) for each in modifiers)
            if ORDERED.intersection(modifiers) or not (is_shared or _reads_constants(instruction)):
                return False
        elif opcode not in PURE:
            return False
        return not any(map(self._varies, sources(instruction)))

    def _diverge_after(self, block: int) -> None:
        graph = self._flow.graph
        successors = graph.blocks[block].successors
        region = graph.reachable(successors, graph.post_dominators.get(block))
        # Lanes in the region may be waiting for those that left it, so those must not wait.
        if any(
            instruction.opcode in WAITS or (index in graph.looping and may_poll(instruction))
            for index in region
            for instruction in graph.blocks[index].instructions
        ):
            region = graph.reachable(successors)
        self._diverge(region)

    def _diverge(self, blocks: set[int]) -> None:
        for index in blocks - self._divergent:
            self._divergent.add(index)
            self._pending += self._flow.graph.blocks[index].instructions


def _reads_constants(load: Instruction) -> bool:
    return any(each.startswith(("param", "const")) for each in load.modifiers)


def _is_everyone(mask: Operand) -> bool:
    return mask in (Immediate(-1), Immediate(0xFFFFFFFF))


def may_poll(instruction: Instruction) -> bool:
    return instruction.opcode in ("atom", "membar", "fence", "nanosleep") or (
        instruction.opcode == "ld" and not {*ORDERED, "cv", "cg"}.isdisjoint(instruction.modifiers)
    )
