"""The arithmetic of a tensor-core instruction, in PTX or SASS."""


def warp_flops(name: str, shape: tuple[int, ...], *, of_halves: bool) -> int:
    """One warp's share, with a multiply-add as two. `name` is the opcode, `shape` M, N, K."""
    m, n, k = shape
    flops = 2 * m * n * k
    # Four warps share a wgmma, and each quarter of a warp does an m8n8k4 of halves by itself.
    if "gmma" in name.lower():
        return flops // 4
    return flops * 4 if (name, shape, of_halves) == ("mma", (8, 8, 4), True) else flops
