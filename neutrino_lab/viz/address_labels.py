"""Tensors and addresses along a folded axis."""

from dataclasses import dataclass

import numpy as np

from neutrino_lab.analysis import AddressAxis, locate
from neutrino_lab.trace import Launch
from neutrino_lab.viz.chart import Interval
from neutrino_lab.viz.wording import shortened

_MAX_TICKS, _MAX_RULES = 13, 32
_MAX_LABEL = 18
# Up to this many tensors in sight have room for ticks at their elements.
_FEW_BANDS = 2


@dataclass(frozen=True)
class Band:
    """The memory that a tensor spans, and where its touched part lies on the axis."""

    name: str
    addresses: range
    low: int
    high: int


def tensor_bands(launch: Launch, axis: AddressAxis) -> list[Band]:
    bands: dict[tuple[int, int], Band] = {}
    spans = launch.tensors[["start", "stop"]].to_numpy(np.int64)
    for tensor, (start, stop) in zip(
        launch.info.address_space.tensors, spans.tolist(), strict=True
    ):
        low, high = axis.offsets([start, stop]).tolist()
        if low < high:
            bands.setdefault((low, high), Band(tensor.name, range(start, stop), low, high))
    return list(bands.values())


def address_names(launch: Launch, addresses: list[int]) -> list[str]:
    """Such as `out[3, 17]`, or else the address."""
    rows = locate(launch, np.array(addresses, np.int64)).itertuples(index=False, name=None)
    return [
        hex(address % (1 << 64)) if index is None else f"{tensor}{list(index) or ''}"
        for address, tensor, index in rows
    ]


def address_ticks(
    launch: Launch, axis: AddressAxis, bands: list[Band], window: Interval
) -> dict[float, str]:
    """Names of tensors. Closer up or without them: starts, and then round offsets from those."""
    low, high = max(window[0], 0), min(window[1], axis.size - 1)
    room = (window[1] - window[0]) / _MAX_TICKS
    seen = [band for band in bands if min(band.high, high) > max(band.low, low)]
    seen.sort(key=lambda band: max(band.low, low) - min(band.high, high))
    named: dict[float, str] = {}
    if len(seen) > _FEW_BANDS:
        named = {(max(b.low, low) + min(b.high, high)) / 2: b.name for b in seen}

    step = 1 << int(room * 1.4).bit_length()
    ends = np.r_[axis.first_offsets[1:], axis.size]
    regions = np.flatnonzero((ends > low) & (axis.first_offsets <= high))
    regions = regions[np.argsort((axis.first_offsets - ends)[regions], kind="stable")]
    pieces = [(band.low, band.high, band.addresses.start) for band in seen if not named]
    pieces += [(int(axis.first_offsets[i]), int(ends[i]), 0) for i in regions[: 4 * _MAX_TICKS]]
    offsets = [first for first, _, _ in pieces[: len(seen) * (not named)]]
    offsets += [] if bands else [first for first, _, _ in pieces]
    for first, end, origin in pieces:
        visible = max(first, int(low))
        aligned = visible + (origin - int(axis.addresses(visible))) % step
        found = range(aligned, min(end, int(high) + 1), step)
        offsets += [x for x in found if origin or not any(b.low <= x < b.high for b in seen)]

    kept: list[float] = []
    for place in [*named, *offsets]:
        if low <= place <= high and all(abs(place - other) >= room for other in kept):
            kept.append(place)
    unnamed = [place for place in kept if place not in named]
    addresses = axis.addresses(unnamed).tolist()
    names = address_names(launch, addresses) if bands else [hex(a % (1 << 64)) for a in addresses]
    named |= dict(zip(unnamed, names, strict=True))
    return {place: _fitted(named[place]) for place in sorted(kept)}


def address_rules(axis: AddressAxis, bands: list[Band]) -> list[int]:
    """Lines between tensors and at folds, unless they would cover the picture."""
    edges = {edge for band in bands for edge in (band.low, band.high)} - {0, axis.size}
    with_folds = edges | set(axis.first_offsets[1:].tolist())
    return sorted(next((each for each in (with_folds, edges) if len(each) <= _MAX_RULES), ()))


def _fitted(label: str) -> str:
    name, bracket, index = label.replace(", ", ",").rpartition("[")
    if not bracket:
        return shortened(label, _MAX_LABEL)
    return f"{shortened(name, max(_MAX_LABEL - len(index) - 1, 6))}[{index}"
