"""Read AMD assembly as LLVM writes it: its target, its kernels and their instructions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from neutrino_lab.errors import InstrumentError

PROCESSORS = ("gfx90a", "gfx942")

#: A numbered register or a range of them: its file, and its number or its first and last.
REGISTER = re.compile(r"(?<![\w.$@])([sva])(?:(\d+)(?![\w@])|\[(\d+)(?::(\d+))?\])")
_KERNEL = re.compile(r"^[ \t]*\.amdhsa_kernel\s+(\S+)", re.MULTILINE)
_TARGET_ID = r"gfx\w+(?::\w+[+-])*"
_TARGET = re.compile(rf"^\s*(\.amdgcn_target|amdhsa\.target:).*?({_TARGET_ID}).*")
_LABEL = re.compile(r"\s*([\w.$]+):")
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|(?:;|//).*')
_EXPANSION = re.compile(r"\s*\.(macro|rept|irpc?|if\w*|include|incbin)\b")
#: Within a kernel, these add no bytes that run, or only `s_nop`.
_HARMLESS = re.compile(r"\.(loc|file|cfi_\w+|p2align|set|globl|type|size)\b")
_CODE_OBJECT = b"\x7fELF\x02\x01\x01\x40"
_PAIRS = ("vcc", "exec", "flat_scratch", "xnack_mask")
_AS_COMPILED = "Pass the assembly as the compiler wrote it."


@dataclass(frozen=True)
class Instruction:
    """`line` counts from 1. `modifiers` are words such as `offen` or `offset:8`, by their names."""

    line: int
    mnemonic: str
    operands: tuple[str, ...]
    modifiers: dict[str, str]

    @classmethod
    def parse(cls, line: int, text: str) -> "Instruction":
        mnemonic, rest = [*text.split(None, 1), ""][:2]
        operands = [each.strip() for each in re.split(r",(?![^\[(]*[\])])", rest) if each.strip()]
        words: list[str] = []
        if operands:
            operands[-1], *words = operands[-1].split()
        modifiers = {name: value for name, _, value in (word.partition(":") for word in words)}
        return cls(line, mnemonic, tuple(operands), modifiers)

    @property
    def is_branch(self) -> bool:
        return self.mnemonic == "s_branch" or self.mnemonic.startswith("s_cbranch")

    @property
    def is_exit(self) -> bool:
        return self.mnemonic.startswith("s_endpgm")

    @property
    def sets_exec(self) -> bool:
        is_implicit = re.search("saveexec|wrexec|^v_cmpx", self.mnemonic)
        is_read = self.mnemonic.startswith(("s_cmp", "s_bitcmp"))
        return bool(is_implicit or (not is_read and "".join(self.operands).startswith("exec")))

    def number(self, modifier: str) -> int:
        return int(self.modifiers.get(modifier, "0"), 0)


def registers(operand: str) -> list[str]:
    """The 32-bit registers of an operand, lowest first. It is empty for a constant."""
    if match := REGISTER.fullmatch(operand):
        first = int(match[2] or match[3])
        return [f"{match[1]}{number}" for number in range(first, int(match[4] or first) + 1)]
    if operand in _PAIRS:
        return [f"{operand}_lo", f"{operand}_hi"]
    return [operand] if operand == "m0" or operand[:-3] in _PAIRS else []


def register_counts(lines: Iterable[str]) -> dict[str, int]:
    """For each of the files s, v and a: the highest register that the code names, plus 1."""
    counts = dict.fromkeys("sva", 0)
    for match in (match for line in lines for match in REGISTER.finditer(line)):
        counts[match[1]] = max(counts[match[1]], int(match[2] or match[4] or match[3]) + 1)
    return counts


def code_of(line: str) -> str:
    return _COMMENT.sub(r"\1", line).strip()


def is_amd(code: str | bytes) -> bool:
    if isinstance(code, bytes):
        return code.startswith(_CODE_OBJECT) or b".end_amdhsa_kernel" in code
    return ".end_amdhsa_kernel" in code or ".amdgcn_target" in code


class Listing:
    """`lines` are those of the text, with its target spelled as every LLVM reads it."""

    def __init__(self, code: str | bytes, arch: str | None) -> None:
        text = code if isinstance(code, str) else code.decode(errors="replace")
        if "\0" in text or not is_amd(text):
            raise InstrumentError(
                "The code is not AMD assembly, and a code object cannot be probed. Pass the text: "
                "a Triton kernel's asm['amdgcn'], or the output of hipcc -S --offload-device-only."
            )
        self.lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
        self.kernels: list[str] = _KERNEL.findall("\n".join(self.lines))
        named = {i: match for i, line in enumerate(self.lines) if (match := _TARGET.match(line))}
        self.target = _choose_target(next((match[2] for match in named.values()), None), arch)
        self.processor = self.target.partition(":")[0]
        for index, match in named.items():
            is_directive = match[1].startswith(".")
            spelled = f"amdhsa.target: amdgcn-amd-amdhsa--{self.target}"
            self.lines[index] = f"\t; for {self.target}" if is_directive else spelled
        for number, line in enumerate(self.lines, 1):
            if match := _EXPANSION.match(line):
                raise InstrumentError(
                    f"Line {number} uses .{match[1]}, which hides the code. {_AS_COMPILED}"
                )

    def find(self, pattern: str, start: int = 0) -> int:
        """The index of the first line from `start` on whose code matches."""
        wanted = re.compile(pattern)
        for index in range(start, len(self.lines)):
            if wanted.fullmatch(code_of(self.lines[index])):
                return index
        shown = pattern.replace(r"\s+", " ").replace("\\", "")
        raise InstrumentError(f"The assembly has no line '{shown}'. {_AS_COMPILED}")


class Body:
    """The code of one kernel. The probe's entry code goes after the line `entry`.

    Firmware that preloads arguments starts a kernel 256 bytes in. What lies before that only loads
    them for older firmware, and is left out here.
    """

    def __init__(self, listing: Listing, kernel: str, *, preloads: bool) -> None:
        self.entry = listing.find(re.escape(kernel) + ":") + 1
        statements = list(_statements(listing.lines, self.entry))
        if preloads:
            self.entry = _second_entry(statements)
        self.labels: dict[int, str] = {}
        self.instructions: list[Instruction] = []
        for line, text in statements:
            if line <= self.entry:
                continue
            if label := _LABEL.fullmatch(text):
                self.labels[line] = label[1]
            elif _LABEL.match(text) or (text.startswith(".") and not _HARMLESS.match(text)):
                raise InstrumentError(f"Line {line} is no plain instruction. {_AS_COMPILED}")
            elif not text.startswith("."):
                self.instructions.append(Instruction.parse(line, text))
        self._check()

    def _check(self) -> None:
        if not self.instructions:
            raise InstrumentError(f"The kernel has no instructions. {_AS_COMPILED}")
        targets = set(self.labels.values())
        for each in self.instructions:
            where = f"Line {each.line} ({each.mnemonic})"
            if each.mnemonic in ("s_swappc_b64", "s_call_b64", "s_setpc_b64"):
                raise InstrumentError(
                    f"{where} calls a function or jumps to a computed address, which cannot be "
                    "followed. Inline the function, or keep the kernel under 128 KiB."
                )
            if each.is_branch and each.operands[-1] not in targets:
                raise InstrumentError(f"{where} jumps to no label of the kernel. {_AS_COMPILED}")
            if any(re.search(r"\b[sva]\[(?!\d+(:\d+)?\])", text) for text in each.operands):
                raise InstrumentError(f"{where} names a register by a formula. {_AS_COMPILED}")


def _statements(lines: list[str], after: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines[after:], after + 1):
        text = code_of(line)
        if re.match(r"\.(section|rodata|data|amdhsa_kernel)\b|\.Lfunc_end\d+:", text):
            return
        if text:
            yield number, text


def _second_entry(statements: list[tuple[int, str]]) -> int:
    """LLVM 19 fills the first 256 bytes. Later ones jump over them, to an aligned label."""
    target, is_aligned = None, False
    for line, text in statements:
        if re.match(r"\.fill\s+6[34],", text) or (is_aligned and text == f"{target}:"):
            return line
        is_aligned |= bool(re.fullmatch(r"\.p2align\s+8", text))
        if text.startswith("s_branch") and not target:
            target = text.split()[-1]
        elif not re.match(r"\.|s_(load_|waitcnt|trap|nop|endpgm)", text):
            break
    raise InstrumentError(f"It preloads arguments, but has no entry 256 bytes in. {_AS_COMPILED}")


def _choose_target(own: str | None, arch: str | None) -> str:
    target = own or arch
    if not target:
        raise InstrumentError("The assembly names no target. Pass arch='gfx942' or 'gfx90a'.")
    processor = str(target).partition(":")[0]
    if processor not in PROCESSORS or not re.fullmatch(_TARGET_ID, target):
        raise InstrumentError(
            f"Probes cannot be compiled for {target}. Build it for {' or '.join(PROCESSORS)}."
        )
    if arch not in (None, target, processor):
        raise InstrumentError(f"The assembly is for {target}, and not {arch}. Leave out arch.")
    return target
