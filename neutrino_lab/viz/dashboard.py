"""The explorer's widgets: a launch chooser, a time-base switch, and the pictures and tables."""

from collections.abc import Sequence
from pathlib import Path

import ipywidgets

from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.viz.bridge import Bridge
from neutrino_lab.viz.contents import Contents, Part
from neutrino_lab.viz.markup import heading, inert
from neutrino_lab.viz.overview import duration_text
from neutrino_lab.viz.table import Table
from neutrino_lab.viz.wording import shortened

_STYLE = Path(__file__).with_name("dashboard.css").read_text(encoding="utf-8")


class Dashboard:
    """`launches` are the choices, each with its index in the trace. It opens on `contents`."""

    def __init__(self, launches: Sequence[tuple[int, Launch]], contents: Contents) -> None:
        self._launches = dict(launches)
        self.contents = contents

        self.chooser = ipywidgets.Dropdown(
            options=[(_launch_label(index, launch), index) for index, launch in launches],
            value=next(index for index, launch in launches if launch is contents.launch),
            tooltip="The launch to show",
            layout={"flex": "1 1 180px", "max_width": "480px", "margin": "0"},
        )
        route = contents.launch.route
        self.time_base = ipywidgets.ToggleButtons(
            options=[(sm_clock(route).name, "cycles"), (global_timer(route).name, "timer")],
            tooltips=[
                "Since each warp started: shows the algorithm",
                "Since the first warp started: shows the load on memory",
            ],
            style={"button_width": "104px"},
        )
        self._hint = ipywidgets.Label("Drag or Ctrl+scroll to zoom").add_class("neutrino-hint")
        self._controls = ipywidgets.HBox(
            [self.chooser, self.time_base, self._hint], layout={"flex_flow": "row wrap"}
        )
        css = _STYLE + _hiding_rule(len(contents.parts))
        self._style = ipywidgets.HTML(f"<style>{css}</style>", layout={"display": "none"})
        self._problem = ipywidgets.HTML().add_class("neutrino-problem")
        # The next launch's parts take the same places, so that the page does not jump.
        self._texts: list[ipywidgets.HTML] = []
        self._bridges: dict[int, Bridge] = {}
        self._shown: list[Part] = []
        self.widget = ipywidgets.VBox().add_class("neutrino-explorer")
        self.widget.add_class(f"neutrino-stills-{len(contents.parts)}")

        self._show()
        self.chooser.observe(self._change_launch, "value")
        self.time_base.observe(self._change_time, "value")

    def close(self) -> None:
        """ipywidgets keeps each widget alive, with its layout and style, until it is closed."""
        parts = [self.widget, self._controls, *self._controls.children, self._style, self._problem]
        for widget in [*parts, *self._texts, *self._bridges.values()]:
            for part in (widget.layout, getattr(widget, "style", None), widget):
                if isinstance(part, ipywidgets.Widget):
                    part.close()

    def _change_launch(self, _: object) -> None:
        self.contents = Contents(self._launches[self.chooser.value], self.time_base.value)
        self._show()

    def _change_time(self, _: object) -> None:
        self.contents.set_time(self.time_base.value)
        self._show()

    def _show(self) -> None:
        contents = self.contents
        self.time_base.layout.display = None if contents.has_time else "none"
        self._hint.layout.display = None if contents.views else "none"
        self._problem.value = "<br>".join(map(inert, contents.problems))
        self._texts += (ipywidgets.HTML() for _ in contents.parts[len(self._texts) :])
        children = [self._controls, *([self._problem] if contents.problems else [])]
        for index, (part, text) in enumerate(zip(contents.parts, self._texts, strict=False)):
            children.append(text)
            # A picture says when it is live. Without one, there is nothing to wait for.
            (text.remove_class if contents.views else text.add_class)("neutrino-live")
            if isinstance(part, Table):
                text.value = part.html()
                continue
            text.value = heading(part.title, part.caption)
            if index not in self._bridges:
                self._bridges[index] = Bridge()
            if part not in self._shown:
                self._bridges[index].show(part.plot)
            children.append(self._bridges[index])
        self._shown = list(contents.parts)
        self.widget.children = [*children, self._style]


def _hiding_rule(stills: int) -> str:
    """The explorer's stills are the outputs that follow it. They make way while it is live."""
    explorer = f".jp-OutputArea-child:has(.neutrino-stills-{stills} .neutrino-live)"
    return "".join(f"{explorer}{' + *' * n} {{ display: none; }}" for n in range(1, stills + 1))


def _launch_label(index: int, launch: Launch) -> str:
    return f"[{index}] {shortened(launch.kernel, 60)} · {duration_text([launch])}"
