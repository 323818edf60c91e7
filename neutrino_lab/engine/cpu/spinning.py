"""Let other threads run while some spin on a lock or a flag."""

import numpy as np

from neutrino_lab.engine.cpu.code import Poll
from neutrino_lab.engine.cpu.paths import Paths
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.engine.cpu.wave import Lanes, Wave

# After how many equal reads a lane gives way to other warps, and to the rest of its own.
_AWAITED_PATIENCE = 1, 4
# A read that no loop visibly waits on is rarely a spin, and giving way can cost convergence.
_OTHER_PATIENCE = 64, 1 << 14


class Spinners:
    """Puts spinning lanes to sleep until nothing else can run.

    At first their whole warps sleep, which keeps those converged. If that does not help, the
    writer may be in the same warp, so that only the spinning lanes sleep.
    """

    def __init__(self, wave: Wave, runnable: Paths) -> None:
        self._wave, self._runnable = wave, runnable
        self._asleep = Paths()
        self._history: dict[int, tuple[Array, Array]] = {}

    def observe(self, step_index: int, poll: Poll, lanes: Lanes) -> None:
        """Note what `lanes`, which are runnable again, have just read."""
        if step_index not in self._history:
            size = self._wave.size
            self._history[step_index] = np.zeros(size, np.uint64), np.zeros(size, np.int64)
        previous, counts = self._history[step_index]
        observed = poll.observed(lanes)
        repeats = (counts[lanes.index] + 1) * (previous[lanes.index] == observed)
        previous[lanes.index], counts[lanes.index] = observed, repeats
        for_other_warps, for_own_warp = _AWAITED_PATIENCE if poll.is_awaited else _OTHER_PATIENCE
        gives_way = (repeats > 0) & (repeats % for_other_warps == 0)
        if not gives_way.any():
            return
        is_stuck = gives_way & (repeats >= for_own_warp)
        warps = lanes.where(gives_way & ~is_stuck).in_warp
        sleeps = self._wave.everyone.from_warps(warps) | lanes.scatter(is_stuck)
        for position in list(self._runnable):
            group = self._runnable.pop(position)
            self._asleep.add(position, group.where(sleeps[group.index]))
            self._runnable.add(position, group.where(~sleeps[group.index]))

    def wake(self) -> None:
        while self._asleep:
            self._runnable.add(*self._asleep.popitem())
