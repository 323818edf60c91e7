"""What happens at each driver call that CUPTI reports."""

import contextlib
import math
import struct
import threading
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda import calls, cupti
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.collector import Collector
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.cupti import CallData, Cupti, Handler
from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.engine.cuda.graphs.launching import GraphLauncher
from neutrino_lab.engine.cuda.graphs.watching import Watcher
from neutrino_lab.engine.cuda.loader import Loader
from neutrino_lab.engine.cuda.request import GpuRequest
from neutrino_lab.engine.cuda.substitute import Original
from neutrino_lab.engine.cuda.timeline import Timeline
from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.engine.series import Series
from neutrino_lab.engine.tickets import Ticket, explain
from neutrino_lab.trace.metadata import LaunchInfo

_DEPRECATED = "It was launched through a deprecated call. Use cuLaunchKernel."
_SHARED_LIMIT_ATTRIBUTE = 8
_FUNCTION_SETTING, _KERNEL_SETTING = struct.Struct("<Qii"), struct.Struct("<iiQ")


class Hook(Watcher):
    def __init__(self, driver: Driver, library: Cupti, capture: Capture, captures: int) -> None:
        """`captures` is the number of graphs that are known to be being captured."""
        super().__init__(driver, library)
        self._capture = capture
        self.contexts: dict[int, Context] = {}
        self.timeline = Timeline(capture, library)
        self.collector = Collector(capture, self.timeline.commit)
        self.loader = Loader(driver, self.collector.collect, captures)
        self.graphs = GraphLauncher(capture, self.loader.images.memory)
        self._marks = self.graphs.replayer.marks
        self._graphs_underway: dict[int, tuple[Context, int, int]] = {}
        self._originals: dict[tuple[int, int], Original] = {}
        self._series: dict[tuple[int, tuple[int, ...]], Series] = {}
        self._transfers: dict[tuple[int, int], LaunchInfo] = {}
        self._settings: dict[tuple[int, int], int] = {}
        #: Each thread's probed launch between its two callbacks. The call holds the new arguments.
        self._underway: dict[int, tuple[Ticket, Context, LaunchCall]] = {}
        self._lock = threading.RLock()
        self._is_closed, self._replays_graphs = False, True
        groups: dict[Any, Handler] = {
            calls.KERNEL_LAUNCHES: Hook._on_launch,
            calls.GRAPH_LAUNCH: Hook._on_graph_launch,
            calls.DEPRECATED_LAUNCHES: Hook._on_deprecated_launch,
            tuple(calls.TRANSFERS): Hook._on_transfer,
            calls.FILE_LOADS + calls.DATA_LOADS: Hook._on_load,
            calls.UNLOADS: Hook._on_unload,
            (calls.SET_FUNCTION_ATTRIBUTE, calls.SET_KERNEL_ATTRIBUTE): Hook._on_setting,
            calls.CAPTURE_STARTS + calls.CAPTURE_ENDS: Hook._on_graph_capture,
            calls.CONTEXT_SYNCHRONIZES: Hook._on_synchronize,
            calls.CONTEXT_DESTROYS + calls.DEVICE_RESETS: Hook._on_destroy,
        }
        self.handlers |= {call: handler for group, handler in groups.items() for call in group}

    def on_error(self, call: str, error: Exception) -> None:
        self._capture.note(f"A call of {call} was not followed. {explain(error)}")

    def close(self) -> None:
        """Substitute no more, and let the launches that other threads have begun return."""
        self._replays_graphs = False
        wait_until(lambda: not self._graphs_underway, seconds=math.inf)
        self._is_closed = True
        with self._lock:
            self.loader.await_launches()

    def _context(self, handle: int) -> Context:
        if handle not in self.contexts:
            with self._driver.using(handle):
                self.contexts.setdefault(handle, Context(self._driver, handle))
        return self.contexts[handle]

    def _on_launch(self, number: int, data: CallData) -> None:
        is_exit, _, arguments, _, context, _, correlation = data
        thread, loader = get_ident(), self.loader
        if is_exit:
            if thread not in loader.intercepted:
                self._after_launch(thread, data)
            return
        start, call = perf_counter_ns(), LaunchCall(number, arguments)
        if thread in loader.intercepted:
            loader.intercepted[thread](call)
            return
        with self._lock:
            if self._is_closed or not context:
                return
            series = self._series.get((context, call.key))
            if (loader.graph_captures or not series) and self.is_captured(call):
                loader.graph_captures = max(1, loader.graph_captures)
                return
            series = series or self._new_series(context, call)
            request: Any = series.request
            request.call = call
            ticket = self._capture.admit(series, self._marks.get(thread))
            self.timeline.tickets[correlation] = ticket
            if (flag := loader.launching.get(thread)) is None:
                flag = loader.new_flag(thread)
            if ticket.argument:
                self._swap(thread, request, ticket)
            else:
                cupti.skip_exit(data, flag)
            flag.value = 1
        ticket.hook_us = (perf_counter_ns() - start) / 1000

    def _new_series(self, handle: int, call: LaunchCall) -> Series:
        context, key = self._context(handle), (handle, call.function)
        with self._driver.using(handle):
            if (original := self._originals.get(key)) is None:
                original = self._originals[key] = Original(self._driver, call.function)
                original.settings, paths = self._capture.origins.triton_launch(original.name)
                original.present_paths = paths or self.captured_paths(call, original.name)
            request = GpuRequest(self.loader, context, original, call)
        series = self._series[handle, call.key] = self._capture.series(request)
        return series

    def _swap(self, thread: int, request: GpuRequest, ticket: Ticket) -> None:
        try:
            request.swap(ticket.argument or b"")
            self._underway[thread] = ticket, request.context, request.call
        except Exception as error:
            self._capture.abandon(ticket, explain(error))

    def _after_launch(self, thread: int, data: CallData) -> None:
        underway, status = self._underway.pop(thread, None), cupti.status(data)
        try:
            if status and (ticket := self.timeline.tickets.get(data[6])):
                name = self._driver.types.CUresult(status).name
                self._capture.abandon(ticket, f"The launch failed with {name}. Fix the launch.")
                ticket.timings = []
            elif underway:
                self.collector.add(underway[0], underway[1], underway[2].stream)
        finally:
            if (flag := self.loader.launching.get(thread)) is not None:
                flag.value = 0

    def _on_graph_launch(self, number: int, data: CallData) -> None:
        is_exit, _, arguments, _, handle, _, correlation = data
        thread = get_ident()
        if is_exit:
            try:
                if underway := self._graphs_underway.get(thread):
                    self.graphs.after(*underway)
            finally:
                self._graphs_underway.pop(thread, None)
            return
        executable, stream = calls.words(arguments, 2)
        stream = calls.stream_of(number, stream)
        if not handle or self._driver.is_capturing(stream):
            return
        self._graphs_underway[thread] = (context := self._context(handle)), stream, executable
        if not self._replays_graphs:
            del self._graphs_underway[thread]
        elif ticket := self.graphs.before(context, stream, arguments, self.recording(executable)):
            self.timeline.tickets[correlation] = ticket

    def _on_deprecated_launch(self, number: int, data: CallData) -> None:
        is_exit, _, _, _, context, _, correlation = data
        if not (is_exit or self._is_closed) and context:
            device, mark = self._context(context).device, self._capture.origins.mark()
            info = LaunchInfo(cupti.call_name(data), None, None, 0, device, 0, "skipped")
            self.timeline.tickets[correlation] = self._capture.admit_whole(info, mark, _DEPRECATED)

    def _on_transfer(self, number: int, data: CallData) -> None:
        """It takes no lock, as a copy may be what a running kernel waits for."""
        is_exit, _, arguments, _, context, _, correlation = data
        if is_exit or self._is_closed or not context or get_ident() in self._driver.users:
            return
        stream = calls.transfer_stream(number, arguments)
        if self.loader.graph_captures and self._driver.is_capturing(stream):
            return
        if (info := self._transfers.get((context, stream))) is None:
            device = self._context(context).device
            info = LaunchInfo("", None, None, 0, device, stream, "filtered", activity="copy")
            self._transfers[context, stream] = info
        mark = self._marks.get(get_ident()) or self._capture.origins.mark()
        ticket = Ticket(info, mark.origin)
        if self.timeline.tickets.setdefault(correlation, ticket) is ticket:
            self._capture.ledger.tickets.append(ticket)

    def _on_load(self, call: int, data: CallData) -> None:
        if data[0] and not cupti.status(data):
            result, source = calls.words(data[2], 2)
            (handle,) = calls.words(result, 1)
            self.loader.images.note_load(handle, source, is_path=call in calls.FILE_LOADS)

    def _on_unload(self, call: int, data: CallData) -> None:
        """A new module can have the handles of one that was unloaded."""
        self._originals, self._series, self._settings = {}, {}, {}
        self.loader.images.note_unload()

    def _on_setting(self, call: int, data: CallData) -> None:
        """A higher limit on shared memory matters only to new shapes, which look it up."""
        if not data[0] or get_ident() in self._driver.users:
            return
        if call == calls.SET_FUNCTION_ATTRIBUTE:
            function, attribute, value = calls.read(_FUNCTION_SETTING, data[2])
        else:
            attribute, value, function = calls.read(_KERNEL_SETTING, data[2])
        key = function, attribute
        if attribute != _SHARED_LIMIT_ATTRIBUTE and self._settings.get(key) != value:
            self._settings[key], self._series = value, {}

    def _on_graph_capture(self, call: int, data: CallData) -> None:
        is_start, is_exit, loader = call in calls.CAPTURE_STARTS, data[0], self.loader
        with self._lock:
            if is_start and not is_exit:
                loader.graph_captures += 1
            elif is_exit and (cupti.status(data) or not is_start):
                loader.graph_captures = max(0, loader.graph_captures - 1)

    def _on_synchronize(self, call: int, data: CallData) -> None:
        if not data[0]:
            self._capture.origins.on_synchronize()

    def _on_destroy(self, call: int, data: CallData) -> None:
        """Collect while the context still exists. It then takes our resources with it."""
        if data[0]:
            return
        (target,) = calls.words(data[2], 1)
        with self._lock:
            self.collector.finish(in_a_hurry=False)
            self._on_unload(call, data)
            if call in calls.DEVICE_RESETS:
                target = self._driver.primary_context(target & 0xFFFFFFFF)
            if self.contexts.pop(target, None):
                with contextlib.suppress(DriverError), self._driver.using(target):
                    self._driver.cuCtxSynchronize()
                self.timeline.update(stop=False)
            self._transfers = {}
