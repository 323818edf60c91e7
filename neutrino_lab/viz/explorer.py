"""The inline display of a Trace."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.viz.dashboard import PICTURED_MAPS, Dashboard
from neutrino_lab.viz.overview import Overview, duration
from neutrino_lab.viz.still import still_png
from neutrino_lab.viz.wording import shortened

_MAX_CHOICES = 200
_WITHOUT_KERNEL = "Run this cell to zoom into its pictures."


def explore(trace: Trace, *, launch: int | None = None) -> "Explorer":
    """An overview of the trace and zoomable pictures of its launches, for a notebook to display.

    It opens on `trace[launch]`, and by default on the launch that took longest.
    """
    if not isinstance(trace, Trace):
        raise TraceError(f"Expected a Trace, not a {type(trace).__name__}.")
    return Explorer(trace, launch)


class Explorer:
    """Each display makes widgets of its own, which last until their cell runs again."""

    def __init__(self, trace: Trace, launch: int | None) -> None:
        probed = list(trace)
        chosen = None if launch is None else trace[launch]
        pictured = [(i, x) for i, x in enumerate(probed) if x.maps.keys() & PICTURED_MAPS]
        pictured.sort(key=lambda item: (item[1] is not chosen, -duration(item[1])))
        self._choices = pictured[:_MAX_CHOICES]
        self._overview = Overview(trace, _notes(probed, len(pictured)))

    def __repr__(self) -> str:
        return self._overview.text()

    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        if not hasattr(shell, "kernel"):
            print(self)
            return
        _publish({"text/plain": repr(self), "text/html": self._overview.html()})
        if not self._choices:
            return
        dashboard = Dashboard(sorted(self._choices), first=self._choices[0][0])
        _when_cell_runs_again(shell, dashboard.close)
        # Outputs of their own, as only those show in a notebook that is untrusted or converted.
        kernel = shortened(dashboard.launch.kernel, 70)
        stills = [
            {"text/plain": f"{view.title}: {view.caption}", "image/png": still_png(view, kernel)}
            for view in dashboard.views.values()
        ]
        _publish(dashboard.widget._repr_mimebundle_() | {"text/plain": _WITHOUT_KERNEL})
        for still in stills:
            _publish(still)


def _publish(bundle: dict[str, Any]) -> None:
    publish_display_data(bundle)  # type: ignore[no-untyped-call]


def _notes(probed: list[Launch], pictured_count: int) -> list[str]:
    holders = {name: i for i, launch in reversed(list(enumerate(probed))) for name in launch.maps}
    notes = [
        f"Map '{name}' has no picture. Read it with trace[{index}]['{name}']."
        for name, index in holders.items()
        if name not in PICTURED_MAPS
    ]
    if pictured_count > _MAX_CHOICES:
        notes.append(
            f"The chooser lists the {_MAX_CHOICES} longest launches. "
            "Open any other with lab.explore(trace, launch=INDEX)."
        )
    return notes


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
