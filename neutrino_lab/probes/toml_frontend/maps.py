"""The maps of a TOML probe, and the SAVE statements that fill them."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from neutrino_lab.probes import declarations, verifier
from neutrino_lab.probes.ir import Save, Value
from neutrino_lab.probes.schema import Field, MapSchema, Type
from neutrino_lab.probes.source import Refusal
from neutrino_lab.probes.toml_frontend.document import Table
from neutrino_lab.probes.toml_frontend.operands import Operands
from neutrino_lab.probes.toml_frontend.snippets import SaveStatement
from neutrino_lab.ptx_syntax import Name, Operand


def number(value: object) -> object:
    """The paper puts its numbers in quotes."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,20}", value) else value


def read_map(name: str, table: Table) -> MapSchema:
    """A map with no field list gets its fields from the first SAVE to it."""
    table.allow(("level", "type", "size", "cap", "regs"))
    level = table.read("level", "thread", declarations.choice, declarations.LEVELS, "a level")
    kind = table.read("type", "array", declarations.choice, ("array", "ring"), "a type of TOML map")
    cap = table.read("cap", None, lambda value: declarations.capacity(number(value), kind))
    schema, listed = MapSchema(name, level, cap, (), kind), table.table("regs")
    for field, value in listed.values.items():
        with listed.blaming(field):
            spelling = value[0] if isinstance(value, list) and value else value
            types = declarations.TYPES
            schema = _extended(
                schema, field, types[declarations.choice(spelling, list(types), "a type")]
            )
    return schema


def read_datamodel(text: object, name: str) -> tuple[MapSchema, int]:
    """The map of a probe in the artifact's dialect, and the bytes of one record."""
    match = re.fullmatch(r"(thread|warp):(\d{1,9})(?::(\w+))?", str(text).replace(" ", ""))
    if not match:
        remedy = 'Write "thread:BYTES" or "warp:BYTES", and add ":CAP" or ":count" if needed.'
        raise Refusal(f"{text!r} is not a datamodel.", remedy)
    level = declarations.choice(match[1], declarations.LEVELS, "a level")
    cap = declarations.capacity("dynamic" if match[3] == "count" else number(match[3]), "array")
    return MapSchema(name, level, cap, ()), int(match[2])


def save_to_map(statement: SaveStatement, schema: MapSchema, operands: Operands) -> MapSchema:
    """Emit `SAVE [ map ] {...}`. Returns the map with its fields."""
    values = [operands.read_as_declared(operand) for operand in statement.operands]
    if not schema.fields:
        kinds = [Type.U32 if each.type is Type.PRED else each.type for each in values]
        schema = _with_fields_for(schema, statement.operands, kinds)
    verifier.check_save(schema.name, schema.fields, len(values))
    record = (
        _stored(operands, value, field) for value, field in zip(values, schema.fields, strict=True)
    )
    save = Save(schema.name, tuple(record), operands.guard(statement.guard))
    operands.emit.nodes.append(save)
    return schema


class Record:
    """In the artifact's dialect, all the SAVEs of a snippet fill one record."""

    def __init__(self, schema: MapSchema, nbytes: int) -> None:
        self.schema, self._nbytes = schema, nbytes
        self._values: list[Value] = []
        self._guards: list[Value] = []

    def add(self, statement: SaveStatement, operands: Operands) -> None:
        assert statement.type
        kinds = [statement.type] * len(statement.operands)
        self.schema = _with_fields_for(self.schema, statement.operands, kinds)
        if (filled := sum(field.type.bits // 8 for field in self.schema.fields)) > self._nbytes:
            raise Refusal(
                f"This save fills {filled} bytes of a record that has {self._nbytes}.",
                f'Write datamodel = "{self.schema.level}:{filled}", or save less.',
            )
        emit, guard = operands.emit, operands.guard(statement.guard)
        self._guards.append(guard)
        values = map(operands.read_as_declared, statement.operands)
        self._values += (emit.reinterpret(value, statement.type) for value in values)

    def finish(self, operands: Operands) -> None:
        """Emit the record, where the guards of all its SAVEs hold."""
        if self._values:
            guard = operands.emit.both(*self._guards)
            operands.emit.nodes.append(Save(self.schema.name, tuple(self._values), guard))


def _stored(operands: Operands, value: Value, field: Field) -> Value:
    """PTX registers hold bits, and a .b32 one may well hold a float."""
    if value.type.is_float and field.type.is_float:
        return operands.emit.cast(value, field.type)
    verifier.check_narrowing(value.type, field.name, field.type)
    return operands.emit.reinterpret(value, field.type)


def _with_fields_for(
    schema: MapSchema, operands: Sequence[Operand], kinds: Sequence[Type]
) -> MapSchema:
    """Each field is named for its operand: `%start` gives `start`, and `ADDR` gives `addr`."""
    if not operands:
        raise Refusal("This save has no values.", "List them in the braces.")
    for operand, kind in zip(operands, kinds, strict=True):
        stem = "_".join(re.findall(r"\w+", operand.text)) if isinstance(operand, Name) else ""
        stem = stem.lower() if stem.isidentifier() else "value"
        taken = declarations.RESERVED_FIELDS | {field.name for field in schema.fields}
        names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
        schema = _extended(schema, next(name for name in names if name not in taken), kind)
    return schema


def _extended(schema: MapSchema, name: str, kind: Type) -> MapSchema:
    field = Field(name, kind, schema.level == "thread")
    return replace(schema, fields=declarations.with_field(schema.fields, field, schema.type))
