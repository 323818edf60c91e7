"""Decide when a probed kernel can be loaded, and run the self-tests before the first."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_uint64

from neutrino_lab.engine.cuda import self_test
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import Driver
from neutrino_lab.engine.cuda.images import Images, Layout
from neutrino_lab.engine.cuda.substitute import Original
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.errors import InstrumentError

_BUSY = (
    "The GPU stayed busy, and loading a probed kernel waits for every running one, which could "
    "hang the program. Synchronise before this launch."
)
_CAPTURE_UNDER_WAY = (
    "A CUDA graph is being captured, and loading a probed kernel could break that. "
    "Launch it outside the capture."
)
#: What the self-test found, for each driver that has passed it.
_layouts: dict[Driver, Layout] = {}
#: Why splicing does not work with a driver and an architecture, or empty where it does.
_splicing_failures: dict[tuple[Driver, str], str] = {}
#: Never freed: a launch that outlasts its run may still clear one.
_flags: dict[int, c_uint64] = {}


class Loader:
    """The hook keeps its attributes up to date."""

    def __init__(self, driver: Driver, reclaim: Callable[[], object], graph_captures: int) -> None:
        self._driver, self.reclaim, self.graph_captures = driver, reclaim, graph_captures
        self.images = Images()
        #: For each thread, whether its launch has passed the hook and has not yet returned.
        self.launching: dict[int, c_uint64] = {}
        #: What to do with the launches of the self-tests' threads.
        self.intercepted: dict[int, Callable[[LaunchCall], None]] = {}

    def image(self, context: Context, original: Original) -> Image:
        if self._driver not in _layouts:
            self.ensure_idle(context)
            try:
                layout = self_test.check_hook(context, self.images.memory, self._intercept)
            finally:
                self.intercepted.clear()
            _layouts[self._driver] = layout
        capability = context.device.capability
        image = self.images.find(
            _layouts[self._driver], original.module, original.library, capability
        )
        original.validate(image)
        return image

    def check_splicing(self, context: Context) -> None:
        key = self._driver, context.device.arch
        if key not in _splicing_failures:
            self.ensure_idle(context)
            try:
                _splicing_failures[key] = self_test.check_splicing(context, self._intercept)
            finally:
                self.intercepted.clear()
        if failure := _splicing_failures[key]:
            raise InstrumentError(failure)

    def ensure_idle(self, context: Context) -> None:
        """The hook's lock keeps new launches out, but others may be on their way to the GPU."""
        if self.graph_captures:
            raise InstrumentError(_CAPTURE_UNDER_WAY)
        if not (self.await_launches() and context.becomes_idle()):
            raise InstrumentError(_BUSY)

    @contextmanager
    def unhooked(self) -> Iterator[None]:
        """Within this, the hook leaves this thread's launches alone."""
        self.intercepted[thread := threading.get_ident()] = lambda call: None
        try:
            yield
        finally:
            self.intercepted.pop(thread, None)

    def new_flag(self, thread: int) -> c_uint64:
        flag = self.launching[thread] = _flags.setdefault(thread, c_uint64())
        return flag

    def await_launches(self) -> bool:
        return wait_until(lambda: not any(flag.value for flag in list(self.launching.values())))

    def _intercept(self, handler: Callable[[LaunchCall], None]) -> None:
        kept: list[LaunchCall] = []

        def keep_and_handle(call: LaunchCall) -> None:
            kept.append(call)
            handler(call)

        self.intercepted[threading.get_ident()] = keep_and_handle
