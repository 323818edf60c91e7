"""The state of a batch of blocks that run together, and sets of their lanes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neutrino_lab.engine.cpu.memory import AddressSpace, Buffer
from neutrino_lab.engine.cpu.schedule import WARP_SIZE, Shape, coordinates
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.ptx_syntax import Variable

if TYPE_CHECKING:
    from neutrino_lab.engine.cpu.code import Routine

BARRIER_COUNT = 16


class PendingWrite(NamedTuple):
    lanes: Lanes
    value: Array


@dataclass
class Frame:
    """The registers and local variables of a function, for all lanes at one call depth.

    `pending` has the latest write to some slots, which their `registers` do not hold yet.
    """

    registers: list[Array]
    buffers: dict[Variable, Buffer]
    pending: dict[int, PendingWrite] = field(default_factory=dict)


class Wave:
    """Lanes are numbered through the blocks, each of which is padded to whole warps.

    One Wave serves batch after batch, as fresh memory for each would cost more than short kernels.
    """

    frame: Frame

    def __init__(
        self,
        shape: Shape,
        block_count: int,
        memory: AddressSpace,
        buffers: Mapping[Variable, Buffer],
    ) -> None:
        self.shape, self.block_count = shape, block_count
        self.memory, self.buffers = memory, buffers
        self.size = block_count * shape.lanes_per_block
        self.everyone = Lanes(self, slice(0, self.size))
        self.thread_in_block = np.arange(self.size) % shape.lanes_per_block
        self.threads = self.everyone.where(self.thread_in_block < shape.threads_per_block)
        self.thread_ids: dict[int, Array] = {}
        self._frames: dict[tuple[Routine, int], Frame] = {}

    def start(self, first_block: int, start_times: Array) -> None:
        self.block_ids = first_block + np.arange(self.block_count)
        self.clocks = start_times.repeat(self.shape.warps_per_block)
        # The steps that the running lanes have taken and that `clocks` does not include yet.
        self.recent_steps = 0
        self.live_masks = self.threads.masks.copy()
        self.live_count = self.threads.count
        self.barrier_arrivals = np.zeros((BARRIER_COUNT, self.block_count), np.int64)
        self.barrier_clocks = np.zeros_like(self.barrier_arrivals)
        self._drop_pending()

    def close(self) -> None:
        """Break the cycle through `Lanes.wave`, which would keep large arrays alive."""
        del self.everyone, self.threads
        self._drop_pending()

    def enter(self, routine: Routine, depth: int) -> None:
        """Make operands refer to the registers and variables of `routine`."""
        if (routine, depth) not in self._frames:
            buffers = {
                variable: self.memory.allocate(
                    f"local variable '{variable.name.text}'",
                    "local",
                    variable.nbytes,
                    variable.alignment,
                    self.size,
                )
                for variable in routine.variables
            }
            # A uniform value is only ever replaced, so registers can share one.
            zeros = {dtype: np.zeros(1, dtype) for dtype in set(routine.registers)}
            registers = [zeros[dtype] for dtype in routine.registers]
            self._frames[routine, depth] = Frame(registers, buffers)
        self.frame = self._frames[routine, depth]

    def retire(self, lanes: Lanes) -> None:
        self.live_masks &= ~lanes.masks
        self.live_count -= lanes.count

    def by_block(self, per_warp: Array) -> Array:
        return per_warp.reshape(self.block_count, -1)

    def name_thread(self, lane: int) -> str:
        block = int(self.block_ids[lane // self.shape.lanes_per_block])
        thread = coordinates(int(self.thread_in_block[lane]), self.shape.block)
        return f"thread {thread} of block {coordinates(block, self.shape.grid)}"

    def _drop_pending(self) -> None:
        for frame in self._frames.values():
            frame.pending.clear()


class Lanes:
    """Some lanes of a wave, in ascending order. A run without gaps is indexed by a slice."""

    def __init__(self, wave: Wave, index: slice | Array) -> None:
        if not isinstance(index, slice) and index.size and index[-1] - index[0] < index.size:
            index = slice(int(index[0]), int(index[-1]) + 1)
        self.wave, self.index = wave, index
        self.count: int = index.stop - index.start if isinstance(index, slice) else index.size
        self.is_everyone = self.count == wave.size

    @cached_property
    def ids(self) -> Array:
        index = self.index
        return np.arange(index.start, index.stop) if isinstance(index, slice) else index

    @cached_property
    def warps(self) -> Array:
        return self.ids // WARP_SIZE

    @cached_property
    def warp_starts(self) -> Array:
        return self.warps * WARP_SIZE

    @cached_property
    def blocks(self) -> Array:
        return self.ids // self.wave.shape.lanes_per_block

    @cached_property
    def lane_ids(self) -> Array:
        return self.ids.astype(np.uint32) & (WARP_SIZE - 1)

    @cached_property
    def masks(self) -> Array:
        """For each warp of the wave, a bit for each of these lanes."""
        return self.ballot(np.ones(1, np.bool_))

    @cached_property
    def in_warp(self) -> Array:
        """For each warp of the wave, whether it has any of these lanes."""
        return np.not_equal(self.masks, 0)

    def ballot(self, predicate: Array) -> Array:
        """For each warp of the wave, a bit for each of these lanes where `predicate` holds."""
        return np.packbits(self.scatter(predicate), bitorder="little").view(np.uint32)

    def from_warps(self, per_warp: Array) -> Array:
        """Give each lane its warp's value."""
        return per_warp.repeat(WARP_SIZE) if self.is_everyone else per_warp.take(self.warps)

    def spread(self, value: Array) -> Array:
        """Give a uniform value an element for each lane."""
        return value if value.size == self.count else value.repeat(self.count)

    def scatter(self, value: Array) -> Array:
        """Give a value an element for each lane of the wave, with zero in the other lanes."""
        if self.is_everyone:
            return self.spread(value)
        whole = np.zeros(self.wave.size, value.dtype)
        whole[self.index] = value
        return whole

    def where(self, condition: Array) -> Lanes:
        count = np.count_nonzero(condition)
        if count == condition.size:
            return self
        if count == 0:
            return Lanes(self.wave, slice(0, 0))
        chosen = condition.nonzero()[0]
        index = self.index
        return Lanes(self.wave, chosen + index.start if isinstance(index, slice) else index[chosen])

    def group_by(self, keys: Array) -> list[tuple[int, Lanes]]:
        return [(key, self.where(keys == key)) for key in np.unique(keys).tolist()]

    def union(self, others: Sequence[Lanes]) -> Lanes:
        """Join with lanes that are disjoint from these and from each other."""
        wave, groups = self.wave, [self, *others]
        if sum(group.count for group in groups) == wave.threads.count:
            return wave.threads
        # A stable sort merges sorted runs in linear time.
        return Lanes(wave, np.sort(np.concatenate([group.ids for group in groups]), kind="stable"))
