"""The launches that `event.log` lists."""

import re
from dataclasses import dataclass

from neutrino_lab.trace.metadata import Dim3

_FOUND = re.compile(r"\[(?:probe|jit)\] find (\S+) name (.*) bin ")
_NAMED = re.compile(r"\[mod\] cuModuleGetFunction func (\S+) mod \S+ name (\S+)")
_RENAMED = re.compile(r"\[(?:probe|jit)\] rename .* (\d+_\w+)\s*$")
_HANDLE = re.compile(r"\[exec\] funcmap-(?:not-)?find (\S+)")
_TIME = re.compile(r"\[exec\] (\d+) param")
_SAVED = re.compile(r"\[exec\] save .*/([^/]+\.bin) size")
_DURATION = re.compile(r"\[(?:exec|benchmark)\] prologue \S+ kernel (\d+\.\d+) ")
_UNPROBED = re.compile(r"\[exec\] backup (?:grid )?(\d+) (\d+) (\d+) block (\d+) (\d+) (\d+)")


@dataclass
class Logged:
    """`folder` is the kernel's, under `kernel/`. A launch that ran unprobed has no `result`."""

    name: str = ""
    folder: str = ""
    result: str = ""
    start_ns: int | None = None
    duration_us: float | None = None
    grid_dim: Dim3 | None = None
    block_dim: Dim3 | None = None


def logged_launches(text: str) -> list[Logged]:
    launches: list[Logged] = []
    names: dict[str, str] = {}
    folders: dict[str, str] = {}
    handle, start = "", None
    for line in text.splitlines():
        if match := _HANDLE.match(line):
            handle, start = match[1], None
        elif match := _TIME.match(line):
            start = int(match[1])
        elif match := _SAVED.match(line):
            launches.append(Logged(names.get(handle, ""), folders.get(handle, ""), match[1], start))
        elif (match := _DURATION.match(line)) and launches:
            launches[-1].duration_us = round(float(match[1]) * 1000, 3)
        elif match := _UNPROBED.match(line):
            gx, gy, gz, bx, by, bz = map(int, match.groups())
            launches.append(
                Logged(
                    names.get(handle, ""),
                    folders.get(handle, ""),
                    "",
                    start,
                    None,
                    (gx, gy, gz),
                    (bx, by, bz),
                )
            )
        elif match := _RENAMED.match(line):
            folders[handle] = match[1]
        elif match := _NAMED.match(line):
            names[match[1]] = match[2]
        elif match := _FOUND.match(line):
            # The name in this line can run on into whatever followed it in memory.
            names.setdefault(match[1], match[2])
    return launches
