"""Parse the top level of a PTX module."""

import codecs
import os
import re
from collections.abc import Callable
from functools import partial

from neutrino_lab.errors import PtxSyntaxError
from neutrino_lab.ptx_syntax.body import parse_body
from neutrino_lab.ptx_syntax.declarations import (
    LINKAGES,
    SPACES,
    parse_variables,
)
from neutrino_lab.ptx_syntax.nodes import Directive, Function, Module, Variable
from neutrino_lab.ptx_syntax.operands import parse_integer
from neutrino_lab.ptx_syntax.tokens import Tokens

_FUNCTION_STARTS = {".entry", ".func", *LINKAGES}


def parse(text: str) -> Module:
    """Parse a PTX module. Raises `PtxSyntaxError`, here or on first reading a function."""
    module = Module(text)
    tokens = Tokens(text, 1 if text.startswith("\ufeff") else 0)
    _header(tokens, module)
    while tokens.kind != "end":
        start = tokens.start
        linkage = tokens.take()[1:] if tokens.text in LINKAGES else None
        if tokens.text in (".entry", ".func"):
            function = _function(tokens, start)
            if function.body_start is None:
                module.declarations.append(function)
                module.functions.setdefault(function.name, function)
            else:
                module.functions[function.name] = function
        elif tokens.text in SPACES:
            for variable in parse_variables(tokens, start, linkage):
                module.variables[variable.name.text] = variable
        elif tokens.accept(".file"):
            index = parse_integer(tokens)
            path = tokens.take_kind("string", "a path")[1:-1].encode()
            module.files[index] = os.fsdecode(codecs.escape_decode(path)[0])
            while tokens.accept(","):
                parse_integer(tokens)
        elif tokens.accept(".section"):
            name = tokens.take()
            tokens.skip("{")
            module.sections.append(Directive(name, (), start, tokens.previous_end))
        elif tokens.text in (".pragma", ".alias"):
            _skip_statement(tokens)
        elif not tokens.accept(";"):
            raise tokens.error("a function, a variable or a directive")
    return module


def _header(tokens: Tokens, module: Module) -> None:
    tokens.expect(".version")
    version = re.fullmatch(r"(\d+)\.(\d+)", tokens.take())
    if not version:
        raise PtxSyntaxError(f"PTX line {tokens.line}: .version needs a number such as 8.0.")
    module.version = int(version[1]), int(version[2])
    tokens.expect(".target")
    module.target = tokens.take_kind("word", "an architecture such as sm_80")
    while tokens.accept(","):
        tokens.take()
    tokens.expect(".address_size")
    tokens.expect("64")
    module.header_end = tokens.previous_end


def _function(tokens: Tokens, start: int) -> Function:
    is_entry = tokens.take() == ".entry"
    if tokens.accept(".attribute"):
        tokens.skip("(")
    returns = _parameters(tokens) if tokens.text == "(" else []
    name = tokens.take_kind("word", "the function's name")
    params: Callable[[], list[Variable]] = list
    params_end = tokens.previous_end
    if tokens.text == "(":
        params = partial(_parameters_at, tokens.source, tokens.start)
        tokens.skip("(")
        params_end = tokens.previous_end - 1

    directives: dict[str, tuple[int, ...]] = {}
    while tokens.kind == "directive" and tokens.text not in _FUNCTION_STARTS:
        if tokens.text == ".pragma":
            _skip_statement(tokens)
            continue
        directive, values = tokens.take()[1:], []
        while tokens.kind == "number":
            values.append(parse_integer(tokens))
            tokens.accept(",")
        directives[directive] = tuple(values)

    body_start = None
    if not tokens.accept(";"):
        body_start = tokens.start + 1
        tokens.skip("{")
    body = list if body_start is None else partial(parse_body, tokens.source, body_start)
    end = tokens.previous_end
    return Function(
        name, is_entry, returns, directives, start, params_end, body_start, end, params, body
    )


def _parameters_at(source: str, start: int) -> list[Variable]:
    return _parameters(Tokens(source, start))


def _parameters(tokens: Tokens) -> list[Variable]:
    tokens.expect("(")
    params: list[Variable] = []
    while not tokens.accept(")"):
        if params:
            tokens.expect(",")
        params += parse_variables(tokens, tokens.start, is_param=True)
    return params


def _skip_statement(tokens: Tokens) -> None:
    while not tokens.accept(";"):
        if tokens.kind == "end":
            raise tokens.error("';'")
        tokens.take()
