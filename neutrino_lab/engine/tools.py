"""Start NVIDIA's tools. Each has a process of its own, so a crash cannot take the notebook."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

#: They fill tens of megabytes in small pieces, and large pages spare them a tenth of their time.
_ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"


class Process(subprocess.Popen[str]):
    """A tool that runs beside Python. It is killed if it is closed before its end."""

    def __init__(self, command: Sequence[str | os.PathLike[str]]) -> None:
        settings = filter(None, (_ALLOCATOR, os.environ.get("GLIBC_TUNABLES")))
        super().__init__(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env={**os.environ, "GLIBC_TUNABLES": ":".join(settings)},
        )

    def __exit__(self, *error: Any) -> None:
        self.kill()
        super().__exit__(*error)


def spare_cores() -> int:
    """How many tools can run in case they are needed, without slowing what is."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return cores - 1
