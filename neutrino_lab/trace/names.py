"""Choosing kernels by name."""

import re
from collections.abc import Sequence

from neutrino_lab.errors import NeutrinoError

Names = str | Sequence[str] | None

_SEPARATOR = re.compile(r"(?<!:):(?!:)")
_PATTERN_START = re.compile(r"(?:^|(?<!:):)re:(?!:[^:])")


class NameFilter:
    """Matches names that any of `keep` finds and none of `exclude` does. No `keep` keeps all.

    Each string holds substrings separated by a single ":", so "at::native" is one. `re:PATTERN`
    searches for a regular expression, which runs to the end of its string, colons included.
    """

    def __init__(self, keep: Names = None, exclude: Names = None) -> None:
        self._keep = _compile(keep)
        self._exclude = _compile(exclude)

    def matches(self, name: str) -> bool:
        kept = not self._keep or any(pattern.search(name) for pattern in self._keep)
        return kept and not any(pattern.search(name) for pattern in self._exclude)


def _compile(names: Names) -> list[re.Pattern[str]]:
    if names is None:
        return []
    texts = [names] if isinstance(names, str) else names
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise NeutrinoError(f"Kernels are chosen by a name or a list of names, not by {names!r}.")
    patterns = []
    for text in texts:
        plain, *expressions = _PATTERN_START.split(text, maxsplit=1)
        patterns += [re.compile(re.escape(name)) for name in _SEPARATOR.split(plain) if name]
        patterns += map(_compile_expression, expressions)
    return patterns


def _compile_expression(expression: str) -> re.Pattern[str]:
    try:
        return re.compile(expression)
    except re.error as error:
        raise NeutrinoError(
            f"'re:{expression}' is not a regular expression: {error}. "
            "Leave out 're:' to match the text as it is."
        ) from None
