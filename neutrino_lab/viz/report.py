"""The explorer as one HTML file, which needs no Python and no network."""

import base64
import gzip
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from neutrino_lab.analysis.time_bases import TIME_BASES
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.collector import collector_paused
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.explorer import as_trace, explore
from neutrino_lab.viz.markup import tag, web_files
from neutrino_lab.viz.navigator import Navigator
from neutrino_lab.viz.overview import MANY_ROWS
from neutrino_lab.viz.page import Page
from neutrino_lab.viz.progress_bar import progress_bar
from neutrino_lab.viz.table import Note
from neutrino_lab.viz.wording import shortened

_MOST_BYTES, _MOST_LAUNCHES = 9_800_000, 12
#: How many times finer than the screen images are: the first of these that fits.
_DETAILS = (4, 2, 1)
_WIDTH = 1000
# Nothing in the file can reach the network, whatever a name in the trace holds.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)


@collector_paused()
def to_html(
    trace: Trace | Launch,
    path: str | os.PathLike[str],
    *,
    source: bool = True,
    baseline: Trace | Launch | None = None,
) -> None:
    """Write the overview, and the findings and views of the kernels that took longest.

    The file stays under 10 MB. `source=False` leaves out source files, assembly and Python lines.
    With a `baseline`, each kernel opens on its comparison with that.
    """
    from neutrino_lab.viz.widget import PALETTES, bokeh_library

    if not source:
        trace = as_trace(trace).without_source()
        baseline = None if baseline is None else as_trace(baseline).without_source()
    with progress_bar():
        navigator = explore(trace, baseline=baseline).navigator()
        opening, streams = navigator.index, navigator.streams()
        library = tag("script", _packed(bokeh_library()), type="text/plain", id="library")
        code = web_files("figures.js", "pointer.js", "shell.js", "report.js")
        scripts = [library, tag("script", f"const PALETTES = {json.dumps(PALETTES)};", code)]
        groups = sorted((g for g in navigator.overview.groups if g.indices), key=lambda g: -g.time)
        firsts, timeline = [group.indices[0] for group in groups], _figures(streams, 1)
        whole = navigator.overview.html(MANY_ROWS, firsts) + streams.html()
        room = _MOST_BYTES - 30_000 - _size(whole, timeline, *scripts)
        pages: dict[int, str] = {}
        for index in firsts[:_MOST_LAUNCHES]:
            tries = ("".join(_pages(navigator, index, d, baseline is not None)) for d in _DETAILS)
            if (fitting := next((html for html in tries if _size(html) <= room), None)) is None:
                break
            pages[index], room = fitting, room - _size(fitting)

    overview = navigator.overview.html(MANY_ROWS, pages) + streams.html()
    if left := len(groups) - len(pages):
        more = counted(left, "other kernel", "other kernels")
        overview += Note(f"To keep this file small, it has no views of {more}.").html()
    name = shortened(navigator.launches[opening].kernel, 80) if opening is not None else "Trace"
    head = [
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        tag("title", escape(f"{name} · neutrino_lab")),
        tag("style", web_files("tables.css", "explorer.css", "report.css")),
    ]
    body = [tag("main"), tag("article", overview, css="neutrino", data_figures=timeline)]
    document = tag(
        "html", tag("head", *head), tag("body", *body, *pages.values(), *scripts), lang="en"
    )
    Path(path).expanduser().write_text(f"<!doctype html>{document}", "utf-8", "replace")


def _pages(navigator: Navigator, index: int, detail: int, compares: bool) -> Iterator[str]:
    """Each tab of one launch, on each time base that it has."""
    navigator.choose({"launch": str(index), "thorough": "yes"})
    names = [name for name in navigator.tabs() if compares or name != "Compare"]
    for name in names:
        for time in TIME_BASES:
            navigator.choose({"tab": name, "time": time})
            page = navigator.page()
            if any(view.is_dynamic for view in page.views):
                resolution = f"{detail}× the resolution of a {_WIDTH:,}-pixel page"
                page.add(Note(f"Zooming shows images at up to {resolution}."))
            html, figures = navigator.body_html(page, False, names), _figures(page, detail)
            place: dict[str, Any] = {"data_launch": index, "data_tab": name, "data_time": time}
            yield tag("article", html, css="neutrino", data_figures=figures, **place)
            if not page.has_time:
                break


def _figures(page: Page, detail: int) -> str:
    """With the patches that turn an image into a finer one for zooming, and back."""
    from neutrino_lab.viz.sheet import Sheet

    sheet = Sheet(page.views, page.widths(_WIDTH), {})
    description = sheet.description()
    for index, (figure, coarse) in enumerate(
        zip(description["figures"], sheet.first_windows, strict=True)
    ):
        fine = replace(coarse, width=coarse.width * detail, height=coarse.height * detail)
        figure["has_details"] = False
        for name, window in {"fine": fine, "coarse": coarse}.items() if detail > 1 else ():
            patch, buffers = sheet.move(index, window)
            figure[name] = patch | {"buffers": [base64.b64encode(b).decode() for b in buffers]}
    sheet.close()
    return _packed(json.dumps(description).encode())


def _packed(data: bytes) -> str:
    """Small, and free of any character that could end a script or an attribute."""
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def _size(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts)
