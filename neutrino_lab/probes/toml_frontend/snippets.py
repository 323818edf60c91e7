"""Parse a snippet: PTX statements, scopes and SAVE."""

from dataclasses import dataclass, field

from neutrino_lab.errors import PtxSyntaxError
from neutrino_lab.probes import safe_amd, safe_ptx, verifier
from neutrino_lab.probes.declarations import TYPES
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import MOST_NESTING, Refusal, suggest, too_deep
from neutrino_lab.probes.toml_frontend.document import Text
from neutrino_lab.ptx_syntax import Group, Instruction, Name, Operand, Variable
from neutrino_lab.ptx_syntax.body import parse_label_or_instruction
from neutrino_lab.ptx_syntax.declarations import SPACES, parse_variables
from neutrino_lab.ptx_syntax.operands import parse_name, parse_operand
from neutrino_lab.ptx_syntax.tokens import Tokens

MOST_REGISTERS = 1024


@dataclass(frozen=True)
class SaveStatement:
    """`SAVE [ map ] {...}` has a `map`, and the artifact's `SAVE.u64 {...}` has a `type`."""

    map: Name | None
    type: Type | None
    operands: tuple[Operand, ...]
    guard: Name | None
    start: int
    end: int


@dataclass
class Block:
    """A snippet, or a `{ }` scope in it."""

    registers: dict[str, Type] = field(default_factory=dict)
    statements: list["Instruction | SaveStatement | Block"] = field(default_factory=list)


def parse_snippet(text: Text, shared: dict[str, Type]) -> Block:
    """What it declares outside any scope goes into `shared`, for all snippets to use."""
    tokens, blocks = Tokens(text.value), [Block()]
    while tokens.kind != "end" or len(blocks) > 1:
        start = tokens.start
        try:
            _parse_statement(tokens, blocks, shared)
        except PtxSyntaxError as error:
            with text.blaming(tokens.start, tokens.start + len(tokens.text)):
                raise Refusal(
                    f"This is not PTX: {str(error).partition(': ')[2]}",
                    "Write each instruction as in 'add.u64 %sum, %sum, 1;'.",
                ) from None
        except (Refusal, RecursionError) as error:
            with text.blaming(start, tokens.previous_end):
                raise error if isinstance(error, Refusal) else too_deep() from None
    return blocks[0]


def declare(registers: dict[str, Type], name: str, kind: Type, count: int | None = None) -> None:
    """Probes that work together often repeat a declaration, which is harmless."""
    if len(registers) + (count or 1) > MOST_REGISTERS:
        raise Refusal(f"A probe has at most {MOST_REGISTERS:,} registers.", "Declare fewer.")
    for each in [name] if count is None else (f"{name}{number}" for number in range(count)):
        if registers.get(each, kind).bits != kind.bits:
            raise Refusal(f"'{each}' is declared twice, with two sizes.", "Rename one of them.")
        registers[each] = kind


def _parse_statement(tokens: Tokens, blocks: list[Block], shared: dict[str, Type]) -> None:
    block = blocks[-1]
    if tokens.accept("{"):
        if len(blocks) > MOST_NESTING:
            raise too_deep()
        blocks.append(Block())
        block.statements.append(blocks[-1])
    elif len(blocks) > 1 and (tokens.text == "}" or tokens.kind == "end"):
        tokens.expect("}")
        blocks.pop()
    elif tokens.text in SPACES:
        for variable in parse_variables(tokens, tokens.start):
            registers = block.registers if len(blocks) > 1 else shared
            declare(registers, variable.name.text, _register_type(variable), variable.count)
    elif not tokens.accept(";"):
        block.statements.append(_parse_action(tokens))


def _register_type(variable: Variable) -> Type:
    if variable.space == "shared":
        raise safe_ptx.shared_memory()
    if variable.space != "reg":
        raise Refusal(f"A probe may not declare .{variable.space} memory.", "Use .reg.")
    is_plain = variable.vector == 1 and not (variable.shape or variable.initializer)
    if variable.type not in safe_ptx.PTX_TYPES or not is_plain:
        raise Refusal(
            "A probe's register is one value of 32 or 64 bits, or a predicate.",
            "Declare it as in '.reg .u64 %sum;'.",
        )
    return safe_ptx.PTX_TYPES[variable.type]


def _parse_action(tokens: Tokens) -> Instruction | SaveStatement:
    start, guard = tokens.start, None
    if tokens.accept("@"):
        negated = tokens.accept("!")
        guard = parse_name(tokens)
        guard.negated = negated
    if tokens.text.partition(".")[0] == "SAVE":
        return _parse_save(tokens, guard, start)
    if is_amd := safe_amd.is_amd(tokens.text):
        _check_amd(tokens)
    statement = parse_label_or_instruction(tokens, None)
    if not isinstance(statement, Instruction):
        raise verifier.control_flow("a label", "Guard instructions with a predicate.")
    if statement.guard and guard:
        raise Refusal("An instruction has one guard.", "Combine them with and.pred.")
    statement.guard, statement.start = guard, start
    return safe_amd.as_ptx(statement) if is_amd else statement


def _check_amd(tokens: Tokens) -> None:
    try:
        safe_amd.check(tokens.text, tokens.source[tokens.start :].partition(";")[0])
    except Refusal:
        # The error underlines what has been taken.
        tokens.take()
        raise


def _parse_save(tokens: Tokens, guard: Name | None, start: int) -> SaveStatement:
    suffix, target = tokens.take().partition(".")[2], None
    if suffix and suffix not in safe_ptx.PTX_TYPES.keys() - {"pred"}:
        raise Refusal(f"'{suffix}' is not a type of field.", suggest(suffix, TYPES))
    if not suffix:
        tokens.expect("[")
        target = parse_name(tokens)
        tokens.expect("]")
    values = parse_operand(tokens)
    operands = values.items if isinstance(values, Group) else (values,)
    kind = safe_ptx.PTX_TYPES.get(suffix)
    return SaveStatement(target, kind, operands, guard, start, tokens.previous_end)
