"""The `neutrino` command."""

import argparse
import sys
from collections.abc import Sequence

from neutrino_lab.errors import NeutrinoError
from neutrino_lab.probes import load_probe


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except NeutrinoError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("neutrino", description="A GPU kernel profiler.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    purpose = "Compile and verify a probe, with no GPU. The exit status is 1 if it is refused."
    check = commands.add_parser("check", help=purpose, description=purpose)
    check.add_argument("probe", metavar="PROBE", help="A built-in probe's name, or a file's path.")
    check.add_argument("--ir", action="store_true", help="Print the probe's IR.")
    check.set_defaults(run=_check)
    return parser


def _check(options: argparse.Namespace) -> None:
    probe = load_probe(options.probe)
    maps = ", ".join(schema.name for schema in probe.maps)
    print(probe if options.ir else f"{options.probe} is safe to run. It saves to {maps}.")
