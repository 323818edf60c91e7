"""The inline display of a Trace."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Trace
from neutrino_lab.viz.contents import Contents, Part, part_text
from neutrino_lab.viz.dashboard import Dashboard
from neutrino_lab.viz.overview import Overview, duration
from neutrino_lab.viz.still import still_png
from neutrino_lab.viz.table import Table
from neutrino_lab.viz.wording import shortened

_MAX_CHOICES = 200
_WITHOUT_KERNEL = "Run this cell to choose a launch and zoom into its pictures."
_OPEN_ANOTHER = "Open any other with lab.explore(trace, launch=INDEX)."
_CHOOSER_IS_FULL = f"The chooser lists the {_MAX_CHOICES} longest launches. {_OPEN_ANOTHER}"


def explore(trace: Trace, *, launch: int | None = None) -> "Explorer":
    """An overview of the trace and pictures and tables of its launches, for IPython to display.

    It opens on `trace[launch]`, and by default on the launch that took longest.
    """
    if not isinstance(trace, Trace):
        raise TraceError(f"Expected a Trace, not a {type(trace).__name__}.")
    return Explorer(trace, launch)


class Explorer:
    """Each display makes widgets of its own, which last until their cell runs again."""

    def __init__(self, trace: Trace, launch: int | None) -> None:
        chosen = None if launch is None else trace[launch]
        mapped = [(index, each) for index, each in enumerate(trace) if each.maps]
        mapped.sort(key=lambda item: (item[1] is not chosen, -duration(item[1])))
        self._choices = mapped[:_MAX_CHOICES]
        self._overview = Overview(trace, [_CHOOSER_IS_FULL] if len(mapped) > _MAX_CHOICES else [])

    def __repr__(self) -> str:
        if not self._choices:
            return self._overview.text()
        index, launch = self._choices[0]
        sections = [self._overview.text(), Contents(launch).text()]
        if len(self._choices) > 1:
            sections.insert(1, f"trace[{index}], {shortened(launch.kernel, 70)}. {_OPEN_ANOTHER}")
        return "\n\n".join(sections)

    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        if not hasattr(shell, "kernel"):
            print(self)
            return
        _publish({"text/plain": self._overview.text(), "text/html": self._overview.html()})
        if not self._choices:
            return
        contents = Contents(self._choices[0][1])
        # Outputs of their own, as only those show in a notebook that is untrusted or converted.
        kernel = shortened(contents.launch.kernel, 70)
        stills = [_still(part, kernel, len(self._choices) > 1) for part in contents.parts]
        if contents.views or contents.problems or len(self._choices) > 1:
            dashboard = Dashboard(sorted(self._choices), contents)
            _when_cell_runs_again(shell, dashboard.close)
            _publish(dashboard.widget._repr_mimebundle_() | {"text/plain": _WITHOUT_KERNEL})
        for still in stills:
            _publish(still)


def _still(part: Part, kernel: str, has_others: bool) -> dict[str, Any]:
    if not isinstance(part, Table):
        return {"text/plain": part_text(part), "image/png": still_png(part, kernel)}
    # Without the chooser, nothing else says which launch this is.
    table = replace(part, title=f"{part.title}: {kernel}") if has_others else part
    return {"text/plain": table.text(), "text/html": table.html()}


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
