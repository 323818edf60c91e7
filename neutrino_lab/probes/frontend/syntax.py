"""Read Python's syntax tree, and point errors at its nodes."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from neutrino_lab.probes.declarations import TYPES
from neutrino_lab.probes.frontend.constants import exact_integer
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import MOST_NESTING, Refusal, Source, suggest, too_deep

Located = ast.expr | ast.stmt | ast.keyword

_PACKAGES = ("neutrino", "neutrino_lab.probes")


class Syntax:
    def __init__(self, source: Source) -> None:
        self.source = source
        # The usual names work without imports, as people leave those out of a cell.
        self._imports = {"nl": "language", "probe": "probe", "Map": "Map"}

    def parse(self) -> ast.Module:
        source, remedy = self.source, "A probe is written in Python syntax."
        try:
            module = ast.parse(source.text)
        except SyntaxError as error:
            start = source.offset(error.lineno or 1, max(error.offset or 1, 1) - 1)
            end = source.offset(error.end_lineno or 1, (error.end_offset or 1) - 1)
            raise source.error(error.msg, remedy, start, end) from None
        except (RecursionError, MemoryError):
            with source.blaming_longest_line():
                raise too_deep() from None
        level: list[ast.AST] = [module]
        for _ in range(MOST_NESTING + 1):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        for node in level:
            if isinstance(node, Located):
                with self.blaming(node):
                    raise too_deep()
        return module

    @contextmanager
    def blaming(self, node: Located) -> Iterator[None]:
        """Report a `Refusal` from within as an error at `node`."""
        try:
            yield
        except Refusal as refusal:
            start = self._offset(node.lineno, node.col_offset)
            end = self._offset(node.end_lineno or node.lineno, node.end_col_offset)
            raise self.source.error(refusal.message, refusal.remedy, start, end) from None

    def _offset(self, line: int, utf8_column: int | None) -> int:
        before = self.source.text.split("\n")[line - 1].encode()[:utf8_column]
        return self.source.offset(line, len(before.decode()))

    def add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package = next((name for name in _PACKAGES if f"{path}.".startswith(f"{name}.")), None)
            if package is None:
                raise Refusal(
                    f"A probe cannot import '{path}'.",
                    "Probes run on the GPU. Use the helpers of neutrino_lab.probes.language.",
                )
            self._imports[alias.asname or alias.name] = path[len(package) + 1 :]

    def imported(self, node: ast.expr) -> str:
        """What a dotted name means within the probes package, such as `language.clock`."""
        if isinstance(node, ast.Name):
            return self._imports.get(node.id, "?")
        if isinstance(node, ast.Attribute):
            known = self._imports.get(ast.unparse(node))
            if known is not None:
                return known
            return f"{self.imported(node.value)}.{node.attr}".lstrip(".")
        return "?"

    def helper(self, node: ast.expr) -> str | None:
        """The name of the `nl` helper that `node` refers to."""
        module, _, name = self.imported(node).partition(".")
        return name if module == "language" and name else None

    def type(self, node: ast.expr) -> Type:
        name = self.helper(node) or ast.unparse(node)
        with self.blaming(node):
            if name not in TYPES:
                remedy = suggest(name.replace("i", "s", 1), TYPES).replace("'", "'nl.", 1)
                raise Refusal(f"'{ast.unparse(node)}' is not a type.", remedy)
        return TYPES[name]

    def literal(self, node: ast.expr) -> Any:
        with self.blaming(node):
            try:
                integer = exact_integer(node)
                return ast.literal_eval(node) if integer is None else integer
            except (ValueError, TypeError):
                raise Refusal("This must be a constant.", "Write its value here.") from None


class Options:
    """The arguments of the decorator of a map or a hook."""

    def __init__(
        self,
        syntax: Syntax,
        node: ast.ClassDef | ast.FunctionDef,
        decorator: str,
        defaults: Mapping[str, object],
    ) -> None:
        call = node.decorator_list[0] if len(node.decorator_list) == 1 else None
        named = syntax.imported(call.func) if isinstance(call, ast.Call) else ""
        if not isinstance(call, ast.Call) or named.removeprefix("language.") != decorator:
            raise Refusal(f"'{node.name}' needs one decorator.", f"Put @{decorator}(...) above it.")
        self._syntax, self._call, self._defaults = syntax, call, defaults
        self._given = dict(zip(defaults, call.args, strict=False))
        for extra in call.args[len(defaults) :]:
            with syntax.blaming(extra):
                raise Refusal(f"@{decorator} has only {len(defaults)} options.", "Drop this one.")
        for keyword in call.keywords:
            name = keyword.arg or "**"
            with syntax.blaming(keyword):
                if name not in defaults:
                    raise Refusal(f"@{decorator} has no option '{name}'.", suggest(name, defaults))
                if name in self._given:
                    raise Refusal(f"'{name}' is given twice.", "Drop one of them.")
            self._given[name] = keyword.value

    def read[T](self, name: str, rule: Callable[..., T], *details: object) -> T:
        """`rule(value, *details)`, whose refusal points at the option."""
        node = self._given.get(name)
        with self._syntax.blaming(node or self._call):
            return rule(self._syntax.literal(node) if node else self._defaults[name], *details)


def is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
