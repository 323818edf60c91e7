"""Parse operands and the constant expressions in them."""

import operator
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

from neutrino_lab.ptx_syntax.nodes import Address, Group, Immediate, Name, Operand
from neutrino_lab.ptx_syntax.tokens import Tokens

_BINARY: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, operator.rshift),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: int(Fraction(a, b)) if isinstance(a + b, int) else a / b),
}
_HEX_FLOATS = {"0f": (">f", 32), "0d": (">d", 64)}


def parse_operand(tokens: Tokens) -> Operand:
    if tokens.kind == "word" and tokens.text != "WARP_SZ":
        return _named(tokens)
    if tokens.accept("!"):
        name = parse_name(tokens)
        name.negated = True
        return name
    if tokens.text == "[":
        return _address(tokens)
    if tokens.accept("{"):
        vector = _group(tokens, "vector", "}")
        return Group("pair", (vector, parse_name(tokens))) if tokens.accept("|") else vector
    return _expression(tokens)


def parse_call_operand(tokens: Tokens) -> Operand:
    """Only in a `call` does `(` open a list and not an expression."""
    return _group(tokens, "list", ")") if tokens.accept("(") else parse_operand(tokens)


def parse_name(tokens: Tokens) -> Name:
    if tokens.kind != "word":
        raise tokens.error("a name")
    start, text = tokens.start, tokens.take()
    return Name(text, text, start, tokens.previous_end)


def parse_integer(tokens: Tokens, *, expression: bool = False) -> int:
    value = (_expression if expression else _unary)(tokens).value
    if not isinstance(value, int):
        raise tokens.error("an integer before this")
    return value


def _named(tokens: Tokens) -> Operand:
    name = parse_name(tokens)
    if tokens.text in (",", ";"):
        return name
    generic = name.text == "generic" and tokens.accept("(")
    if generic:
        name = parse_name(tokens)
        tokens.expect(")")
    if tokens.accept("|"):
        return Group("pair", (name, parse_name(tokens)))
    if tokens.text in ("+", "-"):
        name.offset = parse_integer(tokens, expression=True)
        name.end = tokens.previous_end
    return Group("generic", (name,)) if generic else name


def _group(tokens: Tokens, kind: Literal["vector", "list"], closer: str) -> Group:
    items: list[Operand] = []
    while not tokens.accept(closer):
        if items:
            tokens.expect(",")
        items.append(parse_operand(tokens))
    return Group(kind, tuple(items))


def _address(tokens: Tokens) -> Address:
    start = tokens.start
    tokens.expect("[")
    base = parse_name(tokens) if tokens.kind == "word" else None
    offset = 0 if tokens.text in ("]", ",") else parse_integer(tokens, expression=True)
    rest = []
    while tokens.accept(","):
        rest.append(parse_operand(tokens))
    tokens.expect("]")
    return Address(base, offset, start, tokens.previous_end, tuple(rest))


def _expression(tokens: Tokens, precedence: int = 0) -> Immediate:
    left = _unary(tokens)
    while tokens.text in _BINARY and _BINARY[tokens.text][0] > precedence:
        binding, apply = _BINARY[tokens.take()]
        right = _expression(tokens, binding)
        try:
            left = Immediate(apply(left.value, right.value))
        except (ArithmeticError, TypeError, ValueError):
            raise tokens.error("a valid constant expression before this") from None
    return left


def _unary(tokens: Tokens) -> Immediate:
    if tokens.kind == "number":
        return _number(tokens)
    if tokens.accept("WARP_SZ"):
        return Immediate(32)
    if tokens.accept("+"):
        return _unary(tokens)
    if tokens.accept("-"):
        return Immediate(-_unary(tokens).value)
    if tokens.accept("~"):
        return Immediate(~parse_integer(tokens))
    if tokens.accept("("):
        inner = _expression(tokens)
        tokens.expect(")")
        return inner
    raise tokens.error("an operand")


def _number(tokens: Tokens) -> Immediate:
    try:
        number = _literal(tokens.text)
    except (ValueError, struct.error):
        raise tokens.error("a valid number") from None
    tokens.take()
    return number


@lru_cache(4096)
def _literal(spelling: str) -> Immediate:
    text = spelling.lower().removesuffix("u")
    if text[:2] in _HEX_FLOATS:
        layout, width = _HEX_FLOATS[text[:2]]
        (value,) = struct.unpack(layout, bytes.fromhex(text[2:]))
        return Immediate(value, int(text[2:], 16), width)
    if text.isdigit():
        return Immediate(int(text, 8 if text[0] == "0" else 10))
    return Immediate(int(text, 0) if text[:2] in ("0x", "0b") else float(text))
