"""Parse declarations of registers, variables and parameters."""

from collections.abc import Iterator

from neutrino_lab.ptx_syntax.nodes import Group, Operand, Variable
from neutrino_lab.ptx_syntax.operands import parse_integer, parse_name, parse_operand
from neutrino_lab.ptx_syntax.tokens import Tokens

SPACES = {".reg", ".param", ".global", ".const", ".shared", ".local", ".tex"}
LINKAGES = {".visible", ".extern", ".weak", ".common"}


def parse_variables(
    tokens: Tokens, start: int, linkage: str | None = None, *, is_param: bool = False
) -> list[Variable]:
    """Parse one declaration, which outside a parameter list can name several variables."""
    if tokens.text not in SPACES:
        raise tokens.error("a state space such as .reg or .param")
    space = tokens.take()[1:]
    element, align, vector, is_pointer = "", None, 1, False
    while tokens.kind == "directive":
        qualifier = tokens.take()[1:]
        if qualifier == "align":
            boundary = parse_integer(tokens)
            # After .ptr, the alignment is that of the memory pointed to.
            align = align if is_pointer else boundary
        elif qualifier in ("v2", "v4", "v8"):
            vector = int(qualifier[1])
        elif qualifier == "ptr":
            is_pointer = True
        elif qualifier == "attribute":
            tokens.skip("(")
        elif not is_pointer:
            element = qualifier

    variables: list[Variable] = []
    while not variables or (not is_param and tokens.accept(",")):
        variable = Variable(parse_name(tokens), space, element, start, start, align, vector)
        variable.linkage, variable.is_pointer = linkage, is_pointer
        if tokens.accept("<"):
            variable.count = parse_integer(tokens)
            tokens.expect(">")
        while tokens.accept("["):
            variable.shape += (0 if tokens.text == "]" else parse_integer(tokens, expression=True),)
            tokens.expect("]")
        if tokens.accept("="):
            variable.initializer = tuple(_initializer(tokens))
        variables.append(variable)
    if not is_param:
        tokens.expect(";")
    for variable in variables:
        variable.end = tokens.previous_end
    return variables


def _initializer(tokens: Tokens) -> Iterator[Operand]:
    if tokens.accept("{"):
        while not tokens.accept("}"):
            yield from _initializer(tokens)
            tokens.accept(",")
        return
    value = parse_operand(tokens)
    if tokens.accept("("):
        # `0xFF00(name)` is one byte of an address.
        value = Group("list", (value, parse_operand(tokens)))
        tokens.expect(")")
    yield value
