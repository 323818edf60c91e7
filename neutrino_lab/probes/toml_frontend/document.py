"""TOML tables that know where their keys are, which `tomllib` does not say."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from neutrino_lab.probes.source import Refusal, Source, suggest, too_deep

_STRING = r'''"""(?:\\.|[^\\])*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\])*"|'[^']*\''''
_TOKEN = re.compile(rf"#[^\n]*|(?P<word>{_STRING}|[\w-]+)(?=\s*(?P<follower>[.=\]])?)", re.DOTALL)
_OPENING = re.compile(r"""\s*=\s*(?:("{3}|'{3})\n?|(["']))""")
#: One character of a string with escapes. A backslash at the end of a line yields none.
_CHARACTER = re.compile(r"(?:\\[ \t]*\n\s*)*(\\u.{4}|\\U.{8}|\\.|.)", re.DOTALL)


def read_document(source: Source) -> Table:
    try:
        return Table(source, tomllib.loads(source.text), 0, 0)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", place)]
        start = source.offset(numbers[0], numbers[1] - 1) if numbers else len(source.text)
        remedy = 'Write key = "text" or key = {a = 1}, and put """ around text of several lines.'
        raise source.error(f"This is not valid TOML: {cause}.", remedy, start, start) from None
    except RecursionError:
        with source.blaming_longest_line():
            raise too_deep() from None


@dataclass(frozen=True)
class Text:
    """A string value. `offsets` has the place in the source of each character, and of the end."""

    source: Source
    value: str
    offsets: list[int]

    @contextmanager
    def blaming(self, start: int, end: int) -> Iterator[None]:
        with self.source.blaming(self.offsets[start], self.offsets[end]):
            yield


@dataclass(frozen=True)
class Table:
    """`start` and `end` enclose its name in the source."""

    source: Source
    values: dict[str, Any]
    start: int
    end: int

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            with self.blaming(key):
                if key not in keys:
                    raise Refusal(f"There is no setting '{key}' here.", suggest(key, keys))

    def spelling(self, *keys: str) -> str:
        """Whichever of these synonyms the table uses."""
        return next((key for key in keys if key in self.values), keys[0])

    def read[T](self, key: str, default: object, rule: Callable[..., T], *details: object) -> T:
        """`rule(value, *details)`, whose refusal points at the key."""
        with self.blaming(key):
            return rule(self.values.get(key, default), *details)

    def table(self, key: str) -> Table:
        values = self.values.get(key, {})
        with self.blaming(key):
            if not isinstance(values, dict):
                raise Refusal(f"'{key}' must be a table.", "Give it a header in square brackets.")
        return Table(self.source, values, *self._find(key))

    def tables(self) -> dict[str, Table]:
        return {key: self.table(key) for key in self.values}

    def text(self, key: str) -> Text:
        value, (start, end) = self.values[key], self._find(key)
        if not isinstance(value, str):
            raise self.source.error(f"'{key}' must be text.", "Put PTX in quotes.", start, end)
        offsets = [start] * (len(value) + 1)
        if opening := _OPENING.match(self.source.text, end):
            offsets = list(range(opening.end(), opening.end() + len(offsets)))
            if '"' in opening[0]:
                characters = _CHARACTER.finditer(self.source.text, opening.end())
                offsets = [each.start(1) for _, each in zip(offsets, characters, strict=False)]
        return Text(self.source, value, offsets)

    @contextmanager
    def blaming(self, key: str | None = None) -> Iterator[None]:
        """Report a `Refusal` at the key, or at the table's name if it has no such key."""
        try:
            yield
        except Refusal:
            with self.source.blaming(*self._find(key)):
                raise

    def _find(self, key: str | None) -> tuple[int, int]:
        if key in self.values:
            for token in _TOKEN.finditer(self.source.text, self.end):
                if token["follower"] and token["word"].strip("\"'") == key:
                    return token.span("word")
        return self.start, self.end
