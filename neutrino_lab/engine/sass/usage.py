"""The registers that an instruction reads and writes, as sets of bits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

REGISTER = re.compile(r"\b(R|UR|P|UP)(\d+)\b")
#: The first bit of each file of registers.
FILES = {"R": 0, "P": 256, "UR": 264, "UP": 520}
GENERAL, PREDICATES = (1 << 255) - 1, 0x7F << FILES["P"]
UNIFORM = (1 << FILES["UP"] + 7) - (1 << FILES["UR"])


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their results take a few cycles, which the stalls of later instructions count out.
QUICK = _names(
    "BMSK FADD FFMA FMNMX FMUL FSEL FSET FSETP IABS IADD IADD3 IMAD IMNMX ISETP LEA LOP3 MOV PLOP3"
    " PRMT SEL SGXT SHF VIADD VIADDMNMX VIMNMX VIMNMX3"
)
#: These too, but they take longer.
_TIMED = _names(
    "CS2R F2FP HADD2 HFMA2 HMNMX2 HMUL2 HSET2 HSETP2 I2FP LEPC P2R R2P VOTE VOTEU"
    " UBMSK UFLO UIADD3 UIMAD UISETP ULDC ULEA ULOP3 UMOV UPLOP3 UPOPC UPRMT USEL USHF"
)
LOADS = _names("LD LDG LDL LDS LDSM ATOM ATOMG ATOMS")
STORES = _names("ST STG STL STS STSM RED REDG LDGSTS")
#: These finish when they can, and say so through a scoreboard barrier.
QUEUED = LOADS | _names(
    "BREV F2F F2I FCHK FLO FRND I2F LDC LDCU MATCH MUFU POPC QSPC S2R S2UR SHFL"
)
_DOUBLES = _names("DADD DFMA DMUL DSETP")
_CONTROL = _names("BAR BRA BREAK BRX BSSY BSYNC CALL EXIT NANOSLEEP RET WARPSYNC")
_KNOWN = (
    QUICK | _TIMED | QUEUED | STORES | _DOUBLES | _CONTROL | _names("B2R BMOV R2UR REDUX HMMA IMMA")
)
#: These name only the first of very many registers.
_UNBOUNDED = re.compile(r"GMMA|DMMA|LDTM|STTM|UTC|UTMA|UBLK")
_COMMA = re.compile(r",\s*(?![^\[{]*[\]}])")
_PREDICATE = re.compile(r"U?P[\dT]")
_NAMED = re.compile(r"(desc\[)?\b(R|UR|P|UP)(\d+)((?:\.\w+)*)")
_WIDE = {"64": 2, "U64": 2, "S64": 2, "F64": 2, "128": 4, "256": 8}
_PACKED = {**dict.fromkeys(("F32x2", "F16x4", "BF16x4"), 2), "F32x4": 4, "F16x8": 4, "BF16x8": 4}


@dataclass(frozen=True)
class Usage:
    """It may read `reads` and may write `writes`. Where its guard holds, it does write `sets`.

    `vectors` are the runs of registers that it names by their first one. An instruction that
    `is_late` can use its registers long after it has issued.
    """

    reads: int
    writes: int
    sets: int
    vectors: tuple[int, ...]
    is_late: bool


def bit(file: str, number: int | str) -> int:
    return 1 << FILES[file] + int(number)


def members(registers: int) -> Iterator[int]:
    while registers:
        yield (lowest := registers & -registers).bit_length() - 1
        registers ^= lowest


def split_operands(arguments: str) -> list[str]:
    return _COMMA.split(arguments) if arguments else []


@lru_cache(1 << 16)
def usage(guard: str, mnemonic: str, arguments: str) -> Usage:
    """Of an opcode that is not known, all that it could be."""
    opcode, *modifiers = mnemonic.split(".")
    operands, is_known = split_operands(arguments), opcode in _KNOWN
    results = _result_count(opcode, operands) if is_known else 0
    reads = sum(bit(*each) for each in REGISTER.findall(guard))
    writes, sets, vectors, position = 0, 0, [], 0
    for index, operand in enumerate(operands):
        position += index >= results and not _PREDICATE.fullmatch(operand.lstrip("!"))
        is_result = index < results and "[" not in operand
        for is_descriptor, file, number, suffixes in _NAMED.findall(operand):
            fewest, most = 1, 1
            if is_descriptor or ("[" in operand and _is_pair(modifiers, suffixes)):
                most = 2
            elif file[-1] == "R" and "[" not in operand:
                fewest, most = _width(opcode, modifiers, 0 if is_result else position)
            is_open = not is_known and file[-1] == "R"
            # A vector starts at a multiple of its size.
            most = min(4 if is_open else most, int(number) & -int(number) or 8)
            vectors += [bit(file, number) * ((1 << most) - 1)] * (most > 1)
            most = _unknown_width(opcode, file, int(number)) if is_open else most
            named = bit(file, number) * ((1 << most) - 1)
            reads |= 0 if is_result else named
            writes |= named if is_result or not is_known else 0
            sets |= bit(file, number) * ((1 << fewest) - 1) if is_result else 0
    if "PR" in operands or "UPR" in operands:
        file, mask = "P" if "PR" in operands else "UP", operands[-1]
        named = bit(file, 0) * (int(mask, 16) & 0x7F if mask.startswith("0x") else 0x7F)
        reads, writes = reads | named * (opcode != "R2P"), writes | named * (opcode != "P2R")
        sets |= named * (opcode == "R2P" and mask.startswith("0x"))
    is_late = opcode not in QUICK and opcode not in _TIMED and opcode not in _CONTROL
    return Usage(reads, writes, sets, tuple(vectors), is_late)


def _result_count(opcode: str, operands: list[str]) -> int:
    """Results come first: a register with the predicates next to it, or only predicates."""
    if opcode in STORES or opcode in _CONTROL or not operands:
        return 0
    if opcode.endswith(("SETP", "SETP2", "PLOP3")):
        return 2
    if opcode.startswith("VOTE"):
        return len(operands) - 1
    if opcode in ("FCHK", "R2P"):
        return 1
    first = next(n for n, each in enumerate([*operands, ""]) if not _PREDICATE.fullmatch(each))
    after = next(
        n for n, each in enumerate([*operands[first + 1 :], ""]) if not _PREDICATE.fullmatch(each)
    )
    return first + 1 + after


def _is_pair(modifiers: list[str], suffixes: str) -> bool:
    return ".64" in suffixes or ("E" in modifiers and "U32" not in suffixes)


def _width(opcode: str, modifiers: list[str], position: int) -> tuple[int, int]:
    """The fewest and the most registers of a result, at position 0, or of a source."""
    widest = max((_WIDE.get(each) or _PACKED.get(each, 1) for each in modifiers), default=1)
    if opcode in ("LDSM", "STSM"):
        widest = int(modifiers[-1]) if modifiers[-1] in "24" else 1
    if opcode.endswith("IMAD"):
        is_pair = ("WIDE" in modifiers and position in (0, 3)) or (
            "HI" in modifiers and position == 3
        )
        return 1 + is_pair, 1 + is_pair
    if opcode in _DOUBLES or opcode == "LEPC" or (opcode == "CS2R" and "32" not in modifiers):
        return 2, 2
    if opcode.endswith("MMA"):
        return 1, 4
    if opcode in ("BRX", "CALL", "RET"):
        return 1, 2
    if opcode.endswith("SHF"):
        return 1, 1
    is_exact = opcode in LOADS or opcode in ("LDC", "LDCU", "ULDC")
    return widest if is_exact else 1, widest


def _unknown_width(opcode: str, file: str, number: int) -> int:
    if _UNBOUNDED.search(opcode) and file == "R":
        return 255 - number
    return min(8, 255 - number)
