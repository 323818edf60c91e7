"""A kernel's descriptor and metadata: what a wave starts with, and how many registers it gets."""

import re
from collections.abc import Iterator

import yaml

from neutrino_lab.engine.amd.listing import Body, Listing, code_of, register_counts
from neutrino_lab.errors import InstrumentError

WAVE_SIZE = 64
MOST_SCALARS, MOST_VECTORS = 102, 256
#: A SIMD's vector and accumulation registers, for each lane. Waves take them in eights.
_FILE_SIZE, _SIMDS = 512, 4

KERNARG = "user_sgpr_kernarg_segment_ptr"
BLOCK_IDS = tuple(f"system_sgpr_workgroup_id_{axis}" for axis in "xyz")
THREAD_AXES = "system_vgpr_workitem_id"
#: v0 holds a thread's x, y and z in this many bits each.
THREAD_AXIS_BITS = 10
_PRELOADED = "user_sgpr_kernarg_preload_length"
# What is enabled fills the scalar registers from s0 on, in this order.
_USER = {
    "user_sgpr_private_segment_buffer": 4,
    "user_sgpr_dispatch_ptr": 2,
    "user_sgpr_queue_ptr": 2,
    KERNARG: 2,
    "user_sgpr_dispatch_id": 2,
    "user_sgpr_flat_scratch_init": 2,
    "user_sgpr_private_segment_size": 1,
    _PRELOADED: 1,
}
_SYSTEM = (
    *BLOCK_IDS,
    "system_sgpr_workgroup_info",
    "system_sgpr_private_segment_wavefront_offset",
)
_DEFAULTS = {BLOCK_IDS[0]: 1, "reserve_flat_scratch": 1}


