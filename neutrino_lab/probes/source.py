"""The text of a probe, and errors that point into it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from neutrino_lab.errors import ProbeError


@dataclass(frozen=True)
class Source:
    """`first_line` is the number that the user's editor or cell gives the first line of `text`."""

    name: str
    text: str
    filename: str
    first_line: int = 1

    def error(self, message: str, remedy: str, line: int, start: int, end: int) -> ProbeError:
        """`line` counts from 1 in `text`, and the columns from 0, in characters."""
        lines = self.text.split("\n")
        shown = lines[min(line, len(lines)) - 1]
        before = shown[:start].expandtabs(4)
        width = len(shown[:end].expandtabs(4)) - len(before)
        return ProbeError(
            f"{self.filename}, line {line + self.first_line - 1}: {message}\n"
            f"    {shown.expandtabs(4)}\n    {' ' * len(before)}{'^' * max(1, width)}\n{remedy}"
        )


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, or else all of them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(word, choices, 1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "Declare it first."
