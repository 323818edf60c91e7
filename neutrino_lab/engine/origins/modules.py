"""Name PyTorch modules by the path from the user's variable, such as `model.blocks.0.attn`."""

import weakref
from itertools import islice
from types import FrameType

from neutrino_lab.engine.origins import frames, members
from neutrino_lab.engine.origins.frames import MODULE_CALL, USER, USER_TOP, Line, Stacks

_MOST_SEARCHED = 20_000


class Modules:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._names: dict[int, tuple[weakref.ref[object], str]] = {}
        self._lines_with_temporaries: set[Line] = set()

    def known(self, module: object) -> str:
        """Empty if no launch has led to it."""
        reference, name = self._names.get(id(module), (None, ""))
        return name if reference and reference() is module else ""

    def called(self, call: FrameType, line: Line) -> str:
        """The module whose `__call__` has this frame."""
        module = call.f_locals["self"]
        return self.known(module) or self._learn(module, call, line)

    def _learn(self, module: object, call: FrameType, line: Line) -> str:
        if line not in self._lines_with_temporaries:
            root = self._stacks.having(call, MODULE_CALL)[-1].f_locals["self"]
            root_name = self.known(root) or self._variable(root, call)
            if root_name is None:
                # The search would fail again for each module that this line makes.
                self._lines_with_temporaries.add(line)
            self._register(root, root_name or type(root).__name__)
        if not self.known(module):
            self._lines_with_temporaries.add(line)
            self._register(module, type(module).__name__)
        return self.known(module)

    def _register(self, root: object, name: str) -> None:
        for path, each in islice(members.walk({name: root}), _MOST_SEARCHED):
            if members.is_module(each) and not self.known(each):
                self._names[id(each)] = weakref.ref(each), "".join(path)

    def _variable(self, module: object, call: FrameType) -> str | None:
        """In `for layer in layers`, the place in `layers` says more than `layer`."""
        for frame in reversed(self._stacks.having(call, USER, USER_TOP)):
            spoken = frames.globals_among(frame, frame.f_code.co_names) | frames.variables(frame)
            holders = {name: value for name, value in spoken.items() if value is not module}
            for start in (holders, spoken):
                for path, each in islice(members.walk(start), _MOST_SEARCHED):
                    if each is module:
                        return "".join(path)
        return None
