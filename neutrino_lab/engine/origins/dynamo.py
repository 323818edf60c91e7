"""Stay out of `torch.compile`'s way."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_uncompiled: set[CodeType] = set()


def uncompiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep the compiler out of a callback, and out of all that it calls.

    After a graph break it compiles every Python frame that starts on its thread, even in a launch.
    """
    _uncompiled.add(function.__code__)
    hide_uncompiled()
    return function


def hide_uncompiled() -> None:
    """Call it again once PyTorch is imported."""
    frames: Any = sys.modules.get("torch._C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        for code in _uncompiled:
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def is_tracing() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and compiler.is_dynamo_compiling()
