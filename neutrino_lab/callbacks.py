"""Run analysis scripts on a trace, as the original Neutrino does: `python FILE TRACE_PATH`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from neutrino_lab.errors import NeutrinoError


def named_by(probes: Sequence[str]) -> Sequence[str]:
    """The scripts that probes name as their CALLBACK."""
    from neutrino_lab.probes import load_probe

    return () if "none" in probes else load_probe(probes).callbacks


def choose_scripts(given: str, named: Sequence[str]) -> Sequence[str]:
    """`given` is the value of --callback, and `named` are the probe's own scripts."""
    scripts = [str(Path(given).expanduser().absolute())] if given else named
    if not scripts:
        raise NeutrinoError("The probe names no CALLBACK. Give a script, as in --callback FILE.")
    for script in scripts:
        if not Path(script).is_file():
            raise NeutrinoError(f"There is no script {script}. Give one, as in --callback FILE.")
    return scripts


def run_scripts(
    scripts: Sequence[str], path: Path, run: Callable[[Sequence[str]], int] = subprocess.call
) -> None:
    for script in scripts:
        if status := run([sys.executable, "-u", script, str(path)]):
            raise NeutrinoError(f"The callback {script} failed, with exit status {status}.")


def run_in_cell(scripts: Sequence[str], trace: Any) -> None:
    with tempfile.TemporaryDirectory(prefix="neutrino-") as folder:
        trace.save(path := Path(folder, "trace.zarr"))
        run_scripts(scripts, path, _show_output)


def _show_output(command: Sequence[str]) -> int:
    """A notebook shows what goes through `sys.stdout`, which a child process does not."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="")
        except KeyboardInterrupt:
            process.kill()
            raise
    return process.returncode
