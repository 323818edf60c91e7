"""The `nl` helpers and the built-in functions that an expression can use."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from neutrino_lab.probes import ir, verifier
from neutrino_lab.probes.declarations import TYPES
from neutrino_lab.probes.frontend.arithmetic import Arithmetic, require_integers
from neutrino_lab.probes.frontend.scope import Scope
from neutrino_lab.probes.ir import Value
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal, suggest

INPUTS = {
    reg.name: reg
    for reg in (
        *(ir.ADDRESS, ir.BYTES, ir.KIND, ir.ROWS, ir.PITCH, ir.SITE, ir.OUT, *ir.OPERANDS),
        *(ir.PREDICATE, ir.FLOPS, ir.INSTRUCTIONS, ir.REGION),
    )
}
BUILTINS = ("abs", "max", "min")


def _reading(operation: str, kind: Type, scope: Scope) -> Value:
    return scope.emit.op(operation, kind)


def _elapsed(scope: Scope) -> Value:
    return scope.emit.op("elapsed", Type.U64, scope.emit.op("clock", Type.U64))


def _active_mask(scope: Scope) -> Value:
    return scope.emit.op("active_mask", Type.U64, guard=scope.guard)


def _ballot(scope: Scope, condition: Value) -> Value:
    vote = scope.emit.cast(condition, Type.PRED)
    return scope.emit.op("warp_ballot", Type.U64, vote, guard=scope.guard)


def _reduction(operation: str, scope: Scope, value: Value) -> Value:
    value = Arithmetic(scope.emit).number(value)
    return scope.emit.op(operation, value.type, value, guard=scope.guard)


def _popcount(scope: Scope, value: Value) -> Value:
    require_integers(value)
    return scope.emit.op("popcount", Type.U32, Arithmetic(scope.emit).absolute(value))


def _cast(kind: Type, scope: Scope, value: Value) -> Value:
    return Arithmetic(scope.emit).convert(value, kind)


def _bit_cast(kind: Type, scope: Scope, value: Value) -> Value:
    return scope.emit.reinterpret(value, kind)


#: Each function, and how many arguments it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Value], int]] = {
    **{name: (partial(_reading, name, Type.U64), 0) for name in ("clock", "time")},
    **{name: (partial(_reading, "sm", Type.U32), 0) for name in ("cuid", "smid")},
    **{
        name: (partial(_reading, name, Type.U32), 0) for name in ("block", "thread", "warp", "lane")
    },
    "elapsed": (_elapsed, 0),
    "active_mask": (_active_mask, 0),
    "ballot": (_ballot, 1),
    **{name: (partial(_reduction, name), 1) for name in ("warp_sum", "warp_min", "warp_max")},
    "popcount": (_popcount, 1),
    **{name: (partial(_cast, kind), 1) for name, kind in TYPES.items()},
    **{f"as_{name}": (partial(_bit_cast, kind), 1) for name, kind in TYPES.items()},
}


def use_helper(scope: Scope, name: str, args: Sequence[Value] | None) -> Value:
    """`args` is None where the helper is named without a call."""
    if name in INPUTS:
        if args is not None:
            raise Refusal(f"nl.{name} is a value, not a function.", "Drop the parentheses.")
        verifier.check_input(INPUTS[name], f"nl.{name}", scope.positions, scope.before)
        return INPUTS[name]
    if name == "wait":
        raise Refusal("nl.wait() has no value.", "Put it on a line of its own.")
    if name not in FUNCTIONS:
        known = [*(f"nl.{each}" for each in (*INPUTS, *FUNCTIONS, "wait"))]
        remedy = f"Did you mean '{name}'?" if name in BUILTINS else suggest(f"nl.{name}", known)
        raise Refusal(f"There is no helper nl.{name}.", remedy)
    function, count = FUNCTIONS[name]
    if args is None or len(args) != count:
        takes = "one value" if count else "no values"
        raise Refusal(f"nl.{name} is a function of {takes}.", f"Write nl.{name}({'x' * count}).")
    return function(scope, *args)


def call_builtin(scope: Scope, name: str, args: Sequence[Value]) -> Value:
    arithmetic = Arithmetic(scope.emit)
    if name == "abs" and len(args) == 1:
        return arithmetic.absolute(args[0])
    if name != "abs" and len(args) > 1:
        return reduce(partial(arithmetic.extreme, name), args)
    remedy = "Write abs(x)." if name == "abs" else f"Write {name}(x, y), or nl.warp_{name}(x)."
    raise Refusal(f"{name} has the wrong number of values.", remedy)
