"""Select PTX instructions for the IR."""

import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping

from neutrino_lab.probes.builder import COMPARISONS, u32
from neutrino_lab.probes.ir import TRUE, Const, Node, Op, Rarely, Reg, Value
from neutrino_lab.probes.schema import Type

WARP_SIZE = 32
#: The extra parameter of a probed kernel.
ARGUMENT = "__neutrino_argument"
#: A constant array with the addresses of the original module's global variables.
VARIABLES = "__neutrino_variables"

# {d} is the result and {0}... the arguments. {t} is the first argument's type, {b} its untyped
# form, and {x}, {y}, {z} and the wide {w} are scratch registers.
_TEMPLATES = {
    "mov": "mov.{b} {d}, {0}",
    "constant": "mov.{b} {d}, {0}",
    "bitcast": "mov.{b} {d}, {0}",
    **{name: f"{name}.{{t}} {{d}}, {{0}}, {{1}}" for name in ("add", "sub", "min", "max", "shr")},
    **{name: f"{name}.{{b}} {{d}}, {{0}}, {{1}}" for name in ("and", "or", "xor", "shl")},
    **{name: f"setp.{name}.{{t}} {{d}}, {{0}}, {{1}}" for name in COMPARISONS},
    "mul": "mul.lo.{t} {d}, {0}, {1}",
    "div": "div.{t} {d}, {0}, {1}",
    "rem": "rem.{t} {d}, {0}, {1}",
    "neg": "sub.{t} {d}, 0, {0}",
    "not": "not.{b} {d}, {0}",
    "select": "selp.{b} {d}, {0}, {1}, {2}",
    "offset": "mad.wide.u32 {d}, {1}, {2}, {0}",
    "signed_offset": "mad.wide.s32 {d}, {1}, {2}, {0}",
    "popcount": "popc.{b} {d}, {0}",
    "top_bit": "bfind.{t} {d}, {0}",
    "clock": "mov.u64 {d}, %clock64",
    "time": "mov.u64 {d}, %globaltimer",
    "sm": "mov.u32 {d}, %smid",
    "lane": "mov.u32 {d}, %laneid",
    "lower_lanes": "mov.u32 {d}, %lanemask_lt",
    "active": "activemask.b32 {d}",
    "ballot": "vote.sync.ballot.b32 {d}, {0}, {1}",
    "all": "vote.sync.all.pred {d}, {0}, {1}",
    "any": "vote.sync.any.pred {d}, {0}, {1}",
    "shuffle": "shfl.sync.idx.b32 {d}, {0}, {1}, 31, {2}",
    "agree": "match.all.sync.b32 {x}|{d}, {0}, {1}",
    "agree_pair": "mov.b64 {w}, {{{0}, {1}}}; match.all.sync.b64 {x}|{d}, {w}, {2}",
    "sync": "bar.warp.sync {0}",
    "argument": f"ld.param.{{t}} {{d}}, [{ARGUMENT}+{{0}}]",
    "variable": f"ld.const.u64 {{d}}, [{VARIABLES}+{{0}}]",
    "block_threads": (
        "mov.u32 {x}, %ntid.x; mov.u32 {y}, %ntid.y; mul.lo.u32 {x}, {x}, {y};"
        " mov.u32 {y}, %ntid.z; mul.lo.u32 {d}, {x}, {y}"
    ),
    **{
        name: (
            f"mov.u32 {{x}}, %{index}.z; mov.u32 {{y}}, %n{index}.y; mov.u32 {{z}}, %{index}.y;"
            f" mad.lo.u32 {{x}}, {{x}}, {{y}}, {{z}}; mov.u32 {{y}}, %n{index}.x;"
            f" mov.u32 {{z}}, %{index}.x; mad.lo.u32 {{d}}, {{x}}, {{y}}, {{z}}"
        )
        for name, index in (("thread", "tid"), ("block", "ctaid"))
    },
}
# An explicit rounding keeps the assembler from fusing these, with each other or with the kernel's.
_FLOAT_TEMPLATES = {
    **{name: f"{name}.rn.{{t}} {{d}}, {{0}}, {{1}}" for name in ("add", "sub", "mul", "div")},
    **{name: f"{name}.{{t}} {{d}}, {{0}}" for name in ("neg", "abs")},
    "ne": "setp.neu.{t} {d}, {0}, {1}",
}
_SCRATCH = (("x", 32), ("y", 32), ("z", 32), ("w", 64))
_CLASSES = {1: ("pred", "%nl_p"), 32: ("b32", "%nl_r"), 64: ("b64", "%nl_d")}


def shape_templates(*, has_flat_blocks: bool, has_flat_grid: bool) -> dict[str, str]:
    """Shorter ones, for what extends only in x."""
    names = {"thread": "%tid.x", "block_threads": "%ntid.x"} if has_flat_blocks else {}
    names |= {"block": "%ctaid.x"} if has_flat_grid else {}
    return {name: f"mov.u32 {{d}}, {special}" for name, special in names.items()}


