"""The syntax tree of a PTX module. `start` and `end` are offsets into `Module.text`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

TYPE_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)},
    **{"b128": 16, "f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "tf32": 4, "f32": 4, "f64": 8},
    **{"f32x2": 8, "u16x2": 4, "s16x2": 4},
}


@dataclass(slots=True)
class Name:
    """A register, variable, label or function, as in `%r1`, `%tid.x`, `!%p1` or `table+8`.

    `key` tells apart names that nested scopes reuse. It is `text` outside those scopes.
    """

    text: str
    key: str
    start: int
    end: int
    negated: bool = False
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Immediate:
    """A number. A float spelled in hex (`0f3F800000`) also keeps its exact `bits` and `width`."""

    value: int | float
    bits: int | None = None
    width: int | None = None


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`. `rest` holds the further operands of texture and tensor addresses."""

    base: Name | None
    offset: int
    start: int
    end: int
    rest: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Group:
    """`{a, b}` (vector), `(a, b)` (list), `a|b` (pair), or `generic(a)` in an initializer."""

    kind: Literal["vector", "list", "pair", "generic"]
    items: tuple[Operand, ...]


Operand = Name | Immediate | Address | Group


def names_in(*operands: Operand) -> list[Name]:
    names = []
    for operand in operands:
        if isinstance(operand, Name):
            names.append(operand)
        elif isinstance(operand, Group):
            names += names_in(*operand.items)
        elif isinstance(operand, Address):
            names += names_in(*filter(None, [operand.base]), *operand.rest)
    return names


@dataclass(frozen=True, slots=True)
class Location:
    """A `.loc`: `file` indexes `Module.files`."""

    file: int
    line: int
    column: int
    inlined_at: Location | None = None
    #: The rest of its line.
    comment: str = ""


@dataclass(slots=True, eq=False)
class Instruction:
    """`@guard opcode.modifiers operands;` Modifiers have no dot: `("global", "v4", "f32")`."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Name | None
    location: Location | None
    line: int
    start: int
    end: int

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    def names(self) -> list[Name]:
        return names_in(self.guard, *self.operands) if self.guard else names_in(*self.operands)


@dataclass(slots=True, eq=False)
class Label:
    name: Name
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Directive:
    """Any other directive in a body, such as `.pragma` or `.branchtargets`."""

    name: str
    operands: tuple[Operand, ...]
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Variable:
    """A declaration in any state space. `.reg .b32 %r<4>` has the name `%r` and `count` 4.

    `shape` holds the array extents, with 0 for `[]`; `initializer` is flattened.
    """

    name: Name
    space: str
    type: str
    start: int
    end: int
    align: int | None = None
    vector: int = 1
    shape: tuple[int, ...] = ()
    count: int | None = None
    initializer: tuple[Operand, ...] = ()
    linkage: str | None = None
    is_pointer: bool = False

    @property
    def nbytes(self) -> int:
        elements = math.prod(self.shape) or len(self.initializer)
        return TYPE_BYTES[self.type] * self.vector * elements

    @property
    def alignment(self) -> int:
        return self.align or TYPE_BYTES[self.type] * self.vector


Statement = Instruction | Label | Directive | Variable


@dataclass(eq=False)
class Function:
    """A kernel or device function. Modules can be huge, so most of it is parsed on first use.

    `params_end` is where a further parameter would go: at the `)`, or after the name where
    there is no list. `body_start` is just past the `{`, and None for a declaration.
    """

    name: str
    is_entry: bool
    returns: list[Variable]
    directives: dict[str, tuple[int, ...]]
    start: int
    params_end: int
    body_start: int | None
    end: int
    parse_params: Callable[[], list[Variable]] = field(repr=False)
    parse_body: Callable[[], list[Statement]] = field(repr=False)

    @cached_property
    def params(self) -> list[Variable]:
        return self.parse_params()

    @cached_property
    def body(self) -> list[Statement]:
        """The statements in order, with nested scopes flattened."""
        return self.parse_body()

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.body if isinstance(statement, Instruction)]


@dataclass(eq=False)
class Module:
    """`functions` holds each definition, or the declaration where there is none."""

    text: str
    version: tuple[int, int] = (0, 0)
    target: str = ""
    header_end: int = 0
    files: dict[int, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    declarations: list[Function] = field(default_factory=list)
    sections: list[Directive] = field(default_factory=list)

    @property
    def kernels(self) -> list[str]:
        return [
            name
            for name, function in self.functions.items()
            if function.is_entry and function.body_start is not None
        ]
