"""What a value holds, under the names that the user would write. No code of the user's runs."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

from neutrino_lab.engine.origins import arrays
from neutrino_lab.engine.origins.frames import is_installed

#: The steps from a variable to a member, such as `(".layers", "[0]")`.
Path = tuple[str, ...]
Members = dict[str, object]

_LONGEST = 1024
_DEEPEST = 12


def members(value: object) -> Members:
    read = _reader(value)
    return read(value) if read else {}


def walk(start: Members) -> Iterator[tuple[Path, object]]:
    """Every array and container once, by its shortest path."""
    queue: deque[tuple[Path, Members]] = deque([((), start)])
    # Holding them keeps their ids apart: a tensor's `grad` may be a new object each time.
    seen = {}
    while queue:
        path, held = queue.popleft()
        for step, value in held.items():
            if id(value) not in seen and may_hold_arrays(value):
                seen[id(value)] = value
                yield (*path, step), value
                if len(path) < _DEEPEST and (inner := members(value)):
                    queue.append(((*path, step), inner))


def follow(start: Members, path: Path) -> object:
    value = start.get(path[0])
    for step in path[1:]:
        value = members(value).get(step)
    return value


def may_hold_arrays(value: object) -> bool:
    kind = arrays.class_of(value)
    return bool(arrays.class_reader(kind) or _class_reader(kind))


def forget_classes() -> None:
    """A class of the user's can hold tensors."""
    _class_reader.cache_clear()
    arrays.class_reader.cache_clear()


def is_module(value: object) -> bool:
    return _reader(value) is _of_module


def attributes(value: object) -> dict[str, Any]:
    return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]


def _reader(value: object) -> Callable[[Any], Members] | None:
    return _class_reader(arrays.class_of(value))


@lru_cache(4096)
def _class_reader(kind: type) -> Callable[[Any], Members] | None:
    if read := arrays.class_reader(kind):
        return _of_tensor if read is arrays.read_torch else None
    if issubclass(kind, dict):
        return _of_dict
    if issubclass(kind, tuple):
        return _of_tuple
    if issubclass(kind, list):
        return lambda value: _numbered(list.__getitem__(value, slice(_LONGEST)))
    descriptor = next((vars(c)["__dict__"] for c in kind.__mro__ if "__dict__" in vars(c)), None)
    if type(descriptor) not in (GetSetDescriptorType, MemberDescriptorType):
        return None
    bases = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    if "torch.nn.modules.module.Module" in bases:
        return _of_module
    if "torch.optim.optimizer.Optimizer" in bases:
        return lambda value: {".state": attributes(value).get("state")}
    is_record = kind is SimpleNamespace or "__dataclass_fields__" in vars(kind)
    return _of_object if is_record or _is_users(kind) else None


def _is_users(kind: type) -> bool:
    module = str(kind.__module__)
    file = inspect.getattr_static(sys.modules.get(module), "__file__", None)
    return not issubclass(kind, type) and not is_installed(module, file or "")


def _of_tensor(value: Any) -> Members:
    return {} if (grad := arrays.gradient(value)) is None else {".grad": grad}


def _of_dict(value: dict[Any, Any]) -> Members:
    """Keys such as an optimiser's parameters are numbered, as in its `state_dict`."""
    items = list(islice(dict.items(value), _LONGEST))
    return {
        f"[{key!r}]" if type(key) in (str, int) else f"[{number}]": member
        for number, (key, member) in enumerate(items)
    }


def _of_tuple(value: tuple[Any, ...]) -> Members:
    held = tuple.__getitem__(value, slice(_LONGEST))
    fields = None if type(value) is tuple else inspect.getattr_static(type(value), "_fields", None)
    if type(fields) is tuple:
        return {f".{field}": member for field, member in zip(fields, held, strict=False)}
    return _numbered(held)


def _numbered(held: Any) -> Members:
    return {f"[{number}]": member for number, member in enumerate(held)}


def _of_object(value: object) -> Members:
    return {f".{name}": member for name, member in attributes(value).copy().items()}


def _of_module(value: object) -> Members:
    held = attributes(value).copy()
    named = {**held.get("_parameters", {}), **held.get("_buffers", {}), **held.get("_modules", {})}
    named |= {name: member for name, member in held.items() if name[0] != "_"}
    # `torch.compile` wraps the model.
    return {"" if name == "_orig_mod" else f".{name}": member for name, member in named.items()}
