"""The interpreter's memory, and the instructions that reach it."""

import operator
import re
from typing import NamedTuple

import numpy as np

from tests.amd.arithmetic import WORD, decode, encode
from tests.amd.code_object import names

APERTURES = {"src_shared_base": 1 << 48, "src_private_base": 2 << 48}
_SIZES = {"byte": 1, "short": 2, "dword": 4}
_ATOMICS = {"add": operator.add, "umax": max, "or": operator.or_, "swap": lambda _, new: new}


class Access(NamedTuple):
    """`lanes` has the address and the bytes of each lane that took part."""

    line: object
    space: str
    kind: str
    lanes: dict


class Memory:
    """Pieces that lie far apart, so that a stray access fails."""

    def __init__(self):
        self.pieces = []

    def add(self, data):
        """A 4 GiB boundary lies 1 KiB into each piece."""
        address = 0x7F00_0000_0000 + (len(self.pieces) + 1 << 34) - 1024
        self.pieces.append((address, memoryview(data.reshape(-1).view(np.uint8))))
        return address

    def is_probes(self, place):
        """The probe's buffer is the first piece."""
        start, data = self.pieces[0]
        return start <= place[0] < start + len(data)

    def view(self, address, nbytes):
        for start, data in self.pieces:
            if start <= address <= start + len(data) - nbytes:
                return data[address - start : address - start + nbytes]
        raise AssertionError(f"{address:#x} is outside every allocation")


def access(wave, line):
    family, verb = line.mnemonic.split("_")[:2]
    if family == "s":
        address = wave.bits(line.operands[1])[0] + int(line.operands[2], 0)
        data = wave.memory.view(address, 4 * len(names(line.operands[0])))
        wave.write(line.operands[0], int.from_bytes(data, "little"))
    elif verb == "bpermute":
        target, index, data = line.operands
        sources, values = wave.bits(index), wave.bits(data)
        sources = {n: (sources[n] + _offset(line)) // 4 % 64 for n in wave.active}
        wave.write(target, {n: values[at] * (at in wave.active) for n, at in sources.items()})
    elif family == "ds":
        _lds(wave, line, verb)
    else:
        _vector_memory(wave, line, family, verb)


def _offset(line, name="offset"):
    return int(line.modifiers.get(name, "0"), 0)


def _lds(wave, line, verb):
    operands, nbytes = list(line.operands), int(re.search(r"_[buif](\d+)", line.mnemonic)[1]) // 8
    target = operands.pop(0) if verb.startswith("read") or "_rtn" in line.mnemonic else None
    step = nbytes * (64 if "st64" in verb else 1)
    offsets = [step * _offset(line, f"offset{n}") for n in "01"] if "2" in verb else [_offset(line)]
    kind = "load" if "read" in verb else "store" if "write" in verb else "atomic"
    base, results = wave.bits(operands.pop(0)), dict.fromkeys(wave.active, 0)
    for part, offset in enumerate(offsets):
        lanes = {lane: (base[lane] + offset & WORD, nbytes) for lane in wave.active}
        data = wave.bits(operands[part]) if operands else None
        for lane, old in _move(wave, line, "shared", kind, lanes, data).items():
            results[lane] |= old << 8 * nbytes * part
    if target:
        wave.write(target, results)


def _vector_memory(wave, line, family, verb):
    operands, size = list(line.operands), re.search(r"(byte|short|dword)(?:x(\d))?", line.mnemonic)
    wide = re.search("x2|64", line.mnemonic)
    nbytes = _SIZES[size[1]] * int(size[2] or 1) if size else 8 if wide else 4
    is_copy = "lds" in line.modifiers or "_lds_" in line.mnemonic
    returns = verb == "atomic" and not {"glc", "sc0"}.isdisjoint(line.modifiers)
    target = operands[0] if (verb == "load" and not is_copy) or returns else None
    if target and (verb == "load" or family != "buffer"):
        operands.pop(0)
    data = None if verb == "load" else wave.bits(operands.pop(0 if family == "buffer" else 1))

    if family == "buffer":
        spaces = {"global": _buffer_lanes(wave, line, operands[-3:], nbytes)}
    else:
        terms = [wave.bits(each) for each in operands if each != "off"]
        spaces = {}
        for lane in wave.active:
            address, space = sum(each[lane] for each in terms) + _offset(line), "global"
            if family == "scratch" or address >> 48 == 2:
                address, space = address & WORD, "private"
            elif address >> 48 == 1:
                address, space = address & WORD, "shared"
            spaces.setdefault(space, {})[lane] = address, nbytes
    results = dict.fromkeys(wave.active, 0)
    for space, lanes in spaces.items():
        results |= _move(wave, line, space, verb, lanes, data)
    if is_copy:
        start = wave.word("m0") + _offset(line)
        lanes = {lane: (start + 4 * lane, nbytes) for lane in wave.active}
        _move(wave, line, "shared", "store", lanes, results)
    elif target:
        wave.write(target, results)


def _buffer_lanes(wave, line, operands, nbytes):
    """Each word is checked against the buffer's size, or with a stride each index."""
    vector, descriptor, scalar = operands
    descriptor, scalar = wave.bits(descriptor)[0], wave.bits(scalar)[0]
    base, stride, size = descriptor % (1 << 48), descriptor >> 48 & 0x3FFF, descriptor >> 64 & WORD
    given, lanes = [0] * 64 if vector == "off" else wave.bits(vector), {}
    for lane in wave.active:
        index, offset = (0, given[lane])
        if "idxen" in line.modifiers:
            offset, index = divmod(given[lane], 1 << 32)
        offset = (offset + _offset(line) & WORD) + scalar
        step = min(nbytes, 4)
        inside = sum(step for at in range(0, nbytes, step) if offset + at + step <= size)
        if stride and "idxen" in line.modifiers:
            inside = nbytes * (index < size)
        if inside:
            lanes[lane] = base + stride * index + offset, inside
    return lanes


def _move(wave, line, space, kind, lanes, data):
    """Returns what each lane's memory held."""
    if lanes and line.address in wave.own:
        wave.accesses.append(Access(line, space, kind, lanes))
    assert line.address in wave.own or all(map(wave.memory.is_probes, lanes.values())), line
    held = {}
    for lane, (address, nbytes) in lanes.items():
        if space == "global":
            view = wave.memory.view(address, nbytes)
        else:
            whole = (
                wave.lds if space == "shared" else wave.scratch.setdefault(lane, bytearray(4096))
            )
            view = memoryview(whole)[address : address + nbytes]
        old = held[lane] = int.from_bytes(view, "little")
        if kind != "load":
            new = data[lane] if kind == "store" else _atomic(line.mnemonic, old, data[lane], nbytes)
            view[:] = (new % (1 << 8 * nbytes)).to_bytes(nbytes, "little")
    return held


def _atomic(mnemonic, old, value, nbytes):
    if "cmpswap" in mnemonic:
        expected, new = divmod(value, 1 << 8 * nbytes)
        return new if old == expected else old
    if kind := re.search("f32|f64", mnemonic):
        return encode(decode(old, kind[0]) + decode(value, kind[0]), kind[0])
    return _ATOMICS[re.search("|".join(_ATOMICS), mnemonic)[0]](old, value)
