"""What happens at each driver call that CUPTI reports."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from neutrino_lab.engine.capture import Capture, Ticket, explain
from neutrino_lab.engine.cuda import calls, self_test
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.collector import Collector
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.cupti import CallData
from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.engine.cuda.images import Images, Layout
from neutrino_lab.engine.cuda.request import GpuRequest, Refusal
from neutrino_lab.engine.cuda.substitute import Original
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.errors import InstrumentError
from neutrino_lab.trace.metadata import LaunchInfo

_CAPTURED = "It was captured into a CUDA graph, and graphs are not probed. Launch it directly."
_BUSY = (
    "The GPU stayed busy, and loading a probed kernel waits for every running one, which could "
    "hang the program. Synchronise before this launch."
)
_GRAPH = "The kernels of a CUDA graph are not probed. Launch them directly."
_DEPRECATED = "It was launched through a deprecated call. Use cuLaunchKernel."
_CAPTURE_UNDER_WAY = (
    "A CUDA graph is being captured, and loading a probed kernel could break that. "
    "Launch it outside the capture."
)
#: What the self-test found, for each driver that has passed it.
_layouts: dict[Driver, Layout] = {}
#: Why splicing does not work with a driver and an architecture, or empty where it does.
_splicing_failures: dict[tuple[Driver, str], str] = {}


@dataclass
class _Underway:
    """A launch between the two callbacks. It keeps the substituted arguments alive."""

    ticket: Ticket
    context: Context
    call: LaunchCall | None


class Hook:
    def __init__(self, driver: Driver, capture: Capture, *, graph_captures: int) -> None:
        self._driver, self._capture = driver, capture
        self.graph_captures = graph_captures
        self.contexts: dict[int, Context] = {}
        #: Each launch by CUPTI's correlation number.
        self.tickets: dict[int, Ticket] = {}
        self.collector = Collector(capture)
        self.images = Images()
        self._originals: dict[tuple[int, int], Original] = {}
        self._underway: dict[int, _Underway] = {}
        self._intercepted: dict[int, Callable[[LaunchCall], None]] = {}
        self._test_calls: list[LaunchCall] = []
        self._lock = threading.RLock()
        self._is_closed = False
        launches = (*calls.KERNEL_LAUNCHES, *calls.GRAPH_LAUNCH, *calls.DEPRECATED_LAUNCHES)
        # Bound methods would make a cycle, and keep each run's records until a full collection.
        self.handlers: dict[int, Callable[[Hook, int, CallData], None]] = {
            **dict.fromkeys(launches, Hook._on_launch),
            **dict.fromkeys(calls.FILE_LOADS + calls.DATA_LOADS, Hook._on_load),
            **dict.fromkeys(calls.CAPTURE_STARTS + calls.CAPTURE_ENDS, Hook._on_graph_capture),
            **dict.fromkeys(calls.CONTEXT_DESTROYS + calls.DEVICE_RESETS, Hook._on_destroy),
        }

    def __call__(self, call: int, data: CallData) -> None:
        try:
            self.handlers[call](self, call, data)
        except Exception as error:
            note = f"A call of {data.name.decode()} was not followed. {explain(error)}"
            self._capture.notes += [note] if note not in self._capture.notes else []

    def close(self) -> None:
        """Substitute no more, and let the launches that other threads have begun return."""
        self._is_closed = True
        with self._lock:
            wait_until(lambda: not self._underway)

    def image(self, context: Context, original: Original) -> Image:
        if self._driver not in _layouts:
            self.ensure_idle(context)
            _layouts[self._driver] = self_test.check_hook(
                context, self.images.memory, self._intercept
            )
            self._intercepted.clear()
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
                self._intercepted.clear()
        if failure := _splicing_failures[key]:
            raise InstrumentError(failure)

    def ensure_idle(self, context: Context) -> None:
        """The lock keeps new launches out, but other threads' may be on their way to the GPU."""
        if self.graph_captures:
            raise InstrumentError(_CAPTURE_UNDER_WAY)
        if not (wait_until(lambda: not self._underway) and context.becomes_idle()):
            raise InstrumentError(_BUSY)

    def _intercept(self, handler: Callable[[LaunchCall], None]) -> None:
        self._intercepted[threading.get_ident()] = handler

    def _on_launch(self, call: int, data: CallData) -> None:
        thread = threading.get_ident()
        if thread in self._intercepted:
            if not data.is_exit:
                self._test_calls.append(LaunchCall(call, data.arguments))
                self._intercepted[thread](self._test_calls[-1])
        elif data.is_exit:
            if thread in self._underway:
                try:
                    self._after_launch(self._underway[thread], data.status[0])
                finally:
                    del self._underway[thread]
        elif data.context:
            with self._lock, self._driver.using(data.context):
                if not self._is_closed:
                    underway = self._underway[thread] = self._before_launch(call, data)
                    self.tickets[data.correlation] = underway.ticket

    def _before_launch(self, number: int, data: CallData) -> _Underway:
        if data.context not in self.contexts:
            self.contexts[data.context] = Context(self._driver, data.context)
        context = self.contexts[data.context]
        if number not in calls.KERNEL_LAUNCHES:
            name, reason, stream = data.name.decode(), _DEPRECATED, 0
            if number in calls.GRAPH_LAUNCH:
                name, reason, stream = "CUDA graph", _GRAPH, calls.words(data.arguments, 2)[1]
            info = LaunchInfo(
                name, None, None, 0, context.device, calls.stream_of(number, stream), "skipped"
            )
            return _Underway(self._capture.admit(Refusal(info, reason)), context, None)

        call = LaunchCall(number, data.arguments)
        originals, key = self._originals, (context.handle, call.function)
        if key not in originals:
            originals[key] = Original(self._driver, call.function)
        request = GpuRequest(self, context, originals[key], call)
        if self._driver.is_capturing(call.stream):
            self.graph_captures = max(1, self.graph_captures)
            return _Underway(self._capture.admit(Refusal(request.info, _CAPTURED)), context, None)
        ticket = self._capture.admit(request)
        if ticket.argument:
            request.substitute(ticket.argument)
        return _Underway(ticket, context, call)

    def _after_launch(self, underway: _Underway, status: int) -> None:
        ticket, context, call = underway.ticket, underway.context, underway.call
        if status:
            name = self._driver.types.CUresult(status).name
            self._capture.abandon(ticket, f"The launch failed with {name}. Fix the launch.")
        elif ticket.argument and call:
            try:
                with self._driver.using(context.handle):
                    self.collector.add(ticket, context, call.stream)
            except DriverError as error:
                self._capture.lose(ticket, explain(error))

    def _on_load(self, call: int, data: CallData) -> None:
        if data.is_exit and not data.status[0]:
            # A new module can have the handles of one that was unloaded.
            self._originals = {}
            result, source = calls.words(data.arguments, 2)
            self.images.note_load(
                calls.words(result, 1)[0], source, is_path=call in calls.FILE_LOADS
            )

    def _on_graph_capture(self, call: int, data: CallData) -> None:
        is_start = call in calls.CAPTURE_STARTS
        with self._lock:
            if is_start and not data.is_exit:
                self.graph_captures += 1
            elif data.is_exit and (data.status[0] or not is_start):
                self.graph_captures = max(0, self.graph_captures - 1)

    def _on_destroy(self, call: int, data: CallData) -> None:
        """Collect while the context still exists. It then takes our resources with it."""
        if data.is_exit:
            return
        (target,) = calls.words(data.arguments, 1)
        with self._lock:
            self.collector.finish(in_a_hurry=False)
            self._originals = {}
            if call in calls.DEVICE_RESETS:
                target = self._driver.primary_context(target & 0xFFFFFFFF)
            self.contexts.pop(target, None)
