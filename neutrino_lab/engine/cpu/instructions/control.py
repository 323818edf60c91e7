"""Branches, calls and exits."""

from neutrino_lab.engine.cpu.code import Action, Call, Exit, Jump, Operation, Return
from neutrino_lab.engine.cpu.faults import ThreadError, UnsupportedError
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.system_calls import SYSTEM_CALLS, system_call
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.ptx_syntax import Group, Name, Operand


def _branch(site: Site) -> Jump:
    site.ignore("uni")
    return Jump(site.targets, site.reader(0, "u32") if site.flag("idx") else None)


def _call(site: Site) -> Operation:
    site.ignore("uni")
    position = 1 if isinstance(site.operand(0), Group) else 0
    target, scope = site.operand(position), site.scope
    results = [scope.bytes_writer(item) for item in _listed(site.operands[:position])]
    arguments = [scope.bytes_reader(item) for item in _listed(site.operands[position + 1 :])]
    callee = scope.code.module.functions.get(target.text) if isinstance(target, Name) else None
    if callee and len(arguments) != len(callee.params):
        raise UnsupportedError(f"{callee.name} takes {len(callee.params)} arguments")
    if callee and callee.body_start is None:
        if callee.name not in SYSTEM_CALLS:
            raise UnsupportedError(f"the function {callee.name} is not defined in the module")
        return system_call(callee.name, arguments, results)
    return Call(scope.reader(target, "u64"), arguments, results)


def _listed(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    return operands[0].items if operands and isinstance(operands[0], Group) else ()


def _return(site: Site) -> Return:
    site.ignore("uni")
    return Return()


def _trap(site: Site) -> Action:
    def action(lanes: Lanes) -> None:
        raise ThreadError(lanes.ids[0], "aborts the kernel. Check the condition that leads here.")

    return action


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(("bra", "brx"), _branch),
    "call": _call,
    "ret": _return,
    "exit": lambda site: Exit(),
    **dict.fromkeys(("trap", "brkpt"), _trap),
}
