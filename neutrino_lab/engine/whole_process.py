"""Profile one process of the `neutrino` command, from its first use of CUDA to its end."""

import atexit
import contextlib
import ctypes
import json
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from neutrino_lab.engine import profiling
from neutrino_lab.engine.benchmarks import benchmarking
from neutrino_lab.engine.cuda import cupti, driver
from neutrino_lab.errors import NeutrinoError

#: Holds JSON: the run's `folder`, and the keywords of `new_run`.
VARIABLE = "NEUTRINO_RUN"
TRACE_SUFFIX, TABLE_SUFFIX = ".zarr", ".benchmark.csv"
_lock, _exit = threading.RLock(), os._exit
_has_tried = False
_running: "_Process | None" = None


def new_run(*, benchmark: bool = False, **keywords: Any) -> Any:
    """A profile or a benchmark, checked but not started."""
    return (benchmarking if benchmark else profiling.profile)(**keywords)


def start(*, within_cuinit: bool = False) -> None:
    """Acts once, and only under the command. Whatever goes wrong, the program carries on."""
    global _has_tried, _running
    with _lock:
        if _has_tried or not (settings := os.environ.get(VARIABLE)):
            return
        _has_tried = True
        try:
            if within_cuinit:
                driver.initialising.add(threading.get_ident())
                # No context exists yet, so CUPTI has no kernel to wait for.
                cupti.load().has_started = True
            _running = _Process(**json.loads(settings))
        except Exception as error:
            _report("runs unprobed", error)
            return
        finally:
            driver.initialising.clear()
        atexit.register(finish)
        # A forked child ends this way, and runs no handlers.
        os._exit = _finish_and_exit


def finish() -> None:
    global _running
    # These would stop this thread halfway, and a pool sends one just as its workers end.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    try:
        with _lock:
            process, _running = _running, None
            if process:
                process.close()
    except Exception as error:
        _report("could not finish its trace", error)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Process:
    def __init__(self, folder: str, **keywords: Any) -> None:
        # Containers repeat process numbers, and `exec` keeps one.
        self._stem = Path(folder, f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}")
        self._path = None if keywords.get("benchmark") else f"{self._stem}{TRACE_SUFFIX}"
        self._run = new_run(**keywords, save=self._path)
        try:
            self._trace = self._run.__enter__()
        except BaseException:
            self._remove()
            raise

    def close(self) -> None:
        self._stop()
        if not self._path:
            self._write_table()
        elif not self._trace.all_launches:
            self._remove()
        for note in self._trace.notes:
            # The one note that the trace on disk cannot hold.
            if note.endswith("were not saved."):
                _report("has an incomplete trace", NeutrinoError(note))

    def _stop(self) -> None:
        # After an uncaught error, such as Ctrl-C, a kernel that hangs is not waited for.
        uncaught = getattr(sys, "last_value", None)
        try:
            self._run.__exit__(uncaught and type(uncaught), uncaught, None)
        except driver.DriverError as error:
            # The cuInit in which the profile started went on to find no GPU.
            if error.status != "CUDA_ERROR_NOT_INITIALIZED":
                raise
        except ValueError:
            # The last step puts back the handler of Ctrl-C, which only the main thread may do.
            if threading.current_thread() is threading.main_thread():
                raise

    def _write_table(self) -> None:
        if len(table := self._run.table):
            table.to_csv(f"{self._stem}{TABLE_SUFFIX}", index=False)
            for note in table.attrs["notes"]:
                _say(f"[info] {note}")

    def _remove(self) -> None:
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)


def _finish_and_exit(status: int) -> NoReturn:
    try:
        finish()
    finally:
        _exit(status)


def _forget_parent() -> None:
    global _lock, _has_tried, _running
    if _running:
        # The parent's profile is not ours to close, and Python's exit would close its generators.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((_running, profiling._capture)))
        profiling._running, profiling._capture = threading.Lock(), None
    _lock, _has_tried, _running = threading.RLock(), False, None


def _report(what: str, error: Exception) -> None:
    cause = error if isinstance(error, NeutrinoError) else f"{type(error).__name__}: {error}"
    _say(f"[error] Process {os.getpid()} {what}. {cause}")


def _say(text: str) -> None:
    """The program may have replaced `sys.stderr`, which may also lie on the disk that is full."""
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(sys.getfilesystemencoding(), "replace"))


os.register_at_fork(after_in_child=_forget_parent)
