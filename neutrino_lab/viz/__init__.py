"""Pictures of a launch as HoloViews objects, the explorer that shows them, and exports."""

from neutrino_lab.viz.explorer import Explorer, explore
from neutrino_lab.viz.perfetto import to_perfetto
from neutrino_lab.viz.plots import (
    block_cdf,
    dmat,
    progress,
    roofline,
    selection,
    sm_timeline,
    throughput,
    to_png,
    warp_timeline,
)
from neutrino_lab.viz.report import to_html

__all__ = [
    "Explorer",
    "block_cdf",
    "dmat",
    "explore",
    "progress",
    "roofline",
    "selection",
    "sm_timeline",
    "throughput",
    "to_html",
    "to_perfetto",
    "to_png",
    "warp_timeline",
]
