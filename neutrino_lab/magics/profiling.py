"""%%neutrino: run a cell with its kernels probed, and show the explorer."""

import argparse
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

import neutrino_lab as lab
from neutrino_lab import callbacks, flags
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.magics.cell_body import CellBody, user_traceback
from neutrino_lab.magics.registration import MagicParser


def _variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"needs a variable name such as 'trace', not '{text}'")
    return text


PARSER = MagicParser("neutrino", "Run the cell with its kernels probed, and show the explorer.")
flags.add_to(PARSER)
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
    help="Bind the Trace, or a benchmark's table, to this variable, even if the cell raises or is "
    "interrupted.",
)


def run(shell: Any, options: argparse.Namespace, cell: str) -> object:
    from neutrino_lab.engine.whole_process import new_run

    baseline = _baseline(shell, options)
    try:
        given = flags.given(options)
        profiling, named = new_run(**given), callbacks.named_by(given["probe"])
        wanted = options.callback is not None
        scripts = callbacks.choose_scripts(options.callback, named) if wanted else ()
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
                result = profiling.table if options.benchmark else trace
                if options.output:
                    shell.user_ns[options.output] = result
                _show_table(result) if options.benchmark else show(result, baseline)
    if scripts:
        callbacks.run_in_cell(scripts, trace)
    elif named and not options.benchmark:
        print(f"The probe names the script {', '.join(named)}. Add --callback to run it.")
    return value


def _show_table(table: Any) -> None:
    import pandas as pd

    # A reason ends with its remedy, which pandas would cut off.
    with pd.option_context("display.max_colwidth", 400):
        display(table)  # type: ignore[no-untyped-call]
    for note in table.attrs["notes"] + ["No kernel was chosen."] * table.empty:
        print(note)


def show(trace: Any, baseline: Any = None) -> None:
    display(lab.explore(trace, baseline=baseline))  # type: ignore[no-untyped-call]


def _baseline(shell: Any, options: argparse.Namespace) -> Any:
    name = options.baseline
    if name and options.benchmark:
        raise UsageError("A benchmark keeps no records to compare. Leave out --baseline.")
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
