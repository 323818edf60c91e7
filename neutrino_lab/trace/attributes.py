"""The attributes of a Dataset. All are text or numbers, which netCDF and zarr both keep."""

from typing import Any

from neutrino_lab._version import __version__
from neutrino_lab.probes.schema import ACCESS_KINDS, Unit
from neutrino_lab.trace.batch import Warps
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import Route
from neutrino_lab.trace.records import MapRecords


def provenance(launch: Launch, records: MapRecords) -> dict[str, Any]:
    attributes = {
        "kernel": launch.kernel,
        "grid_dim": launch.grid_dim and list(launch.grid_dim),
        "block_dim": launch.block_dim and list(launch.block_dim),
        "device": launch.device.name,
        "arch": launch.device.arch,
        "route": launch.route,
        "duration_us": launch.duration_us,
        "duration_steps": launch.duration_steps,
        "map": records.schema.name,
        "level": records.schema.level,
        "cap": records.schema.cap or "dynamic",
        "dropped_records": records.dropped,
        "probes": ", ".join(launch.probes),
        "probe_source": "\n".join(launch.probes.values()),
        "neutrino_lab_version": __version__,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def unit_attributes(unit: Unit, route: Route | None, warps: Warps) -> dict[str, Any]:
    """Adding `origin` to a value gives what the clock read."""
    sm, timer = ({"units": c.unit, "clock": c.name} for c in (sm_clock(route), global_timer(route)))
    by_unit: dict[Unit, dict[str, Any]] = {
        Unit.CLOCK: {**sm, "origin": warps.clock_origin},
        Unit.TIME: {**timer, "origin": warps.time_origin},
        Unit.ELAPSED: {**sm, "long_name": "time since the warp started"},
        Unit.CYCLES: sm,
        Unit.NANOSECONDS: timer,
        Unit.ADDRESS: {"units": "bytes", "long_name": "address"},
        Unit.BYTES: {"units": "bytes"},
        Unit.SITE: {"long_name": "row of launch.sites"},
        Unit.KIND: {
            "flag_values": list(range(len(ACCESS_KINDS))),
            "flag_meanings": " ".join(ACCESS_KINDS),
        },
    }
    return by_unit.get(unit, {})
