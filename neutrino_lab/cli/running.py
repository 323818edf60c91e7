"""`neutrino -p PROBE COMMAND…`"""

import argparse
import ctypes
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import neutrino_lab as lab
from neutrino_lab import callbacks, flags
from neutrino_lab.cli import child, injecting
from neutrino_lab.cli.messages import say
from neutrino_lab.engine import whole_process
from neutrino_lab.engine.cuda.attachment import other_tool
from neutrino_lab.errors import NeutrinoError, SetupError
from neutrino_lab.probes.loading import is_builtin
from neutrino_lab.trace import compaction
from neutrino_lab.trace.storage import places, publishing

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_NOTHING = (
    "[info] No trace was written. A process writes one if it launches a kernel, and keeps the "
    "environment that this command gave it."
)


class Run:
    """Everything is checked on construction, before the command starts."""

    def __init__(self, options: argparse.Namespace, environment: dict[str, str]) -> None:
        self._options, self._keywords = options, flags.given(options)
        whole_process.new_run(**self._keywords)
        self._save = self._keywords.pop("save", None)
        if self._save:
            with publishing.explained(self._save):
                publishing.check_replaceable(places.resolve(self._save))
        self._scripts = _scripts(options, self._keywords["probe"])
        # The program may change its directory.
        self._keywords["probe"] = list(map(_anchored, self._keywords["probe"]))
        self._environment = environment | _injection()
        # The first time, this takes seconds, which a program that is being killed does not have.
        compaction.prepare()

    def __call__(self, command: Sequence[str]) -> int:
        """The command's status. If that is 0 and our own part failed, 1."""
        with _new_folder(Path(self._options.tracedir).expanduser()) as folder:
            settings = json.dumps({"folder": str(folder.absolute()), **self._keywords})
            try:
                status = child.run(command, self._environment | {whole_process.VARIABLE: settings})
            except (OSError, ValueError) as error:
                return _not_started(command[0], error)
            try:
                self._conclude(folder)
            except (NeutrinoError, OSError) as error:
                say(f"[error] {error}")
                return status or 1
        return status

    def _conclude(self, folder: Path) -> None:
        if not (folder.is_dir() and any(folder.iterdir())):
            say(_NOTHING)
            return
        if self._options.benchmark:
            from neutrino_lab.cli.benchmark_summary import of_benchmark

            say(f"[info] benchmark in {folder}", of_benchmark(folder))
            return
        say(f"[info] trace in {folder}")
        trace = lab.open(folder)
        if not self._options.quiet:
            from neutrino_lab.cli import summary

            say(summary.of_trace(trace))
        if self._save:
            trace.save(self._save)
            say(f"[info] saved as {self._save}")
        for script in self._scripts if len(trace) else ():
            say(f"[info] callback {script}")
            callbacks.run_scripts([script], folder)


def _scripts(options: argparse.Namespace, probes: Sequence[str]) -> Sequence[str]:
    if options.callback:
        return callbacks.choose_scripts(options.callback, ())
    named = () if options.no_callback else callbacks.named_by(probes)
    for script in named:
        if not Path(script).is_file():
            say(f"[warning] The probe's callback {script} does not exist, and will not run.")
    return [script for script in named if Path(script).is_file()]


def _anchored(probe: str) -> str:
    is_name = probe == "none" or is_builtin(probe) or "\n" in probe
    return probe if is_name else str(Path(probe).expanduser().absolute())


def _injection() -> dict[str, str]:
    if other_tool():
        raise SetupError(
            "Nsight or compute-sanitizer is using CUPTI, which serves one tool at a time. Run "
            "without it, or unset CUDA_INJECTION64_PATH."
        )
    try:
        return injecting.environment()
    except SetupError:
        # With no driver only lab.Kernel can launch, and it needs no injection.
        with suppress(OSError):
            ctypes.CDLL("libcuda.so.1")
            raise
        return {}


@contextmanager
def _new_folder(parent: Path) -> Iterator[Path]:
    """What stays empty is removed again."""
    # The nodes of a job start in the same second, and in containers with the same process number.
    folder = parent / f"{time.strftime('%Y-%m-%d_%H%M%S')}_{os.urandom(4).hex()}"
    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        with publishing.explained(folder):
            folder.mkdir(parents=True)
        yield folder
    finally:
        with suppress(OSError):
            for each in made:
                each.rmdir()


def _not_started(program: str, error: Any) -> int:
    is_missing = isinstance(error, FileNotFoundError | ValueError)
    remedy = "See neutrino -h."
    if program.endswith(".py"):
        remedy = f"Name the interpreter, as in: python {program}"
    elif is_missing and Path(program).is_file():
        remedy = f"Give its path, as in ./{program}"
    say(f"[error] Cannot run '{program}': {getattr(error, 'strerror', error)}. {remedy}")
    return _NOT_FOUND if is_missing else _NOT_EXECUTABLE
