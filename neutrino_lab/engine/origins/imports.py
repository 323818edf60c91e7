"""Act on libraries that are loaded, and on those that the block imports later."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


@contextlib.contextmanager
def when_imported(actions: Mapping[str, Action]) -> Iterator[None]:
    """Call each action with the module of its name, as soon as that is complete."""
    finder = _Finder({name: act for name, act in actions.items() if not sys.modules.get(name)})
    for name, act in actions.items():
        if name not in finder.actions:
            act(sys.modules[name])
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.actions.clear()
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, actions: dict[str, Action]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        # While the action is out, the other finders answer.
        if (act := self.actions.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.actions[name] = act
        if spec and spec.loader:
            spec.loader = _Loader(spec, self.actions)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module starts to run."""

    def __init__(self, spec: ModuleSpec, actions: dict[str, Action]) -> None:
        self._spec, self._actions = spec, actions
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if act := self._actions.pop(self._spec.name, None):
            act(module)
