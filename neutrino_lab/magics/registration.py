"""A magic made from a parser of its line and a function that runs its body."""

import argparse
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand


class MagicParser(argparse.ArgumentParser):
    """Raises UsageError where argparse would end the process."""

    def __init__(self, name: str, description: str, has_body: bool = True) -> None:
        # A fixed width, as a kernel has no terminal to measure.
        formatter = partial(argparse.HelpFormatter, width=96)
        super().__init__(
            f"%%{name}" if has_body else f"%{name}",
            description=description,
            formatter_class=formatter,
            add_help=False,
            allow_abbrev=False,
        )
        self.name, self.has_body = name, has_body
        self.add_argument("-h", "--help", action="store_true", help="Show this and run nothing.")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")

    def parse_line(self, line: str) -> argparse.Namespace:
        words = shlex.shlex(line, posix=True)
        # Backslashes belong to regular expressions here.
        words.whitespace_split, words.escape = True, ""
        try:
            arguments = list(words)
        except ValueError as error:
            self.error(str(error).lower())
        return self.parse_args(arguments)


def register(
    shell: Any, parser: MagicParser, run: Callable[[Any, argparse.Namespace, str], object]
) -> None:
    """The line form is there for `-h`, as IPython refuses a cell magic that has no body."""

    def magic(line: str, cell: str | None = None) -> object:
        options = parser.parse_line(line)
        if options.help:
            print(parser.format_help(), end="")
            return None
        if cell is None and parser.has_body:
            parser.error(f"start a cell with {parser.prog}, and put the code on the lines below")
        return run(shell, options, cell or "")

    magic.__doc__ = parser.format_help()
    # Braces and dollar signs belong to regular expressions too.
    kind = "line_cell" if parser.has_body else "line"
    shell.register_magic_function(no_var_expand(magic), kind, parser.name)
