"""The rules for maps, registers and positions, which Python and TOML probes share."""

import difflib
import re
import sys
from collections.abc import Iterable, Sequence
from typing import get_args

from neutrino_lab.probes import tracepoints
from neutrino_lab.probes.ir import Const, wrap
from neutrino_lab.probes.schema import Field, Level, MapType, Type
from neutrino_lab.probes.source import Refusal, Source, suggest

LEVELS: tuple[Level, ...] = get_args(Level)
MAP_TYPES: tuple[MapType, ...] = get_args(MapType)
TYPES = {str(kind): kind for kind in Type if kind is not Type.PRED}
MOST_FIELDS = 64
#: Names that a map's Dataset and records use for themselves.
RESERVED_FIELDS = {
    *("grid", "warp", "event", "lane", "block_x", "block_y", "block_z", "valid"),
    *("start_clock", "start_time", "event_count", "dropped"),
}

_DEFAULT_CAPS = {"array": 1, "hash": 1024}
_LARGEST_CAPS = {"array": (1 << 31) - 1, "ring": 1 << 16, "hash": 1 << 20}
_LARGEST_FLOATS = {Type.F32: (2 - 2**-23) * 2.0**127, Type.F64: sys.float_info.max}
_STATE_SPACES = ("global", "shared", "shared::cta", "shared::cluster", "local", "const", "param")


def choice[T](value: object, choices: Sequence[T], noun: str) -> T:
    for each in choices:
        if type(each) is type(value) and each == value:
            return each
    if isinstance(choices[0], bool):
        raise Refusal(f"{value!r} is not {noun}.", "Write it without quotes.")
    raise Refusal(f"{value!r} is not {noun}.", suggest(str(value), map(str, choices)))


def truth(value: object) -> bool:
    return choice(value, (True, False), "true or false")


def positions(text: object) -> tuple[str, ...]:
    if not isinstance(text, str) or not text.strip(": "):
        raise Refusal("A probe needs a position.", 'Give one, as in pos="ld.global".')
    parts = (part.strip() for part in re.split(r"(?<!:):(?!:)", text))
    return tuple(dict.fromkeys(_position(part) for part in parts if part))


def _position(text: str) -> str:
    if text in tracepoints.CLASSES:
        return text
    opcode, *modifiers = text.split(".")
    if opcode in tracepoints.CLASSES and opcode not in tracepoints.OPCODES:
        remedy = f"Use '{opcode}' alone, or an opcode, as in 'ld.global.v4'."
        raise Refusal(f"The class '{opcode}' takes no modifiers.", remedy)
    if opcode not in tracepoints.OPCODES:
        known = sorted({*tracepoints.OPCODES, *(() if modifiers else tracepoints.CLASSES)})
        remedy = f"Use an opcode such as 'ld.global', or one of: {', '.join(tracepoints.CLASSES)}."
        if nearest := difflib.get_close_matches(opcode.lower(), known, 1):
            remedy = f"Did you mean '{'.'.join([*nearest, *modifiers])}'?"
        raise Refusal(f"'{opcode}' is neither a PTX opcode nor a class of tracepoints.", remedy)
    for modifier in modifiers:
        if not re.fullmatch(r"\w+(::\w+)*", modifier):
            raise Refusal(f"'{text}' is not a position.", "Separate positions with one ':'.")
        # PTX has hundreds of modifiers, and gains more. Only a near miss is surely a mistake.
        nearest = difflib.get_close_matches(modifier.lower(), _STATE_SPACES, 1, cutoff=0.75)
        if nearest and modifier not in _STATE_SPACES:
            remedy = f"Did you mean '{text.replace(modifier, nearest[0])}'?"
            raise Refusal(f"'{modifier}' is not a state space.", remedy)
    return text


def capacity(cap: object, kind: MapType) -> int | None:
    """`cap` is None where the user gave none, and the result is None for no limit."""
    if cap is None and kind in _DEFAULT_CAPS:
        return _DEFAULT_CAPS[kind]
    if cap == "dynamic" and kind == "array":
        return None
    if type(cap) is int and 0 < cap <= _LARGEST_CAPS[kind]:
        return cap
    message = "A ring needs a cap." if cap is None else f"{cap!r} is not a cap for this {kind}."
    alternative = ', or "dynamic"' if kind == "array" else ""
    raise Refusal(message, f"Give a count from 1 to {_LARGEST_CAPS[kind]:,}{alternative}.")


def with_field(fields: tuple[Field, ...], field: Field, kind: MapType) -> tuple[Field, ...]:
    name, role = field.name, field.role
    if not name.isidentifier():
        raise Refusal(f"'{name}' is not a name.", "Use letters, digits and underscores.")
    if name in RESERVED_FIELDS or name in (each.name for each in fields):
        raise Refusal(f"The name '{name}' is taken.", "Rename the field.")
    if len(fields) == MOST_FIELDS:
        raise Refusal(f"A map has at most {MOST_FIELDS} fields.", "Split it into two maps.")
    if kind == "hash" and role == "value":
        raise Refusal(
            f"A hash map must know how to combine the values of '{name}'.",
            "Use nl.key[T], nl.count, nl.sum[T], nl.min[T], nl.max[T] or nl.histogram[T].",
        )
    if kind != "hash" and role != "value":
        raise Refusal("Only a hash map has keys and aggregates.", 'Add type="hash" to @Map.')
    if role == "key" and field.type.is_float:
        raise Refusal("A key is an integer.", "Use nl.key[nl.u32], for example.")
    if role == "histogram" and (field.type.is_float or field.type.is_signed):
        raise Refusal("A histogram counts unsigned integers.", "Use nl.u32 or nl.u64.")
    if _key_bits([*fields, field]) > 64:
        raise Refusal("The keys of a map have at most 64 bits in all.", "Narrow or drop a key.")
    return (*fields, field)


def _key_bits(fields: Iterable[Field]) -> int:
    return sum(field.type.bits for field in fields if field.role == "key")


def callbacks(path: object, source: Source) -> tuple[str, ...]:
    if not isinstance(path, str):
        raise Refusal("A callback is the path of a script.", 'Write it as in "analyse.py".')
    return (str(source.folder / path),) if path else ()


def initial_value(value: object, kind: Type) -> Const:
    if kind.is_float and isinstance(value, int | float) and abs(value) <= _LARGEST_FLOATS[kind]:
        return wrap(value, kind)
    if not kind.is_float and isinstance(value, int) and wrap(value, kind).value == value:
        return wrap(value, kind)
    raise Refusal(f"This value does not fit in {kind}.", "Change the value or the type.")
