"""What a route tells the passes about where a fragment goes. The defaults are always right."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.ir import TRUE, Hook, Node, Reg, Value


@dataclass(frozen=True)
class Place:
    #: Every lane of the warp comes here, and may wait here for the others.
    converged: bool = False
    #: A thread may come here more than once.
    repeats: bool = True
    #: Often only some lanes take part. This only sizes the slabs.
    is_partial: bool = False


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


@dataclass(frozen=True, eq=False)
class Forecast:
    """What a 64-bit value is like. `samples` has a row of lanes for each of some made-up launches.

    Unlike those, `kin` is certain: values that share one differ by the same amount in every lane.
    """

    samples: NDArray[np.int64]
    kin: Hashable = None

    @cached_property
    def rows(self) -> tuple[int, int] | None:
        """If lanes lie in evenly spaced rows: a row's lanes, and the fixed stride between them."""
        offsets, lanes = self.samples - self.samples[:, :1], np.arange(self.samples.shape[1])
        for width in (len(lanes) >> shift for shift in range(len(lanes).bit_length())):
            stride, pitch = int(offsets[0, 1]) * (width > 1), offsets[:, [width % len(lanes)]]
            is_short = max(abs(stride), int(abs(pitch).max())) < 1 << 31
            if is_short and (offsets == lanes % width * stride + lanes // width * pitch).all():
                return width, stride
        return None

    @property
    def is_linear(self) -> bool:
        """Whether each bit of the lane number adds a stride of its own."""
        lanes = np.arange(1, self.samples.shape[1])
        offsets = self.samples - self.samples[:, :1]
        parts = offsets[:, lanes & lanes - 1] + offsets[:, lanes & -lanes]
        return bool((offsets[:, 1:] == parts).all())


@dataclass(frozen=True)
class Visit:
    """Hooks that run together at one site, with their inputs bound.

    `uniform` holds the bound values, `guard` among them, that are the same in every lane. `setup`
    is the route's own code that computes them, and `sums` has those that are another value plus a
    constant. `forecasts` are for those others. `clock` is a reading just taken, which can stand
    for the hooks' first.
    """

    hooks: tuple[Hook, ...]
    place: Place = field(default_factory=Place)
    inputs: Mapping[Reg, Value] = field(default_factory=dict)
    guard: Value = TRUE
    uniform: frozenset[Value] = frozenset()
    shape: Shape | None = None
    setup: tuple[Node, ...] = ()
    sums: Mapping[Value, tuple[Value, int]] = field(default_factory=dict)
    forecasts: Mapping[Value, Forecast] = field(default_factory=dict)
    clock: Value | None = None
