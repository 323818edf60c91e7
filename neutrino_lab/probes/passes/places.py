"""What a route tells the passes about where a fragment goes. The defaults are always right."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from neutrino_lab.probes.ir import TRUE, Hook, Node, Reg, Value


@dataclass(frozen=True)
class Place:
    #: Every lane of the warp comes here, and may wait here for the others.
    converged: bool = False
    #: A thread may come here more than once.
    repeats: bool = True


@dataclass(frozen=True)
class Fragment:
    """`at_site` neither branches nor touches memory.

    `recording` does, and may go at any later point of the basic block, keeping its order.
    """

    at_site: list[Node]
    recording: list[Node]


@dataclass(frozen=True)
class Shape:
    """An address as `offset + base + scale * index`, where `base` was noted earlier.

    From lane to lane, `index` differs just as the value last noted under `pattern` does.
    """

    pattern: Hashable
    index: Value
    offset: int = 0
    scale: int = 1
    base: Hashable | None = None


@dataclass(frozen=True)
class Visit:
    """Hooks that run together at one site, with their inputs bound.

    `uniform` holds the bound values, `guard` among them, that are the same in every lane. `setup`
    is the route's own code that computes them, and `sums` has those that are another value plus a
    constant. `clock` is a reading just taken, which can stand for the hooks' first.
    """

    hooks: tuple[Hook, ...]
    place: Place = field(default_factory=Place)
    inputs: Mapping[Reg, Value] = field(default_factory=dict)
    guard: Value = TRUE
    uniform: frozenset[Value] = frozenset()
    shape: Shape | None = None
    setup: tuple[Node, ...] = ()
    sums: Mapping[Value, tuple[Value, int]] = field(default_factory=dict)
    clock: Value | None = None
