"""Follow the NVTX ranges that Python pushes.

NVTX looks for a tool once, at its first call, so a live process can only be followed by wrapping
the functions that lead there.
"""

import functools
from collections.abc import Callable
from typing import Any

from neutrino_lab.engine.origins import ranges
from neutrino_lab.engine.origins.dynamo import uncompiled
from neutrino_lab.engine.origins.imports import Action

#: What has opened a range that a plain pop closes.
_PUSH = object()


class Nvtx:
    """`actions` wraps the functions of each library, and `close` puts them back."""

    #: A wrapper that the user imported by name outlives its run. It then serves later ones.
    _is_following = False

    def __init__(self) -> None:
        self._replaced: list[tuple[object, str, object]] = []
        Nvtx._is_following = True

    def actions(self) -> dict[str, Action]:
        return {
            "torch.cuda.nvtx": lambda module: self._wrap(module._nvtx, "rangePushA", "rangePop"),
            "cupy_backends.cuda.libs.nvtx": self._wrap_cupy,
            "cupy.cuda.nvtx": self._wrap_cupy,
            "nvtx": self._wrap_package,
        }

    def close(self) -> None:
        Nvtx._is_following = False
        for owner, name, original in self._replaced:
            setattr(owner, name, original)
        ranges.close_all(_PUSH)

    def _wrap(self, owner: object, push: str, pop: str) -> None:
        self._replace(owner, push, _pushing)
        self._replace(owner, pop, _popping)

    def _wrap_cupy(self, module: Any) -> None:
        self._wrap(module, "RangePush", "RangePop")
        self._replace(module, "RangePushC", _pushing)

    def _wrap_package(self, module: Any) -> None:
        self._wrap(module, "push_range", "pop_range")
        self._wrap(module.annotate, "__enter__", "__exit__")
        self._replace(module.annotate, "__call__", _decorating)

    def _replace(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        if original := getattr(owner, name, None):
            # One module may have imported another's wrapper.
            original = getattr(original, "unwrapped", original)
            wrapper = functools.wraps(original)(uncompiled(wrap(original)))
            wrapper.unwrapped = original  # type: ignore[attr-defined]
            self._replaced.append((owner, name, original))
            setattr(owner, name, wrapper)


def _message(source: object) -> str:
    """`source` is a message, or the `nvtx.annotate` that has one."""
    message = getattr(source, "init_args", (source,))[0]
    return message if isinstance(message, str) else ""


def _pushing(original: Any) -> Any:
    def push(*args: Any, **keywords: Any) -> Any:
        result = original(*args, **keywords)
        if Nvtx._is_following:
            ranges.push(_message(args[0] if args else keywords.get("message")) or "NVTX", _PUSH)
        return result

    return push


def _popping(original: Any) -> Any:
    def pop(*args: Any, **keywords: Any) -> Any:
        ranges.pop(_PUSH)
        return original(*args, **keywords)

    return pop


def _decorating(original: Any) -> Any:
    def decorate(annotation: object, function: Any) -> Any:
        name = _message(annotation) or getattr(function, "__name__", "NVTX")
        return ranges.annotate(name)(original(annotation, function))

    return decorate
