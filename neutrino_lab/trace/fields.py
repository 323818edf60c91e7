"""How a map's fields appear in both of its views, the Dataset and the flat records."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import ACCESS_KINDS, Field, MapSchema, Type, Unit
from neutrino_lab.trace.metadata import KernelCode


def chosen_fields(schema: MapSchema, names: Sequence[str] | None) -> list[Field]:
    """The named fields in the schema's order, or all of them."""
    known = [field.name for field in schema.fields]
    if unknown := sorted(set(names or ()) - set(known)):
        raise TraceError(
            f"Map '{schema.name}' has no field '{unknown[0]}'. It has: {', '.join(known)}."
        )
    return [field for field in schema.fields if names is None or field.name in names]


def value_names(field: Field, code: KernelCode | None) -> tuple[str, ...]:
    """What the values of a field of kinds or regions stand for. Empty for any other field."""
    if field.role in ("sum", "histogram"):
        return ()
    return {Unit.KIND: ACCESS_KINDS, Unit.REGION: code.regions if code else ()}.get(field.unit, ())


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
