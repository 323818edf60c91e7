"""One launch in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from neutrino_lab.trace import overview
from neutrino_lab.trace.metadata import Origin, Variant

if TYPE_CHECKING:
    from neutrino_lab.trace.launch import Launch


def description(launch: Launch) -> str:
    grid, block = overview.dimensions(launch.grid_dim), overview.dimensions(launch.block_dim)
    is_kernel, route = launch.activity == "kernel", launch.route
    names = [tensor.name for tensor in launch.info.address_space.tensors]
    rows = {
        "shape": grid and f"grid {grid}, block {block}",
        "size": "" if launch.nbytes is None else f"{launch.nbytes:,} bytes",
        "variant": _variant(launch.variant) if launch.variant else "",
        "device": launch.device.name,
        "rank": "" if launch.rank is None else str(launch.rank),
        "host": launch.host,
        "status": launch.status + (f", by the {route} route" if route else "") if is_kernel else "",
        "sampled": overview.sampling(launch),
        "reason": launch.reason,
        "start": "" if launch.start_us is None else f"{launch.start_us:,.1f} µs",
        "duration": overview.duration(launch),
        "ranges": " > ".join(launch.ranges),
        "module": launch.module,
        "operator": launch.operator,
        "inputs": shapes(launch.input_shapes),
        "python": _python_line(launch.origin),
        "tensors": ", ".join(overview.abridged(names)),
        "dropped": f"{launch.dropped:,}" if launch.dropped else "",
    }
    for name, records in launch.maps.items():
        rows[f"[{name!r}]"] = overview.contents(records.schema)
    shown = {label: text for label, text in rows.items() if text}
    width = max(map(len, shown), default=0)
    lines = [f"  {label:{width}}  {text}" for label, text in shown.items()]
    return "\n".join([f"Launch of {launch.kernel}" if is_kernel else launch.kernel, *lines])


def shapes(input_shapes: Iterable[tuple[int, ...]]) -> str:
    """Such as "[8, 1024], [1024]"."""
    return ", ".join(str(list(shape)) for shape in input_shapes)


def _variant(variant: Variant) -> str:
    parts = [
        variant.code_hash[:8],
        variant.registers and f"{variant.registers} registers",
        variant.static_shared_bytes and f"{variant.static_shared_bytes:,} static shared bytes",
        variant.local_bytes and f"{variant.local_bytes:,} local bytes",
        variant.settings_text,
    ]
    return ", ".join(str(part) for part in parts if part)


def _python_line(origin: Origin) -> str:
    place = origin.file + ("" if origin.line is None else f":{origin.line}")
    return "  ".join(filter(None, [place, origin.code]))
