"""Follow a function's `.loc` directives."""

import re
from collections.abc import Iterator
from itertools import pairwise

from neutrino_lab.ptx_syntax.nodes import Function, Location
from neutrino_lab.ptx_syntax.operands import parse_integer, parse_operand
from neutrino_lab.ptx_syntax.tokens import Tokens

_DIRECTIVE = re.compile(r"\n[ \t]*\.loc\b")


class Locations:
    """`current` holds for the instructions that come next."""

    def __init__(self, body_start: int) -> None:
        self.current: Location | None = None
        self._since, self._in_asm = body_start, False
        self._latest: dict[tuple[int, ...], Location] = {}

    def read(self, tokens: Tokens) -> Location:
        """Take what follows a `.loc`."""
        passed, self._since = tokens.source[self._since : tokens.start], tokens.start
        begin, end = passed.rfind("// begin inline asm"), passed.rfind("// end inline asm")
        found = self._parse(tokens)
        # Newer LLVMs count the lines of an inline asm as if they were lines of the source.
        if self.current and self._in_asm and begin == end:
            found = self.current
        self._in_asm = self._in_asm if begin == end else begin > end
        self.current = self._latest[found.file, found.line, found.column] = found
        return found

    def _parse(self, tokens: Tokens) -> Location:
        """A call's own place, with what it was inlined into, was given by an earlier `.loc`."""
        file, line, column = parse_integer(tokens), parse_integer(tokens), parse_integer(tokens)
        inlined_at = None
        while tokens.accept(","):
            if tokens.accept("inlined_at"):
                call = parse_integer(tokens), parse_integer(tokens), parse_integer(tokens)
                inlined_at = self._latest.get(call) or Location(*call)
            else:
                tokens.expect("function_name")
                if tokens.kind == "directive":
                    tokens.take()
                    parse_integer(tokens)
                else:
                    parse_operand(tokens)
        comment = tokens.source[tokens.previous_end : tokens.start].partition("\n")[0].strip()
        return Location(file, line, column, inlined_at, comment)


def located_lines(text: str, function: Function) -> Iterator[tuple[range, Location]]:
    """The lines under each `.loc`, without parsing them. It must start a line, as LLVM's do."""
    if function.body_start is None:
        return
    locations = Locations(function.body_start)
    starts = [each.end() for each in _DIRECTIVE.finditer(text, function.body_start, function.end)]
    line = 1 + text.count("\n", 0, min(starts, default=0))
    for start, end in pairwise([*starts, function.end]):
        first, line = line, line + text.count("\n", start, end)
        yield range(first, line + 1), locations.read(Tokens(text, start))
