"""Where and when blocks run on the simulated GPU."""

import math
from dataclasses import dataclass
from typing import Any

WARP_SIZE = 32
SM_COUNT = 16
WARPS_PER_SM = 64
BLOCKS_PER_SM = 32

SCHEDULE = (
    f"Block i runs on SM i mod {SM_COUNT}; each SM has a slot for every block that fits in "
    f"{WARPS_PER_SM} warps ({BLOCKS_PER_SM} at most), blocks take the slots in turn, and a block "
    "starts when the one before it in its slot has ended."
)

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
