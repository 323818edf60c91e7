"""Run disassembled gfx90a and gfx942 code on 64 lanes. This is a model, and no GPU.

It knows what LLVM makes of probes and of the tests' kernels. Other vector arithmetic, such as a
matrix product, is allowed only in a kernel's own code, and gives a hash of its sources.
"""

import re
import zlib
from functools import cache

from tests.amd.arithmetic import WORD, decode, encode, operation
from tests.amd.code_object import names
from tests.amd.memory import APERTURES, access
from tests.amd.timing import Timing

LANES = range(64)
_SETS_FLAG = re.compile(r"s_(and|or|xor|not|n|xn|lsh[lr]_|ashr|bfe|bcnt|abs)")
_CARRIES = re.compile(r"[sv]_(add|sub|subrev|addc|subb|subbrev)_(co_)?([ui])32")
_SELECTS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)}
_SELECTS |= {f"BYTE_{number}": (8 * number, 8) for number in range(4)}
operation = cache(operation)


class Wave:
    """`history` has what each of the kernel's `own` instructions read, and `accesses` where."""

    def __init__(self, code, own, memory, lds, registers, hardware):
        self.code, self.own, self.memory, self.lds = code, own, memory, lds
        self.registers, self.hardware, self.scratch = registers, hardware, {}
        self.timing = Timing(is_gfx942="gfx942" in code.target)
        self.history, self.accesses, self.steps = [], [], 0

    def run(self, pc):
        """Yields at each barrier."""
        while (line := self.code.at[pc]).mnemonic != "s_endpgm":
            self.line, self.pc, self.reads, self.writes = line, line.next, {}, set()
            self.steps += 1
            assert self.steps < 1_000_000
            mask = self.registers["exec_lo"] | self.registers["exec_hi"] << 32
            self.active = [lane for lane in LANES if mask >> lane & 1]
            if line.mnemonic == "s_barrier":
                yield
            elif re.match("global|flat|buffer|scratch|ds_|s_load", line.mnemonic):
                access(self, line)
            else:
                (self._scalar if line.mnemonic[0] == "s" else self._vector)(line)
            self.timing.step(line, set(self.reads), self.writes)
            if pc in self.own:
                seen = [
                    value if isinstance(value, int) else [value[lane] for lane in self.active]
                    for value in self.reads.values()
                ]
                self.history.append((line.mnemonic, mask, zlib.crc32(repr(seen).encode())))
            pc = self.pc

    def word(self, name):
        if name not in self.registers:
            # What nothing has written is arbitrary, but the same in every run.
            junk = zlib.crc32(name.encode())
            self.registers[name] = [junk ^ lane for lane in LANES] if _is_vector(name) else junk
        self.reads[name] = self.registers[name]
        return self.registers[name]

    def bits(self, operand, kind="b32"):
        """An operand in each lane."""
        words = [self.word(name) for name in names(operand)]
        if not words:
            return [_constant(operand, kind)] * 64
        if isinstance(words[0], int):
            return [sum(word << 32 * index for index, word in enumerate(words))] * 64
        total = words[0]
        for index, word in enumerate(words[1:], 1):
            total = [low | high << 32 * index for low, high in zip(total, word, strict=True)]
        return total

    def write(self, operand, value):
        """A vector register takes a dict by lane."""
        for index, name in enumerate(names(operand)):
            self.writes.add(name)
            if _is_vector(name):
                old = self.registers.get(name) or [zlib.crc32(name.encode()) ^ n for n in LANES]
                new = self.registers[name] = list(old)
                for lane, bits in value.items():
                    new[lane] = bits >> 32 * index & WORD
            else:
                self.registers[name] = value >> 32 * index & WORD

    def _flag(self, value):
        self.registers["scc"] = int(bool(value))

    def _scalar(self, line):
        name, operands = line.mnemonic[2:], line.operands
        stem, _, kind = name.rpartition("_")

        def read(index, kind=kind):
            bits = self.bits(operands[index], kind)[0]
            is_short = index and re.match("movk|addk|mulk|cmpk", name)
            return decode(bits, kind[0] + "16" if is_short else kind)

        if line.target:
            test = re.fullmatch(r"(scc|vcc|exec)(\w+)", kind)
            value = test and (self.word("scc") if test[1] == "scc" else self.bits(test[1])[0])
            if not test or bool(value) == (test[2] in ("1", "nz")):
                self.pc = line.target
        elif name in ("nop", "waitcnt", "setprio"):
            pass
        elif name in ("getpc_b64", "swappc_b64", "setpc_b64"):
            self.pc = line.next if stem == "getpc" else read(-1)
            if stem != "setpc":
                self.write(operands[0], line.next)
        elif name in ("memtime", "memrealtime"):
            self.write(operands[0], self.hardware[name] + self.steps)
        elif stem == "getreg":
            register, first, width = re.search(r"\((\w+), (\d+), (\d+)", line.text).groups()
            self.write(operands[0], self.hardware[register] >> int(first) & (1 << int(width)) - 1)
        elif stem == "cselect":
            choices = read(2), read(1)
            self.write(operands[0], choices[self.word("scc")])
        elif stem.endswith("_saveexec"):
            old = self.bits("exec")[0]
            new = encode(operation(name.replace("_saveexec", ""))[0](read(1), old), kind)
            self.write(operands[0], old)
            self.write("exec", new)
            self._flag(new)
        elif stem in ("bitcmp0", "bitcmp1"):
            self._flag(read(0) >> read(1) % int(kind[1:]) & 1 == int(stem[-1]))
        elif stem in ("bitset0", "bitset1"):
            self.write(operands[0], read(0) & ~(1 << read(1)) | int(stem[-1]) << read(1))
        elif _CARRIES.fullmatch(line.mnemonic) or stem == "addk":
            carry = self.word("scc") if stem in ("addc", "subb") else 0
            left, right = read(len(operands) - 2), read(len(operands) - 1) + carry
            total = left + right if stem.startswith("add") else left - right
            self.write(operands[0], total)
            self._flag(decode(total, kind) != total)
        elif stem == "mulk":
            self.write(operands[0], read(0) * read(1))
        else:
            assert operation(name), f"{line} is unknown"
            function, result, *kinds = operation(name)
            first = 0 if stem.startswith("cmp") else 1
            values = [read(*each) for each in zip(range(first, len(operands)), kinds, strict=False)]
            value = encode(function(*values), result)
            if first:
                self.write(operands[0], value)
            if not first or _SETS_FLAG.match(line.mnemonic):
                self._flag(value)
            elif stem in ("min", "max"):
                self._flag(function(*values) != values[1])

    def _source(self, operand, kind, select="DWORD"):
        values, (first, width) = self.bits(operand, kind), _SELECTS[select]
        if width < 32:
            part = f"{'i' if 'sext' in operand else 'u'}{width}"
            values = [decode(each >> first, part) for each in values]
        values = [decode(each, kind) for each in values]
        if kind[0] == "f" and names(operand):
            values = list(map(abs, values)) if "|" in operand else values
            values = [-each for each in values] if operand[0] == "-" else values
        return values

    def _vector(self, line):
        name = re.sub("^v_|_(e32|e64|sdwa)$", "", line.mnemonic)
        target, *sources = line.operands
        is_plain = {"clamp", "mul", "div", "op_sel", "op_sel_hi"}.isdisjoint(line.modifiers)
        selects = [line.modifiers.get(f"src{n}_sel", "DWORD") for n in range(4)]

        def lanes(function, *kinds):
            columns = list(map(self._source, sources, kinds, selects))
            return {lane: function(*(each[lane] for each in columns)) for lane in self.active}

        def mask(truths):
            return sum(bool(truth) << lane for lane, truth in truths.items())

        if name in ("readlane_b32", "readfirstlane_b32"):
            lane = self.bits(sources[1])[0] % 64 if sources[1:] else min(self.active, default=0)
            self.write(target, self.bits(sources[0])[lane])
        elif name == "writelane_b32":
            self.write(target, {self.bits(sources[1])[0] % 64: self.bits(sources[0])[0]})
        elif name.startswith("mbcnt"):
            below, start = (self._source(each, "u32") for each in sources)
            shift = 32 * ("_hi" in name)
            counts = {n: (below[n] << shift & (1 << n) - 1).bit_count() for n in self.active}
            self.write(target, {lane: count + start[lane] for lane, count in counts.items()})
        elif name == "cndmask_b32":
            condition = self.bits(sources.pop(), "b64")[0]
            kinds = ["f32" if re.match(r"-?\||-[sv]", each) else "b32" for each in sources]
            pairs = lanes(lambda *pair: list(map(encode, pair, kinds)), *kinds)
            self._result(line, {lane: pair[condition >> lane & 1] for lane, pair in pairs.items()})
        elif (match := _CARRIES.fullmatch(f"v_{name}")) and match[2]:
            carries = sources.pop(0)
            carry = self.bits(sources.pop(), "b64")[0] if len(sources) > 2 else 0
            pairs = lanes(lambda a, b: (b, a) if "rev" in name else (a, b), "u32", "u32")
            sign = 1 if name.startswith("add") else -1
            totals = {n: a + sign * (b + (carry >> n & 1)) for n, (a, b) in pairs.items()}
            self._result(line, totals)
            self.write(carries, mask({lane: total >> 32 for lane, total in totals.items()}))
        elif name in ("mad_u64_u32", "mad_i64_i32"):
            carries, kind = sources.pop(0), name[-3:]
            totals = lanes(lambda a, b, c: a * b + c, kind, kind, "u64")
            self.write(target, totals)
            self.write(carries, mask({lane: total >> 64 for lane, total in totals.items()}))
        elif name in ("pk_mov_b32", "pk_add_f32", "pk_mul_f32"):
            self._packed(line, name)
        elif name in ("add_u32", "sub_u32") and "clamp" in line.modifiers:
            totals = lanes(operation(name)[0], "u32", "u32")
            self._result(line, {lane: min(max(total, 0), WORD) for lane, total in totals.items()})
        elif operation(name) and is_plain:
            function, result, *kinds = operation(name)
            sources += [target] * name.startswith(("fmac", "mac"))
            values = lanes(lambda *values: encode(function(*values), result), *kinds)
            if name.startswith("cmp"):
                self.write(target, mask(values))
            else:
                self._result(line, values)
        else:
            is_division = name.startswith(("div_scale", "div_fmas"))
            assert line.address in self.own or is_division, f"{line} is unknown"
            if name.startswith("div_scale"):
                self.write(sources.pop(0), 0)
            words = [self.word(each) for each in names(" ".join(sources))]
            columns = [[each] * 64 if isinstance(each, int) else each for each in words]
            hashes = {n: hash(tuple(each[n] for each in columns)) for n in self.active}
            self.write(target, mask(hashes) if name.startswith("cmp") else hashes)

    def _packed(self, line, name):
        """Two 32-bit operations, whose modifiers pick and negate the halves of each source."""
        target, *sources = line.operands

        def flags(modifier, default):
            return [int(each) for each in line.modifiers.get(modifier, default)[1::2]]

        def half(source, select, negate=0):
            return [x >> 32 * select & WORD ^ negate << 31 for x in self.bits(source, "f32")]

        if name == "pk_mov_b32":
            low, high = map(half, sources, flags("op_sel", "[0,0]"))
        else:
            function = operation(name[3:])[0]
            low, high = (
                [
                    encode(function(*(decode(each, "f32") for each in pair)), "f32")
                    for pair in zip(*map(half, sources, selects, flags(neg, "[0,0]")), strict=True)
                ]
                for selects, neg in (
                    (flags("op_sel", "[0,0]"), "neg_lo"),
                    (flags("op_sel_hi", "[1,1]"), "neg_hi"),
                )
            )
        self.write(target, {lane: low[lane] & WORD | high[lane] << 32 for lane in self.active})

    def _result(self, line, values):
        first, width = _SELECTS[line.modifiers.get("dst_sel", "DWORD")]
        if width < 32:
            assert line.modifiers["dst_unused"] == "UNUSED_PAD"
            values = {lane: decode(value, f"u{width}") << first for lane, value in values.items()}
        self.write(line.operands[0], values)


def _is_vector(name):
    return name[0] in "va" and name[1].isdigit()


def _constant(text, kind):
    """A 32-bit literal is the high word of a double, and extends as an integer's type says."""
    if text in APERTURES:
        return APERTURES[text]
    if "." in text:
        return encode(float(text), "f64" if kind[1:] == "64" else "f32")
    value = int(text, 0)
    if text.startswith("0x") and value <= WORD:
        return value << 32 if kind == "f64" else decode(value, "i32") if kind == "i64" else value
    return value % (1 << 64 if kind[1:] == "64" else 1 << 32)
