"""The explorer's widgets: a launch chooser, a time-base switch, and the pictures."""

from collections.abc import Sequence
from html import escape

import ipywidgets

from neutrino_lab.analysis.accesses import PageAccesses, page_accesses
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.viz.bridge import Bridge
from neutrino_lab.viz.cdf_view import CdfView
from neutrino_lab.viz.dmat_view import DmatView
from neutrino_lab.viz.overview import duration_text
from neutrino_lab.viz.view import View
from neutrino_lab.viz.wording import shortened

#: The maps that have a picture, in the order shown.
PICTURED_MAPS = ("dmat", "block_sched")


class Dashboard:
    """`launches` are the choices, each with its index in the trace. `views` are those shown."""

    def __init__(self, launches: Sequence[tuple[int, Launch]], first: int) -> None:
        self._launches = dict(launches)
        self._accesses: PageAccesses | None = None
        self.views: dict[str, View] = {}

        self.chooser = ipywidgets.Dropdown(
            options=[(_launch_label(index, launch), index) for index, launch in launches],
            value=first,
            tooltip="The launch to show",
            layout={"flex": "1 1 180px", "max_width": "480px", "margin": "0"},
        )
        route = self.launch.route
        self.time_base = ipywidgets.ToggleButtons(
            options=[(sm_clock(route).name, "cycles"), (global_timer(route).name, "timer")],
            tooltips=[
                "Since each warp started: shows the algorithm",
                "Since the first warp started: shows the load on memory",
            ],
            style={"button_width": "104px"},
        )
        hint = ipywidgets.Label("Drag or Ctrl+scroll to zoom").add_class("neutrino-hint")
        self._controls = ipywidgets.HBox(
            [self.chooser, self.time_base, hint], layout={"flex_flow": "row wrap"}
        )
        self._problem = ipywidgets.HTML()
        self._headings = {name: ipywidgets.HTML() for name in PICTURED_MAPS}
        self._bridges = {name: Bridge() for name in PICTURED_MAPS}
        self.widget = ipywidgets.VBox().add_class("neutrino-explorer")

        self._show(PICTURED_MAPS)
        self.widget.add_class(f"neutrino-stills-{len(self.views)}")
        self.chooser.observe(lambda _: self._show(PICTURED_MAPS), "value")
        self.time_base.observe(lambda _: self._show(["dmat"]), "value")

    @property
    def launch(self) -> Launch:
        return self._launches[self.chooser.value]

    def close(self) -> None:
        """ipywidgets keeps each widget alive, with its layout and style, until it is closed."""
        parts = [self.widget, self._controls, *self._controls.children, self._problem]
        for widget in [*parts, *self._headings.values(), *self._bridges.values()]:
            for part in (widget.layout, getattr(widget, "style", None), widget):
                if isinstance(part, ipywidgets.Widget):
                    part.close()

    def _show(self, names: Sequence[str]) -> None:
        problems = []
        for name in names:
            self.views.pop(name, None)
            if name not in self.launch.maps:
                continue
            try:
                self.views[name] = view = self._view(name)
            except NeutrinoError as error:
                problems.append(escape(str(error)))
                continue
            self._headings[name].value = f"<b>{view.title}</b> &ensp;{escape(view.caption)}"
            self._bridges[name].show(view.plot)
        self._problem.value = "<br>".join(problems)
        self.time_base.layout.display = None if "dmat" in self.views else "none"
        shown = [name for name in PICTURED_MAPS if name in self.views]
        self.widget.children = [
            self._controls,
            *([self._problem.add_class("neutrino-problem")] if problems else []),
            *(part for name in shown for part in (self._headings[name], self._bridges[name])),
        ]

    def _view(self, name: str) -> View:
        if name == "block_sched":
            return CdfView(self.launch)
        if self._accesses is None or self._accesses.launch is not self.launch:
            self._accesses = page_accesses(self.launch)
        return DmatView(self._accesses, self.time_base.value)


def _launch_label(index: int, launch: Launch) -> str:
    return f"[{index}] {shortened(launch.kernel, 60)} · {duration_text([launch])}"
