"""The positions that a probe can attach to, and the inputs that each offers.

A position is one of `CLASSES`, or a PTX opcode with any of its modifiers, such as `ld.global`.
"""

from neutrino_lab.probes import ir
from neutrino_lab.probes.ir import Reg

KERNEL, FUNCTION, BASIC_BLOCK, REGION = "kernel", "function", "basic_block", "region"
GLOBAL, SHARED, ATOMIC, ASYNC_COPY, TMA = "global", "shared", "atomic", "async_copy", "tma"
TENSOR_CORE, BARRIER, BRANCH = "tensor_core", "barrier", "branch"

ACCESS_INPUTS = frozenset({ir.ADDRESS, ir.BYTES, ir.KIND, ir.ROWS, ir.PITCH})
_INSTRUCTION = frozenset({ir.SITE, ir.PREDICATE, ir.OUT, *ir.OPERANDS})
_ACCESS = _INSTRUCTION | ACCESS_INPUTS

#: What each class stands for, and its inputs.
CLASSES: dict[str, tuple[str, frozenset[Reg]]] = {
    KERNEL: ("The kernel's entry (before) or exit (after)", frozenset()),
    FUNCTION: ("A device function's entry (before) or return (after)", frozenset({ir.SITE})),
    BASIC_BLOCK: ("Instructions with no branch between", frozenset({ir.SITE, ir.INSTRUCTIONS})),
    REGION: (
        "Instructions of one marked region with no branch or call between",
        frozenset({ir.SITE, ir.INSTRUCTIONS, ir.REGION}),
    ),
    GLOBAL: ("Loads, stores, atomics and copies of global memory", _ACCESS),
    SHARED: ("Loads, stores, atomics, ldmatrix, stmatrix and cp.async of shared memory", _ACCESS),
    ATOMIC: ("atom and red, in any state space", _ACCESS),
    ASYNC_COPY: ("cp.async and TMA copies", _ACCESS),
    TMA: ("Bulk and tensor copies of global memory", _ACCESS),
    TENSOR_CORE: ("mma, wmma.mma and wgmma.mma_async", _INSTRUCTION | {ir.FLOPS}),
    BARRIER: ("Waits at a block's or a cluster's barrier, or at an mbarrier", _INSTRUCTION),
    BRANCH: ("bra and brx", _INSTRUCTION),
}

_ACCESS_OPCODES = {"ld", "ldu", "st", "atom", "red", "cp", "ldmatrix", "stmatrix"}
_TENSOR_OPCODES = {"mma", "wmma", "wgmma"}
OPCODES = frozenset(
    {*_ACCESS_OPCODES, *_TENSOR_OPCODES}.union(
        """
        abs activemask add addc alloca and applypriority bar barrier bfe bfi bfind bmsk bra brev
        brkpt brx call clusterlaunchcontrol clz cnot copysign cos createpolicy cvt cvta discard div
        dp2a dp4a elect ex2 exit fence fma fns getctarank griddepcontrol isspacep istypep lg2 lop3
        mad mad24 madc mapa match max mbarrier membar min mov movmatrix mul mul24 multimem nanosleep
        neg not or pmevent popc prefetch prefetchu prmt rcp redux rem ret rsqrt sad selp set
        setmaxnreg setp shf shfl shl shr sin slct sqrt stackrestore stacksave sub subc suld suq
        sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vote xor
        """.split()  # noqa: SIM905
    )
)


def inputs_at(position: str) -> frozenset[Reg]:
    """The most that its sites offer. A hook attaches only to the sites that have all it reads."""
    if position in CLASSES:
        return CLASSES[position][1]
    opcode = position.partition(".")[0]
    if opcode in _ACCESS_OPCODES:
        return _ACCESS
    return _INSTRUCTION | {ir.FLOPS} if opcode in _TENSOR_OPCODES else _INSTRUCTION
