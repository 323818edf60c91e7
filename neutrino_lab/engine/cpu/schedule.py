"""Where and when blocks run on the simulated GPU."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from neutrino_lab.errors import KernelError

WARP_SIZE = 32
SM_COUNT = 16
WARPS_PER_SM = 64
BLOCKS_PER_SM = 32

SCHEDULE = (
    f"Block i runs on SM i mod {SM_COUNT}; each SM has a slot for every block that fits in "
    f"{WARPS_PER_SM} warps ({BLOCKS_PER_SM} at most), blocks take the slots in turn, and a block "
    "starts when the one before it in its slot has ended."
)

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024

Dim3 = tuple[int, int, int]


def coordinates(linear: Any, extent: Dim3) -> tuple[Any, Any, Any]:
    """The x, y and z of a linear index, or of an array of them."""
    return linear % extent[0], linear // extent[0] % extent[1], linear // (extent[0] * extent[1])


@dataclass(frozen=True)
class Shape:
    """The shape of a launch."""

    grid: Dim3
    block: Dim3
    shared_bytes: int

    @classmethod
    def checked(cls, grid: object, block: object, shared_bytes: object = 0) -> "Shape":
        """A shape that every GPU allows. Extents that are left out are 1."""
        if not isinstance(shared_bytes, numbers.Integral) or int(shared_bytes) < 0:
            raise KernelError(f"shared_bytes must be a count of bytes, but is {shared_bytes!r}.")
        extents = _extent("grid", grid, _MAX_GRID), _extent("block", block, _MAX_BLOCK)
        shape = cls(*extents, int(shared_bytes))
        if shape.threads_per_block > _MAX_THREADS:
            raise KernelError(
                f"The block {shape.block} has {shape.threads_per_block} threads. "
                f"Use at most {_MAX_THREADS}."
            )
        return shape

    @property
    def block_count(self) -> int:
        return math.prod(self.grid)

    @property
    def threads_per_block(self) -> int:
        return math.prod(self.block)

    @property
    def warps_per_block(self) -> int:
        return -(-self.threads_per_block // WARP_SIZE)

    @property
    def lanes_per_block(self) -> int:
        return self.warps_per_block * WARP_SIZE

    @property
    def slot_count(self) -> int:
        """How many blocks the whole GPU holds at once."""
        return SM_COUNT * min(WARPS_PER_SM // self.warps_per_block, BLOCKS_PER_SM)


def _extent(name: str, extent: Any, limits: Dim3) -> Dim3:
    sizes = tuple(extent) if isinstance(extent, tuple | list) else (extent,)
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, numbers.Integral) and 1 <= int(size) <= limit
        for size, limit in zip(sizes, limits, strict=False)
    ):
        raise KernelError(
            f"The {name} must be one to three integers from 1 up to {limits}, but is {extent!r}."
        )
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z
