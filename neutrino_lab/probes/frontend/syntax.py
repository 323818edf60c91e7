"""Read Python's syntax tree, and point errors at its nodes."""

import ast
from typing import Any

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Source, suggest

TYPES = {str(kind): kind for kind in Type if kind is not Type.PRED}
TYPES |= {"i32": Type.S32, "i64": Type.S64}
_PACKAGES = ("neutrino", "neutrino_lab.probes")


class Syntax:
    def __init__(self, source: Source) -> None:
        self.source = source
        # The usual names work without imports, as people leave those out of a cell.
        self._imports = {"nl": "language", "probe": "probe", "Map": "Map"}

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.source.text)
        except SyntaxError as error:
            start = (error.offset or 1) - 1
            end = (
                error.end_offset - 1 if error.end_lineno == error.lineno and error.end_offset else 0
            )
            remedy = "A probe is written in Python syntax."
            raise self.source.error(error.msg, remedy, error.lineno or 1, start, end) from None

    def error(
        self, node: ast.expr | ast.stmt | ast.keyword, message: str, remedy: str
    ) -> ProbeError:
        line = self.source.text.split("\n")[node.lineno - 1].encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, end = (len(line[:offset].decode()) for offset in (node.col_offset, end))
        return self.source.error(message, remedy, node.lineno, start, end)

    def add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package = next((name for name in _PACKAGES if f"{path}.".startswith(f"{name}.")), None)
            if package is None:
                raise self.error(
                    node,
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
            return known or f"{self.imported(node.value)}.{node.attr}".lstrip(".")
        return "?"

    def helper(self, node: ast.expr) -> str | None:
        """The name of the `nl` helper that `node` refers to."""
        module, _, name = self.imported(node).partition(".")
        return name if module == "language" and name else None

    def type(self, node: ast.expr) -> Type:
        name = self.helper(node) or ast.unparse(node)
        if name not in TYPES:
            remedy = suggest(f"nl.{name}", (f"nl.{name}" for name in TYPES))
            raise self.error(node, f"'{ast.unparse(node)}' is not a type.", remedy)
        return TYPES[name]

    def literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self.error(node, "This must be a constant.", "Write its value here.") from None
