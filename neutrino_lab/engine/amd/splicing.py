"""Move compiled fragments onto free registers, and wrap them so that the kernel sees no change."""

import itertools
import re
from collections.abc import Sequence

from neutrino_lab.engine.amd.descriptor import MOST_SCALARS, WAVE_SIZE, round_up
from neutrino_lab.engine.amd.listing import REGISTER, Body, code_of, register_counts, registers
from neutrino_lab.engine.amd.selection import ATTRIBUTES, Function
from neutrino_lab.engine.amd.toolchain import Toolchain
from neutrino_lab.errors import InstrumentError

#: Longer code is called, so that sites share it and the kernel's branches stay within reach.
_LONGEST_INLINE = 16
# Scalar registers for SCC, EXEC, VCC and the return address lie below those of the fragments.
_SAVED = 7
#: Five wait states, which is the longest that anything but a matrix instruction needs.
_LONG_PAUSE = "s_nop 4"
_TOO_LARGE = "The probe does not fit in registers. Make it smaller."
_SPILL = re.compile(r"scratch|buffer_|accvgpr|\bm0\b|\ba\[?\d|s_(set|get|swap)pc")
_RETURNING = re.compile(r"global_load|global_atomic.* (glc|sc0)\b")
_SCALAR_OR_LDS = ("s_load", "s_mem", "ds_")


