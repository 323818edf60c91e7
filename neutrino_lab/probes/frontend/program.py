"""The top level of a probe program: maps, registers and hooks."""

import ast
from typing import Any

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes import tracepoints
from neutrino_lab.probes.frontend.statements import compile_body
from neutrino_lab.probes.frontend.syntax import Syntax
from neutrino_lab.probes.ir import Const, Hook, Probe, Reg, wrap
from neutrino_lab.probes.schema import Field, MapSchema
from neutrino_lab.probes.source import Source, suggest

_LEVELS = ("thread", "warp")
#: Names that a map's Dataset and records use for themselves.
_RESERVED_FIELDS = {
    *("grid", "warp", "event", "lane", "block_x", "block_y", "block_z", "valid"),
    *("start_clock", "start_time", "event_count", "dropped"),
}


def compile_python(source: Source) -> Probe:
    return _Program(Syntax(source)).compile()


class _Program:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._maps: dict[str, MapSchema] = {}
        self._registers: dict[str, tuple[Reg, Const]] = {}

    def compile(self) -> Probe:
        syntax, functions = self._syntax, []
        for node in syntax.parse().body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                syntax.add_import(node)
            elif isinstance(node, ast.ClassDef):
                self._declare(node, node.name)
                self._maps[node.name] = self._map(node)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                self._declare(node, node.target.id)
                self._registers[node.target.id] = self._register(node, node.target.id)
            elif isinstance(node, ast.FunctionDef):
                functions.append(node)
            elif not _is_docstring(node):
                raise syntax.error(
                    node,
                    "Only maps, registers and probes belong at the top level.",
                    "Declare a register with its type, as in 'count: nl.u64 = 0'.",
                )
        hooks = tuple(map(self._hook, functions))
        source = syntax.source
        if not (hooks and self._maps):
            raise ProbeError(
                f"{source.filename} records nothing. It needs a class with @Map, and a function "
                "with @probe that saves to it."
            )
        maps, registers = tuple(self._maps.values()), tuple(self._registers.values())
        return Probe({source.name: source.text}, maps, registers, hooks)

    def _declare(self, node: ast.stmt, name: str) -> None:
        if name in self._maps or name in self._registers:
            raise self._syntax.error(node, f"'{name}' is declared twice.", "Rename one of them.")

    def _register(self, node: ast.AnnAssign, name: str) -> tuple[Reg, Const]:
        kind = self._syntax.type(node.annotation)
        value = self._syntax.literal(node.value) if node.value else 0
        is_number = isinstance(value, (int, float) if kind.is_float else int)
        if not is_number or not (kind.is_float or wrap(value, kind).value == value):
            raise self._syntax.error(
                node, f"{value!r} does not fit in {kind}.", "Change the value or the type."
            )
        return Reg(f"{self._syntax.source.name}.{name}", kind, "state"), wrap(value, kind)

    def _map(self, node: ast.ClassDef) -> MapSchema:
        syntax = self._syntax
        # `size` is for the original Neutrino's files. The fields already say it.
        options = self._options(node, "Map", level="thread", type="array", size=None, cap=1)
        level = self._choice(options["level"], _LEVELS)
        self._choice(options["type"], ("array",))
        cap, where = options["cap"]
        if cap != "dynamic" and not (type(cap) is int and 0 < cap < 1 << 31):
            raise syntax.error(where, f"{cap!r} is not a cap.", 'Use a count or "dynamic".')

        fields: dict[str, Field] = {}
        for line in (line for line in node.body if not _is_docstring(line)):
            if not isinstance(line, ast.AnnAssign) or line.value:
                raise syntax.error(line, "A map holds only fields.", "Write 'name: nl.u64'.")
            name, annotation = ast.unparse(line.target), line.annotation
            if name in fields or name in _RESERVED_FIELDS or not name.isidentifier():
                raise syntax.error(line, f"The name '{name}' is taken.", "Rename the field.")
            per_lane = level == "thread"
            if (
                isinstance(annotation, ast.Subscript)
                and syntax.helper(annotation.value) == "per_lane"
            ):
                per_lane, annotation = True, annotation.slice
            fields[name] = Field(name, syntax.type(annotation), per_lane)
        if not fields:
            raise syntax.error(node, "This map has no fields.", "Add one, as in 'when: nl.u64'.")
        return MapSchema(node.name, level, None if cap == "dynamic" else cap, (*fields.values(),))

    def _hook(self, node: ast.FunctionDef) -> Hook:
        syntax = self._syntax
        options = self._options(node, "probe", pos=None, level="thread", before=False)
        if ast.unparse(node.args):
            raise syntax.error(node, "A probe takes no arguments.", "Use helpers such as nl.addr.")
        text, where = options["pos"]
        if not isinstance(text, str):
            raise syntax.error(where, "A probe needs a position.", 'Add pos="global", for example.')
        positions = tuple(dict.fromkeys(part.strip() for part in text.split(":")))
        for position in positions:
            self._choice(
                (position.partition(".")[0], where), (*tracepoints.CLASSES, *tracepoints.OPCODES)
            )
        registers = {name: reg for name, (reg, _) in self._registers.items()}
        body = compile_body(syntax, node.body, positions, self._maps, registers)
        level, before = self._choice(options["level"], _LEVELS), options["before"]
        return Hook(node.name, positions, level, self._choice(before, (True, False)), body)

    def _options(
        self, node: ast.ClassDef | ast.FunctionDef, decorator: str, **defaults: Any
    ) -> dict[str, tuple[Any, ast.expr]]:
        """Each option of the decorator, with the node to blame for it."""
        syntax = self._syntax
        call = node.decorator_list[0] if len(node.decorator_list) == 1 else None
        if not isinstance(call, ast.Call) or syntax.imported(call.func) != decorator:
            raise syntax.error(node, f"'{node.name}' is no {decorator}.", f"Add @{decorator}(...).")
        given = dict(zip(defaults, call.args, strict=False))
        for keyword in call.keywords:
            if keyword.arg not in defaults:
                message = f"@{decorator} has no option '{keyword.arg}'."
                raise syntax.error(keyword, message, suggest(keyword.arg or "", defaults))
            given[keyword.arg] = keyword.value
        return {
            name: (syntax.literal(given[name]), given[name]) if name in given else (default, call)
            for name, default in defaults.items()
        }

    def _choice(self, option: tuple[Any, ast.expr], choices: tuple[Any, ...]) -> Any:
        value, node = option
        if value not in choices:
            remedy = suggest(str(value), map(str, choices))
            raise self._syntax.error(node, f"{value!r} is not known here.", remedy)
        return value


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
