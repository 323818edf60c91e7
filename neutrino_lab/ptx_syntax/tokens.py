"""Split PTX into tokens, on demand."""

import re
from typing import Any

from neutrino_lab.errors import PtxSyntaxError

COMMENT = r"//[^\n]*|/\*.*?\*/"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(
    rf"""\s*+(?:(?:{COMMENT}|\#[^\n]*)\s*+)*+
    (?: (?P<word>[A-Za-z_$%][\w$]*+(?:(?:\.|::)[\w$]++)*+)
      | (?P<directive>\.[A-Za-z_]\w*(?:::\w+)*)
      | (?P<number>0[xXfFdD][0-9a-fA-F]+U?|0[bB][01]+U?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?)
      | (?P<string>{_STRING})
      | (?P<symbol><<|>>|.)
      | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
#: Up to the next of a pair of brackets.
_BRACKETS = {
    pair[0]: re.compile(rf'(?:[^{pair}/"]++|{COMMENT}|{_STRING}|/)*+([{pair}])', re.DOTALL)
    for pair in ("{}", "()")
}


class Tokens:
    """A cursor over the tokens of `source`: `kind`, `text` and `start` describe the next one."""

    def __init__(self, source: str, position: int = 0) -> None:
        self.source = source
        self.kind = self.text = ""
        self.start = self.previous_end = self._end = position
        self._line, self._line_position = 1, 0
        self.take()

    def take(self) -> str:
        taken = self.text
        # The pattern matches everywhere, and always by one of its groups.
        match: Any = _TOKEN.match(self.source, self._end)
        self.previous_end = self._end
        self.kind = kind = match.lastgroup
        self.text = match[kind]
        self.start, self._end = match.span(kind)
        return taken

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.take()
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.error(f"'{text}'")

    def take_kind(self, kind: str, description: str) -> str:
        if self.kind != kind:
            raise self.error(description)
        return self.take()

    def skip(self, bracket: str) -> None:
        """Move past the `{` or `(` ahead and all that it encloses, without tokenizing it."""
        if self.text != bracket:
            raise self.error(f"'{bracket}'")
        depth = 1
        while depth:
            match = _BRACKETS[bracket].match(self.source, self._end)
            if not match:
                raise PtxSyntaxError(f"PTX line {self.line}: this '{bracket}' is never closed.")
            depth += 1 if match[1] == bracket else -1
            self._end = match.end()
        self.take()

    @property
    def line(self) -> int:
        self._line += self.source.count("\n", self._line_position, self.start)
        self._line_position = self.start
        return self._line

    def error(self, expected: str) -> PtxSyntaxError:
        found = "the end of the text" if self.kind == "end" else repr(self.text)
        return PtxSyntaxError(f"PTX line {self.line}: expected {expected}, but found {found}.")
