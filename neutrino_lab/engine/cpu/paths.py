"""Groups of lanes, by where they are in the code."""

from neutrino_lab.engine.cpu.code import Step
from neutrino_lab.engine.cpu.wave import Lanes, Wave

# The indices of the call steps on the stack, then that of the next step. As tuples compare, a
# lane inside a call comes after those that have yet to call, and before those that have returned.
Position = tuple[int, ...]


class Paths(dict[Position, Lanes]):
    """Lanes that reach the same position merge, which is how warps reconverge."""

    def add(self, position: Position, lanes: Lanes) -> None:
        if lanes.count:
            self[position] = self[position].union([lanes]) if position in self else lanes


def following(position: Position) -> Position:
    return (*position[:-1], position[-1] + 1)


def enter(wave: Wave, steps: list[Step], position: Position) -> Step:
    """Switch to the frame of a position, and return the step there."""
    step = steps[position[-1]]
    wave.enter(step.routine, len(position))
    return step
