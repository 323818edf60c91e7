"""Write a fragment as a PTX kernel of its own, with markers where values pass in and out.

A marker is an access to shared memory, which later becomes a move. Its address differs from lane to
lane, so that ptxas does not take the value to be the same in all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from neutrino_lab.engine.ptx.selection import Selector
from neutrino_lab.engine.sass import division
from neutrino_lab.engine.sass.reading import join, word
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.ir import (
    TRUE,
    Const,
    Node,
    Op,
    Rarely,
    Reg,
    Value,
    all_ops,
    all_reads,
    wrap,
)
from neutrino_lab.probes.schema import Type

MARKER_BYTES = 64
#: The marker that only keeps a value from being computed later than it stands.
PIN = 1
_FIRST_PORT = 2
_BASE = Reg("markers", Type.U32)
#: Where the markers' base comes from, in PTX and in machine code. Nothing else reads it.
_BASE_REGISTER, BASE_SOURCE = "%lanemask_eq", "SR_EQMASK"
#: These work on whichever lanes are running. With a mask, ptxas would add waits for absent ones.
_CROSS_LANE = ("ballot", "all", "any", "shuffle")


@dataclass(frozen=True)
class Rendered:
    """`ports` names what each marker reads or writes: a register, a number such as `0x10`, or a
    constant such as `c[0x0][0x210]`.
    """

    ptx: str
    ports: dict[int, str]


def render(
    nodes: Sequence[Node],
    state: Mapping[Reg, Sequence[str]],
    argument_offset: int,
    *,
    exits: bool,
) -> Rendered:
    """`state` names the words of each state register. The extra argument lies at `argument_offset`
    in the kernel's constant bank.
    """
    emit, selector = Builder("edge"), Selector()
    emit.nodes.append(Op("ptx", _BASE, text=f"mov.u32 {{d}}, {_BASE_REGISTER}"))
    written = {op.result for op in all_ops(nodes)}
    for reg in (reg for reg in state if reg in written or reg in all_reads(nodes)):
        low, *high = (word(emit, name) for name in state[reg])
        bits = join(emit, low, high[0]) if high else low
        emit.nodes.append(Op("mov", reg, (bits,)))
    emit.nodes += nodes
    for reg in (reg for reg in state if reg in written and not exits):
        for name, value in zip(state[reg], emit.words(reg), strict=True):
            emit.nodes.append(Op("mov", Reg(name, Type.U32, "kernel"), (value,)))
    if not exits:
        # Every lane must get to the end, together. Without a vote, ptxas would let some exit early.
        emit.nodes.append(_pin(emit.op("ptx", Type.U32, text="vote.sync.ballot.b32 {d}, 1, -1")))

    marker = _Marker(argument_offset)
    body = selector.render(marker.rewrite(emit.take()))
    return Rendered(
        "\n".join([".entry fragment()", "{", *selector.declarations(), *body, "ret;", "}"]),
        marker.ports,
    )


class _Marker:
    def __init__(self, argument_offset: int) -> None:
        self._argument_offset = argument_offset
        self.ports: dict[int, str] = {}
        self._emit = Builder("marker")

    def rewrite(self, nodes: Sequence[Node], *, is_rare: bool = False) -> list[Node]:
        rewritten: list[Node] = []
        for node in nodes:
            if isinstance(node, Rarely):
                rewritten.append(replace(node, body=tuple(self.rewrite(node.body, is_rare=True))))
            elif isinstance(node, Op):
                rewritten += self._op(node, is_rare)
        return rewritten

    def _op(self, op: Op, is_rare: bool) -> list[Node]:
        source = op.args[0] if op.args else None
        if op.name == "constant" and isinstance(source, Const):
            return [_input(op.result, self._port(hex(int(source.value))))]
        if op.name == "argument" and isinstance(source, Const) and op.result:
            return self._argument(op.result, self._argument_offset + int(source.value))
        if op.name == "active" and op.result:
            # What ptxas knows to be uniform it keeps in uniform registers, of which few are free.
            members = self._emit.binary("xor", self._emit.op("active", Type.U32), self._word("RZ"))
            return [*self._emit.take(), Op("mov", op.result, (members,))]
        if op.name == "mov" and isinstance(source, Reg) and source.home == "kernel":
            return [_input(op.result, self._port(source.name))]
        if op.result and op.result.home == "kernel":
            return [_pin(op.args[0], self._port(op.result.name))]
        if op.name in _CROSS_LANE:
            return [replace(op, args=(*op.args[:-1], wrap(-1, Type.U32)))]
        if op.name == "sync":
            return []
        if division.needs_expanding(op):
            return self.rewrite(division.expand(self._emit, op))
        if op.guard == TRUE or not (op.name.startswith("atomic") or op.name == "store"):
            return [op]
        return self._predicated(op, is_rare)

    def _argument(self, result: Reg, offset: int) -> list[Node]:
        low, *high = (
            self._word(f"c[0x0][{offset + at:#x}]") for at in range(0, result.type.bits // 8, 4)
        )
        value = join(self._emit, low, high[0]) if high else low
        return [*self._emit.take(), Op("mov", result, (value,))]

    def _word(self, name: str) -> Reg:
        port = self._port(name)
        self._emit.nodes.append(_input(reg := Reg(f"port{port}", Type.U32), port))
        return reg

    def _predicated(self, op: Op, is_rare: bool) -> list[Node]:
        """ptxas would branch around an operation and what only it needs. Lanes must not part."""
        emit, (address, *values) = self._emit, op.args
        if op.name != "store":
            # It would also merge the atomics of a warp whose address it knows to be shared.
            address = emit.offset(address, self._word("RZ"), 1)
        for value in (address, *values) if is_rare or op.name != "store" else ():
            emit.nodes += [_pin(each) for each in emit.words(value) if isinstance(each, Reg)]
        return [*emit.take(), replace(op, args=(address, *values))]

    def _port(self, name: str) -> int:
        self.ports[port := _FIRST_PORT + len(self.ports)] = name
        return port


def _input(result: Reg | None, port: int) -> Op:
    text = f"ld.volatile.shared.b32 {{d}}, [{{0}}+{port * MARKER_BYTES}]"
    return Op("ptx", result, (_BASE,), text=text)


def _pin(value: Value, port: int = PIN) -> Op:
    text = f"st.volatile.shared.b32 [{{1}}+{port * MARKER_BYTES}], {{0}}"
    return Op("store", None, (value, _BASE), text=text)
