"""Read a linked code object with LLVM's tools. Nothing here comes from the back end."""

import io
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property

import yaml
from elftools.elf.elffile import ELFFile

from neutrino_lab.engine.amd.toolchain import installed

_LINE = re.compile(r"^\t(\w+)(.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+)", re.MULTILINE)
_NAMED = r"(?:vcc|exec|flat_scratch|xnack_mask)"


def run_tool(name, *arguments, text=None):
    command = [installed().folder / name, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@cache
def names(text):
    """Every 32-bit register that a piece of disassembly mentions."""
    found = []
    for match in re.finditer(rf"\b(?:([sva])(?:(\d+)|\[(\d+):(\d+))|{_NAMED}(_..)?|m0)\b", text):
        if match[1]:
            first, last = int(match[2] or match[3]), int(match[2] or match[4])
            found += [f"{match[1]}{number}" for number in range(first, last + 1)]
        elif match[5] or match[0] == "m0":
            found.append(match[0])
        else:
            found += [f"{match[0]}_lo", f"{match[0]}_hi"]
    return found


@dataclass(frozen=True)
class Line:
    address: int
    mnemonic: str
    text: str
    words: tuple[str, ...]

    def __str__(self):
        return f"{self.address:#x}: {self.mnemonic} {self.text}"

    @cached_property
    def operands(self):
        return [each.split()[0] for each in self.text.split(", ") if each]

    @cached_property
    def modifiers(self):
        words = self.text.rpartition(", ")[2].split()[1:]
        return {name: value for name, _, value in (word.partition(":") for word in words)}

    @property
    def next(self):
        return self.address + 4 * len(self.words)

    @cached_property
    def target(self):
        """Where a branch leads, from its encoding."""
        if not re.match("s_c?branch", self.mnemonic):
            return None
        return self.next + 4 * struct.unpack(">h", bytes.fromhex(self.words[0][4:]))[0]


class CodeObject:
    def __init__(self, binary, kernel):
        elf = ELFFile(io.BytesIO(binary))
        assert (elf["e_type"], elf["e_machine"]) == ("ET_DYN", "EM_AMDGPU")
        symbols = elf.get_section_by_name(".dynsym")
        (code,), (descriptor,) = (symbols.get_symbol_by_name(kernel + end) for end in ("", ".kd"))
        with tempfile.NamedTemporaryFile() as file:
            file.write(binary)
            file.flush()
            listing = run_tool("llvm-objdump", f"--disassemble-symbols={kernel}", file.name)
            notes = run_tool("llvm-readelf", "--notes", file.name)
        assert not re.search(r"\.long|<unknown>|invalid", listing)
        listing = re.sub(r"\blit\((\w+)\)", r"\1", listing)
        self.start, end = code["st_value"], code["st_value"] + code["st_size"]
        self.lines = [
            Line(int(address, 16), mnemonic, text.strip(), tuple(words.split()))
            for mnemonic, text, address, words in _LINE.findall(listing)
            if int(address, 16) < end
        ]
        assert self.lines[-1].next == end
        self.at = {line.address: line for line in self.lines}
        self.variables = dict(self._variables(elf))
        document = yaml.load(notes[notes.index("---") + 3 :], yaml.BaseLoader)
        self.target = document["amdhsa.target"]
        (self.metadata,) = (k for k in document["amdhsa.kernels"] if k[".name"] == kernel)
        (offset,) = elf.address_offsets(descriptor["st_value"])
        self._read_descriptor(binary[offset : offset + 64], descriptor["st_value"])

    def _variables(self, elf):
        """For each sum that adds a distance to the program counter, where in the data it leads."""
        for first, low, high in zip(self.lines, self.lines[1:], self.lines[2:], strict=False):
            if first.mnemonic == "s_getpc_b64" and len(high.words) == 2:
                distance = bytes.fromhex(high.words[1] + low.words[1])
                address = first.next + int.from_bytes(distance, signed=True)
                (place,) = (
                    (each.name, address - each["sh_addr"])
                    for each in elf.iter_sections()
                    if each["sh_addr"] and 0 <= address - each["sh_addr"] < each["sh_size"]
                )
                yield from ((low.address, place), (high.address, place))

    def _read_descriptor(self, data, address):
        """By "Code Object V3 Kernel Descriptor" in LLVM's AMDGPUUsage."""
        *sizes, entry, third, first, second, enabled, preload = struct.unpack(
            "<3I4xq20x3I2H4x", data
        )
        self.lds_bytes, self.scratch_bytes, self.argument_bytes = sizes
        assert address + entry == self.start
        self.vectors, self.scalars = 8 * (first % 64 + 1), 8 * (first // 64 % 16 + 1)
        self.accum_offset, self.thread_axes = 4 * (third % 64 + 1), (second >> 11 & 3) + 1
        self.modes = first >> 10, third >> 6, second >> 13
        self.entry = self.start + 256 * bool(preload)

        words = {
            "buffer": 4,
            "packet": 2,
            "queue": 2,
            "arguments": 2,
            "id": 2,
            "flat": 2,
            "size": 1,
        }
        held = [
            (name, word)
            for bit, (name, count) in enumerate(words.items())
            for word in range(count * (enabled >> bit & 1))
        ]
        held += [("preloaded", (preload >> 7) + word) for word in range(preload % 128)]
        user = second >> 1 & 31
        assert len(held) <= user <= 16
        held += [("nothing", word) for word in range(user - len(held))]
        held += [("block", axis) for axis in range(3) if second >> 7 + axis & 1]
        held += [("info", 0)] * (second >> 10 & 1)
        held += [("wave_offset", 0)] * (second & 1 and "gfx90a" in self.target)
        #: What each scalar register holds at the entry.
        self.first_registers = {f"s{number}": content for number, content in enumerate(held)}

    @cached_property
    def named(self):
        return {name for line in self.lines for name in names(line.text)}

    def count(self, file):
        used = {*self.named, *self.first_registers, "v0"}
        numbers = [int(name[1:]) for name in used if re.fullmatch(rf"{file}\d+", name)]
        return max(numbers, default=-1) + 1
