"""A class with `@Map`."""

import ast
from typing import NamedTuple

from neutrino_lab.probes import declarations
from neutrino_lab.probes.frontend.syntax import Options, Syntax, is_docstring
from neutrino_lab.probes.schema import Field, MapSchema, Role, Type
from neutrino_lab.probes.source import Refusal, suggest

#: What `nl.NAME[T]` makes of a field.
QUALIFIERS: dict[str, Role] = {
    "per_lane": "value",
    **{"key": "key", "sum": "sum", "min": "min", "max": "max", "histogram": "histogram"},
}
# `size` is for the original Neutrino's files. The fields already say it.
OPTIONS = {"level": "thread", "type": "array", "size": None, "cap": None}


class DeclaredMap(NamedTuple):
    schema: MapSchema
    #: The `nl.count` fields, for which a save gives no value.
    counts: frozenset[str]


def compile_map(syntax: Syntax, node: ast.ClassDef) -> DeclaredMap:
    options = Options(syntax, node, "Map", OPTIONS)
    level = options.read("level", declarations.choice, declarations.LEVELS, "a level")
    kind = options.read("type", declarations.choice, declarations.MAP_TYPES, "a type of map")
    cap = options.read("cap", declarations.capacity, kind)
    fields: tuple[Field, ...] = ()
    counts = set()
    for line in (line for line in node.body if not is_docstring(line)):
        with syntax.blaming(line):
            if not isinstance(line, ast.AnnAssign) or line.value:
                raise Refusal("A map holds only fields.", "Write 'name: nl.u64'.")
            name = ast.unparse(line.target)
            if syntax.helper(line.annotation) == "count":
                field = Field(name, Type.U64, False, role="sum")
                counts.add(name)
            else:
                field = _field(syntax, name, line.annotation, level == "thread")
            fields = declarations.with_field(fields, field, kind)
    if all(field.role == "key" for field in fields):
        example = "hits: nl.count" if kind == "hash" else "when: nl.u64"
        raise Refusal("This map has no field for values.", f"Add one, as in '{example}'.")
    return DeclaredMap(MapSchema(node.name, level, cap, fields, kind), frozenset(counts))


def _field(syntax: Syntax, name: str, annotation: ast.expr, per_lane: bool) -> Field:
    if not isinstance(annotation, ast.Subscript):
        if (bare := syntax.helper(annotation)) in QUALIFIERS:
            raise Refusal(f"nl.{bare} needs a type.", f"Write nl.{bare}[nl.u64], for example.")
        return Field(name, syntax.type(annotation), per_lane)
    qualifier = syntax.helper(annotation.value)
    if qualifier == "count":
        raise Refusal("nl.count takes no type.", f"Write '{name}: nl.count'.")
    if qualifier not in QUALIFIERS:
        spelling = ast.unparse(annotation.value)
        remedy = suggest(spelling, (f"nl.{each}" for each in QUALIFIERS))
        raise Refusal(f"'{spelling}' is not a kind of field.", remedy)
    role = QUALIFIERS[qualifier]
    return Field(name, syntax.type(annotation.slice), role == "value", role=role)
