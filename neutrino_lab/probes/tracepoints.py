"""The positions that a probe can attach to."""

KERNEL = "kernel"
GLOBAL = "global"

#: Positions whose sites have an address, so that `nl.addr`, `nl.bytes` and `nl.kind` exist.
ACCESS_POSITIONS = (
    GLOBAL,
    "ld.global",
    "st.global",
    "atom.global",
    "red.global",
    "cp.async",
)
POSITIONS = (KERNEL, *ACCESS_POSITIONS)
