"""Parse the body of a function and resolve its nested scopes."""

from dataclasses import dataclass, field

from neutrino_lab.ptx_syntax.declarations import LINKAGES, SPACES, parse_variables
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
    parse_integer,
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
    location, in_asm, since = None, False, tokens.start
    latest: dict[tuple[int, ...], Location] = {}
    while True:
        start, scope = tokens.start, scopes[-1]
        parsed: list[Statement] = []
        if tokens.accept("{"):
            scopes.append(_Scope(start - body_start + 1))
        elif tokens.accept("}"):
            if len(scopes) == 1:
                return statements
            scopes.pop().close(scopes[-1])
        elif tokens.accept(".loc"):
            passed, since = tokens.source[since : tokens.start], tokens.start
            begin, end = passed.rfind("// begin inline asm"), passed.rfind("// end inline asm")
            found = _location(tokens, latest)
            # Newer LLVMs count the lines of an inline asm as if they were lines of the source.
            location = location if location and in_asm and begin == end else found
            in_asm = in_asm if begin == end else begin > end
            latest[location.file, location.line, location.column] = location
        elif tokens.text in SPACES or tokens.text in LINKAGES:
            linkage = tokens.take()[1:] if tokens.text in LINKAGES else None
            parsed.extend(parse_variables(tokens, start, linkage))
        elif tokens.kind == "directive":
            parsed.append(_directive(tokens))
        elif not tokens.accept(";"):
            parsed.append(parse_label_or_instruction(tokens, location))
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


def _location(tokens: Tokens, latest: dict[tuple[int, ...], Location]) -> Location:
    """A call's own place, with what it was inlined into, was given by an earlier `.loc`."""
    file, line, column = (parse_integer(tokens) for _ in range(3))
    inlined_at = None
    while tokens.accept(","):
        if tokens.accept("inlined_at"):
            call = parse_integer(tokens), parse_integer(tokens), parse_integer(tokens)
            inlined_at = latest.get(call) or Location(*call)
        else:
            tokens.expect("function_name")
            if tokens.kind == "directive":
                tokens.take()
                parse_integer(tokens)
            else:
                parse_operand(tokens)
    comment = tokens.source[tokens.previous_end : tokens.start].partition("\n")[0].strip()
    return Location(file, line, column, inlined_at, comment)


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
    operands: list[Operand] = []
    while not tokens.accept(";"):
        if operands and not tokens.accept(","):
            raise tokens.error("',' or ';'")
        operands.append(parse(tokens))
    end = tokens.previous_end
    return Instruction(opcode, tuple(modifiers), tuple(operands), guard, location, line, start, end)
