"""Check a probed kernel against its original, from the disassembly of the two alone.

It knows a few moves, and has no table of what other instructions write. It takes each of those to
destroy every register that it names, SCC if it is scalar, and EXEC if its name hints at that.
"""

import re

from tests.amd.code_object import names

_MOVES = ("s_mov_b32", "s_mov_b64", "v_mov_b32_e32", "v_accvgpr_read_b32")
_PAUSES = ("s_nop", "s_waitcnt")
_CALL = ["s_getpc_b64", "s_add_u32", "s_addc_u32", "s_swappc_b64"]
#: What could reach a register that it does not name, or the kernel's LDS, scratch or barriers.
_FORBIDDEN = re.compile(
    r"movrel|gpr_idx|s_set|s_endpgm|s_barrier|s_sendmsg|s_trap|s_call|pc_b64|fork|join|lds"
    r"|^(buffer|flat|scratch)_|^ds_(?!bpermute|swizzle)"
)


def audit(original, probed):
    """Returns the probed kernel's address for each of the original's instructions."""
    check_metadata(original, probed)
    walk = _Walk(original, probed)
    walk.run()
    return walk.moved


def check_metadata(original, probed):
    said = {key: int(value) for key, value in probed.metadata.items() if str(value).isdigit()}
    vectors, accumulators = probed.count("v"), probed.count("a")
    assert probed.accum_offset == -(-vectors // 4) * 4
    assert said[".agpr_count"] == accumulators == original.count("a")
    assert said[".vgpr_count"] == (probed.accum_offset + accumulators if accumulators else vectors)
    assert said[".vgpr_count"] <= probed.vectors
    assert probed.vectors == max(original.vectors, -(-said[".vgpr_count"] // 8) * 8)
    assert probed.vectors * -(-said[".max_flat_workgroup_size"] // 256) <= 512
    assert said[".sgpr_count"] - probed.count("s") in (2, 4, 6)
    assert said[".sgpr_count"] <= probed.scalars

    *own, added = probed.metadata[".args"]
    assert own == original.metadata.get(".args", [])
    offset, size = int(added[".offset"]), int(added[".size"])
    assert offset >= original.argument_bytes
    assert offset % 8 == 0
    assert offset + size == said[".kernarg_segment_size"] == probed.argument_bytes
    for name in ("lds_bytes", "scratch_bytes", "modes", "target"):
        assert getattr(probed, name) == getattr(original, name)
    changed = {key for key, value in original.metadata.items() if probed.metadata[key] != value}
    assert changed <= {".args", ".agpr_count", ".sgpr_count", ".vgpr_count"} | {
        f".kernarg_segment_{each}" for each in ("size", "align")
    }


class _Walk:
    """`values` has a symbol for each register that no longer holds what it did, or None."""

    def __init__(self, original, probed):
        self.original, self.probed = original, probed
        self.kernels = original.named | {"scc", "v0", *names("vcc exec m0 flat_scratch xnack_mask")}
        self.kernels |= set(original.first_registers)
        self.moved, self.routines, self.values = {}, {}, {}
        #: The places where the kernel's registers are all intact, before each of its instructions.
        self.intact = {}

    def run(self):
        at = self.probed.start
        for line in self.original.lines:
            self.values, wanted = {}, {}
            if line.address == self.original.entry:
                assert at == self.probed.entry
                self.values = {**self.probed.first_registers, "v0": self.probed.thread_axes}
                wanted = {**self.original.first_registers, "v0": self.original.thread_axes}
            self.intact[line.address] = {at} if wanted else set()
            while True:
                is_intact = all(self.value(r) == wanted.get(r, r) for r in self.checked(wanted))
                if is_intact and not wanted:
                    self.intact[line.address].add(at)
                assert at in self.probed.at, f"{line} is missing, or a register was changed"
                if is_intact and self.is_same(line, self.probed.at[at]):
                    break
                assert line.address >= self.original.entry, "the first 256 bytes were changed"
                at = self.inserted(self.probed.at[at])
            self.moved[line.address], at = at, self.probed.at[at].next

        for line in self.original.lines:
            if line.target:
                assert self.probed.at[self.moved[line.address]].target in self.intact[line.target]
        # Nothing falls into the routines, and nothing else follows the kernel.
        assert self.original.lines[-1].mnemonic in ("s_endpgm", "s_branch", "s_trap")
        rest = {line for line in self.probed.lines if line.address >= at}
        assert rest == {line for body in self.routines.values() for line in body}

    def is_same(self, line, other):
        if line.target:
            return line.mnemonic == other.mnemonic
        if place := self.original.variables.get(line.address):
            return (line.words[0], place) == (
                other.words[0],
                self.probed.variables.get(other.address),
            )
        return line.words == other.words

    def value(self, name):
        return self.values.get(name, name)

    def checked(self, wanted):
        """At the entry, the kernel's other numbered registers hold nothing yet."""
        if wanted:
            return [*wanted, "exec_lo", "exec_hi"]
        return self.kernels.intersection(self.values)

    def inserted(self, line):
        """Apply an instruction of the probe's, and return the address of the next."""
        operands = line.operands
        if line.mnemonic == _CALL[0]:
            return self.call(line)
        assert line.target is None, f"{line} branches among the kernel's code"
        if line.mnemonic in _MOVES:
            targets, sources = names(operands[0]), [self.value(r) for r in names(operands[1])]
            # A vector move leaves lanes out, so it cannot put a register back.
            is_copy = line.mnemonic[0] == "s" and sources
            self.values.update(zip(targets, sources if is_copy else [None] * 2, strict=False))
        elif line.mnemonic == "v_writelane_b32":
            lanes = self.values.get(operands[0]) or {}
            self.values[operands[0]] = {**lanes, operands[2]: self.value(operands[1])}
        elif line.mnemonic == "v_readlane_b32":
            self.values[operands[0]] = (self.values.get(operands[1]) or {}).get(operands[2])
        elif line.mnemonic == "s_cselect_b32" and operands[1:] == ["1", "0"]:
            self.values[operands[0]] = ("flag", self.value("scc"))
        elif line.mnemonic == "s_cmp_lg_u32" and operands[1] == "0":
            saved = self.value(operands[0])
            self.values["scc"] = saved[1] if saved and saved[0] == "flag" else None
        elif line.mnemonic == "v_and_b32_e32" and operands[::2] == ["v0", "v0"]:
            is_whole = [self.value(name) for name in names("exec")] == names("exec")
            axes = {"0x3ff": 1, "0xfffff": 2}.get(operands[1])
            self.values["v0"] = axes if is_whole and self.value("v0") == 3 else None
        else:
            self.destroy(line)
        return line.next

    def destroy(self, line):
        assert not _FORBIDDEN.search(line.mnemonic), f"{line} has no place in a probe"
        lost = list(names(line.text))
        lost += ["scc"] * (line.mnemonic[0] == "s" and line.mnemonic not in _PAUSES)
        lost += names("exec") * bool(re.search("exec_b64|cmpx", line.mnemonic))
        self.values.update(dict.fromkeys(lost))

    def call(self, first):
        lines = [first]
        while len(lines) < len(_CALL):
            lines.append(self.probed.at[lines[-1].next])
        link, (low, high) = first.text, names(first.text)
        distance = lines[1].operands[-1]
        assert [line.mnemonic for line in lines] == _CALL
        texts = [link, f"{low}, {low}, {distance}", f"{high}, {high}, 0", f"{link}, {link}"]
        assert [line.text for line in lines] == texts

        entry = first.next + int(distance, 0)
        if entry not in self.routines:
            body = self.routines[entry] = [self.probed.at[entry]]
            while body[-1].mnemonic != "s_setpc_b64":
                body.append(self.probed.at[body[-1].next])
            assert body[-1].text == link
            assert not {low, high} & {name for line in body[:-1] for name in names(line.text)}
            assert all(entry <= (line.target or entry) <= body[-1].address for line in body)
        for line in (*lines[1:3], *self.routines[entry][:-1]):
            self.destroy(line)
        return lines[-1].next
