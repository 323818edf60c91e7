"""How much more memory this process can have."""

import contextlib
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: For each version of control groups: its folder, the files with a group's limit and use, and the
#: line of its statistics that counts what can be taken back.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    """What the machine has free, or less if a container or a job has a limit."""
    least = int(psutil.virtual_memory().available)
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if controller in _VERSIONS else ():
            # A container sees only some of its groups, and "max" stands for no limit.
            with contextlib.suppress(OSError, ValueError):
                folder = _GROUPS / controller / group.relative_to("/")
                least = min(least, _room(folder, *_VERSIONS[controller]))
    return max(0, least)


def _room(folder: Path, limit: str, used: str, reclaimable: str) -> int:
    room = int((folder / limit).read_text()) - int((folder / used).read_text())
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return room + int(statistics.get(reclaimable, 0))
