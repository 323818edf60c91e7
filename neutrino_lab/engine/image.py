"""A module as the driver was given it, and the PTX that matches the code that runs."""

import hashlib
import re
from functools import cached_property

from neutrino_lab.engine import cubin, fatbin
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.errors import InstrumentError
from neutrino_lab.ptx_syntax import Module, parse

_STARTS_AS_PTX = re.compile(r"(?:[\s\ufeff]+|//[^\n]*|/\*.*?\*/)*+\.version\b", re.DOTALL)


def is_ptx(text: str) -> bool:
    return _STARTS_AS_PTX.match(text) is not None


class Image:
    """`machine_code` is the cubin that runs, and `ptx` is empty if there is none for that.

    `sources` has the text of files that are not on disk. `present_paths` says where the files
    that the code names are now, if that is known.
    """

    def __init__(self, ptx: str, machine_code: Cubin | None = None) -> None:
        # ptxas refuses other characters, even in comments.
        ptx = ptx.removeprefix("\ufeff")
        self.ptx = ptx if ptx.isascii() else ptx.encode("ascii", "replace").decode()
        self.machine_code = machine_code
        self.sources: dict[str, str] = {}
        self.present_paths: dict[str, str] = {}

    @classmethod
    def read(
        cls, data: str | bytes, capability: int | None, running: Cubin | None = None
    ) -> "Image":
        """Read PTX, a cubin or a fat binary, of which the driver made `running`, if given."""
        if isinstance(data, str):
            data = data.encode(errors="replace")
        if data.startswith(fatbin.MAGIC):
            return cls._from_fatbin(fatbin.entries(data), capability, running)
        if not data.startswith(cubin.MAGIC):
            return cls(_text(data), running)
        running = running or Cubin(data)
        return cls(running.ptx or "", running)

    def present_path(self, file: str) -> str:
        return self.present_paths.get(file, file)

    @property
    def is_from_machine_code(self) -> bool:
        """Whether `ptx` is the text that the cubin carries, to which its line tables refer."""
        return self.machine_code is not None and self.machine_code.ptx == self.ptx

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.ptx.encode())
        digest.update(self.machine_code.data if self.machine_code else b"")
        return digest.hexdigest()

    @cached_property
    def module(self) -> Module:
        return parse(self.ptx)

    @classmethod
    def _from_fatbin(
        cls, entries: list[fatbin.Entry], capability: int | None, running: Cubin | None
    ) -> "Image":
        """Choose as the driver does: the newest cubin that fits, or else the newest PTX."""
        capability = capability or max((entry.capability for entry in entries), default=0)
        fitting = sorted(
            (entry for entry in entries if entry.capability <= capability),
            key=lambda entry: entry.capability,
        )
        if entries and not fitting:
            oldest = min(entry.capability for entry in entries)
            raise InstrumentError(
                f"The fat binary is for sm_{oldest} and later. Build it for sm_{capability} too."
            )
        texts = [entry for entry in fitting if entry.is_ptx]
        cubins = [e for e in fitting if not e.is_ptx and e.capability // 10 == capability // 10]
        if cubins:
            running = running or Cubin(cubins[-1].read())
            # PTX for another architecture was compiled from other #if branches.
            texts = [entry for entry in texts if entry.capability == cubins[-1].capability]
        if texts:
            return cls(_text(texts[-1].read()), running)
        if running is None:
            raise InstrumentError(
                f"The fat binary has no code for sm_{capability}. Build it for that."
            )
        return cls(running.ptx or "", running)


def _text(data: bytes) -> str:
    text = data.partition(b"\0")[0].decode(errors="replace")
    if not is_ptx(text):
        raise InstrumentError(
            f"The code is not PTX, a cubin or a fat binary: it starts with {data[:24]!r}. Pass the "
            "contents of such a file, or lab.Kernel(source).ptx for CUDA C++."
        )
    return text
