"""What the statements and expressions of one hook share while they are compiled."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.frontend.syntax import Syntax
from neutrino_lab.probes.ir import TRUE, Reg, Value


@dataclass
class Scope:
    """`unset` names the registers that have no initial value and that no hook assigns."""

    syntax: Syntax
    positions: tuple[str, ...]
    before: bool
    registers: Mapping[str, Reg]
    unset: frozenset[str]
    emit: Builder = field(default_factory=Builder)
    #: None for a variable that only some branches have set.
    variables: dict[str, Value | None] = field(default_factory=dict)
    #: Holds in the lanes where Python would reach the code that is being compiled.
    guard: Value = TRUE

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        outer, self.guard = self.guard, self.emit.both(self.guard, condition)
        yield
        self.guard = outer
