"""Parse the body of a function and resolve its nested scopes."""

from dataclasses import dataclass, field

from neutrino_lab.ptx_syntax.declarations import LINKAGES, SPACES, parse_variables
from neutrino_lab.ptx_syntax.locations import Locations
from neutrino_lab.ptx_syntax.nodes import (
    Directive,
    Instruction,
    Label,
    Location,
    Name,
    Operand,
    Statement,
    Variable,
    names_in,
)
from neutrino_lab.ptx_syntax.operands import (
    parse_call_operand,
    parse_name,
    parse_operand,
)
from neutrino_lab.ptx_syntax.tokens import Tokens


@dataclass
class _Scope:
    """Names get their keys when a scope closes, because a label can follow its use."""

    number: int
    declared: set[str] = field(default_factory=set)
    unresolved: list[Name] = field(default_factory=list)

    def declare(self, name: Name, count: int | None = None) -> None:
        self.declared.update(f"{name.text}{index}" for index in range(count or 0))
        self.declared.add(name.text)
        self.unresolved.append(name)

    def close(self, outer: "_Scope") -> None:
        for name in self.unresolved:
            if name.text.partition(".")[0] in self.declared:
                name.key = f"{self.number}:{name.text}"
            else:
                outer.unresolved.append(name)


def parse_body(source: str, body_start: int) -> list[Statement]:
    tokens = Tokens(source, body_start)
    statements: list[Statement] = []
    scopes = [_Scope(0)]
    locations = Locations(body_start)
    while True:
        start, scope = tokens.start, scopes[-1]
        parsed: list[Statement] = []
        if tokens.kind == "word" or tokens.text == "@":
            parsed.append(parse_label_or_instruction(tokens, locations.current))
        elif tokens.accept("{"):
            scopes.append(_Scope(start - body_start + 1))
        elif tokens.accept("}"):
            if len(scopes) == 1:
                return statements
            scopes.pop().close(scopes[-1])
        elif tokens.accept(".loc"):
            locations.read(tokens)
        elif tokens.text in SPACES or tokens.text in LINKAGES:
            linkage = tokens.take()[1:] if tokens.text in LINKAGES else None
            parsed.extend(parse_variables(tokens, start, linkage))
        elif tokens.kind == "directive":
            parsed.append(_directive(tokens))
        elif not tokens.accept(";"):
            raise tokens.error("an instruction")
        statements += parsed
        if scope.number:
            for statement in parsed:
                _note_names(statement, scope)


def _note_names(statement: Statement, scope: _Scope) -> None:
    if isinstance(statement, Variable):
        scope.declare(statement.name, statement.count)
    elif isinstance(statement, Label):
        scope.declare(statement.name)
    elif isinstance(statement, Instruction):
        scope.unresolved.extend(statement.names())
    else:
        scope.unresolved.extend(name for item in statement.operands for name in names_in(item))


def _directive(tokens: Tokens) -> Directive:
    start, name = tokens.start, tokens.take()[1:]
    operands: list[Operand] = []
    while not tokens.accept(";"):
        if tokens.kind == "word":
            operands.append(parse_name(tokens))
        elif tokens.kind == "end":
            raise tokens.error("';'")
        else:
            tokens.take()
    return Directive(name, tuple(operands), start, tokens.previous_end)


def parse_label_or_instruction(tokens: Tokens, location: Location | None) -> Label | Instruction:
    start, line = tokens.start, tokens.line
    guard = None
    if tokens.accept("@"):
        negated = tokens.accept("!")
        guard = parse_name(tokens)
        guard.negated = negated
    word = tokens.take_kind("word", "an instruction")
    if not guard and tokens.accept(":"):
        return Label(Name(word, word, start, start + len(word)), start, tokens.previous_end)
    while tokens.kind == "directive":
        word += tokens.take()
    opcode, *modifiers = word.split(".")
    parse = parse_call_operand if opcode == "call" else parse_operand
    operands = [] if tokens.text == ";" else [parse(tokens)]
    while tokens.accept(","):
        operands.append(parse(tokens))
    if not tokens.accept(";"):
        raise tokens.error("',' or ';'")
    end = tokens.previous_end
    return Instruction(opcode, tuple(modifiers), tuple(operands), guard, location, line, start, end)
