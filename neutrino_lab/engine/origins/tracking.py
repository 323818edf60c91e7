"""`Origins`: what one run learns about the program at each launch."""

import contextlib
import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

from neutrino_lab.engine.origins import dynamo, members, pytorch, ranges, staging, triton_settings
from neutrino_lab.engine.origins.frames import (
    BACKWARD_CALL,
    NO_LINE,
    USER,
    USER_TOP,
    XLA,
    Line,
    Role,
    Stacks,
)
from neutrino_lab.engine.origins.imports import when_imported
from neutrino_lab.engine.origins.modules import Modules
from neutrino_lab.engine.origins.nvtx import Nvtx
from neutrino_lab.engine.origins.pytorch import NO_BACKWARD, PyTorch
from neutrino_lab.engine.origins.triton_settings import TritonLaunch
from neutrino_lab.engine.origins.variables import Assignment, Variables, distinct
from neutrino_lab.trace.metadata import Origin, Tensor

Tensors = tuple[Tensor, ...]
#: The line, module, ranges, backward node, operator's entry and tuner.
_Key = tuple[Line, str, tuple[str, ...], str, bytes, str]

_CUDNN = "cuDNN's autotuner"
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 16, 1 << 57
_MOST_MARKS = 1 << 16


class Mark(NamedTuple):
    """`tuner` names the autotuner that makes the launch, or is empty."""

    origin: Origin
    tuner: str


class _Unfinished(NamedTuple):
    """A launch whose result has no name until its statement has assigned it."""

    tensors: Tensors
    pointers: list[int]
    assignments: list[Assignment]
    update: Callable[[Tensors], object]


