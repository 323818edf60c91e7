"""Regions that comments name in a kernel's source."""

import re
from dataclasses import dataclass

from neutrino_lab.errors import InstrumentError

_MARKER = re.compile(r"(?://|/\*|#)\s*neutrino:\s*(?:region\s+(\S.*?)|end\b.*?)\s*(?:\*/.*)?$")


@dataclass(frozen=True)
class Span:
    name: str
    first: int
    last: int


def find_spans(file: str, text: str) -> tuple[Span, ...]:
    """From `neutrino: region NAME` to `neutrino: end`. An inner span comes before its outer one."""
    spans, opened = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not (match := _MARKER.search(line)):
            continue
        if match[1]:
            opened.append((match[1], number))
        elif opened:
            spans.append(Span(*opened.pop(), number))
        else:
            raise InstrumentError(
                f"{file}, line {number}: no region is open here. Remove this end."
            )
    for name, number in opened:
        raise InstrumentError(
            f"{file}, line {number}: the region '{name}' never ends. Add a 'neutrino: end' comment."
        )
    return tuple(spans)
