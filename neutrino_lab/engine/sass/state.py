"""Sort a probe's state by what it needs: a register in each lane, one for the warp, or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.probes.builder import COMPARISONS, u32
from neutrino_lab.probes.ir import TRUE, Const, Node, Op, Rarely, Reg, Value, all_ops, reads
from neutrino_lab.probes.passes import Lowering
from neutrino_lab.probes.passes.buffer import WARP

#: These give all lanes one value, if their operands do.
_SAME_IN_ALL_LANES = {
    *("clock", "time", "sm", "block", "block_threads", "cast", "select", "not", *COMPARISONS),
    *("add", "sub", "mul", "and", "or", "xor", "min", "max", "shl", "shr"),
}
_WARP_SHIFT = u32(WARP_SIZE.bit_length() - 1)


@dataclass(frozen=True)
class State:
    """The `registers` that pass from one fragment to another.

    Those that are `uniform` have one value for the whole warp. Each of `copies` always equals
    another, and so needs no place of its own.
    """

    registers: list[Reg]
    uniform: set[Reg]
    copies: dict[Reg, Reg]

    @classmethod
    def of(cls, lowering: Lowering, entry: list[Node], others: Sequence[list[Node]]) -> "State":
        passed = {reg for code in others for reg in _read_before_written(code)}
        # Uniform registers can run out, and the cursors must have theirs.
        ordered = sorted(lowering.state, key=lambda reg: reg not in lowering.warp_state)
        registers = [reg for reg in ordered if reg in passed]
        changed = {op.result for code in others for op in all_ops(code)}
        values = _uniform_values(entry)
        fixed = {reg: values[reg] for reg in registers if reg in values and reg not in changed}
        holders = {value: reg for reg, value in reversed(fixed.items())}
        is_straight = all(isinstance(node, Op) for node in entry)
        copies = {
            reg: holders[value]
            for reg, value in fixed.items()
            if is_straight and holders[value] != reg
        }
        return cls(registers, lowering.warp_state | set(fixed), copies)


def _read_before_written(nodes: Sequence[Node]) -> set[Reg]:
    read, written = set[Reg](), set[Reg | None]()
    for node in nodes:
        read.update(reg for reg in reads(node) if reg.home == "state" and reg not in written)
        if isinstance(node, Op) and node.guard == TRUE:
            written.add(node.result)
        elif isinstance(node, Rarely):
            # Where it is skipped, what it would write keeps its value.
            kept = (op.result for op in all_ops(node.body))
            read.update(reg for reg in kept if reg and reg.home == "state" and reg not in written)
    return read


def _uniform_values(nodes: Sequence[Node]) -> dict[Reg, Value]:
    """The registers that end up the same in all lanes, each with where its value was first made."""
    values: dict[Reg, Value] = {}
    threads: set[Value] = set()
    for node in nodes:
        if not isinstance(node, Op):
            changed = {op.result for op in all_ops([node])}
            values = {reg: value for reg, value in values.items() if reg not in changed}
        elif result := node.result:
            known = [each if isinstance(each, Const) else values.get(each) for each in node.args]
            is_index = node.name == "shr" and node.args[0] in threads and known[1] == _WARP_SHIFT
            threads |= {result} if node.name == "thread" else set()
            values.pop(result, None)
            if node.guard != TRUE:
                continue
            if result == WARP or is_index or (node.name in _SAME_IN_ALL_LANES and all(known)):
                values[result] = result
            elif node.name == "mov" and known[0]:
                values[result] = known[0]
    return values
