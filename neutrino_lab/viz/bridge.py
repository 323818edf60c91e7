"""A widget that shows a live HoloViews plot with nothing but the kernel's own connection.

HoloViews' notebook extension needs a CDN, or adds 6 MB to the notebook. Here BokehJS and the
plot travel as messages, which are never saved. bridge.js is the other end.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import bokeh
import holoviews as hv
import traitlets
from bokeh.core.json_encoder import serialize_json
from bokeh.document import Document
from bokeh.document.events import DocumentChangedEvent, DocumentPatchedEvent
from bokeh.models import Range
from bokeh.protocol import Protocol
from bokeh.settings import settings
from holoviews.plotting.bokeh import BokehRenderer

from neutrino_lab.viz.view import DARK_PALETTE, LIGHT_PALETTE

Message = dict[str, Any]

# A page that is reloaded or closed does not say goodbye.
_MAX_SESSIONS = 4


class Bridge(anywidget.AnyWidget):
    """Each place that shows the widget gets a plot of its own, so that their zooms are separate."""

    _esm = Path(__file__).with_name("bridge.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("bridge.css").read_text(encoding="utf-8")
    bokeh_version = traitlets.Unicode(bokeh.__version__).tag(sync=True)

    def __init__(self) -> None:
        self._make_plot: Callable[[], Any] | None = None
        self._sessions: dict[str, _Session] = {}
        super().__init__()
        self.on_msg(self._receive)

    def show(self, make_plot: Callable[[], Any]) -> None:
        self._make_plot = make_plot
        self.send({"type": "changed"})

    def close(self) -> None:
        self._make_plot = None
        for name in list(self._sessions):
            self._end(name)
        super().close()

    def _receive(self, _: object, message: Message, buffers: object) -> None:
        name = message["session"]
        try:
            if message["type"] == "open":
                self._open(name, message["has_library"])
            elif message["type"] == "close":
                self._end(name)
            elif name in self._sessions:
                patch, patch_buffers = self._sessions[name].move_to(message)
                self.send(patch | {"session": name}, patch_buffers)
            else:
                self.send({"type": "changed", "session": name})
        except Exception as error:
            # JupyterLab would put this in its log console, where nobody looks.
            text = f"This picture could not be drawn. {type(error).__name__}: {error}"
            self.send({"type": "error", "session": name, "text": text})
            raise

    def _open(self, name: str, has_library: bool) -> None:
        if self._make_plot is None:
            return
        if len(self._sessions) >= _MAX_SESSIONS:
            self._end(next(iter(self._sessions)))
        self._sessions[name] = session = _Session(self._make_plot())
        library = settings.bokehjs_path() / "js" / "bokeh.min.js"
        palettes = {"light": LIGHT_PALETTE, "dark": DARK_PALETTE}
        self.send(
            {"type": "document", "session": name, "item": session.item(), "palettes": palettes},
            [] if has_library else [library.read_bytes()],
        )

    def _end(self, name: str) -> None:
        if session := self._sessions.pop(name, None):
            session.close()


class _Session:
    """One plot in a Bokeh document, whose changes go to the browser as patches."""

    def __init__(self, plot: Any) -> None:
        self._streams = getattr(plot, "streams", [])
        self._document = Document()
        self._plot = BokehRenderer.get_plot(plot, self._document)
        self._document.add_root(self._plot.state)
        self._changes: list[DocumentPatchedEvent] = []
        self._document.on_change(self._record)

    def item(self) -> str:
        """The argument of BokehJS's `embed_item`."""
        document = self._document.to_json(deferred=False)
        # These define the models of whatever else is imported, which our BokehJS lacks.
        document.pop("defs", None)
        return serialize_json({"doc": document, "root_id": self._plot.state.id})

    def move_to(self, window: Message) -> tuple[Message, list[bytes]]:
        for stream in self._streams:
            if isinstance(stream, hv.streams.RangeXY):
                stream.update(x_range=tuple(window["x"]), y_range=tuple(window["y"]))
            elif isinstance(stream, hv.streams.PlotSize):
                stream.update(width=window["width"], height=window["height"])
        hv.streams.Stream.trigger(self._streams)
        changes, self._changes = self._changes, []
        if not changes:
            return {"type": "patch"}, []
        patch = Protocol().create("PATCH-DOC", changes)
        ids = [buffer.id for buffer in patch.buffers]
        message = {"type": "patch", "patch": patch.content_json, "buffer_ids": ids}
        return message, [buffer.to_bytes() for buffer in patch.buffers]

    def close(self) -> None:
        self._document.remove_on_change(self._record)
        self._plot.cleanup()

    def _record(self, change: DocumentChangedEvent) -> None:
        # The browser owns the ranges: the user may have moved on since this request.
        is_range = isinstance(getattr(change, "model", None), Range)
        if isinstance(change, DocumentPatchedEvent) and not is_range:
            self._changes.append(change)
