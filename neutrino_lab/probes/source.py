"""The text of a probe, and errors that point into it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from neutrino_lab.errors import ProbeError

MOST_CHARACTERS = 65_536
MOST_NESTING = 100
_SHOWN_COLUMNS = 160


class Refusal(Exception):
    """A broken rule, from code that does not know where in the source it is."""

    def __init__(self, message: str, remedy: str) -> None:
        self.message, self.remedy = message, remedy


@dataclass(frozen=True)
class Source:
    """`first_line` is the number that the user's editor or cell gives the first line of `text`.

    A probe with no `name` takes that of its first map. Its callbacks are relative to `folder`.
    """

    name: str
    text: str
    filename: str
    folder: Path
    first_line: int = 1

    def offset(self, line: int, column: int) -> int:
        """`line` counts from 1 in `text`, and `column` from 0, in characters."""
        return sum(len(each) + 1 for each in self.text.split("\n")[: line - 1]) + column

    def error(self, message: str, remedy: str, start: int, end: int) -> ProbeError:
        """Underlines `text[start:end]`, as far as its first line goes."""
        start = min(start, len(self.text.rstrip()))
        line = self.text.count("\n", 0, start) + self.first_line
        left = max(self.text.rfind("\n", 0, start) + 1, start - _SHOWN_COLUMNS // 2)
        shown = self.text[left : left + _SHOWN_COLUMNS].partition("\n")[0]
        indent = len(shown[: start - left].expandtabs(4))
        width = len(shown[: max(start, end) - left].expandtabs(4)) - indent
        return ProbeError(
            f"{self.filename}, line {line}: {message}\n"
            f"    {shown.expandtabs(4)}\n    {' ' * indent}{'^' * max(1, width)}\n{remedy}"
        )

    @contextmanager
    def blaming(self, start: int, end: int) -> Iterator[None]:
        """Report a `Refusal` from within as an error at this place."""
        try:
            yield
        except Refusal as refusal:
            raise self.error(refusal.message, refusal.remedy, start, end) from None

    def blaming_longest_line(self) -> AbstractContextManager[None]:
        """The best guess when a parser's stack overflows, as it then gives no place."""
        start = self.text.index(longest := max(self.text.split("\n"), key=len))
        return self.blaming(start, start + len(longest))


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, or else all of them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(word, choices, 1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "Declare it first."


def too_deep() -> Refusal:
    return Refusal(
        f"This nests more than {MOST_NESTING} levels deep.", "Split it into several statements."
    )
