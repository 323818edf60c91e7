"""docs/magics.md holds each magic's options as its parser states them."""

from pathlib import Path

import pytest

from neutrino_lab.magics import cuda_source, probe_source, profiling

PAGE = Path(__file__).parents[2] / "docs" / "magics.md"
PARSERS = [profiling.PARSER, cuda_source.PARSER, probe_source.PARSER]


def option_table(parser):
    # Not `format_help`, whose layout changes with the version of Python.
    rows = ["| Option | Meaning |", "|---|---|"]
    for action in parser._actions:
        value = action.metavar or " or ".join(action.choices or ())
        names = ", ".join(f"`{name}`" for name in action.option_strings)
        rows.append(f"| {f'{names} {value}'.strip()} | {action.help} |")
    return "\n".join(rows) + "\n"


@pytest.mark.parametrize("parser", PARSERS, ids=lambda p: p.name)
def test_the_option_reference_is_current(parser):
    table = option_table(parser)
    assert f"\n{table}\n" in PAGE.read_text(encoding="utf-8"), f"Put this in {PAGE}:\n\n{table}"
