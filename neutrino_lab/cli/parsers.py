"""The arguments of the `neutrino` command. Building these imports nothing heavy."""

import argparse

from neutrino_lab import __version__, flags


def _parser(name: str, description: str, **more: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(name, description=description, allow_abbrev=False, **more)  # type: ignore[arg-type]


RUN = _parser(
    "neutrino",
    "Run a command with its GPU kernels probed, and those of every process that it starts.",
    usage="neutrino [OPTION...] COMMAND...\n       neutrino doctor | check PROBE | report TRACE",
    epilog="For example: neutrino -p block_sched python train.py",
)
flags.add_to(RUN)
RUN.add_argument(
    "--tracedir",
    "--trace-dir",
    default="trace",
    metavar="DIR",
    help="Where each run gets a new folder. The default is ./trace.",
)
_CALLBACKS = RUN.add_mutually_exclusive_group()
_CALLBACKS.add_argument(
    "--callback",
    metavar="FILE",
    help="Afterwards, run 'python FILE TRACE_PATH', in place of the probe's own CALLBACK.",
)
_CALLBACKS.add_argument(
    "--no-callback", action="store_true", help="Do not run the script that the probe names."
)
RUN.add_argument("-q", "--quiet", action="store_true", help="Print no summary of the trace.")
RUN.add_argument("--version", action="version", version=__version__, help="Print the version.")
#: The original's options for machinery that we do not have.
IGNORED = ("driver", "python")
for _name in IGNORED:
    RUN.add_argument(f"--{_name}", help=argparse.SUPPRESS)
RUN.add_argument(
    "command",
    nargs=argparse.REMAINDER,
    metavar="COMMAND",
    help="The program and its arguments. Options after its name are its own.",
)

DOCTOR = _parser(
    "neutrino doctor", "Check what profiling needs, and name each fix. Exits with 1 if one is due."
)

CHECK = _parser(
    "neutrino check", "Compile and verify a probe, with no GPU. Exits with 1 if it is refused."
)
CHECK.add_argument("probe", metavar="PROBE", help="A built-in probe's name, or a file's path.")
CHECK.add_argument("--ir", action="store_true", help="Print the probe's IR.")

REPORT = _parser("neutrino report", "Write a trace's explorer as one HTML file.")
REPORT.add_argument(
    "trace", nargs="+", metavar="TRACE", help="A trace, a run's folder, or several traces."
)
REPORT.add_argument(
    "-o",
    "--output",
    default="report.html",
    metavar="FILE",
    help="The file to write. The default is report.html.",
)
REPORT.add_argument(
    "--no-source", action="store_true", help="Leave out source files, assembly and Python lines."
)
REPORT.add_argument(
    "--baseline", metavar="TRACE", help="Open each kernel on its comparison with this trace."
)
