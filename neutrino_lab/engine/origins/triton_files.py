"""Where the source files of a compiled Triton kernel are now.

Triton caches a kernel by its text and its line numbers, but not by its paths. So the code names
the files that first compiled it: those of another checkout, or of a notebook before its restart.
"""

import inspect
import os
import re
from collections import ChainMap
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

_PLACE = re.compile(r'^(#loc\d*) = loc\("(.+)":(\d+):\d+\)$', re.MULTILINE)
_FUNCTION = re.compile(
    r"^  tt\.func (\w+) @(\S+).*\n(?:(?!  \}).*\n)*  \} loc\((#loc\d*)\)", re.MULTILINE
)
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_found: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()


def present_paths(kernel: Any) -> dict[str, str]:
    """For each file that the kernel's code names, the one that defines its functions now."""
    if kernel not in _found:
        _found[kernel] = _match(kernel)
    return _found[kernel]


def _match(kernel: Any) -> dict[str, str]:
    text = kernel.asm.get("source", "")
    if not (text and hasattr(kernel.src, "fn")):
        return {}
    places = {alias: (path, int(line)) for alias, path, line in _PLACE.findall(text)}
    functions, found = _functions(kernel.src), {}
    # Last to first, so that the kernel itself decides for its own file.
    for visibility, symbol, alias in reversed(_FUNCTION.findall(text)):
        path, line = places.get(alias, ("", 0))
        named = (each for each in functions if f".{each.__name__}__" in _unescape(symbol))
        files = {
            each.fn.__code__.co_filename
            for each in ([kernel.src.fn] if visibility == "public" else named)
            if 0 <= line - each.starting_line_number < len(each.raw_src)
        }
        if len(files) == 1:
            found[_unescape(path)] = files.pop()
    return found


def _functions(source: Any) -> list[Any]:
    """The kernel, the functions that it is passed, and all that those name."""
    import triton

    found: dict[int, Any] = {}
    pending = [source.fn, *source.constants.values()]
    while pending:
        value = pending.pop()
        value = value.value if type(value) is triton.language.constexpr else value
        if issubclass(type(value), triton.JITFunction) and id(value) not in found:
            found[id(value)] = value
            pending += _named_values(value)
    return list(found.values())


def _named_values(function: Any) -> Iterator[object]:
    scope = ChainMap(dict(inspect.getclosurevars(function.fn).nonlocals), function.fn.__globals__)
    for path in set(re.findall(r"[^\W\d][\w.]*", function.src)):
        first, *attributes = path.split(".")
        value = scope.get(first)
        for name in attributes:
            value = vars(value).get(name) if issubclass(type(value), ModuleType) else None
        yield value


def _unescape(text: str) -> str:
    """MLIR writes a byte that is not plain ASCII as a backslash and two hex digits."""
    return os.fsdecode(
        _ESCAPE.sub(lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    )
