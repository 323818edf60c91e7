"""The names in the expression that a frame is evaluating."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_STORES = ("STORE_NAME", "STORE_GLOBAL", "STORE_FAST", "STORE_DEREF")


class Expression(NamedTuple):
    """`results` are the variables that its statement goes on to assign."""

    names: tuple[str, ...]
    results: tuple[str, ...]


def expression(code: CodeType, offset: int) -> Expression:
    instructions = _instructions(code)
    at = max(index for index, each in enumerate(instructions) if each.offset <= max(offset, 0))
    first, last = _lines(instructions[at])
    names = dict.fromkeys(
        name
        for each in instructions
        if any(load in each.opname for load in _LOADS) and first <= _lines(each)[0] <= last
        for name in _names(each)
    )
    results: list[str] = []
    for each in instructions[at + 1 :]:
        # A statement's targets start no later than its value.
        if each.opname.startswith(_STORES) and _lines(each)[0] <= first:
            results += _names(each)[: each.opname.count("STORE")]
        elif results or each.opname.startswith(("STORE", "POP", "RETURN", "JUMP", "FOR")):
            break
    return Expression(tuple(names), tuple(results))


@lru_cache(64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _lines(instruction: dis.Instruction) -> tuple[int, int]:
    where = instruction.positions
    return (where.lineno or 0, where.end_lineno or 0) if where else (0, 0)


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction can have two."""
    named = instruction.argval
    return named if isinstance(named, tuple) else (named,)
