"""%%neutrino: run a cell with its kernels probed, and show the explorer."""

import argparse
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

import neutrino_lab as lab
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.magics import callbacks
from neutrino_lab.magics.cell_body import CellBody, user_traceback
from neutrino_lab.magics.registration import MagicParser

#: The options that are keywords of `profile`.
_KEYWORDS = (
    *("kernel", "exclude", "lines", "exclude_lines", "region", "exclude_region"),
    *("sample", "max_bytes", "route"),
)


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
    help="A probe's name, built in or defined by a cell, or the path of its file. "
    "Repeat it to run several in one pass. The default is overview.",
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
    "--lines",
    action="append",
    metavar="[FILE:]FIRST-LAST",
    help="Probe only the instructions that come from these source lines. Repeat it for more.",
)
PARSER.add_argument(
    "--exclude-lines",
    action="append",
    metavar="[FILE:]FIRST-LAST",
    help="Leave the instructions from these source lines unprobed.",
)
PARSER.add_argument(
    "--region",
    action="append",
    metavar="NAME",
    help="Probe only the instructions of a region that comments mark. Repeat it for more.",
)
PARSER.add_argument(
    "--exclude-region",
    action="append",
    metavar="NAME",
    help="Leave the instructions of this region unprobed.",
)
PARSER.add_argument(
    "--sample",
    type=int,
    metavar="N",
    help="Record one block in N. All blocks still run.",
)
PARSER.add_argument(
    "--max-bytes",
    metavar="SIZE",
    help="The most device memory that records may hold at once, such as 100MB. "
    "Records that do not fit are counted and reported.",
)
PARSER.add_argument(
    "--route",
    choices=("ptx", "sass"),
    help="Probe only through PTX, or only in machine code. The default is the first that applies.",
)
PARSER.add_argument(
    "--callback",
    nargs="?",
    const="",
    metavar="FILE",
    help="After the cell, run 'python FILE TRACE_PATH' on a temporary copy of the trace. "
    "Without FILE, run the script that the probe names as its CALLBACK.",
)
PARSER.add_argument(
    "--baseline",
    type=_variable_name,
    metavar="NAME",
    help="Open on a comparison with the Trace or Launch in this variable. "
    "If -o names it too, each run is compared with the one before.",
)
PARSER.add_argument(
    "-o",
    "--output",
    type=_variable_name,
    metavar="NAME",
    help="Bind the Trace to this variable, even if the cell raises or is interrupted.",
)


def run(shell: Any, options: argparse.Namespace, cell: str) -> object:
    given = {name: value for name in _KEYWORDS if (value := getattr(options, name)) is not None}
    baseline = _baseline(shell, options)
    try:
        probe = lab.load_probe(options.probe or "overview")
        profiling = lab.profile(probe, **given)
        wanted = options.callback is not None
        scripts = callbacks.choose_scripts(options.callback, probe.callbacks) if wanted else ()
    except NeutrinoError as error:
        raise UsageError(str(error)) from None
    trace = None
    with user_traceback(shell):
        body = CellBody(shell, cell)
        try:
            with profiling as trace:
                value = body.run()
        finally:
            if trace is not None:
                if options.output:
                    shell.user_ns[options.output] = trace
                show(trace, baseline)
    if scripts:
        callbacks.run_scripts(scripts, trace)
    elif probe.callbacks:
        print(f"The probe names the script {', '.join(probe.callbacks)}. Add --callback to run it.")
    return value


def show(trace: Any, baseline: Any = None) -> None:
    display(lab.explore(trace, baseline=baseline))  # type: ignore[no-untyped-call]


def _baseline(shell: Any, options: argparse.Namespace) -> Any:
    name = options.baseline
    found = shell.user_ns.get(name)
    launches = found if isinstance(found, lab.Trace) else [found]
    if any(isinstance(launch, lab.Launch) and launch.maps for launch in launches):
        return found
    # In a loop of edits, the first run has none, nor has that after a run that failed.
    if name is None or (name == options.output and isinstance(found, lab.Trace | None)):
        return None
    if name not in shell.user_ns:
        raise UsageError(f"There is no variable '{name}'. Make the baseline with -o {name}.")
    held = "nothing that was probed" if isinstance(found, lab.Trace | lab.Launch) else None
    raise UsageError(
        f"'{name}' holds {held or f'a {type(found).__name__}'}. A baseline is a Trace or a Launch "
        f"with records: make one with -o {name}."
    )
