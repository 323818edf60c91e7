"""Remove operations whose results nothing needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from neutrino_lab.probes.ir import EFFECTS, Node, Op, Rarely, Reg, reads


def remove_dead_code(fragments: Sequence[list[Node]]) -> set[Reg]:
    """Prune all the fragments of a kernel, in place. Returns the registers that remain in use.

    An assembler would keep a clock reading or a vote that nothing uses.
    """
    writers: dict[Reg, list[Op]] = {}
    pending: list[Reg] = []
    for op in (op for fragment in fragments for op in _ops(fragment)):
        if op.name in EFFECTS:
            pending += reads(op)
        if op.result:
            writers.setdefault(op.result, []).append(op)
    live: set[Reg] = set()
    while pending:
        if (reg := pending.pop()) not in live:
            live.add(reg)
            for op in writers.get(reg, ()):
                pending += reads(op)

    def pruned(nodes: Sequence[Node]) -> list[Node]:
        return [
            replace(node, body=tuple(pruned(node.body))) if isinstance(node, Rarely) else node
            for node in nodes
            if not isinstance(node, Op) or node.name in EFFECTS or node.result in live
        ]

    for fragment in fragments:
        fragment[:] = pruned(fragment)
    return live


def _ops(nodes: Sequence[Node]) -> Iterator[Op]:
    for node in nodes:
        if isinstance(node, Rarely):
            yield Op("sync", None, (node.again,), node.guard)
            yield from _ops(node.body)
        elif isinstance(node, Op):
            yield node
