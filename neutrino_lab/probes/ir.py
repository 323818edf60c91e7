"""The vendor-neutral IR of probes: straight-line, typed and predicated, in the manner of eBPF.

A temporary is written once. Only *state* registers, which live as long as the thread, are written
again. docs/architecture.md lists the operations.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from neutrino_lab.probes.focus import Focus
from neutrino_lab.probes.schema import Level, MapSchema, Type


# Values are tuples, because passes spend much of their time hashing and comparing them.
class Reg(NamedTuple):
    """`home` says whose it is: an input stands for a value that each site binds."""

    name: str
    type: Type
    home: Literal["temporary", "state", "input", "kernel"] = "temporary"

    def __str__(self) -> str:
        return f"nl.{self.name}" if self.home == "input" else self.name


class Const(NamedTuple):
    value: int | float
    type: Type

    def __str__(self) -> str:
        return str(self.value)


Value = Reg | Const
TRUE, FALSE = Const(1, Type.PRED), Const(0, Type.PRED)

ADDRESS = Reg("addr", Type.U64, "input")
BYTES = Reg("bytes", Type.U32, "input")
SITE = Reg("site", Type.U32, "input")
KIND = Reg("kind", Type.U32, "input")
#: The bytes of an access lie in `ROWS` equal rows, `PITCH` bytes apart. Only a TMA copy has more
#: than one, and it has 0 where its shape is unknown.
ROWS = Reg("rows", Type.U32, "input")
PITCH = Reg("pitch", Type.U64, "input")
#: The bits of the instruction's result and of its other operands, extended with zeros.
OUT = Reg("out", Type.U64, "input")
OPERANDS = tuple(Reg(f"in{number}", Type.U64, "input") for number in (1, 2, 3, 4))
PREDICATE = Reg("predicate", Type.PRED, "input")
FLOPS = Reg("flops", Type.U32, "input")
INSTRUCTIONS = Reg("instructions", Type.U32, "input")
REGION = Reg("region", Type.U32, "input")

#: Operations that act on memory or on the warp even when nothing reads their result.
EFFECTS = frozenset({"store", "atomic_add", "atomic_max", "atomic_cas", "sync", "wait"})


@dataclass(frozen=True, slots=True)
class Op:
    """The operation `ptx` is opaque. Its `text` has {d} for the result and {0}... for `args`."""

    name: str
    result: Reg | None
    args: tuple[Value, ...] = ()
    guard: Value = TRUE
    text: str = ""

    @property
    def has_effect(self) -> bool:
        return self.name in EFFECTS or (self.result is not None and self.result.home == "state")

    def __str__(self) -> str:
        target = f"{self.result}: {self.result.type} = " if self.result else ""
        name = f"{self.name}({self.text})" if self.text else self.name
        return f"{target}{name} {', '.join(map(str, self.args))}".rstrip() + _when(self.guard)


@dataclass(frozen=True)
class Save:
    """Append a record. `args` match the map's fields in number and type."""

    map: str
    args: tuple[Value, ...]
    guard: Value = TRUE

    def __str__(self) -> str:
        return f"save {self.map}({', '.join(map(str, self.args))}){_when(self.guard)}"


@dataclass(frozen=True)
class Rarely:
    """Code to branch around. The lanes that run together agree on `guard`.

    Only passes make this, and no temporary of `body` is used after it. The body runs once more
    whenever it leaves `again` true.
    """

    guard: Value
    body: tuple[Node, ...]
    again: Value = FALSE

    def __str__(self) -> str:
        return "\n    ".join([f"rarely{_when(self.guard)}:", *map(str, self.body)])


Node = Op | Save | Rarely


@dataclass(frozen=True)
class Hook:
    """One `@probe` function: code that runs before or after each of its tracepoints.

    If it is `predicated`, it runs only in the lanes where the instruction's predicate holds.
    """

    name: str
    positions: tuple[str, ...]
    level: Level
    before: bool
    body: tuple[Op | Save, ...]
    predicated: bool = True

    def __hash__(self) -> int:
        """Without its body, which is slow to hash."""
        return hash((self.name, self.positions, self.before))

    @cached_property
    def inputs(self) -> frozenset[Reg]:
        return frozenset(reg for reg in all_reads(self.body) if reg.home == "input")

    def __str__(self) -> str:
        when = "before" if self.before else "after"
        head = f"{self.level} probe {self.name}, {when} {':'.join(self.positions)}:"
        return "\n    ".join([head, *map(str, self.body)])


@dataclass(frozen=True)
class Probe:
    """A compiled probe program. `print` shows its IR.

    `sources` holds the text of each program that it was made from, by name. `callbacks` are the
    paths of the analysis scripts that they name.
    """

    sources: dict[str, str] = field(hash=False)
    maps: tuple[MapSchema, ...]
    registers: tuple[tuple[Reg, Const], ...]
    hooks: tuple[Hook, ...]
    callbacks: tuple[str, ...] = ()
    focus: Focus = field(default_factory=Focus)

    @property
    def name(self) -> str:
        return "+".join(self.sources)

    def __repr__(self) -> str:
        return f"<Probe {self.name}, with maps {', '.join(schema.name for schema in self.maps)}>"

    def __str__(self) -> str:
        lines = [f"register {reg}: {reg.type} = {initial}" for reg, initial in self.registers]
        for schema in self.maps:
            lines.append(
                f"{schema.level} {schema.type} {schema.name}, cap {schema.cap or 'dynamic'}:"
            )
            for each in schema.fields:
                notes = ["per lane"] * each.per_lane + [each.unit] * bool(each.unit)
                notes += [each.role] * (each.role != "value")
                lines.append(f"    {each.name}: {', '.join([each.type, *notes])}")
        return "\n".join([*lines, *map(str, self.hooks)])


def reads(node: Node) -> list[Reg]:
    if isinstance(node, Rarely):
        own = [value for value in (node.guard, node.again) if isinstance(value, Reg)]
        return own + [reg for inner in node.body for reg in reads(inner)]
    return [value for value in (node.guard, *node.args) if isinstance(value, Reg)]


def all_ops(nodes: Iterable[Node]) -> Iterator[Op]:
    for node in nodes:
        if isinstance(node, Rarely):
            yield from all_ops(node.body)
        elif isinstance(node, Op):
            yield node


def all_reads(nodes: Iterable[Node]) -> set[Reg]:
    return {reg for node in nodes for reg in reads(node)}


def wrap(value: int | float, to: Type) -> Const:
    """The constant that a register of type `to` holds after it is given `value`."""
    if to.is_float:
        return Const(float(value), to)
    bias = 1 << (to.bits - 1) if to.is_signed else 0
    return Const((int(value) + bias) % (1 << to.bits) - bias, to)


def _when(guard: Value) -> str:
    return "" if guard == TRUE else f" if {guard}"
