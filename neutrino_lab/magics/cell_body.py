"""Run the body of a magic as IPython runs a cell.

`shell.run_cell` would not do. It swallows errors, so that "Run all" carries on, and it displays
the last value while kernels are still probed, though printing a tensor launches some.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import TracebackType
from typing import Any


class CellBody:
    """Compiles on construction, so that a syntax error comes before anything runs."""

    def __init__(self, shell: Any, cell: str) -> None:
        self._shell = shell
        # The magic's line and the blank lines that IPython strips still count in line numbers.
        skipped = 1 + len(list(takewhile(str.isspace, cell.splitlines(keepends=True))))
        source = "\n" * skipped + shell.transform_cell(cell)
        # The cache is where tracebacks and inspect.getsource find the text.
        filename = shell.compile.cache(source, cell_number(shell))
        module = shell.transform_ast(shell.compile.ast_parse(source, filename))

        last = module.body[-1] if module.body else None
        value: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
        silenced = shell.displayhook.semicolon_at_end_of_expression(source)
        if isinstance(last, ast.Expr) and not silenced and shell.ast_node_interactivity != "none":
            value = module.body.pop().value
        self._statements = shell.compile(module, filename, "exec")
        self._value = shell.compile(ast.Expression(value), filename, "eval")

    def run(self) -> object:
        """Returns what the cell would display."""
        namespaces = self._shell.user_global_ns, self._shell.user_ns
        exec(self._statements, *namespaces)
        return eval(self._value, *namespaces)


def cell_number(shell: Any) -> int:
    """The N of the running cell's `In[N]`."""
    running = shell.displayhook.exec_result
    return int(running.execution_count if running else shell.execution_count)


@contextmanager
def user_traceback(shell: Any) -> Iterator[None]:
    """Let an error fail the cell, and have IPython show it from the cell's own frame on."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, shell.custom_exceptions):
            _show_trimmed(shell, error)
        raise


def _show_trimmed(shell: Any, error: BaseException) -> None:
    """Handle this one error as `shell.set_custom_exc` would, until the cell ends."""
    previous = shell.custom_exceptions, shell.CustomTB

    def show(kind: type, value: BaseException, traceback: TracebackType, **_: object) -> None:
        frames = _user_frames(value, traceback)
        if frames is None and not isinstance(value, (SyntaxError, KeyboardInterrupt)):
            shell.showtraceback()  # Not the user's error, and a report of it needs every frame.
        else:
            shell.showtraceback((kind, value.with_traceback(frames), frames), tb_offset=0)

    def restore() -> None:
        shell.events.unregister("post_execute", restore)
        shell.custom_exceptions, shell.CustomTB = previous

    shell.custom_exceptions, shell.CustomTB = (*previous[0], type(error)), show
    shell.events.register("post_execute", restore)


def _user_frames(error: BaseException, frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_code is not CellBody.run.__code__:
        frames = frames.tb_next
    first = last = frames.tb_next if frames else None
    # An interrupt can land anywhere in a launch, which says nothing to the user.
    while isinstance(error, KeyboardInterrupt) and last and last.tb_next:
        if last.tb_next.tb_frame.f_globals.get("__name__", "").startswith("neutrino_lab."):
            last.tb_next = None
        last = last.tb_next
    return first
