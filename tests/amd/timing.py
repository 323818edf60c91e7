"""The waits that hardware leaves to the program. The interpreter fails where one is missing.

The wait states are those of LLVM's GCNHazardRecognizer, and the counters are as SIInsertWaitcnts
has them: vector memory and LDS each answer in order, and scalar and flat loads in any order.
"""

import re

from tests.amd.code_object import names


class Timing:
    def __init__(self, *, is_gfx942):
        self._is_gfx942, self._now = is_gfx942, 0
        #: For each counter, the kind and the destinations of each request in flight.
        self._flying = {"vmcnt": [], "lgkmcnt": []}
        self._written, self._stored, self._approximated = {}, {}, {}

    def step(self, line, reads, writes):
        name = line.mnemonic
        self._check_counters(line, reads, writes)
        self._check_wait_states(line, reads, writes)
        self._now += int(line.text, 0) + 1 if name == "s_nop" else 1
        if name.startswith("v_"):
            self._written.update(dict.fromkeys(writes, self._now))
        if re.match("v_(rcp|exp|log|sqrt|rsq)", name):
            self._approximated.update(dict.fromkeys(writes, self._now))
        if re.search("(global|flat)_store_dwordx[34]", name):
            self._stored.update(dict.fromkeys(names(line.operands[1]), self._now))

    def _check_counters(self, line, reads, writes):
        name = line.mnemonic
        for counter, count in re.findall(r"(vmcnt|lgkmcnt)\((\d+)\)", line.text):
            ordered = [each for each in self._flying[counter] if each[0] == "ordered"]
            others = [each for each in self._flying[counter] if each[0] != "ordered"]
            self._flying[counter] = others + ordered[-int(count) :] if int(count) else []
        is_vector = name.startswith(("global_", "buffer_", "scratch_", "flat_"))
        is_other = name.startswith(("ds_", "s_load", "s_mem", "flat_"))
        kind = "any" if name.startswith(("s_", "flat_")) else "ordered"
        for counter, is_own in (("vmcnt", is_vector), ("lgkmcnt", is_other)):
            for earlier, pending in self._flying[counter]:
                follows = is_own and kind == earlier == "ordered"
                early = pending & (reads if follows else reads | writes)
                assert not early, f"{line} uses {early} before {counter} says that it has arrived"
            if is_own:
                self._flying[counter].append((kind, frozenset(writes)))

    def _check_wait_states(self, line, reads, writes):
        name = line.mnemonic
        scalars = {each for each in reads if not re.fullmatch(r"[va]\d+", each)}
        named, vectors = {each for each in scalars if "exec" not in each}, reads - scalars
        rules = []
        if name.startswith(("global_", "buffer_", "flat_", "scratch_")):
            rules.append((self._written, named, 5))
        if name.startswith(("v_readlane", "v_writelane")):
            rules.append((self._written, line.operands[2:], 4))
        if name.startswith("v_div_fmas"):
            rules.append((self._written, ["vcc_lo"], 4))
        if name.endswith("_dpp"):
            rules += [(self._written, vectors, 2), (self._written, ["exec_lo"], 5)]
        if name.startswith("v_"):
            rules.append((self._stored, writes, 1 + self._is_gfx942))
        if name.startswith("v_") and self._is_gfx942:
            rules.append((self._written, named, 2))
            if not re.match("v_(rcp|exp|log|sqrt|rsq)", name):
                rules.append((self._approximated, vectors, 1))
            if re.match("v_read(first)?lane", name):
                rules += [(self._written, vectors, 1), (self._written, ["exec_lo"], 4)]
        for times, registers, states in rules:
            for register in registers:
                passed = self._now - times.get(register, -states)
                assert passed >= states, f"{line} needs {states} wait states for {register}"
