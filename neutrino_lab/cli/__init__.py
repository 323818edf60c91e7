"""The `neutrino` command. Each part imports what it needs when it runs."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import neutrino_lab as lab
from neutrino_lab.cli import parsers
from neutrino_lab.errors import NeutrinoError


def main(arguments: Sequence[str] | None = None) -> int:
    # At its exit, Python would spend a fifth of a report's time on sweeping up the libraries.
    atexit.register(gc.freeze)
    words = list(sys.argv[1:] if arguments is None else arguments)
    others = {
        "doctor": (parsers.DOCTOR, _doctor),
        "check": (parsers.CHECK, _check),
        "report": (parsers.REPORT, _report),
    }
    parser, act = others[words.pop(0)] if words and words[0] in others else (parsers.RUN, _run)
    try:
        return act(parser.parse_args(words))
    except NeutrinoError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        # Dying of it, and not exiting, is what stops a shell's loop.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise


def _run(options: argparse.Namespace) -> int:
    if not (command := options.command[options.command[:1] == ["--"] :]):
        parsers.RUN.error("give a command, as in: neutrino -p block_sched python train.py")
    for name in parsers.IGNORED:
        if getattr(options, name):
            print(f"[warning] --{name} is not needed, and has no effect.", file=sys.stderr)
    if sys.platform != "linux":
        raise NeutrinoError("Commands can be profiled only on Linux. In Python, use lab.profile.")
    from neutrino_lab.cli import child

    # Libraries add variables of their own when they are imported.
    environment = dict(os.environ)
    with child.signals_held():
        from neutrino_lab.cli.running import Run

        run = Run(options, environment)
    return child.end_like(run(command))


def _doctor(_: argparse.Namespace) -> int:
    from neutrino_lab.cli import doctor

    return doctor.examine()


def _check(options: argparse.Namespace) -> int:
    probe = lab.load_probe(options.probe)
    maps = ", ".join(schema.name for schema in probe.maps)
    print(probe if options.ir else f"{options.probe} is safe to run. It saves to {maps}.")
    for script in () if options.ir else probe.callbacks:
        print(f"It names the script {script}, which is not checked. --no-callback skips that.")
    return 0


def _report(options: argparse.Namespace) -> int:
    path = Path(options.output).expanduser()
    trace, baseline = lab.open(options.trace), options.baseline and lab.open(options.baseline)
    try:
        lab.to_html(trace, path, source=not options.no_source, baseline=baseline)
    except OSError as error:
        raise NeutrinoError(f"Cannot write {path}: {error.strerror}. Give another -o.") from None
    held = "" if options.no_source else " It holds source code, which --no-source leaves out."
    print(f"Wrote {path}.{held}")
    return 0
