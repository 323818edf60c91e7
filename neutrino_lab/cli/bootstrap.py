"""What injection.c runs in the program's Python, which may be another version and lack us."""

import json
import os
import sys


def start() -> bool:
    """Another environment of the same Python borrows the packages that it lacks from ours."""
    try:
        tag, paths = json.loads(os.environ["NEUTRINO_PACKAGES"])
        if tag == sys.implementation.cache_tag and not _is_installed():
            sys.path += [path for path in paths if path not in sys.path]
        from neutrino_lab.engine import whole_process
    except Exception as error:
        python = sys.executable
        message = (
            f"[error] Process {os.getpid()} runs unprobed. {python} cannot import neutrino_lab "
            f"({error}). Install it there, with Python 3.14 or later. In its clone, run: "
            f"{python} -m pip install .\n"
        )
        os.write(2, os.fsencode(message))
        return False
    whole_process.start(within_cuinit=True)
    return True


def _is_installed() -> bool:
    """A checkout on PYTHONPATH can be imported too, but comes without its dependencies."""
    from importlib.metadata import distributions

    return any(distributions(name="neutrino-lab"))
