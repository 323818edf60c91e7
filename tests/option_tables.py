"""The option tables of the docs. `python -m tests.option_tables` writes them from the parsers."""

import argparse
import re
from pathlib import Path

from neutrino_lab.cli import parsers
from neutrino_lab.magics import cuda_source, probe_source, profiling

DOCS = Path(__file__).parents[1] / "docs"
#: In the order of their tables.
PAGES = {
    "magics.md": [cuda_source.PARSER, profiling.PARSER, probe_source.PARSER],
    "command-line.md": [parsers.RUN, parsers.CHECK, parsers.REPORT],
}
_HEADING = "| Option | Meaning |\n|---|---|\n"


def option_table(parser):
    # Not `format_help`, whose layout changes with the version of Python.
    rows = []
    for action in parser._actions:
        value = action.metavar or " or ".join(action.choices or ())
        names = ", ".join(f"`{name}`" for name in action.option_strings)
        if action.help != argparse.SUPPRESS:
            rows.append(f"| {f'{names} {value}'.strip()} | {action.help} |\n")
    return _HEADING + "".join(rows)


def generated(page):
    first, *prose = re.split(rf"{re.escape(_HEADING)}(?:\|.*\n)*", (DOCS / page).read_text("utf-8"))
    tables = map(option_table, PAGES[page])
    return first + "".join(table + text for table, text in zip(tables, prose, strict=True))


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(generated(page), "utf-8")
