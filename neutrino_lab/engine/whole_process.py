"""Profile one process of the `neutrino` command, from its first use of CUDA to its end."""

import atexit
import contextlib
import json
import os
import shutil
import socket
import sys
import threading
from concurrent.futures import thread as executors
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
#: The profiles of the processes that this one was forked from. Their files are not its to close.
_inherited: list[object] = []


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
        with contextlib.suppress(RuntimeError):
            threading._register_atexit(_finish_unless_threads_remain)  # type: ignore[attr-defined]


def finish() -> None:
    global _running
    with _lock:
        process, _running = _running, None
        try:
            if process:
                process.close()
        except Exception as error:
            _report("could not finish its trace", error)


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
        # After an uncaught error, such as Ctrl-C, a kernel that hangs is not waited for.
        error = getattr(sys, "last_value", None)
        # The last step puts back the handler of Ctrl-C, which only the main thread may do.
        is_elsewhere = threading.current_thread() is not threading.main_thread()
        with contextlib.suppress(*[ValueError] * is_elsewhere):
            self._run.__exit__(error and type(error), error, None)
        if not self._path:
            self._write_table()
        elif not self._trace.all_launches:
            self._remove()
        for note in self._trace.notes:
            # The one note that the trace on disk cannot hold.
            if note.endswith("were not saved."):
                _report("has an incomplete trace", NeutrinoError(note))

    def _write_table(self) -> None:
        if len(table := self._run.table):
            table.to_csv(f"{self._stem}{TABLE_SUFFIX}", index=False)
            for note in table.attrs["notes"]:
                _say(f"[info] {note}")

    def _remove(self) -> None:
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)


def _finish_unless_threads_remain() -> None:
    """This is the last moment at which executors take work, which large records need."""
    workers = {threading.current_thread(), *executors._threads_queues}
    if all(thread.daemon or thread in workers for thread in threading.enumerate()):
        finish()


def _finish_and_exit(status: int) -> NoReturn:
    try:
        finish()
    finally:
        _exit(status)


def _forget_parent() -> None:
    global _lock, _has_tried, _running
    if _running:
        _inherited.append(_running)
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
