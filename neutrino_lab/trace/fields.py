"""How a map's fields appear in both of its views, the Dataset and the flat records."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit


def exact_dtype(field: Field) -> np.dtype[Any]:
    """Addresses, times and sizes are signed, so that their differences can be negative."""
    if field.type.is_float:
        return np.dtype(np.float64)
    return np.dtype(np.uint64 if field.type is Type.U64 and field.unit is Unit.NONE else np.int64)


def has_lanes(schema: MapSchema, fields: Iterable[Field]) -> bool:
    return schema.level == "thread" or any(field.per_lane for field in fields)


def shown_name(field: Field, schema: MapSchema, taken: Collection[str]) -> str:
    """A field with the name of one of the view's own variables gets a trailing underscore."""
    others = {other.name for other in schema.fields if other != field}
    name = field.name
    while name in taken or name in others:
        name += "_"
    return name
