"""Lanes that wait for each other at barriers and warp collectives."""

from collections import defaultdict
from typing import cast

import numpy as np

from neutrino_lab.engine.cpu.code import Collective, Step
from neutrino_lab.engine.cpu.paths import Paths, Position, enter, following
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.engine.cpu.wave import Lanes, Wave


class Rendezvous:
    """Holds lanes until their collective is ready, then runs it and adds them to `runnable`."""

    def __init__(self, wave: Wave, steps: list[Step], runnable: Paths) -> None:
        self._wave, self._steps, self._runnable = wave, steps, runnable
        self._waiting: defaultdict[str, Paths] = defaultdict(Paths)

    @property
    def waiting(self) -> dict[Position, Lanes]:
        return {at: lanes for paths in self._waiting.values() for at, lanes in paths.items()}

    def arrive(self, position: Position, lanes: Lanes, collective: Collective) -> None:
        self._waiting[collective.kind].add(position, lanes)
        self._release(self._waiting[collective.kind])

    def retry(self) -> None:
        """Look again at all that wait, after threads have exited or signalled a barrier."""
        for paths in self._waiting.values():
            if paths:
                self._release(paths)

    def _enter(self, position: Position) -> Collective:
        return cast(Collective, enter(self._wave, self._steps, position).operation)

    def _release(self, paths: Paths) -> None:
        collective = self._enter(next(iter(paths)))
        lanes, values = self._gather(paths)
        ready = collective.is_ready(lanes, *values)
        released = lanes.where(ready)
        if not released.count:
            return
        if released is not lanes:
            values = [value if value.size == 1 else value[ready] for value in values]
        results = collective.compute(released, *values)
        for position, group in list(paths.items()):
            del paths[position]
            leaving, own = group, results
            if group is not released:
                is_released = lanes.scatter(ready)[group.index]
                leaving = group.where(is_released)
                paths.add(position, group.where(~is_released))
                own = [released.scatter(result)[leaving.index] for result in results]
            for write, result in zip(self._enter(position).results, own, strict=False):
                write(leaving, result)
            self._runnable.add(following(position), leaving)

    def _gather(self, paths: Paths) -> tuple[Lanes, list[Array]]:
        """All the lanes that wait, with the operands that each brings from its own step."""
        operands = [
            [read(group) for read in self._enter(position).sources]
            for position, group in paths.items()
        ]
        first, *others = paths.values()
        if not others:
            return first, operands[0]
        lanes, values = first.union(others), []
        for parts in zip(*operands, strict=True):
            whole = np.zeros(self._wave.size, parts[0].dtype)
            for group, part in zip(paths.values(), parts, strict=True):
                whole[group.index] = part
            values.append(whole[lanes.index])
        return lanes, values
