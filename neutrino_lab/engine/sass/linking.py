"""Make a spliced kernel use the original module's variables and not its own copies."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from neutrino_lab.engine.cubin import RELOCATIONS, Cubin
from neutrino_lab.engine.ptx.variables import SharedVariable
from neutrino_lab.engine.sass.elf_editing import Patched
from neutrino_lab.errors import InstrumentError

_SYMBOL = struct.Struct("<IBBHQQ")
_GLOBALS, _INITIALISED, _CONSTANTS = ".nv.global", ".nv.global.init", ".nv.constant3"
#: The compiler's strings, which nothing can change.
_LITERALS = ("$str", "__unnamed_", "_$_")
#: For each type of relocation: where its bytes lie, their number, and the first bit that they take.
_TYPES = {2: (0, 8, 0), 4: (0, 8, 0), 56: (4, 4, 0), 57: (4, 4, 32)}


@dataclass(frozen=True)
class _Use:
    entry: bytes
    variable: str | None
    offset: int
    kind: int
    addend: int | None


def shared_variables(
    cubin: Cubin, kernel: str, *, reads_constants: bool
) -> tuple[SharedVariable, ...]:
    symbols = _variables(cubin)
    used = {use.variable for _, _, uses in _uses(cubin, kernel, symbols) for use in uses}
    return tuple(
        SharedVariable(name, "const" if section == _CONSTANTS else "global", section != _GLOBALS)
        for name, section in symbols.values()
        if (reads_constants if section == _CONSTANTS else name in used)
    )


def link(cubin: Cubin, kernel: str, patch: bytes, addresses: Mapping[str, int]) -> bytes:
    """The spliced cubin, with the relocations of these global variables already resolved."""
    binary = Patched(cubin, patch)
    for table, section, uses in _uses(binary, kernel, _variables(cubin)) if addresses else ():
        binary.shorten(table, b"".join(use.entry for use in uses if use.variable not in addresses))
        for use in (use for use in uses if use.variable in addresses):
            if use.kind not in _TYPES:
                raise InstrumentError(
                    f"Its variable {use.variable} cannot be shared. Build it with PTX."
                )
            skipped, nbytes, first_bit = _TYPES[use.kind]
            at = binary.place(section)[0] + use.offset + skipped
            addend = (
                int.from_bytes(binary.read(at, nbytes), "little")
                if use.addend is None
                else use.addend
            )
            value = (addresses[use.variable or ""] + addend) >> first_bit
            binary.write(at, (value % (1 << 8 * nbytes)).to_bytes(nbytes, "little"))
    return binary.finish()


def _variables(cubin: Cubin) -> dict[int, tuple[str, str]]:
    """The name and section of each variable, by its symbol's index."""
    sections = {cubin.section_index(name): name for name in (_GLOBALS, _INITIALISED, _CONSTANTS)}
    strings = cubin.section_data(".strtab")
    found: dict[int, tuple[str, str]] = {}
    for index, (at, _, _, section, _, size) in enumerate(
        _SYMBOL.iter_unpack(cubin.section_data(".symtab"))
    ):
        if size and section and section in sections:
            name = strings[at : strings.index(b"\0", at)].decode(errors="replace")
            found |= {} if name.startswith(_LITERALS) else {index: (name, sections[section])}
    return found


def _uses(
    cubin: Cubin | Patched, kernel: str, symbols: Mapping[int, tuple[str, str]]
) -> Iterator[tuple[str, str, list[_Use]]]:
    """Each relocation table that the kernel depends on, with the section that it changes."""
    for section in (".nv.constant4", f".nv.constant2.{kernel}", f".text.{kernel}"):
        for prefix, layout in RELOCATIONS.items():
            uses = []
            for offset, kind, symbol, *addend in layout.iter_unpack(
                cubin.section_data(prefix + section)
            ):
                name = symbols[symbol][0] if symbol in symbols else None
                uses.append(
                    _Use(
                        layout.pack(offset, kind, symbol, *addend),
                        name,
                        offset,
                        kind,
                        next(iter(addend), None),
                    )
                )
            if uses:
                yield prefix + section, section, uses
