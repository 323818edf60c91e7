"""A map's keys, sites or regions, the heaviest first."""

from dataclasses import replace

import pandas as pd

from neutrino_lab.analysis.meanings import amount_fields, label_field
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.analysis.sums import tallies
from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes
from neutrino_lab.trace.fields import shown_name, value_names


def ranking(launch: Launch, name: str) -> pd.DataFrame:
    """A row for each key of a hash map, or for each site, region or kind of any other map.

    Rows are sorted by the field that `attrs["ranked_by"]` names, and `share` is their part of its
    total. Each sum is followed by its mean, in a column such as "cycles / loads". `attrs["fields"]`
    has the Field of each other column. A sample's figures are not scaled.
    """
    schema = required_schema(launch, name)
    if schema.type == "hash":
        frame, fields = launch.records(name), list(schema.fields)
    else:
        frame, fields = _grouped(launch, schema)
    sums = [field for field in fields if field.role == "sum"]
    divisor = next((f for f in sums if f.unit is Unit.NONE and not f.type.is_float), None)
    weight = _weight(fields, divisor, schema)

    columns, share = {}, _unused_name("share", schema)
    for field in fields:
        values = columns[field.name] = frame[field.name]
        if field is weight and field in sums and (values >= 0).all() and values.any():
            numbers = values.astype(float)
            columns[share] = numbers / numbers.sum()
        if divisor and field in sums and field is not divisor:
            divisors = frame[divisor.name].astype(float)
            columns[f"{field.name} / {divisor.name}"] = values / divisors.where(divisors != 0)
    order = [field.name for field in dict.fromkeys((weight, divisor)) if field]
    ranked = pd.DataFrame(columns).sort_values(order, ascending=False, kind="stable")
    ranked = ranked.reset_index(drop=True)
    ranked.attrs = {"ranked_by": weight and weight.name, "fields": {f.name: f for f in fields}}
    ranked.attrs.update(sampling_attributes(launch))
    return ranked


def _unused_name(name: str, schema: MapSchema) -> str:
    return shown_name(Field(name, Type.PRED, False), schema, ())


def _weight(fields: list[Field], divisor: Field | None, schema: MapSchema) -> Field | None:
    """A sum with a unit says the most. Then any sum that was asked for, a count, and a maximum."""
    sums = [field for field in fields if field.role == "sum"]
    # nl.count is a sum of 64 bits.
    count = divisor if divisor and divisor.type is Type.U64 else None
    choices = [field for field in sums if field.unit is not Unit.NONE]
    choices += [field for field in sums if field is not count and schema.type == "hash"]
    return next(iter(choices + sums + [field for field in fields if field.role == "max"]), None)


def _grouped(launch: Launch, schema: MapSchema) -> tuple[pd.DataFrame, list[Field]]:
    """The table that a hash map would have kept of the same saves."""
    if (label := label_field(schema)) is None:
        raise TraceError(
            f"Map '{schema.name}' has nothing to rank. Save nl.site, nl.region or nl.kind in it, "
            f"or use lab.analysis.totals(launch, '{schema.name}')."
        )
    amounts = amount_fields(schema)
    found = tallies(launch, schema.name, [label, *amounts], label)
    keys = sorted(found[label.name])
    count = Field(_unused_name("records", schema), Type.U64, False, role="sum")
    frame = pd.DataFrame(
        {label.name: keys, count.name: [found[label.name][key].count for key in keys]}
        | {field.name: [found[field.name][key].total for key in keys] for field in amounts},
        dtype=None if keys else "int64",
    )
    if names := value_names(label, launch.code):
        frame[label.name] = pd.Categorical.from_codes(keys, pd.Index(names))
    return frame, [replace(label, role="key"), count, *(replace(f, role="sum") for f in amounts)]
