"""Metadata as JSON, in which each shared value is written once and then named by its number.

Dataclasses are read back by their type hints, so a new field needs no change here.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from neutrino_lab.trace import metadata

#: Equal ones of these are common, and quicker to compare than to write.
_COMPARED = (metadata.AddressSpace, metadata.Origin, metadata.Tensor, metadata.Variant)
#: These are shared wherever they occur. So are long texts and tuples.
_SHARED = (*_COMPARED, metadata.Device)
_LONG: dict[type, int] = {str: 48, tuple: 8}
_MOST_REMEMBERED = 1 << 14


class Sharer:
    """Gives `emit` the JSON of each new shared value, after those that it names."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._by_hash: dict[bytes, int] = {}
        self._recent: dict[Any, tuple[Any, int]] = {}
        self.to_json = json.JSONEncoder(
            separators=(",", ":"), check_circular=False, default=self._plain
        ).encode

    def share(self, value: Any) -> int:
        """The number of an immutable value."""
        key = value if type(value) in _COMPARED else id(value)
        if known := self._recent.get(key):
            return known[1]
        number = self.share_plain(self.describe(value) if is_dataclass(value) else value)
        if len(self._recent) >= _MOST_REMEMBERED:
            self._recent.clear()
        # Holding the value keeps its id from being used again.
        self._recent[key] = value, number
        return number

    def share_plain(self, value: Any) -> int:
        text = self.to_json(value)
        key = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if key not in self._by_hash:
            self._by_hash[key] = len(self._by_hash)
            self._emit(text)
        return self._by_hash[key]

    def describe(self, value: Any) -> dict[str, Any]:
        """A dataclass's fields, except those at their defaults."""
        defaults = _defaults(value.__class__)
        return {
            name: self.shorten(field)
            for name, field in vars(value).items()
            if name in defaults and field is not defaults[name]
        }

    def shorten(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {key: self.shorten(each) for key, each in value.items()}
        if kind in _SHARED or (kind in _LONG and len(value) > _LONG[kind]):
            return self.share(value)
        return value

    def _plain(self, value: Any) -> Any:
        if isinstance(value, _SHARED):
            return self.share(value)
        return self.describe(value) if is_dataclass(value) else np.asarray(value).tolist()


class Shared:
    """Builds values from what a `Sharer` wrote. Each shared one is built once."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values
        self._built: dict[tuple[int, Builder], Any] = {}

    def build(self, hint: Any, data: Any) -> Any:
        builder = _builder(hint)
        return self.apply(builder, data) if builder else data

    def apply(self, builder: "Builder", data: Any) -> Any:
        if type(data) is not int:
            return None if data is None else builder(self, data)
        if (key := (data, builder)) not in self._built:
            self._built[key] = builder(self, self._values[data])
        return self._built[key]


Builder = Callable[[Shared, Any], Any]


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


@cache
def _builder(hint: Any) -> Builder | None:
    """None for numbers and the like, which JSON gives back as they were."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _builder(next(each for each in arguments if each is not NoneType))
    if origin is tuple:
        return _tuple_builder(arguments)
    if origin is dict:
        return lambda shared, data: {k: shared.build(arguments[1], v) for k, v in data.items()}
    if is_dataclass(hint):
        return _dataclass_builder(hint)
    return (lambda _, data: str(data)) if hint is str else None


def _tuple_builder(hints: tuple[Any, ...]) -> Builder:
    if not any(_builder(hint) for hint in hints):
        return lambda _, data: tuple(data)
    if hints[-1] is not ...:
        return lambda shared, data: tuple(map(shared.build, hints, data))
    item = _builder(hints[0])
    assert item
    return lambda shared, data: tuple([shared.apply(item, each) for each in data])


def _dataclass_builder(kind: Any) -> Builder:
    hints = get_type_hints(kind)
    builders = {name: builder for name, hint in hints.items() if (builder := _builder(hint))}
    enums = {n: h for n, h in hints.items() if isinstance(h, type) and issubclass(h, Enum)}

    def build(shared: Shared, data: dict[str, Any]) -> Any:
        values = {
            name: shared.apply(builders[name], value) if name in builders else value
            for name, value in data.items()
        }
        for name in enums.keys() & values.keys():
            values[name] = enums[name](values[name])
        return kind(**values)

    return build
