"""The read-only registers that tell a thread where and when it runs."""

from collections.abc import Callable

import numpy as np

from neutrino_lab.engine.cpu.code import Reader
from neutrino_lab.engine.cpu.schedule import SM_COUNT, WARPS_PER_SM, Shape, coordinates
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.engine.cpu.wave import Lanes, Wave


def _per_launch(number: Callable[[Shape], int]) -> Reader:
    return lambda lanes: np.array([number(lanes.wave.shape)], np.uint32)


def _per_warp(numbers: Callable[[Wave], Array]) -> Reader:
    return lambda lanes: lanes.from_warps(numbers(lanes.wave).astype(np.uint32))


def _per_block(numbers: Callable[[Wave], Array]) -> Reader:
    return _per_warp(lambda wave: numbers(wave).repeat(wave.shape.warps_per_block))


def _along(axis: int, letter: str) -> dict[str, Reader]:
    def thread_id(lanes: Lanes) -> Array:
        wave = lanes.wave
        if wave.shape.block[axis] == 1:
            return np.zeros(1, np.uint32)
        if axis not in wave.thread_ids:
            ids = coordinates(wave.thread_in_block, wave.shape.block)[axis]
            wave.thread_ids[axis] = ids.astype(np.uint32)
        return wave.thread_ids[axis][lanes.index]

    block_id = _per_block(lambda wave: coordinates(wave.block_ids, wave.shape.grid)[axis])
    return {
        f"%tid.{letter}": thread_id,
        f"%ctaid.{letter}": block_id,
        f"%ntid.{letter}": _per_launch(lambda shape: shape.block[axis]),
        f"%nctaid.{letter}": _per_launch(lambda shape: shape.grid[axis]),
    }


def _warp_slot(wave: Wave) -> Array:
    """As on a GPU, %warpid numbers the warps of an SM and not those of a block."""
    warps = wave.shape.warps_per_block
    slots = wave.block_ids % wave.shape.slot_count // SM_COUNT
    return np.add.outer(slots * warps, np.arange(warps)).reshape(-1)


def _clock(lanes: Lanes) -> Array:
    return lanes.from_warps(lanes.wave.clocks + lanes.wave.recent_steps)


SPECIAL_REGISTERS: dict[str, Reader] = {
    **_along(0, "x"),
    **_along(1, "y"),
    **_along(2, "z"),
    "%laneid": lambda lanes: lanes.lane_ids.view(),
    "%lanemask_eq": lambda lanes: 1 << lanes.lane_ids,
    "%lanemask_lt": lambda lanes: (1 << lanes.lane_ids) - 1,
    "%lanemask_le": lambda lanes: (2 << lanes.lane_ids) - 1,
    "%lanemask_gt": lambda lanes: -(2 << lanes.lane_ids),
    "%lanemask_ge": lambda lanes: -(1 << lanes.lane_ids),
    "%warpid": _per_warp(_warp_slot),
    "%nwarpid": _per_launch(lambda shape: WARPS_PER_SM),
    "%smid": _per_block(lambda wave: wave.block_ids % SM_COUNT),
    "%nsmid": _per_launch(lambda shape: SM_COUNT),
    "%dynamic_smem_size": _per_launch(lambda shape: shape.shared_bytes),
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), _clock),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), lambda lanes: _clock(lanes) >> 32),
}
