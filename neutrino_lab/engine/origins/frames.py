"""Read a thread's Python stack: the user's line, the PyTorch module, and any autotuner."""

import inspect
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

Line = tuple[str, int | None, str]
NO_LINE: Line = ("", None, "")

LIBRARY, USER, USER_TOP, MODULE_CALL, BACKWARD_CALL = range(5)
#: What a frame is: one of the above, or the name of an autotuner.
Role = int | str

# These also count when they are installed from a checkout.
_PACKAGES = ("neutrino_lab", "torch", "triton", "jax", "cupy", "cupyx", "numba", "nvtx")
_STDLIB = sysconfig.get_path("stdlib") + os.sep
XLA = "XLA's autotuner"
_INDUCTOR = "Inductor's autotuner"
#: By module and function. An empty function stands for all of the module's.
_ROLES: dict[tuple[str, str], Role] = {
    ("torch.nn.modules.module", "_call_impl"): MODULE_CALL,
    ("torch.autograd.graph", "_engine_run_backward"): BACKWARD_CALL,
    ("triton.runtime.autotuner", "_bench"): "Triton's autotuner",
    ("torch._inductor.runtime.triton_heuristics", "bench"): _INDUCTOR,
    ("torch._inductor.runtime.benchmarking", ""): _INDUCTOR,
    ("torch._inductor.autotune_process", ""): _INDUCTOR,
    ("torch._inductor.select_algorithm", "benchmark"): _INDUCTOR,
    ("torch._inductor.select_algorithm", "benchmark_choices"): _INDUCTOR,
    ("jax._src.compiler", "backend_compile"): XLA,
    ("jax._src.compiler", "backend_compile_and_load"): XLA,
}


class Stacks:
    """It keeps no frame, as that would keep the frame's tensors."""

    def __init__(self) -> None:
        # By `id`, since hashing a code object reads all of it.
        self._roles: dict[int, Role] = {}
        self._codes: list[CodeType] = []
        self._lines: dict[tuple[int, int], Line] = {}

    def role(self, frame: FrameType) -> Role:
        code = frame.f_code
        if id(code) not in self._roles:
            self._codes.append(code)
            self._roles[id(code)] = _role(code, str(frame.f_globals.get("__name__")))
        return self._roles[id(code)]

    def read(self, frame: FrameType | None) -> tuple[Line, FrameType | None, str]:
        """The innermost line of the user's, call of a module, and autotuner."""
        line, module_call, tuner, roles = NO_LINE, None, "", self._roles
        while frame is not None:
            role = roles.get(id(frame.f_code))
            if role != LIBRARY and not (module_call and role == MODULE_CALL):
                role = role or self.role(frame)
                if isinstance(role, str):
                    tuner = tuner or role
                elif role == MODULE_CALL and not module_call:
                    module_call = frame
                elif role in (USER, USER_TOP) and line is NO_LINE:
                    line = self._line(frame)
                if role == USER_TOP or (module_call and line is not NO_LINE):
                    break
            frame = frame.f_back
        return line, module_call, tuner

    def having(self, frame: FrameType | None, *roles: Role) -> list[FrameType]:
        """Innermost first. What lies outside the running cell or script is left out."""
        found = []
        while frame is not None:
            role = self.role(frame)
            if role in roles:
                found.append(frame)
            frame = None if role == USER_TOP else frame.f_back
        return found

    def _line(self, frame: FrameType) -> Line:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._lines:
            file, number = frame.f_code.co_filename, frame.f_lineno
            linecache.checkcache(file)
            self._lines[key] = _known_as(file), number, linecache.getline(file, number or 0).strip()
        return self._lines[key]


def _known_as(file: str) -> str:
    """A notebook's cell is `In[3]`, where its code has the name of a temporary file."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    named = shell and shell.compile.format_code_name(file)
    return str(named[1]) if named else file


def variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's local variables. Empty for a module or a cell."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    copy = {name: value for name, value in view.items() if name.isidentifier()}
    # Before Python 3.13 the frame keeps this snapshot, and with it what the user later deletes.
    # A fourth reference is the user's own `locals()`.
    if type(view) is dict and sys.getrefcount(view) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            view.pop(name, None)
    return copy


def globals_among(frame: FrameType, names: Iterable[str]) -> dict[str, Any]:
    namespace = frame.f_globals
    return {name: dict.get(namespace, name) for name in names if name in namespace}


def is_installed(module: str, file: str) -> bool:
    """Whether a module is a library's, and not the user's."""
    if module.partition(".")[0] in _PACKAGES:
        return True
    if not file or file.startswith("<"):
        # Libraries generate code under names like "<string>".
        return module != "__main__"
    folders = file.split(os.sep)
    return "site-packages" in folders or "dist-packages" in folders or file.startswith(_STDLIB)


def _role(code: CodeType, module: str) -> Role:
    if is_installed(module, code.co_filename):
        return _ROLES.get((module, code.co_name)) or _ROLES.get((module, ""), LIBRARY)
    return USER if code.co_flags & inspect.CO_OPTIMIZED else USER_TOP
