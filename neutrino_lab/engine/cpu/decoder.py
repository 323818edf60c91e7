"""Decode a kernel, and the functions that it can reach, into steps."""

import numpy as np

from neutrino_lab.engine.cpu.code import Action, Code, Control, Jump, Poll, Return, Routine, Step
from neutrino_lab.engine.cpu.faults import UnsupportedError, source_of
from neutrino_lab.engine.cpu.instructions import decode_instruction
from neutrino_lab.engine.cpu.instructions.transfer import state_space
from neutrino_lab.engine.cpu.layout import Layout, Place
from neutrino_lab.engine.cpu.scope import Scope
from neutrino_lab.engine.cpu.site import Site
from neutrino_lab.engine.cpu.values import Array, bits_of
from neutrino_lab.engine.cpu.variables import ModuleVariables
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.errors import KernelError
from neutrino_lab.ptx_syntax import Function, Instruction, Module
from neutrino_lab.ptx_syntax.flow import BRANCHES, FlowGraph
from neutrino_lab.ptx_syntax.nodes import names_in

_POLLING_LOADS = {"volatile", "relaxed", "acquire", "cv", "cg"}


def decode(module: Module, kernel: Function, variables: ModuleVariables) -> Code:
    code = Code(module, Routine(kernel))
    code.routines[variables.function_address(kernel.name)] = code.kernel
    pending = [code.kernel]
    for routine in pending:
        scope = Scope(code, routine, variables)
        _FunctionDecoder(scope).run()
        for name in sorted(scope.functions_named | _listed_functions(module, routine.function)):
            function, address = module.functions[name], variables.function_address(name)
            if function.body_start is None or function.is_entry:
                continue
            if address not in code.routines:
                code.routines[address] = Routine(function)
                pending.append(code.routines[address])
            routine.callees.append(code.routines[address])
    return code


def _listed_functions(module: Module, function: Function) -> set[str]:
    """The functions in initializers, such as virtual tables, if `function` calls by pointer."""
    if all(
        any(name.text in module.functions for name in instruction.names())
        for instruction in function.instructions
        if instruction.opcode == "call"
    ):
        return set()
    items = (item for variable in module.variables.values() for item in variable.initializer)
    return {name.text for item in items for name in names_in(item)} & module.functions.keys()


class _FunctionDecoder:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._routine, self._steps = scope, scope.routine, scope.code.steps
        self._graph = FlowGraph(self._routine.function)
        self._layout = Layout(self._graph)
        self._spans: dict[Place, range] = {}
        start = len(self._steps)
        for place in self._layout.places:
            count = 1 if place.is_latch else len(self._graph.blocks[place.block].instructions) + 1
            self._spans[place] = range(start, start + count)
            start += count

    def run(self) -> None:
        routine, function = self._routine, self._routine.function
        routine.entry = len(self._steps)
        if not function.is_entry:
            try:
                routine.parameters = [self._scope.bytes_writer(p.name) for p in function.params]
                routine.results = [self._scope.bytes_reader(r.name) for r in function.returns]
            except UnsupportedError as error:
                raise _refusal(f"the parameters of {function.name}", error) from None
        for block, is_latch in self._layout.places:
            if is_latch:
                self._steps.append(Step(Jump([self._spans[Place(block)].start]), routine))
                continue
            for instruction in self._graph.blocks[block].instructions:
                try:
                    self._steps.append(self._step(block, instruction))
                except UnsupportedError as error:
                    source = source_of(instruction, self._scope.code.module)
                    raise _refusal(f"`{instruction.mnemonic}` at {source}", error) from None
            falls_through = block + 1 in self._graph.blocks[block].successors
            link = Jump([self._target(block, block + 1)]) if falls_through else Return()
            self._steps.append(Step(link, routine))
        for join, places in self._layout.awaited.items():
            if indices := {index for place in places for index in self._spans[place]}:
                self._scope.code.awaited[self._spans[Place(join)].start] = indices

    def _target(self, source: int, target: int) -> int:
        return self._spans[self._layout.destination(source, target)].start

    def _step(self, block: int, instruction: Instruction) -> Step:
        targets = self._graph.targets(instruction) if instruction.opcode in BRANCHES else []
        site = Site(instruction, self._scope, [self._target(block, to) for to in targets])
        operation = decode_instruction(site)
        may_repeat = block in self._graph.looping or not self._routine.function.is_entry
        if may_repeat and _can_poll(instruction) and not isinstance(operation, Control):
            operation = self._poll(block, instruction, operation)
        guard = self._scope.reader(instruction.guard, "pred") if instruction.guard else None
        return Step(operation, self._routine, instruction, guard)

    def _poll(self, block: int, instruction: Instruction, action: Action) -> Poll:
        site = Site(instruction, self._scope, ())
        address, _ = self._scope.address(site.operand(1), state_space(site))
        names = [name for name in names_in(site.operand(0)) if name.text != "_"]
        results = [self._scope.reader(name, site.type) for name in names]

        def observed(lanes: Lanes) -> Array:
            digest = address(lanes).astype(np.uint64)
            for read in results:
                digest = digest * 0x9E3779B97F4A7C15 + bits_of(read(lanes))
            return digest

        return Poll(action, observed, self._layout.ends_a_loop(block, instruction))


def _can_poll(instruction: Instruction) -> bool:
    is_fresh_load = instruction.opcode == "ld" and _POLLING_LOADS & set(instruction.modifiers)
    return instruction.opcode == "atom" or bool(is_fresh_load)


def _refusal(subject: str, error: UnsupportedError) -> KernelError:
    detail = f": {error}" if str(error) else ""
    return KernelError(
        f"The CPU executor does not support {subject}{detail}. Run this kernel on a GPU."
    )
