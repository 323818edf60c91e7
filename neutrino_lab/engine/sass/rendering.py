"""Write a fragment as a PTX kernel of its own, with markers where values pass in and out.

A marker is an access to shared memory, which later becomes a move. Its address differs from lane to
lane, so that ptxas does not take the value to be the same in all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from neutrino_lab.engine.ptx.selection import ARGUMENT, Selector, shape_templates
from neutrino_lab.engine.sass import division
from neutrino_lab.engine.sass.reading import join
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Const, Node, Op, Rarely, Reg, Value, wrap
from neutrino_lab.probes.schema import Type

MARKER_BYTES = 64
#: A marker's port says what it stands for. `PIN` only keeps a value from being computed later.
#: The ports from `FIRST_STATE` are the words of the probe's state.
PIN, INSTRUCTION_PORT, FIRST_STATE, FIRST_OTHER = 1, 2, 64, 255
#: Where in a fragment the probed instruction itself can run.
INSTRUCTION = Op("wait", None, text="instruction")
_BASE = Reg("markers", Type.U32, "kernel")
_PREAMBLE = f".reg .b32 {_BASE.name}; mov.u32 {_BASE.name}, %lanemask_eq;"
_BALLAST_START, _BALLAST_END = "// start", "// end"
#: These work on whichever lanes are running. With a mask, ptxas would add waits for absent ones.
_CROSS_LANE = ("ballot", "all", "any", "shuffle", "agree", "agree_pair")


@dataclass(frozen=True)
class Style:
    """What all the fragments of a kernel share.

    `state` numbers the words of each state register. `copies` share those of another.
    `is_frugal` spares uniform registers.
    """

    state: Mapping[Reg, Sequence[int]]
    copies: Mapping[Reg, Reg]
    argument_bytes: int
    has_flat_blocks: bool
    has_flat_grid: bool
    is_frugal: bool


@dataclass(frozen=True)
class Rendered:
    """`ports` names what each marker from `FIRST_OTHER` on reads: a register or a number."""

    ptx: str
    ports: dict[int, str]


def render(nodes: Sequence[Node], style: Style) -> Rendered:
    shapes = shape_templates(
        has_flat_blocks=style.has_flat_blocks, has_flat_grid=style.has_flat_grid
    )
    marker, selector = _Marker(style), Selector(shapes)
    body = marker.rewrite(nodes)
    # Every lane must get to the end, together. Without a vote, ptxas would let some exit early.
    voted = Reg("voted", Type.U32)
    body += [Op("ptx", voted, text="vote.sync.ballot.b32 {d}, 1, -1"), _pin(voted)]
    lines = [_PREAMBLE, _BALLAST_START, *selector.render(body), _BALLAST_END]
    header = f".entry fragment(.param .align 8 .b8 {ARGUMENT}[{style.argument_bytes}])"
    return Rendered(
        "\n".join([header, "{", *selector.declarations(), *lines, "ret;", "}"]), marker.ports
    )


def with_ballast(ptx: str, count: int) -> str:
    """Hold values that nothing needs. ptxas then has to do with fewer registers than it would."""
    names = [f"ballast{number}" for number in range(count)]
    address = f"[{_BASE.name}+{PIN * MARKER_BYTES}]"
    loads = (f".reg .b32 {name}; ld.volatile.shared.b32 {name}, {address};" for name in names)
    stores = (f"st.volatile.shared.b32 {address}, {name};" for name in names)
    return ptx.replace(_BALLAST_START, "\n".join(loads)).replace(_BALLAST_END, "\n".join(stores))


class _Marker:
    def __init__(self, style: Style) -> None:
        self._style = style
        self.ports: dict[int, str] = {}
        self._emit = Builder("marker")
        self._constants: dict[Value, Op] = {}
        #: For all ptxas knows, it differs from lane to lane. It is not held across a branch.
        self._zero: Value | None = None

    def rewrite(self, nodes: Sequence[Node], *, is_rare: bool = False) -> list[Node]:
        """Little is held across a branch: state and constants are read anew where they are used."""
        rewritten: list[Node] = []
        held: set[Value] = set()
        changed: dict[Reg, None] = {}
        for node in nodes:
            read = (node.guard, *(() if isinstance(node, Rarely) else node.args))
            if isinstance(node, Op) and node.name == "constant" and node.result:
                self._constants[node.result] = node
                continue
            for reg in dict.fromkeys(read):
                if reg in self._constants and reg not in held:
                    rewritten += self._op(self._constants[reg], is_rare)
                    held.add(reg)
                if isinstance(reg, Reg) and reg in self._style.state and reg not in held:
                    holder = self._style.copies.get(reg)
                    rewritten += (
                        [Op("mov", reg, (holder,))]
                        if holder and holder in held
                        else self._read_state(reg)
                    )
                    held.add(reg)
            if isinstance(node, Rarely):
                rewritten += [pin for reg in changed for pin in self._write_state(reg)]
                is_disguised = is_rare or self._style.is_frugal
                guard = self._agreed(node.guard) if is_disguised else node.guard
                rewritten += self._emit.take()
                self._zero = None
                body, self._zero = self.rewrite(node.body, is_rare=True), None
                again = self._agreed(node.again)
                rewritten.append(Rarely(guard, (*body, *self._emit.take()), again))
                held, changed = set(), {}
            elif isinstance(node, Op):
                rewritten += self._op(node, is_rare)
                if node.result and node.result in self._style.state:
                    held.add(node.result)
                    changed |= {} if node.result in self._style.copies else {node.result: None}
        return rewritten + [pin for reg in changed for pin in self._write_state(reg)]

    def _read_state(self, reg: Reg) -> list[Node]:
        low, *high = (self._input(FIRST_STATE + word) for word in self._style.state[reg])
        value = join(self._emit, low, high[0]) if high else low
        return [*self._emit.take(), Op("mov", reg, (value,))]

    def _write_state(self, reg: Reg) -> list[Node]:
        pairs = zip(self._style.state[reg], self._emit.words(reg), strict=True)
        pins = [_pin(value, FIRST_STATE + word) for word, value in pairs]
        return [*self._emit.take(), *pins]

    def _op(self, op: Op, is_rare: bool) -> list[Node]:
        emit, style, source = self._emit, self._style, op.args[0] if op.args else None
        if op is INSTRUCTION:
            return [_pin(u32(0), INSTRUCTION_PORT)]
        if op.name == "constant" and isinstance(source, Const):
            return self._copy(op, self._word(hex(int(source.value))))
        if op.name == "mov" and isinstance(source, Reg) and source.home == "kernel":
            return self._copy(op, self._word(source.name))
        if style.is_frugal and op.name == "argument":
            # What ptxas knows to be uniform it keeps in uniform registers.
            start = emit.op("ptx", Type.U64, text=f"mov.u64 {{d}}, {ARGUMENT}")
            address = emit.offset(start, self._word("RZ"), 1)
            assert op.result
            text = f"ld.param.{op.result.type} {{d}}, [{{1}}+{{0}}]"
            return [*emit.take(), replace(op, args=(*op.args, address), text=text)]
        if op.name in _CROSS_LANE:
            op = replace(op, args=(*op.args[:-1], wrap(-1, Type.U32)))
        if op.name in (*_CROSS_LANE, "active"):
            return self._disguised(op) if is_rare or style.is_frugal else [op]
        if op.name == "sync":
            return []
        if division.needs_expanding(op):
            return self.rewrite(division.expand(emit, op))
        if op.guard == TRUE or not (op.name.startswith("atomic") or op.name == "store"):
            return [op]
        return self._predicated(op, is_rare)

    def _disguised(self, op: Op) -> list[Node]:
        """ptxas would keep what follows from a vote in uniform registers, of which few are free."""
        emit, result = self._emit, op.result
        assert result
        value, self._zero = emit.op(op.name, result.type, *op.args), self._zero or self._word("RZ")
        return self._copy(op, emit.binary("xor", value, emit.cast(self._zero, result.type)))

    def _agreed(self, condition: Value) -> Value:
        """ptxas must see that the lanes take a branch together."""
        if isinstance(condition, Const):
            return condition
        return self._emit.op("any", Type.PRED, condition, wrap(-1, Type.U32))

    def _copy(self, op: Op, value: Value) -> list[Node]:
        return [*self._emit.take(), Op("mov", op.result, (value,))]

    def _word(self, name: str) -> Reg:
        self.ports[port := FIRST_OTHER + len(self.ports)] = name
        return self._input(port)

    def _input(self, port: int) -> Reg:
        text = f"ld.volatile.shared.b32 {{d}}, [{{0}}+{port * MARKER_BYTES}]"
        return self._emit.op("ptx", Type.U32, _BASE, text=text)

    def _predicated(self, op: Op, is_rare: bool) -> list[Node]:
        """ptxas would branch around an operation and what only it needs. Lanes must not part."""
        emit, (address, *values) = self._emit, op.args
        if op.name != "store":
            # It would also merge the atomics of a warp whose address it knows to be shared.
            address = emit.offset(address, self._word("RZ"), 1)
        for value in (address, *values) if is_rare or op.name != "store" else ():
            emit.nodes += [_pin(each) for each in emit.words(value) if isinstance(each, Reg)]
        return [*emit.take(), replace(op, args=(address, *values))]


def _pin(value: Value, port: int = PIN) -> Op:
    text = f"st.volatile.shared.b32 [{{1}}+{port * MARKER_BYTES}], {{0}}"
    return Op("store", None, (value, _BASE), text=text)