def verbatim(instruction: str) -> Op:
    """One of the kernel's own, without its semicolon."""
    return Op("store", None, (u32(0),), text=instruction.replace("{", "{{").replace("}", "}}"))


class Selector:
    """Renders the fragments of one function, and declares the registers that they use."""

    def __init__(self, templates: Mapping[str, str] | None = None) -> None:
        """`templates` take the place of the usual ones."""
        self._templates = {**_TEMPLATES, **(templates or {})}
        self._names: dict[Reg, str] = {}
        self._counts = dict.fromkeys(_CLASSES, 0)
        self._labels = (f"$L__neutrino_{number}" for number in itertools.count())

    def declarations(self) -> list[str]:
        return [
            f".reg .{kind} {prefix}<{self._counts[bits]}>;"
            for bits, (kind, prefix) in _CLASSES.items()
            if self._counts[bits]
        ]

    def label(self) -> str:
        return next(self._labels)

    def name(self, reg: Reg) -> str:
        if reg.home == "kernel":
            return reg.name
        if reg not in self._names:
            self._names[reg] = self.scratch(reg.type.bits)
        return self._names[reg]

    def scratch(self, bits: int) -> str:
        self._counts[bits] += 1
        return f"{_CLASSES[bits][1]}{self._counts[bits] - 1}"

    def render(self, nodes: Iterable[Node]) -> list[str]:
        lines: list[str] = []
        for node in nodes:
            if isinstance(node, Op):
                lines += self._op(node)
            elif isinstance(node, Rarely):
                lines += self._rarely(node)
        return lines

    def _rarely(self, node: Rarely) -> list[str]:
        lines = self.render(node.body)
        if isinstance(node.again, Reg):
            start = self.label()
            lines = [f"{start}:", *lines, f"@{self.name(node.again)} bra {start};"]
        if isinstance(node.guard, Reg):
            end = self.label()
            return [f"@!{self.name(node.guard)} bra {end};", *lines, f"{end}:"]
        return lines if node.guard == TRUE else []

    def _op(self, op: Op) -> Iterator[str]:
        setup: list[str] = []
        args = [self._operand(arg, setup) for arg in op.args]
        guard = "" if op.guard == TRUE else f"@{self._operand(op.guard, setup)} "
        result = self.name(op.result) if op.result else ""
        kind = (
            op.args[0].type if op.args and op.name != "argument" else op.result and op.result.type
        )
        assert kind
        template = op.text or (_FLOAT_TEMPLATES.get(op.name) if kind.is_float else None)
        template = template or self._templates.get(op.name) or _irregular_template(op)
        scratch = {key: self.scratch(bits) for key, bits in _SCRATCH if f"{{{key}}}" in template}
        text = template.format(*args, d=result, t=kind, b=_untyped(kind), **scratch)
        yield from setup
        if guard and op.result and op.result.home == "temporary":
            # Without a first value, the register would be live from the start of the kernel.
            yield f"mov.{_untyped(op.result.type)} {result}, 0;"
        yield from (f"{guard}{instruction};" for instruction in text.split("; "))

    def _operand(self, value: Value, setup: list[str]) -> str:
        if isinstance(value, Reg):
            return self.name(value)
        if value.type is not Type.PRED:
            return _immediate(value)
        setup.append(f"mov.pred {(name := self.scratch(1))}, {value.value};")
        return name


def _irregular_template(op: Op) -> str:
    """The instructions whose spelling depends on more than one type."""
    if op.name == "store":
        words = [f"{{{index}}}" for index in range(1, len(op.args))]
        if len(words) == 1:
            return "st.global.cs.b32 [{0}], {1}"
        return f"st.global.cs.v{len(words)}.b32 [{{0}}], {{{{{', '.join(words)}}}}}"
    if op.name == "atomic_cas":
        return "atom.global.cas.b64 {d}, [{0}], {1}, {2}"
    if op.name.startswith("atomic_"):
        form = f"global.{op.name.removeprefix('atomic_')}.{op.args[1].type}"
        start = f"atom.{form} {{d}}," if op.result else f"red.{form}"
        return start + " [{0}], {1}"
    assert op.name == "cast", op
    assert op.result
    source, target = op.args[0].type, op.result.type
    rounding = ""
    if target.is_float:
        rounding = "" if (source, target) == (Type.F32, Type.F64) else ".rn"
    elif source.is_float:
        rounding = ".rzi"
    return f"cvt{rounding}.{target}.{source} {{d}}, {{0}}"


def _untyped(kind: Type) -> str:
    return _CLASSES[kind.bits][0]


def _immediate(constant: Const) -> str:
    if constant.type is Type.F32:
        return "0f" + struct.pack(">f", constant.value).hex().upper()
    if constant.type is Type.F64:
        return "0d" + struct.pack(">d", constant.value).hex().upper()
    return str(constant.value) if constant.value < 1 << 31 else hex(int(constant.value))
