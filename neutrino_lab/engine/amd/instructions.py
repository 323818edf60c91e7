"""What an AMD instruction does to memory, and the PTX instruction that it stands for."""

import re
from dataclasses import dataclass

from neutrino_lab.engine.amd.descriptor import WAVE_SIZE
from neutrino_lab.engine.amd.listing import Instruction, registers

_VECTOR_MEMORY = re.compile(
    r"(?P<family>global|flat|buffer|scratch)_(?:"
    r"(?P<move>load|store)_(?P<lds>lds_)?[us]?(?P<size>byte|short|dword(?:x[234])?)(?:_d16(?:_hi)?)?"
    r"|atomic_\w+)"
)
_LDS = re.compile(
    r"ds_(?:(?P<move>read|write)(?P<pair>2(?:st64)?)?"
    r"|(?:add|sub|rsub|inc|dec|min|max|and|or|xor|mskor|cmpst|wrxchg|wrap|pk_add)(?P<returns>_rtn)?)"
    r"_(?:[buif]|bf)(?P<bits>\d+)(?:_d16(?:_hi)?)?"
)
_MATRIX = re.compile(r"v_(?:mfma|smfmac)_[if](\d\d)_(\d+)x(\d+)x(\d+)")
_BYTES = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
_SPACES = {"global": ".global", "buffer": ".global", "ds": ".shared", "scratch": ".local"}
_TYPES = {1: ".b8", 2: ".b16", 4: ".b32", 8: ".b64", 12: ".v4.b32", 16: ".v4.b32"}
_OPERANDS = {"ld": "%r, [%a]", "st": "[%a], %r", "atom": "%r, [%a], %r", "red": "[%a], %r"}
_UNSEEN_GLOBAL = re.compile(r"t?buffer_(load|store)_|image_|s_(buffer_)?(store|atomic)_")
_UNSEEN_SHARED = re.compile(r"ds_(?!b?permute|swizzle|nop|gws)|buffer_store_lds")


@dataclass(frozen=True)
class Transfer:
    """`opcode` is PTX's: ld, st, atom, red, or cp for a load into LDS.

    The `address` operands are those of its `family`. It makes an access at each of `offsets`, for
    which it writes `values` and gets `results`.
    """

    family: str
    opcode: str
    nbytes: int
    address: tuple[str, ...]
    offsets: tuple[int, ...]
    values: tuple[list[str], ...] = ()
    results: tuple[list[str], ...] = ()


def transfer(instruction: Instruction) -> Transfer | None:
    if match := _VECTOR_MEMORY.fullmatch(instruction.mnemonic):
        return _vector_transfer(instruction, match)
    match = _LDS.fullmatch(instruction.mnemonic)
    return _lds_transfer(instruction, match) if match else None


def counterpart(instruction: Instruction) -> str:
    """PTX that the same tracepoints name, and that offers the same inputs. Branches have none."""
    if found := transfer(instruction):
        if found.opcode == "cp":
            return f"cp.async.ca.shared.global [%a], [%a], {found.nbytes}"
        modifiers = _SPACES.get(found.family, "") + _TYPES[found.nbytes]
        return f"{found.opcode}{modifiers} {_OPERANDS[found.opcode]}"
    if match := _MATRIX.match(instruction.mnemonic):
        # Some multiply several blocks at once, which the size of the result shows.
        bits, _, columns, depth = map(int, match.groups())
        elements = len(registers(instruction.operands[0])) * WAVE_SIZE * 32 // bits
        return f"mma.sync.m{elements // columns}n{columns}k{depth}"
    if instruction.mnemonic == "s_barrier":
        return "bar.sync"
    return "ret" if instruction.is_exit else "other"


def is_matrix(instruction: Instruction) -> bool:
    return bool(_MATRIX.match(instruction.mnemonic))


def is_unseen(instruction: Instruction, space: str) -> bool:
    """Whether it reaches global or shared memory in a way that `transfer` does not describe."""
    pattern = _UNSEEN_GLOBAL if space == "global" else _UNSEEN_SHARED
    return bool(pattern.match(instruction.mnemonic)) and not transfer(instruction)


def _vector_transfer(instruction: Instruction, match: re.Match[str]) -> Transfer:
    family, mnemonic, modifiers = match["family"], instruction.mnemonic, instruction.modifiers
    operands, offsets = list(instruction.operands), (instruction.number("offset"),)
    nbytes = _BYTES.get(match["size"]) or (8 if mnemonic.endswith(("_x2", "64")) else 4)
    if match["lds"] or "lds" in modifiers:
        count = 3 if family == "buffer" else 2
        return Transfer(family, "cp", nbytes, tuple(operands[-count:]), offsets)
    if match["move"] == "load":
        result = registers(operands.pop(0))
        return Transfer(family, "ld", nbytes, tuple(operands), offsets, results=(result,))
    # A buffer's data comes first, and an atomic returns in the same registers.
    returns = not match["move"] and not modifiers.keys().isdisjoint(("glc", "sc0"))
    results = (registers(operands[0]),) if returns else ()
    if returns and family != "buffer":
        operands.pop(0)
    value = registers(operands.pop(0 if family == "buffer" else 1))
    opcode = "st" if match["move"] else "atom" if returns else "red"
    return Transfer(family, opcode, nbytes, tuple(operands), offsets, (value,), results)


def _lds_transfer(instruction: Instruction, match: re.Match[str]) -> Transfer:
    operands = list(instruction.operands)
    nbytes = int(match["bits"]) // 8 * (2 if "_pk_" in instruction.mnemonic else 1)
    offsets: tuple[int, ...] = (instruction.number("offset"),)
    if match["pair"]:
        step = nbytes * (64 if match["pair"] == "2st64" else 1)
        offsets = tuple(step * instruction.number(name) for name in ("offset0", "offset1"))
    opcode = {"read": "ld", "write": "st"}.get(match["move"], "atom" if match["returns"] else "red")
    result = registers(operands.pop(0)) if opcode in ("ld", "atom") else []
    half = len(result) // 2
    results = (result[:half], result[half:]) if match["pair"] else (result,)
    values = tuple(map(registers, operands[1:]))
    return Transfer("ds", opcode, nbytes, (operands[0],), offsets, values, results * bool(result))
