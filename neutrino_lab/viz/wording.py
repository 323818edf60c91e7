"""Quantities as text."""

import math
from numbers import Integral

from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted, sampling

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def number(value: float | None) -> str:
    """Integers in full. Other numbers keep three digits, and all those before the point."""
    if value is None or value != value:
        return "–"
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e18 else f"{value:.3g}"


def prefixed(value: float, unit: str) -> tuple[float, str]:
    """The multiple of the unit that suits the value, and its name."""
    power = min(int(math.log10(max(abs(value), 1))) // 3, len(_PREFIXES) - 1)
    return 1000.0**power, _PREFIXES[power] + unit


def with_prefix(value: float, unit: str) -> str:
    scale, unit = prefixed(value, unit)
    return f"{number(value / scale)} {unit}"


def compact(value: float) -> str:
    """Such as 1.25M, for a narrow column."""
    if abs(value) < 1e4:
        return number(int(value) if value == int(value) else value)
    return with_prefix(value, "").replace(" ", "")


def microseconds(value: float) -> str:
    return f"{value:,.1f} µs" if value < 1e5 else f"{value / 1000:,.1f} ms"


def sample_stamp(launch: Launch) -> str:
    return f"Sampled: {sampling(launch)}" if launch.sample > 1 else ""


def with_caveats(caption: str, launch: Launch, name: str) -> str:
    """Add what the map does not cover: other blocks, and dropped records."""
    if launch.sample > 1:
        caption += f". {sample_stamp(launch)}"
    if dropped := (records := launch.map(name)).dropped:
        fate = "overwritten" if records.schema.type == "ring" else "dropped"
        caption += f". Incomplete: {counted(dropped, 'record', 'records')} {fate}"
    return caption


def binary_size(nbytes: int) -> str:
    """The size in the largest unit that states it exactly."""
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes % (1 << bits) == 0:
            return f"{nbytes >> bits:,} {unit}"
    return f"{nbytes:,} B"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
