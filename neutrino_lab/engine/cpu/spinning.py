"""Let other threads run while some spin on a lock or a flag."""

import numpy as np

from neutrino_lab.engine.cpu.code import Poll
from neutrino_lab.engine.cpu.paths import Paths
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.engine.cpu.wave import Lanes, Wave

_TURNS_FOR_OTHER_WARPS = 3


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
        if repeats.max() < poll.patience:
            return
        is_stuck = repeats >= poll.patience + _TURNS_FOR_OTHER_WARPS
        warps = lanes.where((repeats >= poll.patience) & ~is_stuck).in_warp
        sleeps = self._wave.everyone.from_warps(warps) | lanes.scatter(is_stuck)
        for position in list(self._runnable):
            group = self._runnable.pop(position)
            self._asleep.add(position, group.where(sleeps[group.index]))
            self._runnable.add(position, group.where(~sleeps[group.index]))

    def wake(self) -> None:
        while self._asleep:
            self._runnable.add(*self._asleep.popitem())
