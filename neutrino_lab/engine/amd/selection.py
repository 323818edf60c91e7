"""Render a fragment as a function in LLVM's IR, from which LLVM selects and schedules AMD code.

The function gets the probe's state and then its inputs, in the first scalar and vector registers,
and leaves the state where it found it.
"""

import itertools
import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from neutrino_lab.engine.amd.fragments import is_vector_register
from neutrino_lab.probes.builder import COMPARISONS
from neutrino_lab.probes.ir import TRUE, Const, Node, Op, Rarely, Reg, Value
from neutrino_lab.probes.schema import Type

_GLOBAL = "{x} = inttoptr i64 {0} to ptr addrspace(1)"
_RELAXED = 'syncscope("agent") monotonic'
# {d} is the result and {0}... the arguments. {t} is the first argument's type and {r} the
# result's. {s} is s or u for signedness, and {x}, {y}, {z} are scratch values.
_TEMPLATES = {
    **dict.fromkeys(("mov", "bitcast"), "{d} = bitcast {t} {0} to {r}"),
    **{name: f"{{d}} = {name} {{t}} {{0}}, {{1}}" for name in ("add", "sub", "mul")},
    **{name: f"{{d}} = {name} {{t}} {{0}}, {{1}}" for name in ("and", "or", "xor")},
    **{
        name: f"{{d}} = icmp {'' if name in ('eq', 'ne') else '{s}'}{name} {{t}} {{0}}, {{1}}"
        for name in COMPARISONS
    },
    **{
        name: f"{{d}} = call {{t}} @llvm.{{s}}{name}.{{t}}({{t}} {{0}}, {{t}} {{1}})"
        for name in ("min", "max")
    },
    # LLVM leaves division by zero and long shifts undefined.
    **{
        name: (
            "{x} = icmp eq {t} {1}, 0; {y} = select i1 {x}, {t} 1, {t} {1};"
            f" {{d}} = {{s}}{name} {{t}} {{0}}, {{y}}"
        )
        for name in ("div", "rem")
    },
    **{
        name: (
            f"{{x}} = {{from32}} i32 {{1}} to {{t}}; {{y}} = {shift} {{t}} {{0}}, {{x}};"
            " {z} = icmp ult i32 {1}, {bits}; {d} = select i1 {z}, {t} {y}, {t} 0"
        )
        for name, shift in (("shl", "shl"), ("shr", "lshr"))
    },
    "neg": "{d} = sub {t} 0, {0}",
    "abs": "{d} = call {t} @llvm.abs.{t}({t} {0}, i1 false)",
    "not": "{d} = xor {t} {0}, -1",
    "select": "{d} = select i1 {2}, {t} {0}, {t} {1}",
    "offset": (
        "{x} = zext i32 {1} to i64; {y} = zext i32 {2} to i64; {z} = mul i64 {x}, {y};"
        " {d} = add i64 {0}, {z}"
    ),
    "popcount": "{x} = call {t} @llvm.ctpop.{t}({t} {0}); {d} = {to32} {t} {x} to i32",
    "top_bit": (
        "{x} = call {t} @llvm.ctlz.{t}({t} {0}, i1 false); {y} = {to32} {t} {x} to i32;"
        " {d} = sub i32 {top}, {y}"
    ),
    "clock": "{d} = call i64 @llvm.amdgcn.s.memtime()",
    "ticks": "{d} = call i64 @llvm.amdgcn.s.memrealtime()",
    "hardware": "{d} = call i32 @llvm.amdgcn.s.getreg(i32 {0})",
    "lane": (
        "{x} = call i32 @llvm.amdgcn.mbcnt.lo(i32 -1, i32 0);"
        " {d} = call range(i32 0, 64) i32 @llvm.amdgcn.mbcnt.hi(i32 -1, i32 {x})"
    ),
    "ballot": "{d} = call i64 @llvm.amdgcn.ballot.i64(i1 {0})",
    "in_mask": "{d} = call i1 @llvm.amdgcn.inverse.ballot.i64(i64 {0})",
    "read_lane": "{d} = call i32 @llvm.amdgcn.readlane.i32(i32 {0}, i32 {1})",
    "shuffle": "{x} = shl i32 {1}, 2; {d} = call i32 @llvm.amdgcn.ds.bpermute(i32 {x}, i32 {0})",
    **{
        f"is_{space}": (
            f"{{x}} = inttoptr i64 {{0}} to ptr; {{d}} = call i1 @llvm.amdgcn.is.{space}(ptr {{x}})"
        )
        for space in ("shared", "private")
    },
    "load": (
        "{x} = inttoptr i64 {0} to ptr addrspace(4);"
        " {y} = getelementptr inbounds i8, ptr addrspace(4) {x}, i32 {1};"
        " {d} = load {r}, ptr addrspace(4) {y}, !invariant.load !{{}}"
    ),
    **{
        f"atomic_{name}": (
            f"{_GLOBAL}; {{d}} = atomicrmw {operation} ptr addrspace(1) {{x}}, {{v}} {{1}}"
            f" {_RELAXED}"
        )
        for name, operation in (("add", "{f}add"), ("max", "umax"))
    },
    "atomic_cas": (
        f"{_GLOBAL}; {{y}} = cmpxchg ptr addrspace(1) {{x}}, i64 {{1}}, i64 {{2}} {_RELAXED}"
        " monotonic; {d} = extractvalue {{i64, i1}} {y}, 0"
    ),
}
_SIGNED_TEMPLATES = {
    "shr": (
        "{x} = call i32 @llvm.umin.i32(i32 {1}, i32 {top}); {y} = {from32} i32 {x} to {t};"
        " {d} = ashr {t} {0}, {y}"
    )
}
_FLOAT_TEMPLATES = {
    **{name: f"{{d}} = f{name} {{t}} {{0}}, {{1}}" for name in ("add", "sub", "mul", "div")},
    **{
        name: f"{{d}} = fcmp {'u' if name == 'ne' else 'o'}{name} {{t}} {{0}}, {{1}}"
        for name in COMPARISONS
    },
    **{
        name: f"{{d}} = call {{t}} @llvm.{name}num.f{{bits}}({{t}} {{0}}, {{t}} {{1}})"
        for name in ("min", "max")
    },
    "neg": "{d} = fneg {t} {0}",
    "abs": "{d} = call {t} @llvm.fabs.f{bits}({t} {0})",
}
#: A kernel's float mode, and no accumulation registers, as each LLVM spells that.
ATTRIBUTES = 'attributes #0 = { "amdgpu-ieee"="true" "amdgpu-no-agpr" "amdgpu-agpr-alloc"="0" }'


