"""The AMD instructions that a snippet may hold. Each becomes PTX, which is then checked as such."""

import re
from dataclasses import replace

from neutrino_lab.probes import safe_ptx
from neutrino_lab.probes.builder import COMPARISONS
from neutrino_lab.probes.source import Refusal, suggest
from neutrino_lab.ptx_syntax import Immediate, Instruction, Name

_AMD = re.compile(r"(?i)(s|v|ds|global|flat|t?buffer|scratch|image)_\w+")
_SHIFTS = (("lshl", "shl.b", "b"), ("lshr", "shr.u", "b"), ("ashr", "shr.s", "i"))
_TYPES = {"u32": "u32", "i32": "s32", "u64": "u64", "i64": "s64", "f32": "f32", "f64": "f64"}
_CLOCKS = {"s_memtime": "%clock64", "s_memrealtime": "%globaltimer"}

#: The PTX for each, and which of its sources PTX takes first, second and third.
_COUNTERPARTS = {
    **{f"{unit}_{name}_{kind}": (f"{name}.{kind}", order)
       for unit in "sv"
       for name, order in {"mov": "0", "not": "0", "and": "01", "or": "01", "xor": "01"}.items()
       for kind in ("b32", "b64")},
    **{f"{unit}_{name}_{kind}": (f"{name}.{_TYPES[kind]}", "01")
       for unit in "sv"
       for name in ("add", "sub", "min", "max")
       for kind in ("u32", "i32")},
    **{f"v_{name}_{kind}": (f"{name}.{kind}", "01")
       for name in ("add", "sub", "mul", "min", "max")
       for kind in ("f32", "f64")},
    **{f"{unit}_{name}{suffix}_{letter}{bits}": (f"{ptx}{bits}", order)
       for unit, suffix, order in (("s", "", "01"), ("v", "rev", "10"))
       for name, ptx, letter in _SHIFTS
       for bits in (32, 64)},
    **{f"v_cmp_{name}_{kind}": (f"setp.{name}.{ptx}", "01")
       for name in COMPARISONS
       for kind, ptx in _TYPES.items()},
    **dict.fromkeys(("s_mul_i32", "v_mul_lo_u32"), ("mul.lo.u32", "01")),
    **dict.fromkeys(_CLOCKS, ("mov.u64", "")),
    "v_cndmask_b32": ("selp.b32", "102"),
    "s_add_u64": ("add.u64", "01"),
    "s_sub_u64": ("sub.u64", "01"),
}  # fmt: skip

# These only choose the message, which is that for a PTX opcode of the same kind.
_HAZARDS = {
    r"_(store|atomic)_": "st",
    r"_load_|^image": "ld",
    r"^s_(c?branch|setpc|swappc|call|endpgm|trap|sethalt|rfe)": "bra",
    r"^s_(barrier|sleep|sendmsg)": "bar",
}


def is_amd(word: str) -> bool:
    return bool(_AMD.fullmatch(word))


def check(word: str, operands: str) -> None:
    """Refuse an instruction before its operands are parsed, as they may be in AMD's syntax."""
    name = _plain(word)
    if name.startswith("ds_"):
        raise safe_ptx.shared_memory()
    for pattern, opcode in _HAZARDS.items():
        if re.search(pattern, name):
            raise safe_ptx.forbidden(opcode, word)
    if re.search(r"saveexec|wrexec|cmpx|setreg|gpr_idx", name):
        raise Refusal(
            f"'{word}' changes the kernel's lanes or modes.", "Guard instructions with a predicate."
        )
    if re.search(r"_co_|addc|subb|cselect|cmov|^s_(bit)?cmp", name):
        raise Refusal(
            f"'{word}' uses the kernel's flags.", "Use s_add_u64, or v_cmp with a .pred register."
        )
    if name not in _COUNTERPARTS:
        hint = suggest(name, _COUNTERPARTS)
        remedy = hint if hint.endswith("?") else "Write the probe in Python."
        raise Refusal(f"A probe may not use '{word}'.", remedy)
    if re.search(r"\b[sva]\[", operands):
        raise Refusal("This names the kernel's registers.", "Declare the probe's own with .reg.")


def as_ptx(instruction: Instruction) -> Instruction:
    name = _plain(instruction.opcode)
    mnemonic, order = _COUNTERPARTS[name]
    if len(instruction.operands) != 1 + len(order):
        raise Refusal(
            f"'{instruction.opcode}' takes {1 + len(order)} operands.",
            "Give the result first, and then its sources.",
        )
    result, *given = instruction.operands
    sources = [given[int(place)] for place in order]
    if clock := _CLOCKS.get(name):
        sources.append(Name(clock, clock, instruction.start, instruction.end))
    opcode, *modifiers = mnemonic.split(".")
    # A count that is too large wraps around in AMD's shifts, and not in PTX's.
    if opcode in ("shl", "shr") and not (
        isinstance(count := sources[1], Immediate) and 0 <= count.value < int(name[-2:])
    ):
        raise Refusal(f"This shift needs a number below {name[-2:]}.", "Use PTX's shl or shr.")
    operands = (result, *sources)
    return replace(instruction, opcode=opcode, modifiers=tuple(modifiers), operands=operands)


def _plain(word: str) -> str:
    return re.sub("_e(32|64)$", "", word.lower())