class Descriptor:
    """`changes` are the directives that differ in the probed kernel, without `.amdhsa_`.

    A probe needs the argument pointer and all of a thread's and a block's indices.
    """

    def __init__(self, listing: Listing, kernel: str) -> None:
        self._listing, self._kernel = listing, kernel
        self._first = listing.find(rf"\.amdhsa_kernel\s+{re.escape(kernel)}") + 1
        self._end = listing.find(r"\.end_amdhsa_kernel", self._first)
        self._texts = {
            match[1]: match[2]
            for line in listing.lines[self._first : self._end]
            if (match := re.fullmatch(r"\.amdhsa_(\w+)\s+(.+)", code_of(line)))
        }
        self._metadata = _Metadata(listing, kernel)
        self.preloads = self[_PRELOADED] > 0
        self.changes = {KERNARG: 1, **dict.fromkeys(BLOCK_IDS, 1), THREAD_AXES: 2}
        self.changes["user_sgpr_count"] = len(self._user_registers(self.changes))
        size = max(self["kernarg_size"], self._metadata.number(".kernarg_segment_size"))
        #: Hidden arguments follow the kernel's own at offsets in its code, so the probe's is last.
        self.argument_offset = round_up(size, 8)

    def __getitem__(self, name: str) -> int:
        """The original's value."""
        try:
            return int(self._texts.get(name, str(_DEFAULTS.get(name, 0))), 0)
        except ValueError:
            raise InstrumentError(
                f"Its .amdhsa_{name} is a formula, as it is in a kernel that calls a function. "
                "Inline the function."
            ) from None

    def used_registers(self, body: Body) -> dict[str, int]:
        """The original's count in each file. It can ask for more, to limit its occupancy."""
        counts = register_counts(" ".join(each.operands) for each in body.instructions)
        least = {"s": 0, "v": 1, "a": self._metadata.number(".agpr_count")}
        if any(re.search("gpr_idx|movrel", each.mnemonic) for each in body.instructions):
            # An index reaches registers that no instruction names.
            least["s"] = self["next_free_sgpr"]
            least["v"] = min(self["next_free_vgpr"], self["accum_offset"])
        return {file: max(count, least[file]) for file, count in counts.items()}

    def first_registers(self, *, probed: bool) -> list[tuple[str, int]]:
        """What each scalar register holds at the entry: a directive's value, and which word."""
        changes = self.changes if probed else {}
        system = [(name, 0) for name in _SYSTEM if changes.get(name, self[name])]
        return self._user_registers(changes) + system

    def restoring_code(self) -> list[str]:
        """Make the probed kernel's first registers what the original expects."""
        probed = self.first_registers(probed=True)
        code = [
            f"s_mov_b32 s{number}, s{probed.index(content)}"
            for number, content in enumerate(self.first_registers(probed=False))
            if probed.index(content) != number
        ]
        mask = (1 << THREAD_AXIS_BITS * (self[THREAD_AXES] + 1)) - 1
        # The pause is for a first instruction that reads v0 across lanes.
        return code + [f"v_and_b32_e32 v0, {mask:#x}, v0", "s_nop 1"] * (self[THREAD_AXES] < 2)

    def grow(self, counts: dict[str, int], argument_bytes: int) -> int:
        """Make room for these registers and the argument. Returns the count of vector ones."""
        vectors, threads = total_vectors(counts), self._metadata.number(".max_flat_workgroup_size")
        waves = -(-max(threads, 1) // (WAVE_SIZE * _SIMDS))
        for count, most, cause in (
            (counts["v"], MOST_VECTORS, "an instruction can name"),
            (vectors, _FILE_SIZE // waves // 8 * 8, f"a block of {threads} threads has"),
        ):
            if count > most:
                raise InstrumentError(
                    f"With the probe it needs {count} vector registers, and {cause} {most}. "
                    "Use a lighter probe, or build the kernel with fewer registers or threads."
                )
        size = self.argument_offset + argument_bytes
        self.changes |= {
            "next_free_vgpr": max(vectors, self["next_free_vgpr"]),
            "next_free_sgpr": max(counts["s"], self["next_free_sgpr"]),
            "accum_offset": round_up(counts["v"], 4),
            "reserve_vcc": 1,
            "kernarg_size": size,
        }
        self._metadata.add_argument(self.argument_offset, argument_bytes)
        self._metadata.update(
            vgpr_count=vectors,
            agpr_count=counts["a"],
            sgpr_count=counts["s"] + self._special_scalars(),
            kernarg_segment_size=size,
            kernarg_segment_align=max(8, self._metadata.number(".kernarg_segment_align")),
        )
        return vectors

    def replacements(self) -> dict[range, list[str]]:
        """The new text for ranges of the listing's lines."""
        values = self._texts | self.changes
        directives = [f"\t\t.amdhsa_{name} {value}" for name, value in values.items()]
        return {
            range(self._first, self._end): directives,
            self._metadata.span: self._metadata.lines(),
            **{span: [] for span in self._summary()},
        }

    def _summary(self) -> Iterator[range]:
        """The comments in which LLVM repeats the original's counts."""
        lines = self._listing.lines
        for first in range(self._end, len(lines)):
            if lines[first] == "; Kernel info:":
                rest = (at for at in range(first, len(lines)) if not lines[at].startswith(";"))
                yield range(first, next(rest, len(lines)))
            if lines[first] == "; Kernel info:" or ".amdhsa_kernel" in lines[first]:
                return

    def _special_scalars(self) -> int:
        """VCC, the XNACK mask and the scratch address lie in that order from the file's end."""
        if self._listing.processor == "gfx942" or self["reserve_flat_scratch"]:
            return 6
        return 2 if "xnack-" in self._listing.target else 4

    def _user_registers(self, changes: dict[str, int]) -> list[tuple[str, int]]:
        held = [
            (name, word)
            for name, words in _USER.items()
            for word in range(words * changes.get(name, self[name]))
        ]
        # A kernel may declare more than it fills, and those hold nothing.
        return held + [("", word) for word in range(self["user_sgpr_count"] - len(held))]


class _Metadata:
    """Edits YAML's nodes, since LLVM and PyYAML would give some plain words different types."""

    def __init__(self, listing: Listing, kernel: str) -> None:
        first = listing.find(r"\.amdgpu_metadata") + 1
        self.span = range(first, listing.find(r"\.end_amdgpu_metadata", first))
        try:
            text = "\n".join(listing.lines[first : self.span.stop])
            self._root = yaml.compose(text.rstrip()) or _node({})
            kernels = _fields(self._root)["amdhsa.kernels"].value
            (self._entry,) = (k for k in kernels if _fields(k)[".symbol"].value == f"{kernel}.kd")
        except (yaml.YAMLError, LookupError, ValueError, AttributeError):
            raise InstrumentError(
                f"The metadata does not describe {kernel}. Pass the whole of the compiler's output."
            ) from None

    def number(self, key: str) -> int:
        node = _fields(self._entry).get(key)
        return int(node.value, 0) if node else 0

    def update(self, **values: int) -> None:
        self._set({f".{key}": _node(value) for key, value in values.items()})

    def add_argument(self, offset: int, nbytes: int) -> None:
        argument = {".name": "__neutrino_argument", ".offset": offset, ".size": nbytes}
        arguments = _fields(self._entry).get(".args") or _node([])
        arguments.value.append(_node(argument | {".value_kind": "by_value"}))
        self._set({".args": arguments})

    def lines(self) -> list[str]:
        text: str = yaml.serialize(self._root, explicit_start=True, explicit_end=True, width=9999)
        return text.splitlines()

    def _set(self, nodes: dict[str, yaml.Node]) -> None:
        fields = _fields(self._entry) | nodes
        self._entry.value = [(_node(key), node) for key, node in fields.items()]


def total_vectors(counts: dict[str, int]) -> int:
    """Accumulation registers share the file, from a multiple of 4 after the others."""
    return round_up(counts["v"], 4) + counts["a"] if counts["a"] else counts["v"]


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _fields(node: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in node.value}


def _node(value: object) -> yaml.Node:
    return yaml.representer.SafeRepresenter().represent_data(value)
