"""The floating-point and tensor-core instructions of each basic block, read from its assembly."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.tensor_flops import warp_flops
from neutrino_lab.probes.tracepoints import BASIC_BLOCK
from neutrino_lab.ptx_syntax import parse
from neutrino_lab.trace import Launch

_ENDS_BLOCK = re.compile(r"(?i)(bra|brx|ret|exit|trap)\b")
_SASS_MNEMONIC = re.compile(r"/\*\w+\*/\s+(?:@\S+ )?(\S*)")
_PTX_SCALAR = re.compile(r"(add|sub|mul|fma|mad)\b.*\.(b?f16|f32|f64)(x2)?$")
_SASS_SCALAR = re.compile(r"([FDH])(ADD|MUL|FMA)(2?)(?:32I|_32I)?\b")
_PTX_TENSOR = re.compile(r"(mma|wmma\.mma|wgmma\.mma_async)\b.*?\.m(\d+)n(\d+)k(\d+)")
_SASS_TENSOR = re.compile(r"([HIDQB]G?MMA)\b.*?\.(?:(\d+)x(\d+)x(\d+)|(16|8)(16|8)(\d+))")
#: Inputs are no wider than what they add up in, so the first of these that it names is theirs.
_INPUT_TYPES = "b1 e2m1 s4 u4 e2m3 e3m2 e4m3 e5m2 s8 u8 bf16 f16 tf32 f64"


class Operation(NamedTuple):
    """`flops` are a warp's for a tensor-core operation, which has a `shape`, and else a lane's."""

    type: str
    flops: int
    shape: str = ""


def block_operations(launch: Launch) -> dict[int, Counter[Operation]]:
    """For the site of each basic block. Instructions that are predicated off count too."""
    sites = enumerate(launch.code.sites if launch.code else ())
    starts = {site.assembly_line: index for index, site in sites if site.opcode == BASIC_BLOCK}
    found: dict[int, Counter[Operation]] = {index: Counter() for index in starts.values()}
    current = None
    for line, mnemonic in _instructions(launch):
        current = starts.get(line, current)
        if current is not None and (each := operation(mnemonic)):
            found[current][each] += 1
        current = None if _ENDS_BLOCK.match(mnemonic) else current
    return found


def operation(mnemonic: str) -> Operation | None:
    """Of PTX or SASS. A multiply-add counts as two. Divisions and the like do not count."""
    if match := _PTX_TENSOR.match(mnemonic) or _SASS_TENSOR.match(mnemonic):
        name, *shape = filter(None, match.groups())
        modifiers = mnemonic.lower().split(".")
        default = "f64" if name == "DMMA" else "f16"
        kind = next((each for each in _INPUT_TYPES.split() if each in modifiers), default)
        flops = warp_flops(name, tuple(map(int, shape)), of_halves=kind == "f16")
        return Operation(kind, flops, "m{}n{}k{}".format(*shape))
    if match := _PTX_SCALAR.match(mnemonic):
        return Operation(match[2], (1 + (match[1] in ("fma", "mad"))) * (1 + bool(match[3])))
    if match := _SASS_SCALAR.match(mnemonic):
        kind = "bf16" if "BF16" in mnemonic else {"F": "f32", "D": "f64", "H": "f16"}[match[1]]
        return Operation(kind, (1 + (match[2] == "FMA")) * (1 + bool(match[3])))
    return None


def _instructions(launch: Launch) -> Iterator[tuple[int, str]]:
    if not launch.code:
        return
    if launch.route == "amd":
        raise TraceError("Arithmetic is read from PTX or SASS. For AMD, use -p tensorop_count.")
    if launch.route == "sass":
        for line, text in enumerate(launch.code.assembly.split("\n"), 1):
            # ptxas loads constants with an HFMA2 of zeros.
            if (match := _SASS_MNEMONIC.match(text)) and "-RZ, RZ," not in text:
                yield line, match[1]
    elif names := {site.function for site in launch.code.sites if site.opcode == BASIC_BLOCK}:
        functions = parse(launch.code.assembly).functions
        for name in sorted(names & set(functions)):
            yield from ((each.line, each.mnemonic) for each in functions[name].instructions)