def compile_all(
    functions: Sequence[Function], toolchain: Toolchain, processor: str
) -> dict[Function, list[str]]:
    """The code for each, on registers from 0 and with `s_endpgm` for its ends."""
    texts = list(dict.fromkeys(function.text for function in functions))
    module = [f"define amdgpu_cs void @f{number}{text}" for number, text in enumerate(texts)]
    assembly = toolchain.compile("\n".join([*module, ATTRIBUTES]), processor)
    bodies = dict(re.findall(r"^f(\d+):(.*?)^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL))
    compiled = {}
    for number, text in enumerate(texts):
        lines = filter(None, map(code_of, bodies[str(number)].splitlines()))
        compiled[text] = [line for line in lines if line[0] != "." or line[-1] == ":"]
        if any(map(_SPILL.search, compiled[text])):
            raise InstrumentError(_TOO_LARGE)
    return {function: compiled[function.text] for function in functions}


class Splicer:
    """`routines` are to follow the kernel's code.

    Where the probe's scalar registers do not fit above the kernel's, they overlap them. A fragment
    then parks those that it borrows in the lanes of vector registers, and its own state likewise.
    """

    def __init__(
        self, compiled: dict[Function, list[str]], used: dict[str, int], state: int, body: Body
    ) -> None:
        """`used` counts the kernel's registers by file, and `state` the probe's scalar ones."""
        self._compiled = compiled
        inputs = (number + 1 for function in compiled for number, _ in function.scalars)
        needed = max(0, *inputs, *(register_counts(code)["s"] for code in compiled.values()))
        # Groups of registers stay aligned: scalar ones to 4, and vector ones to 2.
        base = min(round_up(used["s"] + _SAVED, 4), (MOST_SCALARS - needed) // 4 * 4)
        if base < _SAVED:
            raise InstrumentError(_TOO_LARGE)
        self._scc, self._link_words = f"s{base - 7}", (f"s{base - 2}", f"s{base - 1}")
        self._exec, self._vcc, self._link = (_pair(base - step) for step in (6, 4, 2))

        kernels = [f"s{number}" for number in range(base - _SAVED, used["s"])]
        states = [f"s{number}" for number in range(base, min(base + state, used["s"]))]
        lanes = ((f"v{used['v'] + n // WAVE_SIZE}", n % WAVE_SIZE) for n in itertools.count())
        self._parked_kernel = dict(zip(kernels, lanes, strict=False))
        self._parked_state = dict(zip(states, lanes, strict=False))
        parking = -(-(len(kernels) + len(states)) // WAVE_SIZE)
        self._bases = {"s": base, "v": round_up(used["v"] + parking, 2)}

        self._loads_vcc = any(
            re.match("s_(buffer_|scratch_)?load|s_mem", each.mnemonic) and "vcc" in each.operands[0]
            for each in body.instructions
        )
        self._labels = (f".Lneutrino{number}" for number in itertools.count())
        self._entries: dict[str, str] = {}
        self.routines: list[str] = []

    def stop(self, function: Function) -> list[str]:
        """Run a fragment, and leave the kernel's registers, SCC, VCC and EXEC as they were."""
        code = self._compiled[function]
        if code == ["s_endpgm"]:
            return []
        text = REGISTER.sub(self._shifted, "\n".join(code))
        is_vector = bool(function.vectors or re.search(r"\bv_|global_|ds_|exec", text))
        saves = {"exec": self._exec} if is_vector else {}
        saves |= {"vcc": self._vcc} if "vcc" in text else {}
        inputs = {f"s{self._bases['s'] + number}": source for number, source in function.scalars}
        touched = " ".join([text, self._scc, self._link, *saves.values(), *inputs])
        named = {name for match in REGISTER.finditer(touched) for name in registers(match[0])}
        borrowed = {name: lane for name, lane in self._parked_kernel.items() if name in named}
        state = {name: lane for name, lane in self._parked_state.items() if name in named}

        # A register that is being loaded cannot be saved.
        reads_vcc = "vcc" in saves or any("vcc" in name for name in inputs.values())
        lines = ["s_waitcnt lgkmcnt(0)"] * bool(borrowed or (self._loads_vcc and reads_vcc))
        lines += [*[_LONG_PAUSE] * bool(borrowed), *_park(borrowed)]
        lines.append(f"s_cselect_b32 {self._scc}, 1, 0")
        lines += [f"s_mov_b64 {copy}, {name}" for name, copy in saves.items()]
        lines += _fetch(state)
        for name, source in inputs.items():
            move = f"s_mov_b32 {name}, {self._scc if source == 'scc' else source}"
            lines += _fetch({name: borrowed[source]}) if source in borrowed else [move]
        lines += ["s_mov_b64 exec, -1"] * is_vector
        for number, source in function.vectors:
            move = "v_accvgpr_read_b32" if source[0] == "a" else "v_mov_b32_e32"
            lines.append(f"{move} v{self._bases['v'] + number}, {source}")

        # LLVM padded the fragment and the kernel apart, and saw neither of the two seams. With the
        # moves, these pauses put 5 wait states between the vector instructions on either side.
        pause = [_LONG_PAUSE] if borrowed else ["s_nop 1"] * is_vector
        lines += [*pause, *self._run(function), *pause, *_park(state)]
        lines += [f"s_mov_b64 {name}, {copy}" for name, copy in saves.items()]
        lines += [f"s_cmp_lg_u32 {self._scc}, 0", *_fetch(borrowed)]
        return lines + [_LONG_PAUSE] * bool(borrowed)

    def _run(self, function: Function) -> list[str]:
        code, key = self._compiled[function], function.text
        if len(code) <= _LONGEST_INLINE and not any("branch" in line for line in code):
            return self._placed(code)
        if key not in self._entries:
            entry = self._entries[key] = next(self._labels)
            self.routines += [f"{entry}:", *self._placed(code), f"s_setpc_b64 {self._link}"]
        here, (low, high) = next(self._labels), self._link_words
        return [
            f"s_getpc_b64 {self._link}",
            f"{here}:",
            f"s_add_u32 {low}, {low}, {self._entries[key]}-{here}",
            f"s_addc_u32 {high}, {high}, 0",
            f"s_swappc_b64 {self._link}, {self._link}",
        ]

    def _placed(self, code: Sequence[str]) -> list[str]:
        """The kernel's own waits stay right, as further requests only make them wait longer.

        A fragment leaves none of its loads in flight, as the next one reuses their registers.
        """
        end = next(self._labels)
        lines = []
        for line in code[:-1] if code[-1] == "s_endpgm" else code:
            line = REGISTER.sub(self._shifted, line).replace(".LBB", f"{end}_")
            lines.append(f"s_branch {end}" if line == "s_endpgm" else line)
            lines += ["s_waitcnt vmcnt(0)"] * bool(_RETURNING.match(line))
        lines += [f"{end}:"] * (f"s_branch {end}" in lines)
        return lines + ["s_waitcnt lgkmcnt(0)"] * any(x.startswith(_SCALAR_OR_LDS) for x in code)

    def _shifted(self, match: re.Match[str]) -> str:
        file, base = match[1], self._bases[match[1]]
        if match[2]:
            return f"{file}{base + int(match[2])}"
        return f"{file}[{base + int(match[3])}:{base + int(match[4] or match[3])}]"


def _pair(first: int) -> str:
    return f"s[{first}:{first + 1}]"


def _park(places: dict[str, tuple[str, int]]) -> list[str]:
    return [f"v_writelane_b32 {vector}, {name}, {lane}" for name, (vector, lane) in places.items()]


def _fetch(places: dict[str, tuple[str, int]]) -> list[str]:
    return [f"v_readlane_b32 {name}, {vector}, {lane}" for name, (vector, lane) in places.items()]
