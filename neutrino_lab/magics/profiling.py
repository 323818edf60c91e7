"""%%neutrino: run a cell with its kernels probed, and show the explorer."""

import argparse
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

import neutrino_lab as lab
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.magics.cell_body import CellBody, user_traceback
from neutrino_lab.magics.registration import MagicParser


def _variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"needs a variable name such as 'trace', not '{text}'")
    return text


PARSER = MagicParser("neutrino", "Run the cell with its kernels probed, and show the explorer.")
PARSER.add_argument(
    "-p",
    "--probe",
    metavar="PROBE",
    action="append",
    help="A probe's name, such as dmat or block_sched, or the path of its file. "
    "Repeat it to run several in one pass. The default is dmat.",
)
PARSER.add_argument(
    "-k",
    "--kernel",
    action="append",
    metavar="NAME",
    help="Probe only kernels whose name contains NAME, or matches re:PATTERN. "
    "Repeat it, or separate names with a single colon.",
)
PARSER.add_argument(
    "--exclude",
    "--filter",
    action="append",
    metavar="NAME",
    help="Leave these kernels unprobed. Names are written as for -k.",
)
PARSER.add_argument(
    "--max-bytes",
    metavar="SIZE",
    help="The most device memory that records may hold at once, such as 100MB. "
    "Records that do not fit are counted and reported.",
)
PARSER.add_argument(
    "-o",
    "--output",
    type=_variable_name,
    metavar="NAME",
    help="Bind the Trace to this variable, even if the cell raises or is interrupted.",
)


def run(shell: Any, options: argparse.Namespace, cell: str) -> object:
    try:
        profiling = lab.profile(
            options.probe or "dmat",
            kernel=options.kernel,
            exclude=options.exclude,
            max_bytes=options.max_bytes,
        )
    except NeutrinoError as error:
        raise UsageError(str(error)) from None
    trace = None
    with user_traceback(shell):
        body = CellBody(shell, cell)
        try:
            with profiling as trace:
                return body.run()
        finally:
            if trace is not None:
                if options.output:
                    shell.user_ns[options.output] = trace
                show(trace)


def show(trace: Any) -> None:
    display(lab.explore(trace))  # type: ignore[no-untyped-call]
