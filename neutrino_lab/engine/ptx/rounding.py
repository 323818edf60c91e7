"""Check that the assembler fused the same products and sums in a probed kernel as without."""

from collections import Counter
from collections.abc import Callable, Sequence

from neutrino_lab.engine.cubin import Cubin

#: FMUL, FADD, FFMA, DMUL, DADD and DFMA, from sm_70 on.
_ARITHMETIC = {0x20, 0x21, 0x23, 0x28, 0x29, 0x2B}
_FUSED = {0x23, 0x2B}


def rounds_alike(
    probed: Cubin,
    original: Cubin,
    with_lines: Callable[[], Cubin],
    functions: Sequence[str],
    lines: frozenset[int],
) -> bool:
    """Counts differ if a loop was unrolled differently. Then compare what each line became.

    `with_lines` gives the original with a table of PTX lines.
    """
    ours, theirs = (_counts(cubin, functions) for cubin in (probed, original))
    changed = {opcode for opcode in _ARITHMETIC if ours[opcode] != theirs[opcode]}
    if not changed:
        return True
    # A change of fusion moves work between fused and plain opcodes. The line of a plain one that
    # is as frequent as before may only be misattributed.
    difference = _by_line(probed, functions, lines) ^ _by_line(with_lines(), functions, lines)
    return not any(opcode in changed | _FUSED for _, opcode in difference)


def _counts(cubin: Cubin, functions: Sequence[str]) -> Counter[int]:
    opcodes = (opcode for name in functions for opcode in cubin.opcodes(name).tolist())
    return Counter(opcode for opcode in opcodes if opcode in _ARITHMETIC)


def _by_line(cubin: Cubin, functions: Sequence[str], lines: frozenset[int]) -> set[tuple[int, int]]:
    return {
        (line, opcode)
        for name in functions
        if (table := cubin.ptx_lines(name)) is not None
        for line, opcode in zip(table.tolist(), cubin.opcodes(name).tolist(), strict=True)
        if line in lines and opcode in _ARITHMETIC
    }
