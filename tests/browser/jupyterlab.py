"""Drive a notebook in JupyterLab, and look at what it draws."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nbformat
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from playwright.sync_api import Locator, Page

#: Generous, as the first picture compiles Numba's loops, perhaps on a busy machine.
PATIENCE_S = 120

_FIGURE_STATE = """(host) => {
    const [Bokeh] = globalThis[Symbol.for("neutrino_lab.bokeh")].values();
    const view = Bokeh.index.roots.find((root) => host.contains(root.el));
    if (!view?.frame?.bbox.width || !view.has_finished()) return null;
    const figure = view.model, data = figure.renderers[0].data_source.data;
    const origin = view.el.getBoundingClientRect(), frame = view.frame.bbox;
    return {
        x: [figure.x_range.start, figure.x_range.end],
        y: [figure.y_range.start, figure.y_range.end],
        x_label: figure.below[0].axis_label,
        y_labels: figure.left[0].formatter.args?.labels,
        legend: figure.below[1]?.items.map((item) => item.label.value),
        text_colour: figure.below[0].axis_label_text_color,
        colour_label: figure.right[0]?.title,
        total: data.image?.[0].reduce((sum, count) => sum + (count || 0), 0),
        frame: {
            x: origin.x + frame.x, y: origin.y + frame.y, width: frame.width, height: frame.height,
        },
    };
}"""


def eventually[T](page: Page, check: Callable[[], T]) -> T:
    """The first true result of `check`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := check()):
        assert time.monotonic() < deadline, "the page did not get there"
        page.wait_for_timeout(50)
    return result


class Picture:
    """A live plot. Positions are shares of the area inside its axes, from the bottom left."""

    def __init__(self, host: Locator) -> None:
        self._host, self._page = host, host.page

    def state(self, until: Callable[[dict[str, Any]], bool] = bool) -> dict[str, Any]:
        def accepted() -> Any:
            state = self._host.evaluate(_FIGURE_STATE)
            return state if state and until(state) else None

        self._host.evaluate("(host) => host.scrollIntoView({block: 'center'})")
        return eventually(self._page, accepted)

    def pixels(self) -> NDArray[np.uint8]:
        shot = self._page.screenshot(clip=self.state()["frame"])
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))

    def ink(self) -> NDArray[np.bool_]:
        """Which pixels inside the axes are coloured rather than grey, with row 0 at the bottom."""
        return np.ptp(self.pixels(), axis=2)[::-1] > 40

    def point_at(self, x: float, y: float) -> None:
        frame = self.state()["frame"]
        left, top = frame["x"] + x * frame["width"], frame["y"] + (1 - y) * frame["height"]
        self._page.mouse.move(left, top, steps=3)

    def tip(self, x: float, y: float) -> Locator:
        self.point_at(x, y)
        return self._host.locator(".neutrino-tip:visible")

    def click(self, x: float, y: float) -> None:
        self.point_at(x, y)
        self._page.mouse.down()
        self._page.mouse.up()

    def zoom(self, x: tuple[float, float], y: tuple[float, float]) -> None:
        self.point_at(x[0], y[0])
        self._page.mouse.down()
        self.point_at(x[1], y[1])
        self._page.mouse.up()
        self._page.mouse.move(0, 0)


class Notebook:
    def __init__(self, page: Page, url: str, path: Path) -> None:
        self.page, self._url, self._path = page, url, path

    def open(self) -> None:
        self.page.goto(self._url)
        self.cell(0).wait_for()

    def command(self, name: str, **arguments: object) -> None:
        run = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(run, [name, arguments])

    def run(self, *indices: int) -> None:
        """Run cells one by one, whether or not they fail."""
        self.page.evaluate("() => jupyterapp.restored")
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.ready")
        # In one step, so that a late event from an earlier click cannot select another cell.
        run = """async (index) => {
            jupyterapp.shell.currentWidget.content.activeCellIndex = index;
            await jupyterapp.commands.execute("notebook:run-cell");
        }"""
        for index in indices:
            self.page.evaluate(run, index)

    def evaluate(self, code: str) -> str:
        """The value of an expression in the notebook's kernel, as text."""
        request = """async (code) => {
            const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
            const reply = await kernel.requestExecute({code: "", user_expressions: {code}}).done;
            return reply.content.user_expressions.code.data["text/plain"];
        }"""
        return self.page.evaluate(request, code)

    def cell(self, index: int) -> Locator:
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def picture(self, cell: int, index: int = 0) -> Picture:
        return Picture(self.explorer(cell).locator(".neutrino-picture").nth(index))

    def explorer(self, cell: int) -> Locator:
        """Once it has answered the latest choice."""
        live = self.cell(cell).locator(".neutrino-live:not(.neutrino-busy):has(nav)")
        live.wait_for()
        return live

    def save(self) -> Any:
        self.command("docmanager:save")
        return nbformat.read(self._path, 4)
