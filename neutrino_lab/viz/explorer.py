"""The inline display of a Trace."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.collector import collector_paused
from neutrino_lab.trace.overview import WITHOUT_GPU
from neutrino_lab.viz.markup import standalone
from neutrino_lab.viz.navigator import Navigator
from neutrino_lab.viz.page import Part, part_text
from neutrino_lab.viz.progress_bar import progress_bar
from neutrino_lab.viz.source_listing import Listing
from neutrino_lab.viz.table import Note
from neutrino_lab.viz.wording import shortened

_WITHOUT_KERNEL = "Run this cell to explore the trace."
_OPEN_ANOTHER = "Open any other with lab.explore(trace, launch=INDEX)."
# Of the 300 KB that a cell may add to a notebook, the widget's own code takes 30.
_STILL_BYTES, _MOST_PICTURES, _STILL_ROWS = 240_000, 3, 60
_widgets: "weakref.WeakSet[Any]" = weakref.WeakSet()
_told: set[str] = set()


def explore(
    trace: Trace | Launch, *, launch: int | None = None, baseline: Trace | Launch | None = None
) -> "Explorer":
    """An overview of the trace and views of its launches, for IPython to display.

    It opens on `trace[launch]`, and by default on the kernel that took longest. With a `baseline`,
    it opens on the comparison with that.
    """
    return Explorer(trace, launch, baseline)


def as_trace(given: object, name: str = "a trace") -> Trace:
    if not isinstance(given, Trace | Launch):
        raise TraceError(f"Expected a Trace or a Launch as {name}, not a {type(given).__name__}.")
    return given if isinstance(given, Trace) else Trace([given])


class Explorer:
    """Each display makes a widget of its own, which lasts until its cell runs again."""

    def __init__(
        self, trace: Trace | Launch, launch: int | None, baseline: Trace | Launch | None
    ) -> None:
        self._trace = as_trace(trace)
        self._index = None if launch is None else list(self._trace).index(self._trace[launch])
        others = Trace() if baseline is None else as_trace(baseline, "the baseline")
        self._baselines = [each for each in others if each.maps]
        if baseline is not None and not self._baselines:
            raise TraceError(f"The baseline has nothing to compare. {others.summary()}")
        self._widget: Any = None

    def navigator(self) -> Navigator:
        return Navigator(self._trace, self._index, self._baselines)

    def selection(self) -> pd.DataFrame:
        """The records in the window of this explorer's DMAT, under its filters."""
        if self._widget is None:
            raise TraceError("This explorer has not been displayed, so nothing is selected.")
        with progress_bar():
            records: pd.DataFrame = self._widget.selection()
        return records

    def __repr__(self) -> str:
        with progress_bar():
            navigator = self.navigator()
            sections = [navigator.overview.text()]
            if navigator.index is not None:
                sections += [_launch_text(navigator), *map(part_text, _lead_parts(navigator))]
        return "\n\n".join(filter(None, sections))

    @collector_paused()
    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        if not hasattr(shell, "kernel"):
            print(self)
            return
        with progress_bar():
            navigator = Navigator(_without_repeats(self._trace), self._index, self._baselines)
            # Outputs of their own, as only those show in a notebook that is untrusted or converted.
            stills = list(_stills(navigator))
        for still in stills:
            _publish(still)
        if navigator.overview.groups:
            # The stills are in sight while Bokeh loads.
            from neutrino_lab.viz.widget import ExplorerWidget

            widget: Any = ExplorerWidget(navigator, len(stills))
            self._widget = widget
            _widgets.add(widget)
            _when_cell_runs_again(shell, widget.close)
            _publish(widget._repr_mimebundle_()[0] | {"text/plain": _WITHOUT_KERNEL})


def latest_selection() -> pd.DataFrame:
    """That of the live explorer that was used last."""
    if not (live := [widget for widget in _widgets if widget.comm]):
        raise TraceError("No explorer is open. Run a %%neutrino cell, or give a plot to read.")
    with progress_bar():
        records: pd.DataFrame = max(live, key=lambda widget: widget.last_used).selection()
    return records


def _without_repeats(trace: Trace) -> Trace:
    """Why there is no GPU is said once, and then only where it explains an empty trace."""
    notes = [note for note in trace.notes if note not in _told]
    _told.update(note for note in notes if note.endswith(WITHOUT_GPU))
    return Trace(trace.all_launches, notes) if len(trace) else trace


def _launch_text(navigator: Navigator) -> str:
    name = f"trace[{navigator.index}], {shortened(navigator.contents.launch.kernel, 70)}."
    lines = [f"{name} {_OPEN_ANOTHER}"] * (len(navigator.launches) > 1)
    return "\n".join(filter(None, [*lines, navigator.findings().text()]))


def _lead_parts(navigator: Navigator) -> Iterator[Part]:
    """All of the opening tab, and then what each other probe shows first."""
    first, *others = navigator.tabs()
    page = navigator.page()
    listings = [part for part in page.parts if isinstance(part, Listing)]
    yield from (part for part in page.parts if not any(part is x for x in listings[1:]))
    if first != "Compare" and navigator.contents.is_quick:
        derived = ["Compare", "Roofline", "Source"]
        derived += ["Throughput"] * ("flops" not in navigator.contents.launch.maps)
        for name in (name for name in others if name not in derived):
            yield from navigator.page(name).parts[:1]


def _stills(navigator: Navigator) -> Iterator[dict[str, Any]]:
    from neutrino_lab.viz.still import still_png

    texts, html = [navigator.overview.text()], navigator.overview.html()
    if navigator.index is not None:
        texts, html = [*texts, _launch_text(navigator)], html + navigator.launch_html()
    yield (lead := {"text/plain": "\n\n".join(texts), "text/html": standalone(html)})
    room, pictures = _STILL_BYTES - len(str(lead)), 0
    is_probed = navigator.index is not None
    kernel = shortened(navigator.contents.launch.kernel, 70) if is_probed else ""
    for part in _lead_parts(navigator) if is_probed else navigator.streams().parts:
        still: dict[str, Any] = {"text/plain": part_text(part)}
        if not isinstance(part, tuple):
            shown = part.html(_STILL_ROWS) if isinstance(part, Listing) else part.html()
            still["text/html"] = shown if isinstance(part, Note) else standalone(shown)
        elif (pictures := pictures + 1) <= _MOST_PICTURES:
            # In the notebook, every 3 bytes take 4.
            still["image/png"] = still_png(part, kernel, room * 2 // 3)
        size = len(still.get("image/png", "")) * 4 // 3 + 1.2 * len(still.get("text/html", ""))
        if 0 < size + len(still["text/plain"]) <= room and len(still) > 1:
            room -= int(size) + len(still["text/plain"])
            yield still


def _publish(bundle: dict[str, Any]) -> None:
    publish_display_data(bundle)  # type: ignore[no-untyped-call]


def _when_cell_runs_again(shell: Any, action: Callable[[], None]) -> None:
    running = shell.displayhook.exec_result
    if running is None:
        return
    this_cell = _cell_identity(running.info)

    def check(info: Any) -> None:
        if _cell_identity(info) == this_cell:
            shell.events.unregister("pre_run_cell", check)
            action()

    shell.events.register("pre_run_cell", check)


def _cell_identity(info: Any) -> object:
    # Not every front end names its cells.
    return info.cell_id or info.raw_cell
