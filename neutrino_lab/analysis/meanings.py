"""What a map is about, judging by the units of its fields. Any probe's map can be asked."""

from typing import NamedTuple

from neutrino_lab.probes.schema import Field, MapSchema, Unit

_LABELS = (Unit.SITE, Unit.REGION, Unit.KIND)
_AMOUNTS = {Unit.NONE, Unit.BYTES, Unit.FLOPS, Unit.CYCLES, Unit.NANOSECONDS}


class AccessFields(NamedTuple):
    """The names of the fields that describe a memory access. Shared addresses have 32 bits."""

    clock: str
    address: str
    size: str | None
    has_shape: bool
    is_shared: bool
    site: str | None
    kind: str | None

    @property
    def names(self) -> list[str]:
        optional = filter(None, (self.size, self.site, self.kind))
        return [self.clock, self.address, *optional, *["rows", "pitch"] * self.has_shape]


def clock_field(schema: MapSchema) -> str | None:
    """The field that says when each event happened, in cycles since its warp started."""
    timed = (f.name for f in schema.fields if f.unit is Unit.ELAPSED and not f.per_lane)
    return None if schema.type == "hash" else next(timed, None)


def access_fields(schema: MapSchema) -> AccessFields | None:
    """None unless each event or each lane has a time, and each lane an address."""
    per_lane = [field for field in schema.fields if field.per_lane]
    # A global address loses its unit when it is narrowed to 32 bits.
    address = next((f for f in per_lane if f.unit is Unit.ADDRESS or f.name == "addr"), None)
    clock = clock_field(schema) or _lane_clock(schema)
    if address is None or address.type.is_float or clock is None:
        return None
    size = next((field.name for field in per_lane if field.unit is Unit.BYTES), None)
    per_event = {field.name for field in schema.fields if not field.per_lane}
    has_shape = size is not None and per_event >= {"rows", "pitch"}
    labels = {field.unit: field.name for field in schema.fields if not field.per_lane}
    site, kind = labels.get(Unit.SITE), labels.get(Unit.KIND)
    return AccessFields(clock, address.name, size, has_shape, address.type.bits == 32, site, kind)


def _lane_clock(schema: MapSchema) -> str | None:
    """The original's `dmat` subtracts each thread's start by hand, so only its names tell."""
    for field in schema.fields:
        is_named = (schema.name.lower(), field.name) == ("dmat", "clock")
        is_originals = is_named and field.unit in (Unit.CYCLES, Unit.NONE)
        if field.per_lane and (field.unit is Unit.ELAPSED or is_originals):
            return None if schema.type == "hash" or field.type.is_float else field.name
    return None


def label_field(schema: MapSchema) -> Field | None:
    """The field to group an array's or a ring's records by: a site, else a region, else a kind."""
    whole = [field for field in schema.fields if schema.level == "thread" or not field.per_lane]
    return next((field for unit in _LABELS for field in whole if field.unit is unit), None)


def amount_fields(schema: MapSchema) -> list[Field]:
    """The fields that can be added up, unlike readings, addresses, labels and a copy's shape."""
    access = access_fields(schema)
    places = set(access.names) - {access.size} if access else set()
    return [field for field in schema.fields if field.unit in _AMOUNTS and field.name not in places]
