"""Run a command as if we were not there: with our streams, our signals and its exit status."""

import os
import resource
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_PASSED = {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_AWAITED = {*_PASSED, signal.SIGCHLD}
#: Python ignores these, and a child would inherit that.
_RESTORED = (signal.SIGPIPE, signal.SIGXFSZ)
_FROM_THE_KERNEL = 0x80


@contextmanager
def signals_held() -> Iterator[set[int]]:
    """Threads that start within this, as NumPy's do, never take the signals that `run` awaits."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield set(before)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status, or minus the signal that ended it. Raises OSError if it cannot start."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with signals_held() as mask:
        child = os.posix_spawnp(
            command[0], list(command), environment, setsigmask=mask, setsigdef=_RESTORED
        )
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            got = signal.sigwaitinfo(_AWAITED)
            # A terminal sends Ctrl-C to the child as well, and a second one would cut short its
            # handler. When it hangs up, it tells only the session's leader.
            has_it = got.si_code == _FROM_THE_KERNEL and got.si_signo != signal.SIGHUP
            if got.si_signo in _PASSED and not has_it:
                os.kill(child, got.si_signo)
        while signal.sigtimedwait(_AWAITED, 0):
            continue
    return os.waitstatus_to_exitcode(ended[1])


def end_like(status: int) -> int:
    """Die of the child's signal, if there was one: a shell stops its loop only then."""
    if status < 0:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, AttributeError):
                stream.flush()
        # Our core would replace the child's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status if status >= 0 else 128 - status
