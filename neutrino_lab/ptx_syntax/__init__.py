"""Tokenizer and parser for PTX. Nodes keep their place in the text, so that it can be edited."""

from neutrino_lab.ptx_syntax.nodes import (
    TYPE_BYTES,
    Address,
    Directive,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Name,
    Operand,
    Statement,
    Variable,
)
from neutrino_lab.ptx_syntax.parser import parse

__all__ = [
    "TYPE_BYTES",
    "Address",
    "Directive",
    "Function",
    "Group",
    "Immediate",
    "Instruction",
    "Label",
    "Location",
    "Module",
    "Name",
    "Operand",
    "Statement",
    "Variable",
    "parse",
]
