"""The attributes of a Dataset. All are text or numbers, which netCDF and zarr both keep."""

from typing import Any

from neutrino_lab._version import __version__
from neutrino_lab.probes.schema import Field, Unit
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.trace.description import shapes
from neutrino_lab.trace.fields import value_names
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.overview import sampling
from neutrino_lab.trace.warp_starts import RAW, Origins


def provenance(launch: Launch, records: Map) -> dict[str, Any]:
    attributes = {
        "kernel": launch.kernel,
        "grid_dim": launch.grid_dim and list(launch.grid_dim),
        "block_dim": launch.block_dim and list(launch.block_dim),
        **sampling_attributes(launch),
        "device": launch.device.name,
        "arch": launch.device.arch,
        "route": launch.route,
        "omissions": launch.reason or None,
        "duration_us": launch.duration_us,
        "duration_steps": launch.duration_steps,
        **_context(launch),
        "map": records.schema.name,
        "map_type": records.schema.type,
        "level": records.schema.level,
        "cap": records.schema.cap or "dynamic",
        "dropped_records": records.dropped,
        "probes": ", ".join(launch.probes),
        "probe_source": "\n".join(launch.probes.values()),
        "neutrino_lab_version": __version__,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _context(launch: Launch) -> dict[str, Any]:
    origin, variant = launch.origin, launch.variant
    texts = {
        "host": launch.host,
        "operator": origin.operator,
        "module": origin.module,
        "input_shapes": shapes(origin.input_shapes),
        "ranges": " > ".join(origin.ranges),
        "python_file": origin.file,
        "python_code": origin.code,
        "code_hash": variant and variant.code_hash,
        "settings": variant and variant.settings_text,
    }
    return {name: text for name, text in texts.items() if text} | {
        "start_us": launch.start_us,
        "rank": launch.rank,
        "python_line": origin.line,
        "registers": variant and variant.registers,
    }


def sampling_attributes(launch: Launch) -> dict[str, Any]:
    """Empty unless the launch was sampled. DataFrames carry these too."""
    return {"sample": launch.sample, "sampled": sampling(launch)} if launch.sample > 1 else {}


def field_attributes(field: Field, launch: Launch, origins: Origins = RAW) -> dict[str, Any]:
    if names := value_names(field, launch.code):
        meanings = " ".join("_".join(name.split()) for name in names)
        return {"flag_values": list(range(len(names))), "flag_meanings": meanings}
    return unit_attributes(field.unit, launch, origins)


def unit_attributes(unit: Unit, launch: Launch, origins: Origins = RAW) -> dict[str, Any]:
    """Adding `origin` to a value gives what the clock read. Without `origins`, readings are raw."""
    clocks = sm_clock(launch.route), global_timer(launch.route)
    sm, timer = ({"units": clock.unit, "clock": clock.name} for clock in clocks)
    by_unit: dict[Unit, dict[str, Any]] = {
        Unit.CLOCK: {**sm, "origin": origins.clock},
        Unit.TIME: {**timer, "origin": origins.time},
        Unit.ELAPSED: {**sm, "long_name": "time since the warp started"},
        Unit.CYCLES: sm,
        Unit.NANOSECONDS: timer,
        Unit.ADDRESS: {"units": "bytes", "long_name": "address"},
        Unit.BYTES: {"units": "bytes"},
        Unit.FLOPS: {"units": "FLOP"},
        Unit.SITE: {"long_name": "row of launch.sites"},
    }
    return by_unit.get(unit, {})
