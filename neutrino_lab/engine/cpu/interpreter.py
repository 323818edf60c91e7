"""Run the blocks of a wave to their end."""

from collections.abc import Callable
from typing import cast

from neutrino_lab.engine.cpu.code import (
    MAX_CALL_DEPTH,
    Call,
    Code,
    Collective,
    Control,
    Jump,
    Poll,
    Return,
)
from neutrino_lab.engine.cpu.faults import ThreadError, source_of
from neutrino_lab.engine.cpu.paths import Paths, Position, enter, following
from neutrino_lab.engine.cpu.rendezvous import Rendezvous
from neutrino_lab.engine.cpu.spinning import Spinners
from neutrino_lab.engine.cpu.wave import Lanes, Wave
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.errors import KernelError


class Interpreter:
    """Always runs the lanes that are earliest in the code, of all warps at once."""

    def __init__(self, code: Code, wave: Wave) -> None:
        self._code, self._steps, self._wave = code, code.steps, wave
        self._runnable = Paths({(code.kernel.entry,): wave.threads})
        self._rendezvous = Rendezvous(wave, code.steps, self._runnable)
        self._spinners = Spinners(wave, self._runnable)

    def run(self, heartbeat: Callable[[], None]) -> None:
        while self._wave.live_count:
            if not self._runnable:
                self._rendezvous.retry()
            if not self._runnable:
                self._spinners.wake()
            if not self._runnable:
                raise self._deadlock()
            position = self._next_position()
            self._advance(position, self._runnable.pop(position))
            heartbeat()

    def _next_position(self) -> Position:
        position = min(self._runnable)
        while awaited := self._code.awaited.get(position[-1]):
            calls, depth = position[:-1], len(position) - 1
            behind = [at for at in self._runnable if at[:depth] == calls and at[depth] in awaited]
            if not behind:
                break
            position = min(behind)
        return position

    def _advance(self, position: Position, lanes: Lanes) -> None:
        """Run `lanes` up to and including the next step at which they may part, wait or end."""
        wave, steps, index = self._wave, self._steps, position[-1]
        enter(wave, steps, position)
        try:
            while True:
                step, active = steps[index], lanes
                wave.recent_steps += step.instruction is not None
                if step.guard:
                    condition = step.guard(lanes)
                    active = lanes.where(condition)
                if active.count:
                    if isinstance(step.operation, Control):
                        break
                    step.operation(active)
                index += 1
                if self._runnable and (*position[:-1], index) in self._runnable:
                    self._charge(lanes)
                    self._runnable.add((*position[:-1], index), lanes)
                    return
            position = (*position[:-1], index)
            self._charge(lanes)
            if active is not lanes:
                self._runnable.add(following(position), lanes.where(~condition))
            self._control(position, step.operation, active)
        except ThreadError as error:
            raise KernelError(
                f"{self._place(index)}: {wave.name_thread(error.lane)} {error}"
            ) from None

    def _charge(self, lanes: Lanes) -> None:
        wave = self._wave
        if wave.recent_steps:
            wave.clocks += lanes.in_warp * wave.recent_steps
            wave.recent_steps = 0

    def _control(self, position: Position, control: Control, lanes: Lanes) -> None:
        match control:
            case Jump():
                self._jump(position, control, lanes)
            case Collective():
                self._rendezvous.arrive(position, lanes, control)
            case Call():
                self._call(position, control, lanes)
            case Poll():
                control.action(lanes)
                self._runnable.add(following(position), lanes)
                self._spinners.observe(position[-1], control, lanes)
            case Return() if len(position) > 1:
                self._return(position, lanes)
            case _:
                self._wave.retire(lanes)
                self._rendezvous.retry()

    def _jump(self, position: Position, jump: Jump, lanes: Lanes) -> None:
        groups = lanes.group_by(jump.selector(lanes)) if jump.selector else [(0, lanes)]
        for choice, group in groups:
            if choice >= len(jump.targets):
                message = f"takes branch {choice} of a table of {len(jump.targets)}."
                raise ThreadError(group.ids[0], f"{message} Check the index.")
            self._runnable.add((*position[:-1], jump.targets[choice]), group)

    def _call(self, position: Position, call: Call, lanes: Lanes) -> None:
        if len(position) > MAX_CALL_DEPTH:
            message = f"is {MAX_CALL_DEPTH} calls deep. Check that the recursion ends."
            raise ThreadError(lanes.ids[0], message)
        for address, group in lanes.group_by(call.target(lanes)):
            callee = self._code.routines.get(address)
            if callee is None or callee.function.is_entry:
                message = f"calls address {address:#x}, where no function is. Check the pointer."
                raise ThreadError(group.ids[0], message)
            enter(self._wave, self._steps, position)
            arguments = [read(group) for read in call.arguments]
            enter(self._wave, self._steps, (*position, callee.entry))
            for write, argument in zip(callee.parameters, arguments, strict=False):
                write(group, argument)
            self._runnable.add((*position, callee.entry), group)

    def _return(self, position: Position, lanes: Lanes) -> None:
        results = [read(lanes) for read in self._steps[position[-1]].routine.results]
        call = cast(Call, enter(self._wave, self._steps, position[:-1]).operation)
        for write, result in zip(call.results, results, strict=False):
            write(lanes, result)
        self._runnable.add(following(position[:-1]), lanes)

    def _place(self, index: int) -> str:
        instruction = self._steps[index].instruction
        assert instruction
        return f"`{instruction.mnemonic}` at {source_of(instruction, self._code.module)}"

    def _deadlock(self) -> KernelError:
        waiting = sorted(self._rendezvous.waiting.items())
        block = min(lanes.blocks[0] for _, lanes in waiting)
        lines = [f"Deadlock in kernel {demangle(self._code.kernel.function.name)}:"]
        for position, lanes in waiting:
            ids = lanes.ids[lanes.blocks == block]
            if ids.size:
                others = f" and {ids.size - 1} more wait" if ids.size > 1 else " waits"
                place = self._place(position[-1])
                lines.append(f"  {self._wave.name_thread(ids[0])}{others} in {place}")
        lines.append("Every thread that a barrier or a member mask names must reach it, or exit.")
        return KernelError("\n".join(lines))
