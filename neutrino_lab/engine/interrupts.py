"""Hold back Ctrl-C where it would be lost or leave things half done, and wait without hanging."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

#: The longest wait for the GPU, whose kernels may themselves be waiting for the program.
PATIENCE_SECONDS = 5.0
_protected: set[CodeType] = set()
_is_pending = False


def protected[F: Callable[..., Any]](function: F) -> F:
    """While a `Shield` is up, an interrupt within this function waits for `resume`."""
    _protected.add(function.__code__)
    return function


class Shield:
    """Goes by code objects and not a flag, as a signal can come before a function's first line."""

    def __init__(self) -> None:
        self._previous: Any = None
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(handler):
            self._previous = handler
            signal.signal(signal.SIGINT, self._handle)

    def lower(self) -> None:
        if self._previous and signal.getsignal(signal.SIGINT) == self._handle:
            signal.signal(signal.SIGINT, self._previous)

    def deliver(self) -> None:
        """Give a held interrupt to the program's handler now, which may raise."""
        global _is_pending
        if _is_pending and self._previous:
            _is_pending = False
            self._previous(signal.SIGINT, sys._getframe(1))

    def _handle(self, number: int, frame: FrameType | None) -> None:
        global _is_pending
        caller = frame
        while caller and caller.f_code not in _protected:
            caller = caller.f_back
        if caller:
            _is_pending = True
        else:
            self._previous(number, frame)


class _Resend:
    # No bytecode runs here, so the signal is handled only after the callback has returned.
    __del__ = staticmethod(_thread.interrupt_main)


def is_pending() -> bool:
    return _is_pending


def resume() -> object:
    """An object that sends the held interrupt again, if there is one, when it is dropped."""
    global _is_pending
    if not _is_pending or threading.current_thread() is not threading.main_thread():
        return None
    _is_pending = False
    return _Resend()


def wait_until(
    is_done: Callable[[], bool],
    pause: Callable[[float], object] = time.sleep,
    seconds: float | None = None,
) -> bool:
    """Returns false after `seconds`, `PATIENCE_SECONDS` by default, or after an interrupt."""
    start, seconds = time.monotonic(), PATIENCE_SECONDS if seconds is None else seconds
    while not is_done():
        waited = time.monotonic() - start
        # Work that is all but done is worth a moment, even after an interrupt.
        if waited > seconds or (_is_pending and waited > 0.2):
            return False
        pause(min(0.02, waited / 8) if pause is time.sleep else 0.02)
    return True