@dataclass(frozen=True)
class Function:
    """`text` follows the function's name, and is the same at similar sites.

    `scalars` and `vectors` pair each input's register with a register of the kernel, or a number.
    """

    text: str
    scalars: tuple[tuple[int, str], ...]
    vectors: tuple[tuple[int, str], ...]


class Selector:
    """Renders one fragment. State lives in stack slots, which LLVM turns into registers."""

    def __init__(self, state: Sequence[Reg], varying: Collection[Reg]) -> None:
        self._state, self._varying = state, varying
        self._numbers = itertools.count()
        self._names: dict[Reg, str] = {}
        self._head: list[str] = []
        self._lines: list[str] = []
        #: For the files s and v, where each argument comes from. State is already in place.
        self._sources: dict[str, list[str | None]] = {"s": [], "v": []}

    def function(self, nodes: Iterable[Node], *, is_first: bool, is_last: bool) -> Function:
        places = {
            reg: [self._argument(reg in self._varying) for _ in range(reg.type.bits // 32)]
            for reg in self._state
        }
        for reg, words in places.items() if not is_first else ():
            value = self._add(f"bitcast <{len(words)} x i32> {self._vector(words)} to {_type(reg)}")
            self._write(reg, value)
        self._render(nodes)
        if not is_last:
            self._hand_over(places)

        parameters = [
            f"i32 {'inreg ' * (file == 's')}%{file}{number}"
            for file, sources in self._sources.items()
            for number in range(len(sources))
        ]
        lines = [f"({', '.join(parameters)}) #0 {{", *self._head, *self._lines, "ret void", "}"]
        inputs = (
            tuple((number, source) for number, source in enumerate(each) if source)
            for each in self._sources.values()
        )
        return Function("\n".join(lines), *inputs)

    def _hand_over(self, places: dict[Reg, list[str]]) -> None:
        """An empty statement that needs each word of the state in its register."""
        operands = {}
        for reg, names in places.items():
            kind = f"<{len(names)} x i32>"
            words = self._add(f"bitcast {_type(reg)} {self._read(reg)} to {kind}")
            for index, name in enumerate(names):
                word = self._add(f"extractelement {kind} {words}, i32 {index}")
                if reg not in self._varying:
                    word = self._add(f"call i32 @llvm.amdgcn.readfirstlane.i32(i32 {word})")
                operands[f"{{{name[1:]}}}"] = f"i32 {word}"
        constraints, values = ",".join(operands), ", ".join(operands.values())
        self._lines.append(f'call void asm sideeffect "", "{constraints}"({values}) convergent')

    def _render(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Rarely):
                body, end = self._branch(self._anywhere(node.guard))
                self._render(node.body)
                self._lines += [
                    f"br i1 {self._anywhere(node.again)}, label %{body}, label %{end}",
                    f"{end}:",
                ]
            elif isinstance(node, Op) and node.name != "sync":
                self._guarded(node)

    def _guarded(self, op: Op) -> None:
        if op.guard == TRUE:
            self._op(op)
            return
        if op.result:
            self._slot(op.result)
            self._write(op.result, "zeroinitializer")
        _, end = self._branch(self._read(op.guard))
        self._op(op)
        self._lines += [f"br label %{end}", f"{end}:"]

    def _op(self, op: Op) -> None:
        if op.name == "constant":
            assert op.result
            self._names[op.result] = self._argument(False, str(op.args[0]))
            return
        args, result = [self._read(arg) for arg in op.args], self._name()
        if op.name == "store":
            words, address = args[1:], self._add(f"inttoptr i64 {args[0]} to ptr addrspace(1)")
            self._lines.append(
                f"store <{len(words)} x i32> {self._vector(words)}, ptr addrspace(1) {address},"
                " align 4, !nontemporal !{i32 1}"
            )
            return
        scratch = {key: self._name() for key in "xyz"}
        text = self._template(op).format(*args, d=result, **scratch, **_spellings(op))
        self._lines += text.split("; ")
        if op.result:
            self._write(op.result, result)

    def _template(self, op: Op) -> str:
        kind = op.args[0].type if op.args else Type.U32
        if op.name == "cast":
            assert op.result
            return _conversion(kind, op.result.type)
        if op.name == "shuffle" and op.args[1] not in self._varying:
            return _TEMPLATES["read_lane"]
        special = _FLOAT_TEMPLATES if kind.is_float else _SIGNED_TEMPLATES if kind.is_signed else {}
        return special.get(op.name) or _TEMPLATES[op.name]

    def _read(self, value: Value) -> str:
        if isinstance(value, Const):
            return _constant(value)
        if value.home == "kernel" and value not in self._names:
            self._names[value] = self._argument(is_vector_register(value.name), value.name)
        if value.home == "state":
            self._slot(value)
        if (name := self._names[value]).startswith("%slot"):
            return self._add(f"load {_type(value)}, ptr addrspace(5) {name}")
        return name

    def _write(self, reg: Reg, value: str) -> None:
        if reg.home == "state" or reg in self._names:
            self._lines.append(f"store {_type(reg)} {value}, ptr addrspace(5) {self._slot(reg)}")
        else:
            self._names[reg] = value

    def _slot(self, reg: Reg) -> str:
        if reg not in self._names:
            slot = self._names[reg] = f"%slot{next(self._numbers)}"
            self._head.append(f"{slot} = alloca {_type(reg)}, addrspace(5)")
            self._head.append(f"store {_type(reg)} zeroinitializer, ptr addrspace(5) {slot}")
        return self._names[reg]

    def _argument(self, is_vector: bool, source: str | None = None) -> str:
        file = "v" if is_vector else "s"
        self._sources[file].append(source)
        return f"%{file}{len(self._sources[file]) - 1}"

    def _anywhere(self, condition: Value) -> str:
        """The lanes agree on it, which a vote lets LLVM see."""
        if condition not in self._varying:
            return self._read(condition)
        mask = self._add(f"call i64 @llvm.amdgcn.ballot.i64(i1 {self._read(condition)})")
        return self._add(f"icmp ne i64 {mask}, 0")

    def _branch(self, condition: str) -> tuple[str, str]:
        body, end = self._name()[1:], self._name()[1:]
        self._lines += [f"br i1 {condition}, label %{body}, label %{end}", f"{body}:"]
        return body, end

    def _vector(self, words: Sequence[str]) -> str:
        kind, vector = f"<{len(words)} x i32>", "poison"
        for index, word in enumerate(words):
            vector = self._add(f"insertelement {kind} {vector}, i32 {word}, i32 {index}")
        return vector

    def _add(self, instruction: str) -> str:
        self._lines.append(f"{(name := self._name())} = {instruction}")
        return name

    def _name(self) -> str:
        return f"%t{next(self._numbers)}"


def _spellings(op: Op) -> dict[str, object]:
    first, last = (op.args[0], op.args[-1]) if op.args else (TRUE, TRUE)
    bits = first.type.bits
    return {
        **{"t": _type(first), "v": _type(last), "r": _type(op.result or first)},
        **{"s": "s" if first.type.is_signed else "u", "f": "f" * last.type.is_float},
        **{"to32": "trunc" if bits > 32 else "bitcast", "bits": bits, "top": bits - 1},
        "from32": "zext" if bits > 32 else "bitcast",
    }


def _conversion(source: Type, target: Type) -> str:
    if source.is_float and not target.is_float:
        name = f"fpto{target[0]}i.sat.i{target.bits}.f{source.bits}"
        return f"{{d}} = call {{r}} @llvm.{name}({{t}} {{0}})"
    if target.is_float:
        resize = "fpext" if target.bits > source.bits else "fptrunc"
        name = resize if source.is_float else "{s}itofp"
    elif target.bits > source.bits:
        name = "sext" if source.is_signed else "zext"
    else:
        name = "trunc" if target.bits < source.bits else "bitcast"
    return f"{{d}} = {name} {{t}} {{0}} to {{r}}"


def _type(value: Value) -> str:
    return {Type.F32: "float", Type.F64: "double"}.get(value.type, f"i{value.type.bits}")


def _constant(constant: Const) -> str:
    kind = constant.type
    if not kind.is_float:
        return str(int(constant.value))
    bits = int.from_bytes(struct.pack("<f" if kind is Type.F32 else "<d", constant.value), "little")
    return f"bitcast (i{kind.bits} {bits} to {_type(constant)})"
