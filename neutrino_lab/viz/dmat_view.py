"""The DMAT: time along x, memory along y, and the number of accesses as colour."""

import math
from dataclasses import replace

import pandas as pd

from neutrino_lab.analysis.access_counting import AccessFilter
from neutrino_lab.analysis.access_index import EVERYTHING, Accesses
from neutrino_lab.analysis.access_plane import AccessPlane, power_of_two
from neutrino_lab.analysis.packed_accesses import PIECE_BYTES
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import TraceError
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.address_labels import (
    address_names,
    address_rules,
    address_ticks,
    tensor_bands,
)
from neutrino_lab.viz.chart import Axis, Chart, Image, Mark, padded
from neutrino_lab.viz.places import block_name, site_lines, to_source
from neutrino_lab.viz.raster import Cells, Raster, rasterize
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import Detail, View, Window
from neutrino_lab.viz.wording import binary_size, sample_stamp, with_caveats

_BUILT_IN = ("dmat", "smem_access")


class DmatView(View):
    """A row holds at least `page_bytes`, and by default as little as the narrowest access."""

    height = 440
    is_dynamic = has_details = True
    hint = "click an access for its source line"

    def __init__(
        self,
        accesses: Accesses,
        time: TimeBase,
        where: AccessFilter = EVERYTHING,
        tensor: str | None = None,
        page_bytes: int | None = None,
    ) -> None:
        self._launch = launch = accesses.launch
        self._accesses, self._clock = accesses, TimeAxis(launch, time)
        self._axis = accesses.axis(page_bytes or 0)
        self._finest = page_bytes or power_of_two(accesses.widths[0])
        self._last: tuple[tuple[Cells, Cells], Raster] | None = None
        is_shared = accesses.fields.is_shared
        self.bands = [] if is_shared else tensor_bands(launch, self._axis)
        limits = padded(max(self._axis.size, 1))
        if tensor is not None:
            if not (band := next((b for b in self.bands if b.name == tensor), None)):
                names = ", ".join(band.name for band in self.bands) or "none that has a name"
                raise TraceError(f"The launch touched no tensor {tensor!r}. It touched: {names}.")
            where, limits = replace(where, addresses=band.addresses), padded(band.high, band.low)
        self._plane = AccessPlane(accesses, time, self._axis, where)

        place = "Shared memory" if is_shared else "Memory"
        name = f"{accesses.name} in pages of {self._axis.page_bytes} {tensor or ''}".strip()
        self.x = self._clock.axis(accesses.end(time))
        self.y = Axis(name, f"{place} that was touched", limits, "", True, finest=self._finest)
        self._window = self.whole()
        self.title, self.stamp = f"{place} accesses over time", sample_stamp(launch)
        if accesses.name.lower() not in _BUILT_IN:
            self.title += f" ({accesses.name})"
        caption = counted(accesses.lane_count, "lane access", "lane accesses")
        if where != EVERYTHING:
            caption = f"{self._raster(self._window).counts.sum():,} of {caption}"
        if accesses.widths[1] > PIECE_BYTES:
            caption += f". A copy counts as one for each {PIECE_BYTES} B"
        if unknown := accesses.unknown_copies:
            caption += f". Not drawn: {counted(unknown, 'copy', 'copies')} of unknown shape"
        self.caption = with_caveats(caption, launch, accesses.name)

    def chart(self, window: Window) -> Chart:
        ticks = address_ticks(self._launch, self._axis, self.bands, window.y)
        y = replace(self.y, ticks=ticks, rules=address_rules(self._axis, self.bands))
        return Chart(self.x, y, self.marks(window))

    def marks(self, window: Window) -> list[Mark]:
        self._window, raster = window, self._raster(window)
        times, offsets, scale = raster.times, raster.offsets, self._clock.ticks_per_unit
        bounds = times.start / scale, offsets.start, times.stop / scale, offsets.stop
        # Cells that are all alike get the strongest colour, rather than the faintest.
        highest = float(raster.counts.max(initial=1))
        lowest = raster.counts.min(initial=int(highest), where=raster.counts > 0)
        limits = min(float(lowest), highest / 2), highest
        label = f"Lane accesses per {self._cell_size(raster)}"
        return [Image("accesses", label, raster.counts, bounds, limits, is_log=True)]

    def selection(self) -> pd.DataFrame:
        """The records within the latest window."""
        (start, end), (low, high) = self._ticks(self._window), sorted(self._window.y)
        times, offsets = (
            range(math.floor(a), math.ceil(b)) for a, b in ((start, end), (low, high))
        )
        return self._plane.records(times, offsets)

    def detail(self, x: float, y: float) -> Detail | None:
        raster, launch, fields = self._raster(self._window), self._launch, self._accesses.fields
        times, offsets = raster.times, raster.offsets
        place = (
            (y - offsets.start) / offsets.step,
            (x * self._clock.ticks_per_unit - times.start) / times.step,
        )
        window, scale = self._window, self._clock.ticks_per_unit
        cell_pixels = (
            offsets.step * window.height / (window.y[1] - window.y[0]),
            times.step / scale / window.pixel,
        )
        if (nearest := raster.nearest(place, cell_pixels)) is None:
            return None
        (row, column), count = nearest, int(raster.counts[nearest])
        when, where = (range(s[i], s[i] + s.step) for s, i in ((times, column), (offsets, row)))
        record = next(self._plane.each_records(when, where, most_events=1)).iloc[0]
        address, block = int(record[fields.address]), int(record["grid"])
        name = hex(address) if fields.is_shared else address_names(launch, [address])[0]
        size = binary_size(int(record[fields.size])) if fields.size else ""
        kind = " ".join(filter(None, [size, fields.kind and record[fields.kind]]))
        sm = self._accesses.warps.sm[launch.recorded_blocks.searchsorted(block), 0]
        lines = [
            " · ".join(filter(None, [name, kind])),
            f"{block_name(launch, block)} · warp {record.warp} · lane {record.lane}"
            + f" · SM {sm}" * ("sm" not in launch.info.unrecorded),
            *(site_lines(launch, int(record[fields.site])) if fields.site else ()),
        ]
        if count > 1:
            lines.append(f"One of {count:,} lane accesses in this {self._cell_size(raster)}")
        pick = to_source(launch, int(record[fields.site])) if fields.site else None
        return Detail("\n".join(lines), pick)

    def _ticks(self, window: Window) -> list[float]:
        return sorted(x * self._clock.ticks_per_unit for x in window.x)

    def _raster(self, window: Window) -> Raster:
        start, end = self._ticks(window)
        grid = (
            Cells.covering(start, end, window.width),
            Cells.covering(min(window.y), max(window.y), window.height, self._finest),
        )
        # The still, the first live picture and its fit to the browser often share their grid.
        if self._last is None or self._last[0] != grid:
            self._last = grid, rasterize(self._plane, *grid)
        return self._last[1]

    def _cell_size(self, raster: Raster) -> str:
        unit = self._clock.tick_unit
        duration = counted(raster.times.step, unit if unit == "ns" else unit[:-1], unit)
        return f"{binary_size(raster.offsets.step)} × {duration}"
