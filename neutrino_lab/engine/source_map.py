"""Where each instruction of a kernel's PTX came from."""

import contextlib
import linecache
import os
import re
from functools import cached_property
from pathlib import Path

from neutrino_lab.engine.image import Image
from neutrino_lab.engine.markers import Span, find_spans
from neutrino_lab.probes.focus import Frames
from neutrino_lab.ptx_syntax import Instruction, Location, Module, parse
from neutrino_lab.ptx_syntax.locations import located_lines

#: Code that users call, and whose lines they do not want to be shown.
_LIBRARY = re.compile(r"/triton/language/|/(nvidia|cuda[^/]*)/(.*/)?include/|__nv_nvrtc_builtin")


def source_text(image: Image, file: str) -> str:
    # The line cache also holds the cells of a notebook, which are in no file.
    linecache.checkcache(file)
    return image.sources.get(file) or "".join(linecache.getlines(file))


class SourceMap:
    def __init__(self, image: Image, kernel: str, *, of_machine_code: bool = False) -> None:
        """`of_machine_code` makes an instruction's line its number in the cubin."""
        self._image, self._kernel, self._of_machine_code = image, kernel, of_machine_code

    def frames(self, instruction: Instruction) -> Frames:
        if self._by_line is None:
            return _frames(self._image.module, instruction.location)
        return self._by_line.get(instruction.line, ())

    def own_frames(self, instruction: Instruction) -> Frames:
        """Without those in libraries."""
        return tuple(frame for frame in self.frames(instruction) if not _LIBRARY.search(frame[0]))

    def regions(self, instruction: Instruction) -> list[str]:
        """The innermost comes first."""
        return [
            span.name
            for file, line in self.frames(instruction)
            for span in self.spans.get(file, ())
            if span.first <= line <= span.last
        ]

    @cached_property
    def files(self) -> tuple[str, ...]:
        if self._by_line is None:
            return tuple(sorted(self._image.module.files.values()))
        return tuple(sorted({file for frames in self._by_line.values() for file, _ in frames}))

    @cached_property
    def spans(self) -> dict[str, tuple[Span, ...]]:
        return {file: find_spans(file, source_text(self._image, file)) for file in self.files}

    @cached_property
    def _by_line(self) -> dict[int, Frames] | None:
        """The PTX in a cubin has lost its `.loc` directives, but has kept its line numbers."""
        cubin = self._image.machine_code
        if cubin and self._of_machine_code:
            return cubin.instruction_frames(self._kernel)
        if not (cubin and self._image.is_from_machine_code):
            return None
        if text := _tritons_ptx(self._kernel, cubin.data):
            return _frames_by_line(parse(text))
        return cubin.source_frames(self._kernel)


def _frames_by_line(module: Module) -> dict[int, Frames]:
    found: dict[int, Frames] = {}
    for function in module.functions.values():
        for lines, location in located_lines(module.text, function):
            found |= dict.fromkeys(lines, _frames(module, location))
    return found


def _frames(module: Module, location: Location | None) -> Frames:
    frames = []
    while location and location.line and location.file in module.files:
        frames.append((module.files[location.file], location.line))
        # Triton names the calls that it inlined only in a comment, and by their files' last parts.
        for name, line in re.findall(r"@\[ (.+?):(\d+):\d+", location.comment):
            paths = (path for path in module.files.values() if f"/{path}".endswith(f"/{name}"))
            frames.append((next(paths, name), int(line)))
        location = location.inlined_at
    return tuple(frames)


def _tritons_ptx(kernel: str, binary: bytes) -> str | None:
    """The text that Triton's cache keeps beside this very cubin."""
    home = Path(os.environ.get("TRITON_HOME", "~")).expanduser()
    folder = Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton" / "cache")
    # It can have thousands of folders, so no Path is made for each.
    with contextlib.suppress(OSError):
        for entry in os.listdir(folder):
            stem = f"{folder}/{entry}/{kernel[:200]}"
            with contextlib.suppress(OSError):
                is_alike = os.stat(f"{stem}.cubin").st_size == len(binary)
                if is_alike and Path(f"{stem}.cubin").read_bytes() == binary:
                    return Path(f"{stem}.ptx").read_text(errors="replace")
    return None
