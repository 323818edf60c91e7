"""What each notebook's prose says, as a last cell that checks it. `_` is the notebook's result."""

CLAIMS = {
    "1-first-probe": """
assert chunks[0].origin.file == "In[3]"
assert costs.sectors.tolist() == [2 << 20, 2 << 17]
assert [len(lab.analysis.findings(each[0])) for each in (chunks, interleaved)] == [2, 0]
assert _.speedup["interleaved"] > 3
""",
    "2-why-zeros-is-slow": """
assert (stock[0].route, stock[0].block_count) == ("sass", 16384)
shares = [lab.analysis.scheduling(each[0]).scheduling_share for each in (stock, looping)]
assert shares[0] > 0.4 and shares[1] == 0
assert all(1 < _.speedup[way] < 1 / 0.72 for way in ("persistent", "memset"))
assert 0.4 < _.speedup["32,768 blocks"] < 0.6
import numpy as np
clear[3, 64](memory := np.ones(4096, np.uint8), 4000)
assert memory.tolist() == [0] * 4000 + [1] * 96
""",
    "3-attention": """
passes = moved[["q", "k", "v", "out"]] * 8
assert passes.loc[["flash_1", "flash_2"]].values.tolist() == [[8, 1, 1, 15], [1, 8, 8, 1]]
assert (moved.scores["naive"], moved.partials["memory_efficient"]) == (8, 4)
assert moved.sum(axis=1).is_monotonic_decreasing and _.speedup.is_monotonic_increasing
assert max(trace, key=lambda launch: launch.duration_us).kernel == "flash_1"
""",
    "4-tail-effect": """
assert tails["blocks per SM"].tolist() == [1, 2, 2, 2]
*whole_waves, extra_head = tails["tail effect, %"]
assert max(whole_waves) < 10 and extra_head > 15
wgmma, mma = shared
assert abs(leads.sass).max() < 12, leads
# An SM's blocks keep step or part by a tenth. How many part varies, so SASS is the control.
assert abs(leads.ptx[wgmma] - leads.sass[wgmma]) < 4, leads
assert 22 < leads.ptx[mma] < 40, leads
assert paces.alone[mma] > paces.younger[mma] and paces.speedup[wgmma] > 1.1
assert {each.route for each in scheduled.values()} == {"sass"} and by_ptx[mma].route == "ptx"
assert abs(by_ptx[mma].duration_us / paces["µs"][mma] - 1) < 0.1
assert abs(_.younger / _.older - 1).max() < 0.02
""",
    "5-your-own-probe": """
assert (products.values.ravel() == lengths).all()
warps = [each.reshape(-1, 32) for each in (lengths, np.sort(lengths))]
assert _.turns.tolist() == [each.max(1).sum() for each in warps]
assert (histogram.index.values @ histogram).tolist() == [lengths.sum()] * 2
assert histogram["as given"].idxmax() == 1
""",
    "6-tuning": """
assert _.speedup.is_monotonic_increasing
assert lab.analysis.findings(small[0]).kind[0] == "tiny blocks"
assert [health(each[0])["occupancy"] for each in (small, large)] == ["50%", "100%"]
assert health(large[0])["tensor-core FLOPs"] == 0
with lab.profile() as again:
    for kernel in (direct, tiled_32, tiled_33):
        transpose(kernel)
kinds = [lab.analysis.findings(launch).kind.tolist() for launch in again]
assert kinds == [["uncoalesced"], ["bank conflicts"], []]
""",
    "7-whole-model": """
assert len(launches) > 200
assert "Rms" in times.sum().nlargest(4).index.get_level_values("operator")
found = lab.analysis.findings(norm[0]).query("kind == 'uncoalesced'")
assert set(found.line) == {5, 7} and set(found.message.str.split("`").str[1]) == {"x", "out"}
assert _.speedup["warp per row"] > 1.05
import numpy as np
x = np.random.default_rng(0).random((32, 64), np.float32)
for normalise in (thread_per_row, warp_per_row):
    normalise(x, out := np.zeros_like(x))
    assert np.allclose(out, x / np.sqrt((x**2).mean(1, keepdims=True)), 1e-4)
""",
}


def printed(notebook) -> str:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "".join(output.get("text", "") for output in outputs)