class Origins:
    """Make it on the thread that opens the block. Ask it on the thread that launches."""

    def __init__(self) -> None:
        self._owner, self._stacks = get_ident(), Stacks()
        self._modules = Modules(self._stacks)
        self._variables = Variables(self._stacks, self._modules)
        self._marks: dict[_Key, Mark] = {}
        self._unfinished: dict[int, _Unfinished] = {}
        self._torch: PyTorch | None = None
        self._notes: list[str] = []
        #: The backward pass of the latest launch, and the thread that called it.
        self._backward = NO_BACKWARD, self._owner
        with contextlib.ExitStack() as self._cleanup:
            self._cleanup.callback(members.forget_classes)
            nvtx = self._cleanup.enter_context(contextlib.closing(Nvtx()))
            self._cleanup.enter_context(when_imported({"torch": self._follow, **nvtx.actions()}))
            self._cleanup = self._cleanup.pop_all()

    def mark(self) -> Mark:
        """Where the launch comes from. Equal origins are one object."""
        torch, thread = self._torch, get_ident()
        line, call, tuner = self._stacks.read(sys._getframe(1))
        module = self._modules.called(call, line) if call else ""
        task, entry = (torch.task(), torch.entry()) if torch else (NO_BACKWARD, b"")
        if task != self._backward[0]:
            self._variables.forget()
            self._backward = task, thread if task == NO_BACKWARD else self._backward_caller()
        if torch and torch.tuning and torch.is_tuning(thread, entry):
            tuner = tuner or _CUDNN
        if torch and task == NO_BACKWARD:
            torch.note_forward(thread, line, module)
        caller, key = thread, (line, module, ranges.names(thread), "", entry, tuner)
        if task != NO_BACKWARD or line is NO_LINE:
            caller = self._caller(task, line is not NO_LINE)
            key = self._borrow(key, caller, task)
        if self._unfinished:
            self._finish(caller)
        return self._marks.get(key) or self._new_mark(key)

    def tensors(
        self, arguments: bytes, update: Callable[[Tensors], object] | None = None
    ) -> Tensors:
        """The user's arrays that the launch's packed arguments point into. Call `mark` first.

        The result of `y = x + 1` has no name yet. If the next `mark` or `close` finds it, that
        calls `update` with all the arrays.
        """
        words = memoryview(arguments[: len(arguments) // 8 * 8]).cast("Q")
        pointers = sorted({word for word in words if _LOWEST_ADDRESS <= word < _HIGHEST_ADDRESS})
        thread, frame = get_ident(), sys._getframe(1)
        has_line = bool(self._stacks.having(frame, USER, USER_TOP))
        caller = self._caller(self._torch.task() if self._torch else NO_BACKWARD, has_line)
        found = self._variables.find(frame, pointers) if has_line and pointers else ()
        if caller != thread:
            frame = sys._current_frames().get(caller, frame)
            found += self._variables.find(frame, pointers)
        if staged := staging.current():
            found = (*staged.named(self._variables.find(frame, staged.host_pointers())), *found)
        found = distinct(found)
        if update and (assignments := self._variables.assignments(frame)):
            self._unfinished[caller] = _Unfinished(found, pointers, assignments, update)
        return found

    def triton_launch(self, kernel: str) -> TritonLaunch:
        """Empty for a kernel that is not Triton's."""
        if staged := staging.current():
            return TritonLaunch(staged.settings, {})
        return triton_settings.of_stack(sys._getframe(1), kernel)

    def on_synchronize(self) -> None:
        """The program is about to wait for the whole device."""
        if self._torch:
            self._torch.on_synchronize()

    def close(self) -> list[str]:
        """Returns notes for the trace."""
        with self._cleanup:
            for thread in list(self._unfinished):
                self._finish(thread)
            return self._notes + (self._torch.notes() if self._torch else [])

    def _follow(self, torch: Any) -> None:
        dynamo.hide_uncompiled()
        try:
            self._torch = PyTorch(torch, self._cleanup)
        except AttributeError as error:
            self._notes.append(f"Launches have no PyTorch context. Upgrade PyTorch ({error}).")

    def _borrow(self, key: _Key, caller: int, task: int) -> _Key:
        """Complete what this thread knows, from the forward pass and from the calling thread."""
        line, module, named, node, entry, tuner = key
        if self._torch and task != NO_BACKWARD:
            node, forward = self._torch.node(caller)
            if forward:
                # A backward function of the user's own has the better line.
                is_own = line is not NO_LINE and self._is_within_backward()
                line, module = line if is_own else forward[0], module or forward[1]
        if caller != get_ident():
            named = ranges.names(caller) + named
            if line is NO_LINE:
                line, _, callers_tuner = self._stacks.read(sys._current_frames().get(caller))
                tuner = tuner or (XLA if callers_tuner == XLA else "")
        return line, module, named, node, entry, tuner

    def _new_mark(self, key: _Key) -> Mark:
        if len(self._marks) >= _MOST_MARKS:
            self._marks = {}
        line, module, named, node, entry, tuner = key
        operator, shapes = pytorch.describe(entry, node)
        mark = self._marks[key] = Mark(Origin(*line, operator, module, shapes, named), tuner)
        return mark

    def _finish(self, thread: int) -> None:
        if launch := self._unfinished.pop(thread, None):
            frame = sys._getframe(1) if thread == get_ident() else sys._current_frames().get(thread)
            results = self._variables.assigned(frame, launch.assignments, launch.pointers)
            if (tensors := distinct((*launch.tensors, *results))) != launch.tensors:
                launch.update(tensors)

    def _caller(self, task: int, has_line: bool) -> int:
        """The thread on whose behalf this one launches."""
        thread, (latest, backward_caller) = get_ident(), self._backward
        if task != NO_BACKWARD:
            return backward_caller if task == latest else self._backward_caller()
        if has_line:
            return thread
        roles = self._other_threads()
        if compiling := [each for each, role in roles.items() if role == XLA]:
            return compiling[0]
        # In its own code, the owner has moved on from the call that asked for this launch.
        return thread if roles.get(self._owner, USER) in (USER, USER_TOP) else self._owner

    def _backward_caller(self) -> int:
        if self._stacks.having(sys._getframe(1), BACKWARD_CALL):
            return get_ident()
        waiting = [each for each, role in self._other_threads().items() if role == BACKWARD_CALL]
        return waiting[0] if len(waiting) == 1 else get_ident()

    def _other_threads(self) -> dict[int, Role]:
        """What each is running."""
        tops = sys._current_frames()
        # This frame would hold itself, and the cycle would keep the user's frames and tensors.
        del tops[get_ident()]
        return {thread: self._stacks.role(top) for thread, top in tops.items()}

    def _is_within_backward(self) -> bool:
        stack = self._stacks.having(sys._getframe(1), USER, USER_TOP, BACKWARD_CALL)
        return self._stacks.role(stack[0]) != BACKWARD_CALL
