"""Find the code of a launched function, whether it was loaded in the cell or long before.

A name never decides, as notebooks redefine kernels under the same name.
"""

import ctypes
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from neutrino_lab.engine import cubin, fatbin
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.cuda import process_memory
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.engine.image import Image, is_ptx
from neutrino_lab.errors import InstrumentError

_REMEMBERED_BYTES = 256 << 20
_FATBIN_SEARCHES = 4
#: The image behind each cubin, for as long as a `Kernel` or `Layout.recent` holds it.
_images: WeakValueDictionary[bytes, Image] = WeakValueDictionary()


def remember(image: Image) -> None:
    assert image.machine_code
    _images[_digest(image.machine_code.data)] = image


class Layout:
    """Where this driver keeps a module's cubin and a library's fat binary. It is undocumented."""

    def __init__(self, memory: ProcessMemory, modules: Mapping[str, int]) -> None:
        """`modules` are our own, each by the name of a kernel that only it has."""
        paths = [
            {
                path
                for path, data in memory.search(module, cubin.size_from_header)
                if name.encode() in data
            }
            for name, module in modules.items()
        ]
        self.cubin_path = min(set.intersection(*paths), default=None)
        self.fatbin_path: process_memory.Path | None = None
        self.searches_left = _FATBIN_SEARCHES
        self.recent: dict[Image, int] = {}


class Images:
    """The images of one run."""

    def __init__(self) -> None:
        self.memory = ProcessMemory()
        self._loaded: dict[int, Callable[[], bytes | None]] = {}
        self._found: dict[int, Image] = {}

    def note_load(self, handle: int, source: int, *, is_path: bool) -> None:
        """Keep what a module or library was loaded from, as the driver keeps no PTX."""
        magic = self.memory.read(source, 4)
        if magic == fatbin.WRAPPER_MAGIC and not is_path:
            # The runtime's fat binaries are huge, and stay mapped.
            address = self.memory.follow(source, (8,))
            self._loaded[handle] = lambda: self.memory.image(address, fatbin.size_from_header)
            return
        data: bytes | None = None
        if is_path:
            data = Path(os.fsdecode(ctypes.string_at(source))).read_bytes()
        elif magic == fatbin.MAGIC:
            data = self.memory.image(source, fatbin.size_from_header)
        elif magic != cubin.MAGIC:
            data = ctypes.string_at(source)
        self._loaded[handle] = lambda: data

    def note_unload(self) -> None:
        """A new module can have the handle of one that was unloaded."""
        self._found = {}

    def find(self, layout: Layout, module: int, library: int, capability: int) -> Image:
        """`library` is 0 where the function was not launched through one."""
        if module not in self._found:
            self._found[module] = self._read(layout, module, library, capability)
        image = self._found[module]
        layout.recent.pop(image, None)
        layout.recent[image] = len(image.ptx) + len(
            image.machine_code.data if image.machine_code else b""
        )
        while len(layout.recent) > 1 and sum(layout.recent.values()) > _REMEMBERED_BYTES:
            del layout.recent[next(iter(layout.recent))]
        return image

    def _read(self, layout: Layout, module: int, library: int, capability: int) -> Image:
        address = self.memory.follow(module, layout.cubin_path) if layout.cubin_path else 0
        known, loaded = self._known(address), self._loaded.get(library or module)
        if known and (known.ptx or not loaded):
            return known
        running = self.memory.image(address, cubin.size_from_header)
        if running is None:
            raise InstrumentError(
                "Its code was not found in this driver's memory. Please report its version."
            )
        source = loaded() if loaded else self._fatbin(layout, library, running) if library else None
        if source and _has_ptx(source):
            image = Image.read(source, capability, Cubin(running))
        else:
            image = known or Image((code := Cubin(running)).ptx or "", code)
        remember(image)
        return image

    def _known(self, address: int) -> Image | None:
        """Every byte is compared, which is far quicker than a copy and its hash."""
        header = self.memory.read(address, cubin.HEADER_BYTES)
        if size := cubin.size_from_header(header):
            for image in filter(None, (each() for each in _images.valuerefs())):
                data = image.machine_code.data if image.machine_code else b""
                if data.startswith(header) and self.memory.holds(address, data, size):
                    return image
        return None

    def _fatbin(self, layout: Layout, library: int, running: bytes) -> bytes | None:
        """Trust a fat binary only by a way that once led to the very code that ran."""
        if layout.fatbin_path:
            address = self.memory.follow(library, layout.fatbin_path)
            return self.memory.image(address, fatbin.size_from_header)
        if layout.searches_left:
            layout.searches_left -= 1
            for path, data in self.memory.search(library, fatbin.size_from_header):
                cubins = (entry.read() for entry in fatbin.entries(data) if not entry.is_ptx)
                if any(_digest(each) == _digest(running) for each in cubins):
                    layout.fatbin_path = path
                    return data
        return None


def _has_ptx(source: bytes) -> bool:
    if source.startswith(fatbin.MAGIC):
        return any(entry.is_ptx for entry in fatbin.entries(source))
    return is_ptx(source[: 1 << 16].decode(errors="replace"))


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data[: cubin.size_from_header(data)]).digest()
