"""Decoded PTX: a list of steps, each a plain action or something that the interpreter handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from neutrino_lab.engine.cpu.values import Array, DType
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.ptx_syntax import Function, Instruction, Module, Variable

Reader = Callable[[Lanes], Array]
Writer = Callable[[Lanes, Array], None]
Action = Callable[[Lanes], None]

MAX_CALL_DEPTH = 256


@dataclass(eq=False)
class Routine:
    """A function. `registers` has the dtype of each slot, and `variables` live in local memory.

    Arguments and results are passed as a row of bytes for each lane.
    """

    function: Function
    entry: int = 0
    registers: list[DType] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    parameters: list[Writer] = field(default_factory=list)
    results: list[Reader] = field(default_factory=list)
    callees: list[Routine] = field(default_factory=list)


class Control:
    """A step after which the lanes may part, wait or end."""


@dataclass
class Jump(Control):
    targets: Sequence[int]
    selector: Reader | None = None


@dataclass
class Call(Control):
    """`target` is the callee's address."""

    target: Reader
    arguments: Sequence[Reader]
    results: Sequence[Writer]


class Return(Control):
    pass


class Exit(Control):
    pass


@dataclass
class Collective(Control):
    """A step that lanes take together, once `is_ready` holds for them.

    Both functions get the lanes and the values of `sources`. Lanes at different steps meet if
    those have the same `kind`.
    """

    kind: str
    is_ready: Callable[..., Array]
    compute: Callable[..., Sequence[Array]]
    sources: Sequence[Reader]
    results: Sequence[Writer] = ()


@dataclass
class Poll(Control):
    """A read that a thread may repeat until another one writes.

    `observed` digests the address and the value. `is_awaited` says that a loop's exit tests it.
    """

    action: Action
    observed: Reader
    is_awaited: bool


Operation = Action | Control


@dataclass(slots=True)
class Step:
    """`instruction` is None for the jumps that only link blocks, which take no time."""

    operation: Operation
    routine: Routine
    instruction: Instruction | None = None
    guard: Reader | None = None


@dataclass
class Code:
    """A kernel and all that it can call. `routines` is keyed by address.

    Lanes do not take a step that is a key of `awaited` while others are at one of its values.
    """

    module: Module
    kernel: Routine
    steps: list[Step] = field(default_factory=list)
    routines: dict[int, Routine] = field(default_factory=dict)
    awaited: dict[int, set[int]] = field(default_factory=dict)
    shared: list[Variable] = field(default_factory=list)
