"""The named ranges that are open on each thread."""

import functools
import inspect
from collections.abc import Callable
from threading import get_ident
from typing import Any, cast

from neutrino_lab.engine.origins.dynamo import is_tracing
from neutrino_lab.errors import NeutrinoError

#: For each thread that has any, the names outermost first, and who opened each.
_open: dict[int, tuple[tuple[str, ...], tuple[object, ...]]] = {}
_NONE = (), ()


def names(thread: int) -> tuple[str, ...]:
    return _open.get(thread, _NONE)[0]


def push(name: str, opener: object) -> None:
    thread = get_ident()
    held, openers = _open.get(thread, _NONE)
    _open[thread] = (*held, name), (*openers, opener)


def pop(opener: object, thread: int | None = None) -> None:
    """Close the opener's latest range. Coroutines and NVTX need not close theirs in order."""
    thread = thread or get_ident()
    held, openers = _open.get(thread, _NONE)
    for at in reversed(range(len(openers))):
        if openers[at] is opener:
            _open[thread] = held[:at] + held[at + 1 :], openers[:at] + openers[at + 1 :]
            if len(openers) == 1:
                del _open[thread]
            return


def close_all(opener: object) -> None:
    for thread, (_, openers) in list(_open.items()):
        for _ in openers:
            pop(opener, thread)


class annotate:
    """Name the launches of a `with` block, or of a function when used as a decorator.

    The name joins each launch's `ranges`, and `range=` selects by it. Ranges nest.
    """

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and name):
            raise NeutrinoError(
                f'annotate needs a name, as in lab.annotate("forward"), and not {name!r}.'
            )
        self.name = name

    def __enter__(self) -> None:
        # A range would split `torch.compile`'s graph, and so change which kernels run.
        if not is_tracing():
            push(self.name, self)

    def __exit__(self, *_: object) -> None:
        if not is_tracing():
            pop(self)

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        def call(*args: Any, **keywords: Any) -> Any:
            with self:
                return function(*args, **keywords)

        async def wait(*args: Any, **keywords: Any) -> Any:
            with self:
                return await function(*args, **keywords)

        wrapper = wait if inspect.iscoroutinefunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))
