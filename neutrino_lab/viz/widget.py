"""The live explorer, which needs nothing but the kernel's own connection.

HoloViews' notebook extension needs a CDN, or adds 6 MB to the notebook. Here BokehJS and the
pictures travel as messages, which are never saved. web/widget.js is the other end.
"""

import threading
import time
from collections.abc import Iterator
from typing import Any

import anywidget
import bokeh
import pandas as pd
import traitlets
from bokeh.settings import settings

from neutrino_lab.errors import TraceError
from neutrino_lab.viz import palettes
from neutrino_lab.viz.markup import web_files
from neutrino_lab.viz.navigator import Navigator
from neutrino_lab.viz.overview import MANY_ROWS
from neutrino_lab.viz.page import Page
from neutrino_lab.viz.progress_bar import reporting
from neutrino_lab.viz.sheet import Sheet
from neutrino_lab.viz.view import Window

Message = dict[str, Any]
PALETTES = {"light": palettes.LIGHT, "dark": palettes.DARK}
# A page that is reloaded or closed does not say goodbye.
_MAX_SESSIONS = 4


def bokeh_library() -> bytes:
    return (settings.bokehjs_path() / "js" / "bokeh.min.js").read_bytes()


class ExplorerWidget(anywidget.AnyWidget):
    """Each place that shows it has a session, with a sheet of pictures for each of its sections.

    `stills` is the number of outputs before it, which make way while it is live.
    """

    _esm = web_files("figures.js", "pointer.js", "shell.js", "widget.js")
    _css = web_files("tables.css", "explorer.css")
    bokeh_version = traitlets.Unicode(bokeh.__version__).tag(sync=True)
    stills = traitlets.Int().tag(sync=True)

    def __init__(self, navigator: Navigator, stills: int) -> None:
        self._navigator: Navigator | None = navigator
        self._sessions: dict[str, dict[str, Sheet]] = {}
        # JupyterLab delivers messages on a thread of their own, beside the running cell.
        self._lock = threading.RLock()
        self.last_used = time.monotonic()
        super().__init__(stills=stills)
        self.on_msg(self._receive)

    def selection(self) -> pd.DataFrame:
        with self._lock:
            navigator = self._navigator
            if navigator is None or navigator.index is None:
                raise TraceError("The explorer shows no launch, or its cell has run again.")
            return navigator.selection()

    def close(self) -> None:
        """ipywidgets keeps each widget alive, with its layout, until it is closed."""
        if self.comm is not None:
            with self._lock:
                for name in list(self._sessions):
                    self._end(name)
                self._navigator = None
            self.layout.close()
        super().close()

    def _receive(self, _: object, message: Message, buffers: object) -> None:
        def reply(content: Message, buffers: list[bytes] | None = None) -> None:
            self.send(content | {"session": message["session"]}, buffers)

        try:
            with self._lock, reporting(lambda done: reply({"type": "progress", "done": done})):
                for answer in self._answers(self._navigator, message) if self._navigator else ():
                    reply(*answer)
        except Exception as error:
            # JupyterLab would put this in its log console, where nobody looks.
            text = f"This could not be drawn. {type(error).__name__}: {error}"
            reply({"type": "error", "text": text, "figure": message.get("figure")})
            raise

    def _answers(
        self, navigator: Navigator, message: Message
    ) -> Iterator[tuple[Message, list[bytes]]]:
        name, kind = message["session"], message["type"]
        if kind != "close":
            self.last_used = time.monotonic()
        if kind == "open":
            if len(self._sessions) >= _MAX_SESSIONS:
                self._end(next(iter(self._sessions)))
            self._sessions.setdefault(name, {})
            yield (
                {"type": "hello", "palettes": PALETTES},
                [] if message["has_library"] else [bokeh_library()],
            )
            streams = navigator.streams()
            html = (
                navigator.overview.html(MANY_ROWS, range(len(navigator.launches))) + streams.html()
            )
            yield self._section(navigator, message, "overview", html, streams), []
        elif kind == "close":
            self._end(name)
        elif name not in self._sessions:
            yield {"type": "forgotten"}, []
            return
        if kind in ("open", "choose") and navigator.index is not None:
            navigator.choose(message.get("choices", {}))
            page = navigator.page()
            section = self._section(
                navigator, message, "launch", navigator.body_html(page, True), page
            )
            chosen = {"group": navigator.group.indices[0], "line": navigator.choices.get("line")}
            yield section | chosen, []
        elif kind in ("window", "point"):
            yield self._about_figure(navigator, message)

    def _section(
        self, navigator: Navigator, message: Message, name: str, html: str, page: Page
    ) -> Message:
        sheets = self._sessions[message["session"]]
        if name in sheets:
            sheets[name].close()
        sheets[name] = Sheet(page.views, page.widths(message["width"]), navigator.zooms)
        return {"type": "section", "name": name, "html": html, **sheets[name].description()}

    def _about_figure(self, navigator: Navigator, message: Message) -> tuple[Message, list[bytes]]:
        answer = {"type": message["type"], "figure": message["figure"]}
        for sheet in self._sessions[message["session"]].values():
            if (index := sheet.index_of(message["figure"])) is None:
                continue
            view = sheet.views[index]
            if message["type"] == "point":
                detail = view.detail(message["x"], message["y"])
                return answer | (vars(detail) if detail else {}), []
            x, y = tuple(message["x"]), tuple(message["y"])
            for axis, span, zoom in zip((view.x, view.y), (x, y), message["zoom"], strict=True):
                navigator.zooms.pop(axis.name, None)
                if axis.is_shared and zoom > 1.001:
                    navigator.zooms[axis.name] = span
            patch, buffers = sheet.move(index, Window(x, y, message["width"], message["height"]))
            return answer | patch, buffers
        return answer, []

    def _end(self, name: str) -> None:
        for sheet in self._sessions.pop(name, {}).values():
            sheet.close()
