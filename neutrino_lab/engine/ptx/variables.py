"""Make a probed kernel use the original module's variables and not copies of its own."""

from dataclasses import dataclass

from neutrino_lab.engine.ptx.edits import Edits
from neutrino_lab.engine.ptx.reach import holds_addresses
from neutrino_lab.engine.ptx.selection import VARIABLES
from neutrino_lab.errors import InstrumentError
from neutrino_lab.ptx_syntax import Function, Module, Variable


@dataclass(frozen=True)
class SharedVariable:
    """A variable that the loader must connect. `has_default` says that the copy is initialised.

    The address of the n-th `global` one goes into the `VARIABLES` table. A `const` one is copied
    before each launch, as it must lie in the module's own constant bank.
    """

    name: str
    space: str
    has_default: bool


class Variables:
    def __init__(self, module: Module, used: dict[str, Variable]) -> None:
        self._module, self._used = module, used
        self.shared = tuple(
            SharedVariable(name, each.space, bool(each.initializer) and not holds_addresses(each))
            for name, each in used.items()
            if each.space in ("global", "const")
        )
        self._globals = [each for each in self.shared if each.space == "global"]
        self.indices = {each.name: index for index, each in enumerate(self._globals)}

    def declare(self, edits: Edits) -> None:
        """Move the declarations that are still needed to the top, and add the table."""
        module, lines = self._module, []
        defaults = {each.name for each in self.shared if each.has_default}
        statements: dict[int, list[Variable]] = {}
        for variable in module.variables.values():
            statements.setdefault(variable.start, []).append(variable)
        for first, *others in statements.values():
            edits.replace(first.start, first.end, "")
            used = [each for each in (first, *others) if each.name.text in self._used]
            if any(each.name.text in defaults or each.space == "shared" for each in used):
                lines += _without_comments(module.text[first.start : first.end])
            else:
                lines += [
                    f".const .align {each.alignment} .b8 {each.name.text}[{each.nbytes}];"
                    for each in used
                    if each.space == "const"
                ]
        if self._globals:
            values = ", ".join(each.name if each.has_default else "0" for each in self._globals)
            lines.append(f".visible .const .u64 {VARIABLES}[{len(self._globals)}] = {{{values}}};")
        edits.insert(module.header_end, lines)

    def redirect(self, function: Function, edits: Edits) -> None:
        own = {each.name.key: each for each in function.body if isinstance(each, Variable)}
        if hidden := [name for name, each in own.items() if each.space in ("global", "const")]:
            raise InstrumentError(
                f"{function.name} declares the variable {hidden[0]} in its body, where a probed "
                "copy cannot share it. Declare it at module scope."
            )
        uses = [
            (instruction, name)
            for instruction in function.instructions
            for name in instruction.names()
            if name.key in self.indices and name.key not in own
        ]
        if uses and function.body_start:
            edits.insert(function.body_start, [f".reg .b64 %nl_v<{len(uses)}>;"])
        for number, (instruction, name) in enumerate(uses):
            address, entry = f"%nl_v{number}", f"[{VARIABLES}+{8 * self.indices[name.key]}]"
            lines = [
                f"ld.const.u64 {address}, {entry};",
                f"add.s64 {address}, {address}, {name.offset};",
            ]
            edits.insert(instruction.start, lines[: 1 + bool(name.offset)])
            edits.replace(name.start, name.end, address)


def _without_comments(declaration: str) -> list[str]:
    return [line.partition("//")[0] for line in declaration.splitlines()]
