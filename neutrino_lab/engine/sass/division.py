"""Division without the subroutines that ptxas would call, in which lanes take different paths."""

from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.ir import Const, Node, Op, Reg, Value
from neutrino_lab.probes.schema import Type

# Newton's method, then one correction by the residual. Zeros and infinities take the estimate.
_QUOTIENT = """{{
.reg .f64 a, b, s, r, e, q, g; .reg .pred p;
abs.f64 e, {1}; setp.gt.f64 p, e, 1e150; selp.f64 s, 0d3370000000000000, 1.0, p;
setp.lt.f64 p, e, 1e-150; selp.f64 s, 0d4C70000000000000, s, p;
mul.rn.f64 a, {0}, s; mul.rn.f64 b, {1}, s;
rcp.approx.ftz.f64 r, b; mul.rn.f64 g, a, r; neg.f64 b, b;
fma.rn.f64 e, b, r, 1.0; fma.rn.f64 e, e, e, e; fma.rn.f64 r, r, e, r;
fma.rn.f64 e, b, r, 1.0; fma.rn.f64 r, r, e, r;
mul.rn.f64 q, a, r; fma.rn.f64 e, b, q, a; fma.rn.f64 q, r, e, q;
setp.equ.f64 p, q, 0.0; selp.f64 {d}, g, q, p;
}}
mov.f64 {d}, {d}"""


def needs_expanding(op: Op) -> bool:
    return op.name in ("div", "rem") and (op.args[0].type.is_float or op.args[0].type.bits == 64)


def expand(emit: Builder, op: Op) -> list[Node]:
    kind, (top, bottom) = op.args[0].type, op.args
    if kind.is_float:
        wide = (emit.cast(each, Type.F64) for each in op.args)
        result = emit.cast(emit.op("ptx", Type.F64, *wide, text=_QUOTIENT), kind)
    elif isinstance(bottom, Const) and not kind.is_signed and int(bottom.value).bit_count() == 1:
        mask = int(bottom.value) - 1
        name, operand = ("shr", mask.bit_length()) if op.name == "div" else ("and", mask)
        result = emit.binary(name, top, operand)
    else:
        result = _long_division(emit, op)
    return [*emit.take(), Op("mov", op.result, (result,), op.guard)]


def _long_division(emit: Builder, op: Op) -> Value:
    kind = op.args[0].type
    signs = [emit.binary("lt", each, 0) for each in op.args]
    top, bottom = (
        emit.cast(emit.select(sign, emit.op("neg", kind, each), each), Type.U64)
        for sign, each in zip(signs, op.args, strict=True)
    )
    quotient, rest, steps = (
        Reg(f"division {name}", Type.U64, "state") for name in ("top", "rest", "steps")
    )
    for reg, value in ((quotient, top), (rest, 0), (steps, 64)):
        emit.assign(reg, value)
    with emit.repeated() as repeat_if:
        raised = emit.binary("or", emit.binary("shl", rest, 1), emit.binary("shr", quotient, 63))
        fits = emit.either(emit.binary("ge", rest, 1 << 63), emit.binary("ge", raised, bottom))
        emit.assign(rest, emit.select(fits, emit.binary("sub", raised, bottom), raised))
        emit.assign(quotient, emit.add(emit.binary("shl", quotient, 1), emit.cast(fits, Type.U64)))
        emit.assign(steps, emit.add(steps, -1))
        repeat_if(emit.binary("ne", steps, 0))
    result = emit.cast(quotient if op.name == "div" else rest, kind)
    is_negative = emit.binary("xor", *signs) if op.name == "div" else signs[0]
    return emit.select(is_negative, emit.op("neg", kind, result), result)
