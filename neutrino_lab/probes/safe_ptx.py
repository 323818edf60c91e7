"""The PTX that a snippet may hold: instructions that only compute a register from registers."""

import re

from neutrino_lab.probes import tracepoints
from neutrino_lab.probes.declarations import TYPES
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal, suggest

PTX_TYPES = TYPES | {"b32": Type.U32, "b64": Type.U64, "pred": Type.PRED}
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": Type.U32
        for name in ("tid", "ntid", "ctaid", "nctaid", "clusterid", "cluster_ctaid")
        for axis in "xyz"
    },
    **{f"%lanemask_{relation}": Type.U32 for relation in ("eq", "le", "lt", "ge", "gt")},
    **dict.fromkeys(("%warpid", "%nwarpid", "%nsmid", "%cluster_ctarank"), Type.U32),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi", "%dynamic_smem_size"), Type.U32),
    "%gridid": Type.U64,
}

# The types of the result and of each source. T is the instruction's own, W is twice as wide
# under .wide, D is the first of two types, u is u32 and p is a predicate.
_SIGNATURES = {
    "activemask": "T",
    **dict.fromkeys(("mov", "abs", "neg", "not", "cnot", "brev"), "TT"),
    **dict.fromkeys(("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"), "TT"),
    **dict.fromkeys(("add", "sub", "mul", "mul24", "div", "rem", "min", "max"), "WTT"),
    **dict.fromkeys(("and", "or", "xor", "copysign"), "TTT"),
    **dict.fromkeys(("mad", "mad24", "fma", "sad", "prmt"), "WTTW"),
    **dict.fromkeys(("shl", "shr"), "TTu"),
    **dict.fromkeys(("popc", "clz", "bfind"), "uT"),
    **{"bfe": "TTuu", "bfi": "TTTuu", "shf": "TTTu", "cvt": "DT"},
    **{"setp": "pTT", "testp": "pT", "selp": "TTTp"},
}
_CONNECTIVES = {"and", "or", "xor"}
_MODIFIERS = {
    *PTX_TYPES,
    *_CONNECTIVES,
    *("rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi", "approx", "full", "ftz", "sat"),
    *("lo", "hi", "wide", "shiftamt", "l", "r", "clamp", "wrap"),
    *("eq", "ne", "lt", "le", "gt", "ge", "ls", "hs", "equ", "neu", "ltu", "leu", "gtu", "geu"),
    *("num", "nan", "finite", "infinite", "number", "notanumber", "normal", "subnormal"),
}

# These lists only choose the message. What is on none of them is refused too.
_SAVE_INSTEAD = "Keep values in registers, and record them with SAVE."
_HAZARDS = (
    (
        {"st", "atom", "red", "cp", "stmatrix", "sust", "sured", "multimem", "discard"},
        "writes to the kernel's memory",
        _SAVE_INSTEAD,
    ),
    (
        {"ld", "ldu", "tex", "tld4", "suld", "prefetch", "prefetchu"},
        "reads memory, which can fault",
        "Read OUT after the kernel's own load.",
    ),
    (
        {"bra", "brx", "call", "ret", "exit", "trap", "brkpt"},
        "changes the kernel's control flow",
        "Guard instructions with a predicate, as in '@%p add.u64 ...'.",
    ),
    (
        {"bar", "barrier", "mbarrier", "membar", "fence", "vote", "shfl", "match", "redux"},
        "is a barrier, at which the kernel could hang",
        "To combine lanes, use nl.ballot or nl.warp_sum in a Python probe.",
    ),
)


def signature(mnemonic: str) -> list[Type]:
    """The types of an allowed instruction's result and sources. Refuses any other instruction."""
    opcode, *modifiers = mnemonic.split(".")
    if any(modifier.startswith("shared") for modifier in modifiers):
        raise shared_memory()
    if opcode not in _SIGNATURES:
        raise forbidden(opcode, opcode)
    for modifier in modifiers:
        if modifier == "cc":
            raise Refusal("'.cc' writes to the kernel's carry flag.", "Use 64-bit arithmetic.")
        if modifier not in _MODIFIERS:
            remedy = suggest(f".{modifier}", (f".{name}" for name in PTX_TYPES))
            raise Refusal(f"A probe may not use '.{modifier}'.", remedy)
    types = [PTX_TYPES[modifier] for modifier in modifiers if modifier in PTX_TYPES]
    if len(types) != (2 if opcode == "cvt" else 1):
        example = "cvt.u64.u32" if opcode == "cvt" else f"{opcode}.u32"
        raise Refusal(f"'{mnemonic}' has the wrong number of types.", f"Write it as in {example}.")
    own = types[-1]
    wide = PTX_TYPES.get(f"{own[0]}64", own) if "wide" in modifiers else own
    meanings = {"T": own, "W": wide, "D": types[0], "u": Type.U32, "p": Type.PRED}
    letters = _SIGNATURES[opcode] + "p" * bool(_CONNECTIVES.intersection(modifiers))
    return [meanings[letter] for letter in letters]


def check_template(text: str) -> None:
    """An opaque operation is one allowed instruction, which names no register of the kernel."""
    mnemonic, _, operands = text.partition(" ")
    signature(mnemonic)
    result, *sources = operands.split(", ")
    if result != "{d}" or not all(
        re.fullmatch(r"\{\d\}", source) or source in SPECIAL_REGISTERS for source in sources
    ):
        raise Refusal("This names the kernel's registers.", "Write its operands as {d}, {0}, {1}.")


def shared_memory() -> Refusal:
    return Refusal("A probe may not use shared memory, which is the kernel's.", _SAVE_INSTEAD)


def forbidden(opcode: str, shown: str) -> Refusal:
    for opcodes, hazard, remedy in _HAZARDS:
        if opcode in opcodes:
            return Refusal(f"'{shown}' {hazard}.", remedy)
    if opcode in tracepoints.OPCODES:
        remedy = f"Choose from: {', '.join(sorted(_SIGNATURES))}."
        return Refusal(f"A probe may not use '{opcode}'.", remedy)
    return Refusal(f"'{opcode}' is not a PTX opcode.", suggest(opcode, [*_SIGNATURES, "SAVE"]))
