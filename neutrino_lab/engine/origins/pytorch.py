"""What PyTorch is doing on the launching thread: its operator, backward pass and tuning."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable
from threading import get_ident
from typing import Any

from neutrino_lab.engine.origins import operators
from neutrino_lab.engine.origins.frames import Line
from neutrino_lab.engine.origins.observer import Shapes, decode
from neutrino_lab.errors import SetupError

NO_BACKWARD = -1
_MOST_FORWARD_STEPS = 1 << 16
_ENGINE = "autograd::engine::evaluate_function"
_CONVOLUTIONS = (b"aten::cudnn_convolution", b"aten::convolution_backward")
_TUNED = "so its tuning may have run under the probe and picked other kernels. Warm up first."


class PyTorch:
    """`entry()` is this thread's operator, for `describe`. `task()` numbers its backward pass."""

    def __init__(self, torch: Any, cleanup: contextlib.ExitStack) -> None:
        self._torch, self._failure = torch, ""
        self.task = torch._C._current_graph_task_id
        self._next_node = torch._C._autograd._get_sequence_nr
        #: The line and module that made each autograd node, by its thread and number there.
        self._forward: OrderedDict[tuple[int, int], tuple[Line, str] | None] = OrderedDict()
        # The latest node is older than the run.
        self._forward[get_ident(), self._next_node() - 1] = None
        #: For each thread, the last operator in which cuDNN began to time its algorithms.
        self.tuning: dict[int, tuple[bytes, int]] = {}
        self.entry: Callable[[], bytes] = bytes
        try:
            loaded = operators.load(torch)
        except SetupError as error:
            self._failure = str(error)
        else:
            cleanup.enter_context(loaded.watch())
            self.entry, self._started = loaded.observer.current, loaded.observer.started

    def note_forward(self, thread: int, line: Line, module: str) -> None:
        """An operator makes its node before it launches, so the first launch is the node's."""
        key, forward = (thread, self._next_node() - 1), self._forward
        if key not in forward:
            forward[key] = line, module
            if len(forward) > _MOST_FORWARD_STEPS:
                forward.popitem(last=False)

    def node(self, caller: int) -> tuple[str, tuple[Line, str] | None]:
        """The running backward node, and its forward step on the thread that called `backward`."""
        node = self._torch._C._current_autograd_node()
        if node is None:
            return "", None
        return node.name(), self._forward.get((caller, node._sequence_nr()))

    def on_synchronize(self) -> None:
        """A convolution waits for the device only before it times its algorithms."""
        entry = self.entry()
        if entry.startswith(_CONVOLUTIONS) and self._torch._C._get_cudnn_benchmark():
            self.tuning[get_ident()] = entry, self._started()

    def is_tuning(self, thread: int, entry: bytes) -> bool:
        return self.tuning.get(thread) == (entry, self._started())

    def notes(self) -> list[str]:
        cuda, notes = self._torch.cuda, []
        if not cuda.is_initialized():
            return []
        if self._failure:
            version = self._torch.__version__
            notes.append(f"The operators of PyTorch {version} are not recorded: {self._failure}")
            if self._torch._C._get_cudnn_benchmark():
                notes.append(f"torch.backends.cudnn.benchmark is on, {_TUNED}")
        if cuda.tunable.is_enabled() and cuda.tunable.tuning_is_enabled():
            notes.append(f"PyTorch's TunableOp is on, {_TUNED}")
        return notes


def describe(entry: bytes, node: str) -> tuple[str, Shapes]:
    """The operator and its input shapes. In a backward pass, the node's name comes first."""
    name, shapes = decode(entry)
    node = node.rpartition("::")[2]
    if node and name and not (name.startswith(_ENGINE) or name.endswith(node)):
        return f"{node}: {name}", shapes
    return node or name, shapes
