"""Find the user's arrays that a launch was given."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from neutrino_lab.engine.origins import arrays, frames, members
from neutrino_lab.engine.origins.expressions import Expression, expression
from neutrino_lab.engine.origins.frames import MODULE_CALL, USER, USER_TOP, Stacks
from neutrino_lab.engine.origins.index import Index, is_reached
from neutrino_lab.engine.origins.members import Members
from neutrino_lab.engine.origins.modules import Modules
from neutrino_lab.trace.metadata import Tensor

Pointers = Sequence[int] | None

_MOST_TENSORS = 256
_MOST_INDEXES = 1024
_TABLE_DTYPES = ("int64", "uint64")
_IPYTHON_HISTORY = ("In", "Out")


@dataclass(frozen=True)
class Assignment:
    """Variables that a running statement will set. `namespace` is None within a function."""

    names: tuple[str, ...]
    code: CodeType
    namespace: dict[str, Any] | None


class Variables:
    def __init__(self, stacks: Stacks, modules: Modules) -> None:
        self._stacks, self._modules = stacks, modules
        self._indexes: dict[tuple[str, int], Index] = {}
        self._expressions: dict[tuple[int, int], Expression] = {}

    def forget(self) -> None:
        """Many arrays have changed, as gradients do in a backward pass."""
        self._indexes = {}

    def find(self, frame: FrameType | None, pointers: Sequence[int]) -> tuple[Tensor, ...]:
        """Where arrays overlap, the best name comes first."""
        stack = self._stacks.having(frame, USER, USER_TOP, MODULE_CALL)
        found = list(self._search(stack, pointers))
        exact = set(pointers)
        found.sort(key=lambda tensor: tensor.address not in exact)
        if any(_may_hold_pointers(tensor) for tensor in found):
            found += islice(self._in_functions(stack, None), _MOST_TENSORS)
        return distinct(found)

    def assignments(self, frame: FrameType | None) -> list[Assignment]:
        return [
            Assignment(names, each.f_code, None if _is_local(each, names[0]) else each.f_globals)
            for each in self._stacks.having(frame, USER, USER_TOP)
            if (names := self._expression(each).results)
        ]

    def assigned(
        self, frame: FrameType | None, assignments: list[Assignment], pointers: Sequence[int]
    ) -> Iterator[Tensor]:
        """The arrays that those variables hold now, if `pointers` lead into them."""
        stack = {id(each.f_code): each for each in reversed(self._stacks.having(frame, USER))}
        for each in assignments:
            running = stack.get(id(each.code))
            namespace = each.namespace or (frames.variables(running) if running else {})
            for name in each.names:
                yield from self._in_variable(name, namespace.get(name), pointers)

    def _search(self, stack: list[FrameType], pointers: Sequence[int]) -> Iterator[Tensor]:
        call = next((each for each in stack if self._stacks.role(each) == MODULE_CALL), None)
        users = [each for each in stack if self._stacks.role(each) != MODULE_CALL]
        held = call.f_locals if call else {}
        module = self._modules.known(held.get("self"))
        own = members.members(held["self"]) if module else {}
        yield from _reached(((module + step, value) for step, value in own.items()), pointers)
        yield from self._in_functions(users, pointers)
        for namespace in {id(each.f_globals): each.f_globals for each in users}.values():
            yield from self._in_namespace(namespace, pointers)
        if module:
            inputs = ((f"input of {module}", value) for value in held["args"])
            yield from _reached(inputs, pointers)

    def _in_functions(self, stack: list[FrameType], pointers: Pointers) -> Iterator[Tensor]:
        """From the innermost outwards: the running expression's variables, then other locals."""
        for frame in stack:
            if self._stacks.role(frame) == MODULE_CALL:
                continue
            local, spoken = frames.variables(frame), self._expression(frame).names
            variables = dict.fromkeys(spoken) | frames.globals_among(frame, spoken) | local
            for name, value in variables.items():
                yield from self._in_variable(name, value, pointers)

    def _in_variable(self, name: str, value: object, pointers: Pointers) -> Iterable[Tensor]:
        if not members.may_hold_arrays(value):
            return ()
        if arrays.reader(value):
            grads = ((name + step, each) for step, each in members.members(value).items())
            return _reached(((name, value), *grads), pointers)
        start: Members = {self._modules.known(value) or name: value}
        index = self._indexes.get((name, id(value)))
        if index is None or index.launches_left <= 0:
            index = self._keep((name, id(value)), Index(start))
        return index.find(start, pointers)

    def _in_namespace(self, namespace: Members, pointers: Pointers) -> Iterable[Tensor]:
        index = self._indexes.get(("", id(namespace)))
        if index is None or index.launches_left <= 0:
            start = {
                name: value
                for name, value in dict(namespace).items()
                if type(name) is str and name[:1] != "_" and name not in _IPYTHON_HISTORY
            }
            index = self._keep(("", id(namespace)), Index(start))
        return index.find(namespace, pointers)

    def _keep(self, key: tuple[str, int], index: Index) -> Index:
        if len(self._indexes) >= _MOST_INDEXES:
            self.forget()
        if index.launches_left:
            self._indexes[key] = index
        return index

    def _expression(self, frame: FrameType) -> Expression:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._expressions:
            self._expressions[key] = expression(frame.f_code, frame.f_lasti)
        return self._expressions[key]


def distinct(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Each view once, under its first name."""
    views: dict[object, Tensor] = {}
    names = set()
    for each in tensors:
        view = each.address, each.shape, each.strides, each.dtype
        if view not in views:
            # A caller's variable, or one that the launch replaces, can have the same name.
            while each.name in names:
                each = replace(each, name=each.name + "'")
            views[view] = each
            names.add(each.name)
    return tuple(views.values())


def _reached(named: Iterable[tuple[str, object]], pointers: Pointers) -> Iterator[Tensor]:
    for name, value in named:
        if (tensor := arrays.describe(name, value)) and is_reached(tensor, pointers):
            yield tensor


def _may_hold_pointers(tensor: Tensor) -> bool:
    """A grouped kernel is given a short table of addresses."""
    is_short = len(tensor.shape) == 1 and tensor.shape[0] <= _MOST_TENSORS
    return is_short and tensor.dtype in _TABLE_DTYPES


def _is_local(frame: FrameType, name: str) -> bool:
    """From Python 3.12, a cell's code also lists the variables of its comprehensions."""
    code = frame.f_code
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    return is_function and name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
