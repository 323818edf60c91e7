"""Carry a probe's state into device functions, through a frame in the thread's local memory."""

from collections.abc import Sequence

from neutrino_lab.engine.ptx.edits import Edits
from neutrino_lab.engine.ptx.selection import ARGUMENT, Selector
from neutrino_lab.probes.ir import Reg
from neutrino_lab.ptx_syntax import Function, Instruction, Name

_FRAME = "__neutrino_frame"
_POINTER = "%nl_frame"
#: How a device function reads the kernel's extra argument.
READ_ARGUMENT = f"ld.local.{{t}} {{d}}, [{_POINTER}+{{0}}]"


class Frames:
    """The frame holds the kernel's extra argument, then eight bytes for each state register."""

    def __init__(self, edits: Edits, text: str, state: Sequence[Reg], argument_bytes: int) -> None:
        self._edits, self._text, self._argument_bytes = edits, text, argument_bytes
        self._offsets = {reg: argument_bytes + 8 * index for index, reg in enumerate(state)}

    def opening(self, function: Function, selector: Selector) -> list[str]:
        lines = [f".reg .b64 {_POINTER};"]
        if not function.is_entry:
            return [*lines, f"ld.param.u64 {_POINTER}, [{_FRAME}];", *self._load(selector)]
        size = self._argument_bytes + 8 * len(self._offsets)
        lines += [f".local .align 8 .b8 {_FRAME}[{size}];", f"mov.u64 {_POINTER}, {_FRAME};"]
        for offset in range(0, self._argument_bytes, 8):
            word = selector.scratch(64)
            lines.append(f"ld.param.u64 {word}, [{ARGUMENT}+{offset}];")
            lines.append(f"st.local.u64 [{_POINTER}+{offset}], {word};")
        return lines

    def add_parameter(self, function: Function) -> None:
        add_parameter(self._edits, self._text, function, f".param .u64 {_FRAME}")

    def pass_to(self, call: Instruction, selector: Selector) -> None:
        self.store_before(call, selector)
        if isinstance(call.operands[-1], Name):
            self._edits.replace(call.end - 1, call.end, f", ({_POINTER});")
        else:
            position = self._text.rindex(")", call.start, call.end)
            is_first = not getattr(call.operands[-1], "items", ())
            self._edits.replace(position, position + 1, f"{'' if is_first else ', '}{_POINTER})")

    def load_after(self, call: Instruction, selector: Selector) -> None:
        self._edits.insert(call.end, self._load(selector))

    def store_before(self, instruction: Instruction, selector: Selector) -> None:
        lines = [
            f"st.local.b{reg.type.bits} [{_POINTER}+{offset}], {selector.name(reg)};"
            for reg, offset in self._offsets.items()
        ]
        self._edits.insert(instruction.start, lines)

    def _load(self, selector: Selector) -> list[str]:
        return [
            f"ld.local.b{reg.type.bits} {selector.name(reg)}, [{_POINTER}+{offset}];"
            for reg, offset in self._offsets.items()
        ]


def add_parameter(edits: Edits, text: str, function: Function, declaration: str) -> None:
    position = function.params_end
    if text[position] != ")":
        declaration = f"({declaration})"
    elif function.params:
        declaration = f", {declaration}"
    edits.insert(position, [declaration])
