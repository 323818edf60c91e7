"""What the explorer needs from a picture, and the look that all pictures share."""

from typing import Any, Protocol

import holoviews.plotting.bokeh  # noqa: F401  (registers the backend, as hv.extension would)
import numpy as np
from bokeh.models import HoverTool, NumeralTickFormatter, WheelZoomTool
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import sampling

LINE_COLOUR = "#2a84c9"
RULE_COLOUR = "#8a8f98"
# More accesses stand out more from the page. Neither end is so faint that a lone access vanishes.
LIGHT_PALETTE = [to_hex(colour) for colour in colormaps["YlGnBu"](np.linspace(0.36, 1, 96))]
DARK_PALETTE = [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0.28, 1, 96))]
GRID_OPTIONS = {
    "show_grid": True,
    "gridstyle": {"grid_line_color": RULE_COLOUR, "grid_line_alpha": 0.2},
}
# Without a width of its own, a toolbar that was once hidden folds its tools into a menu.
_TOOLBAR_CSS = ":host { min-width: 190px; justify-content: end; } .bk-divider { display: none; }"


class View(Protocol):
    """One picture of one launch, live or still. `height` is in CSS pixels."""

    title: str
    caption: str
    height: int

    def plot(self) -> Any:
        """A new HoloViews object, with a zoom of its own."""

    def draw(self, axes: Axes) -> None:
        """Draw the whole picture with Matplotlib."""


def draw_grid(axes: Axes) -> None:
    axes.grid(color=RULE_COLOUR, alpha=0.2)
    axes.set_axisbelow(True)


def plot_options(launch: Launch, height: int, tooltips: list[tuple[str, str]]) -> dict[str, Any]:
    """HoloViews options for Bokeh."""
    # A bare wheel has to scroll the notebook.
    wheel = WheelZoomTool(modifiers={"ctrl": True})
    return {
        "backend": "bokeh",
        # In the plot itself, so that it stays in a picture that is saved or passed on.
        "title": f"Sampled: {sampling(launch)}" if launch.sample > 1 else "",
        "responsive": True,
        "height": height,
        "default_tools": ["box_zoom", "pan", wheel, "reset", "save"],
        "tools": [HoverTool(tooltips=tooltips, visible=False)],
        "active_tools": ["box_zoom", "wheel_zoom"],
        "toolbar": "above",
        "fontsize": {"title": "11px", "labels": "12px", "ticks": "11px"},
        "backend_opts": {
            "plot.toolbar.logo": None,
            "plot.toolbar.stylesheets": [_TOOLBAR_CSS],
            "plot.title.text_font_style": "normal",
            "xaxis.axis_label_text_font_style": "normal",
            "yaxis.axis_label_text_font_style": "normal",
            "xaxis.minor_tick_line_color": None,
            "yaxis.minor_tick_line_color": None,
        },
    }


def format_ticks(axis: Any, pattern: str) -> None:
    """For a hook. A formatter in the options would be shared, and fail in a second document."""
    if not isinstance(axis.formatter, NumeralTickFormatter):
        axis.formatter = NumeralTickFormatter(format=pattern)
