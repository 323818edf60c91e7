"""Start nvdisasm before its input exists, as loading its tables is nine tenths of a run.

It opens its input twice: to see what kind of file that is, and to read it once its tables are
loaded. It refuses a pipe, but a lease on a file also holds up whoever opens it.
"""

import atexit
import fcntl
import os
import signal
import tempfile
import threading
import time
from contextlib import ExitStack
from typing import IO

from neutrino_lab.engine.tools import Process, spare_cores

#: Each holds 50 MB.
_MOST_WAITING = 6
_IDLE_SECONDS, _POLL_SECONDS = 5.0, 0.0005


class Standby(ExitStack):
    """Raises `OSError` where the system has no leases."""

    def __init__(self, command: tuple[str, ...]) -> None:
        super().__init__()
        self.command = command
        with ExitStack() as stack:
            # Neither holds an instruction, so a run that does not wait cannot pass for a result.
            first, self._input = (_leased(stack, data) for data in (b"\0", b""))
            stack.callback(os.close, door := os.dup(first.fileno()))
            path = f"{os.path.realpath('/proc/self')}/fd/{door}"
            self._process = stack.enter_context(Process([*command, path]))
            while fcntl.fcntl(first, fcntl.F_GETLEASE) == fcntl.F_WRLCK:
                if self._process.poll() is not None:
                    raise OSError("The lease did not hold it up.")
                time.sleep(_POLL_SECONDS)
            os.dup2(self._input.fileno(), door, inheritable=False)
            fcntl.fcntl(first, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self.push(stack.pop_all())

    def feed(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()
        fcntl.fcntl(self._input, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    def output(self) -> str:
        text = self._process.communicate()[0]
        return "" if self._process.returncode else text


def _leased(stack: ExitStack, data: bytes) -> IO[bytes]:
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(data)
    file.flush()
    # The holder of a lease is sent SIGIO, which would end this process. SIGURG is ignored.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    return file


class Pool:
    """Each run starts others for those to come. They are stopped if none comes for a while."""

    def __init__(self) -> None:
        self._waiting: list[Standby] = []
        self._lock, self._is_possible = threading.RLock(), True
        self._timer = threading.Timer(_IDLE_SECONDS, self.close)
        self._owner = os.getpid()

    def output(self, command: tuple[str, ...], data: bytes) -> str:
        """Empty if it failed, or if nothing can be started ahead here."""
        if self._owner != os.getpid() or not (self._is_possible and spare_cores()):
            return ""
        with ExitStack() as stack:
            try:
                with self._lock:
                    taken = stack.enter_context(self._take(command))
                    taken.feed(data)
                    self._refill(command)
            except OSError:
                self._is_possible = False
                self.close()
                return ""
            return taken.output()

    def close(self) -> None:
        """A forked copy leaves the processes to their parent."""
        if self._owner == os.getpid():
            with self._lock:
                self._timer.cancel()
                while self._waiting:
                    self._waiting.pop().close()

    def _take(self, command: tuple[str, ...]) -> Standby:
        if self._waiting and self._waiting[0].command != command:
            self.close()
        return self._waiting.pop(0) if self._waiting else Standby(command)

    def _refill(self, command: tuple[str, ...]) -> None:
        self._timer.cancel()
        self._timer = threading.Timer(_IDLE_SECONDS, self.close)
        self._timer.daemon = True
        self._timer.start()
        while len(self._waiting) < min(spare_cores(), _MOST_WAITING):
            self._waiting.append(Standby(command))


pool = Pool()
atexit.register(pool.close)
