"""The functions that a GPU's driver provides to kernels: printf and assert."""

import re
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neutrino_lab.engine.cpu.access import Access
from neutrino_lab.engine.cpu.code import Action, Reader, Writer
from neutrino_lab.engine.cpu.faults import ThreadError
from neutrino_lab.engine.cpu.values import DTYPES, cell_dtype, uniform, unpack
from neutrino_lab.engine.cpu.wave import Lanes

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    r"(?P<size>hh|h|ll|l|z|j|t|)(?P<kind>[diouxXcspfFeEgGaA%])"
)
_INTEGER_BITS = {"hh": 8, "h": 16, "": 32}


class _Caller:
    """One thread's view of memory. The threads of one call share `strings`."""

    def __init__(self, lane: Lanes, strings: dict[int, str]) -> None:
        self.lane, self._strings = lane, strings

    def read(self, address: int, nbytes: int) -> int:
        access = Access("generic", cell_dtype(nbytes))
        return int(access.load(self.lane, uniform(address, "u64"))[0])

    def string(self, address: int) -> str:
        if address in self._strings:
            return self._strings[address]
        raw = bytearray()
        while byte := self.read(address + len(raw), 1):
            raw.append(byte)
        text = raw.decode(errors="replace")
        buffer = self.lane.wave.memory.below(address)
        if buffer and not buffer.stride:
            self._strings[address] = text
        return text


class _Formatter:
    """Fills the conversions of a format from a buffer of naturally aligned arguments."""

    def __init__(self, caller: _Caller, address: int) -> None:
        self._caller, self._address = caller, address
        self.count = 0

    def convert(self, match: re.Match[str]) -> str:
        flags, kind = match["flags"], match["kind"]
        if kind == "%":
            return "%"
        width = self._integer(32, signed=True) if match["width"] == "*" else match["width"]
        digits = self._integer(32, signed=True) if match["precision"] == "*" else match["precision"]
        precision = "" if digits is None or str(digits).startswith("-") else f".{digits}"
        value: Any
        if kind in "diouxX":
            value = self._integer(_INTEGER_BITS.get(match["size"], 64), signed=kind in "di")
        elif kind == "c":
            value = self._integer(8)
        elif kind == "s":
            address = self._integer(64)
            value = self._caller.string(address) if address else "(null)"
        elif kind == "p":
            value, kind = hex(self._integer(64)), "s"
        else:
            (value,) = struct.unpack("<d", self._integer(64).to_bytes(8, "little"))
        if kind in "aA":
            text = re.sub(r"\.?0*p", "p", value.hex())
            value, kind, precision = text if kind == "a" else text.upper(), "s", ""
        return f"%{flags}{width}{precision}{kind}" % (value,)

    def _integer(self, bits: int, signed: bool = False) -> int:
        nbytes = max(bits // 8, 4)
        self._address += -self._address % nbytes
        value = self._caller.read(self._address, nbytes) & (1 << bits) - 1
        self._address += nbytes
        self.count += 1
        return value - (value >> (bits - 1) << bits) if signed else value


def _printf(caller: _Caller, template: int, arguments: int) -> int:
    formatter = _Formatter(caller, arguments)
    sys.stdout.write(_CONVERSION.sub(formatter.convert, caller.string(template)))
    return formatter.count


def _fail_assertion(caller: _Caller, condition: int, file: int, line: int, *_: int) -> int:
    message = f"fails the assertion `{caller.string(condition)}` ({caller.string(file)}:{line})."
    raise ThreadError(caller.lane.ids[0], message)


SYSTEM_CALLS: dict[str, Callable[..., int]] = {"vprintf": _printf, "__assertfail": _fail_assertion}


def system_call(name: str, arguments: Sequence[Reader], results: Sequence[Writer]) -> Action:
    """Call a function of `SYSTEM_CALLS` for one thread after another."""

    def action(lanes: Lanes) -> None:
        rows = [read(lanes) for read in arguments]
        strings: dict[int, str] = {}
        returned = np.zeros(lanes.count, np.int32)
        for position, lane in enumerate(lanes.ids.tolist()):
            caller = _Caller(Lanes(lanes.wave, slice(lane, lane + 1)), strings)
            values = (int.from_bytes(row[position % len(row)].tobytes(), "little") for row in rows)
            returned[position] = SYSTEM_CALLS[name](caller, *values)
        for write in results:
            write(lanes, unpack(returned, DTYPES["b8"]))

    return action
