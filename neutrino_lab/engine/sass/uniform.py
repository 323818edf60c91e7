"""The uniform registers that a kernel leaves free.

They belong to the whole warp, whose lanes may be at other places. So a probe gets only those that
the kernel never uses. They move in aligned pairs, since an instruction names the first of its pair.
"""

from collections.abc import Sequence

from neutrino_lab.engine.sass.disassembly import Line
from neutrino_lab.engine.sass.liveness import union
from neutrino_lab.engine.sass.usage import FILES, bit
from neutrino_lab.errors import InstrumentError

_PAIRS, _PREDICATES = 31, 7
#: The pairs for a probe that is compiled with no thought of sparing them.
_FOR_CODE = 7

Name = tuple[str, int]


class UniformRegisters:
    def __init__(self, lines: Sequence[Line], *, survive_calls: bool) -> None:
        used = union(line.usage.reads | line.usage.writes for line in lines)
        self._pairs = [n for n in reversed(range(_PAIRS)) if not used >> FILES["UR"] + 2 * n & 3]
        self._predicates = [n for n in range(_PREDICATES) if not used & bit("UP", n)]
        self._reserved: list[int] = []
        self.are_scarce = len(self._pairs) < _FOR_CODE
        #: How many can last through the kernel.
        self.spare = 2 * max(0, len(self._pairs) - _FOR_CODE) * survive_calls

    def reserve(self, count: int) -> list[str]:
        """As many of `count` as are spare."""
        pairs = -(-min(count, self.spare) // 2)
        self._reserved, self._pairs = self._pairs[:pairs], self._pairs[pairs:]
        return [f"UR{2 * pair + half}" for pair in self._reserved for half in (0, 1)][:count]

    def lend(self, wanted: Sequence[Name], *, at_entry: bool = False) -> dict[Name, int]:
        """Where to move a template's. At the entry, those of the kernel are free too."""
        pairs = sorted({number // 2 for file, number in wanted if file == "UR"})
        predicates = [number for file, number in wanted if file == "UP"]
        free_pairs, free_predicates = self._pairs, self._predicates
        if at_entry:
            free_pairs = [pair for pair in reversed(range(_PAIRS)) if pair not in self._reserved]
            free_predicates = list(range(_PREDICATES))
        if len(pairs) > len(free_pairs) or len(predicates) > len(free_predicates):
            raise InstrumentError(
                "It leaves the probe too few uniform registers. Build it with its PTX."
            )
        return {
            (file, number): 2 * free_pairs[pairs.index(number // 2)] + number % 2
            if file == "UR"
            else free_predicates[predicates.index(number)]
            for file, number in wanted
        }
