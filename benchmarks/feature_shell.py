"""A notebook without its browser: a real IPython shell, and the messages of the explorer's page.

Run as a module, it prints the CPU seconds of each cell that it is given.
"""

import sys
import time
from functools import cache
from typing import Any

from IPython.core.interactiveshell import InteractiveShell


@cache
def _shell() -> Any:
    shell = InteractiveShell.instance()
    # The explorer makes a widget only in a kernel.
    shell.kernel = None
    shell.display_pub.publish = lambda *_, **__: None
    return shell


def run_cell(cell: str, **variables: object) -> None:
    """With the first pictures of any explorer that it shows."""
    _shell().push(variables)
    _shell().run_cell(cell).raise_error()
    if widget := _open_widget():
        send(widget, "open", has_library=False, width=900)
        widget.close()


def _open_widget() -> Any:
    widgets = getattr(sys.modules.get("neutrino_lab.viz.explorer"), "_widgets", ())
    return next((widget for widget in widgets if widget.comm), None)


def send(widget: Any, kind: str, **message: object) -> list[dict[str, Any]]:
    replies: list[dict[str, Any]] = []
    widget.send = lambda content, buffers: replies.append(content)
    widget._receive(None, {"type": kind, "session": "page", **message}, [])
    return replies


def main() -> None:
    _shell()
    for cell in sys.argv[1:]:
        start = time.process_time()
        run_cell(cell)
        print(time.process_time() - start)


if __name__ == "__main__":
    main()
