"""Remember graphs as they are made, within a profile or a `watch_graphs` block."""

import sys
from contextlib import closing
from threading import get_ident

from neutrino_lab.engine.cuda import calls, cupti, vendors
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.cupti import CallData, Cupti, Handler
from neutrino_lab.engine.cuda.driver import Driver
from neutrino_lab.engine.cuda.graphs.recording import Recording
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.engine.cuda.substitute import Original
from neutrino_lab.engine.origins import triton_settings
from neutrino_lab.engine.tickets import explain

_UNWATCHED = (
    "Its CUDA graph was instantiated before the cell. Make the graph in the cell, or inside "
    "`with lab.watch_graphs():`."
)
#: By its handle, each executable's number, and its recording or why it has none.
_graphs: dict[int, tuple[int, Recording | str]] = {}
#: By its handle and name, where the files of each captured Triton kernel are.
_present_paths: dict[tuple[int, str], dict[str, str]] = {}


class Watcher:
    """Listens on its own, or is the base of a listener that hears more."""

    def __init__(self, driver: Driver, library: Cupti) -> None:
        self._driver, self._library = driver, library
        self.handlers: dict[int, Handler] = {
            **dict.fromkeys(calls.KERNEL_LAUNCHES, Watcher._on_any_launch),
            **dict.fromkeys(calls.INSTANTIATES, Watcher._on_instantiate),
            calls.EXECUTABLE_DESTROY: Watcher._on_executable_destroy,
        }

    def on_error(self, call: str, error: Exception) -> None:
        """A graph that was missed is listed when it is launched."""

    def recording(self, executable: int) -> Recording | str:
        """Or the reason why there is none."""
        number, found = _graphs.get(executable, (None, _UNWATCHED))
        is_same = number is not None and number == self._library.graph_number(executable)
        return found if is_same else _UNWATCHED

    def is_captured(self, call: LaunchCall) -> bool:
        """Such a launch does not run. Only now does the stack show whose kernel it is."""
        if is_captured := self._driver.is_capturing(call.stream):
            original = Original(self._driver, call.function)
            vendors.remember(original.name, original.vendor)
            if paths := triton_settings.of_stack(sys._getframe(1), original.name).present_paths:
                _present_paths[call.function, original.name] = paths
        return is_captured

    def captured_paths(self, call: LaunchCall, name: str) -> dict[str, str]:
        return _present_paths.get((call.function, name), {})

    def _on_any_launch(self, number: int, data: CallData) -> None:
        if not data[0]:
            self.is_captured(LaunchCall(number, data[2]))

    def _on_instantiate(self, number: int, data: CallData) -> None:
        is_exit, _, arguments, _, context, _, _ = data
        if not is_exit or cupti.status(data) or get_ident() in self._driver.users:
            return
        result, graph = calls.words(arguments, 2)
        (executable,) = calls.words(result, 1)
        found: Recording | str
        try:
            with self._driver.using(context), closing(ProcessMemory()) as memory:
                found = Recording(self._driver, memory, executable, graph)
        except Exception as error:
            found = explain(error)
        _graphs[executable] = self._library.graph_number(executable), found

    def _on_executable_destroy(self, number: int, data: CallData) -> None:
        if not data[0]:
            _graphs.pop(calls.words(data[2], 1)[0], None)
