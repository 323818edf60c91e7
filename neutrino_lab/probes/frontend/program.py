"""The top level of a probe program: maps, registers and hooks."""

import ast

from neutrino_lab.probes import declarations
from neutrino_lab.probes.frontend.maps import DeclaredMap, compile_map
from neutrino_lab.probes.frontend.scope import Scope
from neutrino_lab.probes.frontend.statements import compile_body
from neutrino_lab.probes.frontend.syntax import Options, Syntax, is_docstring
from neutrino_lab.probes.ir import Const, Hook, Probe, Reg
from neutrino_lab.probes.source import Refusal, Source

OPTIONS = {"pos": None, "level": "thread", "before": False, "predicated": True}


def compile_python(source: Source) -> Probe:
    return _Program(Syntax(source)).compile()


class _Program:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax, self._module = syntax, syntax.parse()
        classes = (node.name for node in self._module.body if isinstance(node, ast.ClassDef))
        self._name = syntax.source.name or next(classes, "")
        self._maps: dict[str, DeclaredMap] = {}
        self._registers: dict[str, tuple[Reg, Const]] = {}
        self._without_value: set[str] = set()
        self._functions: list[ast.FunctionDef] = []
        self._callbacks: tuple[str, ...] = ()

    def compile(self) -> Probe:
        for node in self._module.body:
            with self._syntax.blaming(node):
                self._declare(node)
        assigned = {
            node.id
            for function in self._functions
            for node in ast.walk(function)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        unset = frozenset(self._without_value - assigned)
        return Probe(
            {self._name: self._syntax.source.text},
            tuple(declared.schema for declared in self._maps.values()),
            tuple(self._registers.values()),
            tuple(self._hook(function, unset) for function in self._functions),
            self._callbacks,
        )

    def _declare(self, node: ast.stmt) -> None:
        syntax = self._syntax
        match node:
            case ast.Import() | ast.ImportFrom():
                syntax.add_import(node)
            case ast.ClassDef(name) | ast.AnnAssign(ast.Name(name)) if (
                name in self._maps or name in self._registers
            ):
                raise Refusal(f"'{name}' is declared twice.", "Rename one of them.")
            case ast.ClassDef(name):
                self._maps[name] = compile_map(syntax, node)
            case ast.AnnAssign(ast.Name(name), annotation, value):
                kind = syntax.type(annotation)
                initial = declarations.initial_value(syntax.literal(value) if value else 0, kind)
                self._registers[name] = Reg(f"{self._name}.{name}", kind, "state"), initial
                self._without_value |= set() if value else {name}
            case ast.FunctionDef():
                self._functions.append(node)
            case ast.Assign([ast.Name("CALLBACK")], value):
                self._callbacks = declarations.callbacks(syntax.literal(value), syntax.source)
            case _ if not is_docstring(node):
                raise Refusal(
                    "Only maps, registers and probes belong at the top level.",
                    "Declare a register with its type, as in 'count: nl.u64 = 0'.",
                )

    def _hook(self, node: ast.FunctionDef, unset: frozenset[str]) -> Hook:
        with self._syntax.blaming(node):
            options = Options(self._syntax, node, "probe", OPTIONS)
            if ast.unparse(node.args):
                raise Refusal("A probe takes no arguments.", "Use helpers such as nl.addr.")
        positions = options.read("pos", declarations.positions)
        level = options.read("level", declarations.choice, declarations.LEVELS, "a level")
        before = options.read("before", declarations.truth)
        predicated = options.read("predicated", declarations.truth)
        registers = {name: reg for name, (reg, _) in self._registers.items()}
        scope = Scope(self._syntax, positions, before, registers, unset)
        body = compile_body(scope, node.body, self._maps)
        return Hook(node.name, positions, level, before, body, predicated)
