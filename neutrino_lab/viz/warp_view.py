"""One block, with a row for each warp: its regions and waits, above what it has in flight."""

from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from neutrino_lab.analysis.warp_spans import IN_FLIGHT, WAITS, warp_spans
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz import chart
from neutrino_lab.viz.chart import Axis, Boxes, corners
from neutrino_lab.viz.places import block_name, site_lines, sites_of, to_source
from neutrino_lab.viz.spans import Spans, SpansView, stack
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import Detail
from neutrino_lab.viz.wording import sample_stamp, shortened, with_caveats

_STYLES = {
    "barrier": (chart.RED, "barrier"),
    "mbarrier": (chart.ORANGE, "mbarrier"),
    "wait_group": (chart.YELLOW, "wait_group"),
    "TMA": (chart.GREEN, "TMA in flight"),
    "cp.async": ("#45b5c4", "cp.async in flight"),
    "wgmma": (chart.PURPLE, "wgmma in flight"),
}
_REGION_COLOURS = (chart.BLUE, "#8ab8e0", "#4a5fb0", "#c77fb0", "#7f9c4f", "#a5805a")
# Heights, where a warp's own bar has 1.
_LEVEL, _GAP = 0.4, 0.5
_MOST_LEVELS, _UNIT_PIXELS = 6, 18


class WarpView(SpansView):
    title = "Warp timeline"
    hint = "click a span for its source line"

    def __init__(self, launch: Launch, block: int) -> None:
        spans, clock = warp_spans(launch, block), TimeAxis(launch, "cycles")
        spans, tops = _placed(spans, launch.warps("warp_timeline").sm.shape[1])
        regions = np.array([site.region or "" for site in sites_of(launch)], object)[spans["site"]]
        is_region = (spans["kind"] == "region").to_numpy()
        groups: list[tuple[Any, str, str]] = [(spans["kind"] == "running", chart.GREY, "")]
        for name, colour in zip(dict.fromkeys(regions[is_region]), cycle(_REGION_COLOURS)):
            groups.append((is_region & (regions == name), colour, shortened(name, 24)))
        groups += [(spans["kind"] == kind, *style) for kind, style in _STYLES.items()]

        rows = spans.to_records(index=False)
        describe = partial(_describe, launch, rows, clock.unit)
        boxes = corners(*(spans[name] for name in ("start", "bottom", "end", "top")))
        self.spans = [
            Spans(Boxes(colour, label, 1 if label else 0.25, corners=boxes[keys]), keys, describe)
            for chosen, colour, label in groups
            if len(keys := np.flatnonzero(chosen)) or not label
        ]
        label = clock.label.replace("each warp", "the block")
        self.x = replace(clock.axis(spans["end"].to_numpy().max(initial=1)), label=label)
        ticks = {float(top - 0.5): str(warp) for warp, top in enumerate(tops[:-1])}
        limits = float(tops[-1] + _GAP / 2), _GAP / 2
        self.y = Axis("warp", "Warp", limits, ticks=ticks, rules=[])
        self.height = int(np.clip(110 - tops[-1] * _UNIT_PIXELS, 190, 620))

        lengths = (spans["end"] - spans["start"]).groupby(spans["kind"], observed=False).sum()
        caption = (
            f"{block_name(launch, block).capitalize()}, {counted(len(ticks), 'warp', 'warps')}"
        )
        if waiting := [
            f"{lengths[k] / lengths['running']:.0%} at {k}"
            for k in WAITS
            if lengths[k] > lengths["running"] / 200
        ]:
            caption += f". Of their time they wait {', '.join(waiting)}"
        self.caption = with_caveats(caption, launch, "warp_timeline")
        self.stamp = sample_stamp(launch)


def _placed(spans: pd.DataFrame, warps: int) -> tuple[pd.DataFrame, Any]:
    """Add each span's `top` and `bottom`. Also gives the top of each warp, going down from 0."""
    depth, used = np.zeros(len(spans)), np.ones(warps)
    flying = spans[spans["kind"].isin(IN_FLIGHT)]
    for _, group in flying.groupby(["warp", "kind"], observed=True):
        warp = int(group["warp"].iloc[0])
        levels = stack(group["start"], group["end"], _MOST_LEVELS)
        depth[group.index] = used[warp] + _LEVEL * (levels + 0.25)
        used[warp] += _LEVEL * (levels.max() + 1)
    tops = -np.r_[0, (used + _GAP).cumsum()]
    top = tops[spans["warp"]] - depth
    return spans.assign(top=top, bottom=top - np.where(depth, 0.75 * _LEVEL, 1)), tops


def _describe(launch: Launch, rows: Any, unit: str, index: int) -> Detail:
    span = rows[index]
    length = f"{span.end - span.start:,} {unit}"
    if span.kind == "running":
        return Detail(f"Warp {span.warp} ran for {length}")
    if span.kind == "region":
        what = f"{length} in {sites_of(launch)[span.site].region}"
    elif span.kind in WAITS:
        what = f"Waited {length} at {span.kind}"
    else:
        end = f"{length} from issue to its completed wait" if span.completed else "never waited for"
        what = f"{span.kind}: {end}"
    lines = [what, f"warp {span.warp} · from {span.start:,}", *site_lines(launch, span.site)]
    return Detail("\n".join(lines), to_source(launch, span.site))
