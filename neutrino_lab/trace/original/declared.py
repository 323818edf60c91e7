"""The maps that a run's `probe.toml` declares."""

import tomllib
from dataclasses import replace
from typing import Any, NamedTuple

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes import load_probe
from neutrino_lab.probes.schema import Field, MapSchema, Type


class Declared(NamedTuple):
    schema: MapSchema
    record_bytes: int


def declared_maps(text: str) -> list[Declared]:
    """In the order of a result's sections. Compiling the probe adds its fields' units."""
    document = tomllib.loads(text)
    maps = [_of_table(name, table) for name, table in document.get("map", {}).items()]
    maps += (
        _of_datamodel(name, table["datamodel"])
        for name, table in document.items()
        if isinstance(table, dict) and "datamodel" in table
    )
    if not maps:
        raise ValueError("probe.toml declares no map")
    try:
        # The newline keeps the text from being taken for a path.
        compiled = {schema.name: schema for schema in load_probe(text + "\n").maps}
    except ProbeError:
        # The original runs probes that the verifier refuses, and those for AMD.
        compiled = {}
    maps = [Declared(compiled.get(schema.name, schema), size) for schema, size in maps]
    for schema, size in maps:
        if size % 4 or not 0 < sum(field.type.bits for field in schema.fields) <= 8 * size:
            raise ValueError(f"the fields of map '{schema.name}' do not fit its {size} bytes")
    return maps


def _of_table(name: str, table: dict[str, Any]) -> Declared:
    schema, size = _unnamed(name, table["level"], table.get("cap"), int(table["size"]))
    fields = tuple(
        Field(field, Type(kind[0] if isinstance(kind, list) else kind), schema.level == "thread")
        for field, kind in table.get("regs", {}).items()
    )
    return Declared(replace(schema, fields=fields or schema.fields), size)


def _of_datamodel(name: str, datamodel: str) -> Declared:
    level, size, *cap = datamodel.replace(" ", "").split(":")
    return _unnamed(name, level, cap[0] if cap else 1, int(size))


def _unnamed(name: str, level: Any, cap: object, size: int) -> Declared:
    """With nothing more to go by, a record is 64-bit words."""
    if level not in ("thread", "warp") or size > 1 << 12:
        raise ValueError(f"map '{name}' has the level '{level}' and {size} bytes")
    kinds = [Type.U64] * (size // 8) + [Type.U32] * (size % 8 // 4)
    fields = tuple(Field(f"word{n}", kind, level == "thread") for n, kind in enumerate(kinds))
    return Declared(
        MapSchema(name, level, int(str(cap)) if str(cap).isdecimal() else None, fields), size
    )
