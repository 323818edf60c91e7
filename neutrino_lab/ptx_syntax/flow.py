"""The control-flow graph of a function, with dominators and loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from neutrino_lab.errors import PtxSyntaxError
from neutrino_lab.ptx_syntax.nodes import Directive, Function, Instruction, Label, names_in

EXITS = ("ret", "exit", "trap")
BRANCHES = ("bra", "brx")


@dataclass(eq=False)
class Block:
    """Instructions that run one after another. Only the last one can branch or leave."""

    index: int
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    predecessors: list[int] = field(default_factory=list)


class FlowGraph:
    """`blocks` are in the order of the text. The last is empty, and every exit leads to it.

    `labels` gives the block that each label starts, and `tables` the labels of each
    `.branchtargets` list, both by `Name.key`.
    """

    def __init__(self, function: Function) -> None:
        self.blocks = [Block(0)]
        self.labels: dict[str, int] = {}
        self.tables: dict[str, list[str]] = {}
        self._split(function)
        self.exit = len(self.blocks)
        self.blocks.append(Block(self.exit))
        for block in self.blocks[:-1]:
            block.successors = list(dict.fromkeys(self._successors(block)))
            for successor in block.successors:
                self.blocks[successor].predecessors.append(block.index)

    def targets(self, branch: Instruction) -> list[int]:
        """The blocks that a `bra` or `brx.idx` can jump to, in the order of its table."""
        keys = [name.key for operand in branch.operands[-1:] for name in names_in(operand)]
        try:
            return [self.labels[key] for key in self.tables.get(keys[0], keys)]
        except (KeyError, IndexError):
            raise PtxSyntaxError(f"PTX line {branch.line}: the branch has no target.") from None

    @cached_property
    def dominators(self) -> dict[int, int]:
        """The immediate dominator of each reachable block. The first block is its own."""
        return _immediate_dominators([block.successors for block in self.blocks], 0)

    @cached_property
    def post_dominators(self) -> dict[int, int]:
        """Where the paths from each block meet again. A block that never exits is missing."""
        return _immediate_dominators([block.predecessors for block in self.blocks], self.exit)

    def dominates(self, first: int, second: int) -> bool:
        while second not in (first, 0) and second in self.dominators:
            second = self.dominators[second]
        return second == first

    def reachable(self, starts: Iterable[int], stop: int | None = None) -> set[int]:
        """The blocks on paths from `starts` that end before `stop`."""
        seen = set(starts) - {stop}
        pending = list(seen)
        while pending:
            for successor in self.blocks[pending.pop()].successors:
                if successor != stop and successor not in seen:
                    seen.add(successor)
                    pending.append(successor)
        return {index for index in seen if index is not None}

    @cached_property
    def looping(self) -> set[int]:
        """The blocks that a thread can run more than once."""
        edges = [block.successors for block in self.blocks]
        return {index for part in components(edges, 0) if is_cycle(edges, part) for index in part}

    def _split(self, function: Function) -> None:
        body = function.body
        # Line information adds labels that nothing jumps to.
        targets = {
            name.key
            for statement in body
            if isinstance(statement, Directive)
            or (isinstance(statement, Instruction) and statement.opcode in BRANCHES)
            for operand in statement.operands
            for name in names_in(operand)
        }
        for statement, following in zip(body, [*body[1:], None], strict=False):
            if isinstance(statement, Label) and isinstance(following, Directive):
                if following.name == "branchtargets":
                    self.tables[statement.name.key] = [
                        name.key for operand in following.operands for name in names_in(operand)
                    ]
                if following.name in ("branchtargets", "calltargets", "callprototype"):
                    continue
            if isinstance(statement, Label) and statement.name.key in targets:
                # The first block is never a branch target, so it runs exactly once.
                if self.blocks[-1].instructions or len(self.blocks) == 1:
                    self.blocks.append(Block(len(self.blocks)))
                self.labels[statement.name.key] = len(self.blocks) - 1
            elif isinstance(statement, Instruction):
                self.blocks[-1].instructions.append(statement)
                if statement.opcode in EXITS + BRANCHES:
                    self.blocks.append(Block(len(self.blocks)))

    def _successors(self, block: Block) -> list[int]:
        last = block.instructions[-1] if block.instructions else None
        if last is None or last.opcode not in EXITS + BRANCHES:
            return [block.index + 1]
        taken = [self.exit] if last.opcode in EXITS else self.targets(last)
        return [*taken, block.index + 1] if last.guard else taken


def components(edges: Sequence[Sequence[int]], root: int) -> list[list[int]]:
    """Kosaraju's strongly connected components, in topological order, each with its entry first."""
    order = _postorder(edges, root)
    sources = _sources(edges, order)
    unvisited = set(order)
    parts = []
    for entry in reversed(order):
        if entry not in unvisited:
            continue
        unvisited.remove(entry)
        part = [entry]
        for member in part:
            found = unvisited.intersection(sources[member])
            unvisited -= found
            part += found
        parts.append(part)
    return parts


def is_cycle(edges: Sequence[Sequence[int]], component: Sequence[int]) -> bool:
    return len(component) > 1 or component[0] in edges[component[0]]


def _sources(edges: Sequence[Sequence[int]], nodes: Sequence[int]) -> dict[int, list[int]]:
    sources: dict[int, list[int]] = {node: [] for node in nodes}
    for node in nodes:
        for target in edges[node]:
            sources[target].append(node)
    return sources


def _postorder(edges: Sequence[Sequence[int]], root: int) -> list[int]:
    order, seen, stack = [], {root}, [(root, iter(edges[root]))]
    while stack:
        node, pending = stack[-1]
        child = next((child for child in pending if child not in seen), None)
        if child is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(edges[child])))
    return order


def _immediate_dominators(edges: Sequence[Sequence[int]], root: int) -> dict[int, int]:
    """The iterative algorithm of Cooper, Harvey and Kennedy."""
    order = _postorder(edges, root)
    rank = {node: position for position, node in enumerate(order)}
    sources = _sources(edges, order)

    parent = {root: root}
    changed = True
    while changed:
        changed = False
        for node in reversed(order[:-1]):
            common, *others = (source for source in sources[node] if source in parent)
            for other in others:
                while common != other:
                    if rank[common] < rank[other]:
                        common = parent[common]
                    else:
                        other = parent[other]
            changed |= parent.get(node) != common
            parent[node] = common
    return parent
