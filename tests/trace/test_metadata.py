"""What is known of a launch, in each place that shows it."""

from dataclasses import replace

import pandas as pd
import pytest
import xarray as xr
import zarr

import neutrino_lab as lab
from neutrino_lab.trace.metadata import AddressSpace, LaunchInfo, Origin, Tensor, Variant
from tests.trace.synthetic import GPU, access, dmat_launch, unprobed_launch

VARIANT = Variant("0123456789abcdef", 40, 2048, 16, (("BLOCK", "128"), ("num_warps", "4")))
ORIGIN = Origin("train.py", 12, "y = net(x)", "aten::mm", "net.fc", ((8, 4), ()), ("step", "fwd"))
TENSORS = (
    Tensor("x", 4096, (8, 4), (16, 4), "float32", 4),
    Tensor("flipped", 9000, (3,), (-8,), "int64", 8),
    Tensor("empty", 64, (0, 3), (12, 4), "float32", 4),
)
SPACE = AddressSpace(TENSORS, tuple((4096 * n, 512) for n in range(300)))


def transfer(name, activity):
    info = LaunchInfo(name, None, None, 0, GPU, 0, "filtered", activity=activity, nbytes=4096)
    return lab.Launch(info)


@pytest.fixture(params=["recorded", "opened"])
def trace(request, tmp_path):
    known = {"variant": VARIANT, "origin": ORIGIN, "address_space": SPACE, "start_us": 2.5}
    launch = dmat_launch([[[access(1, 4096)]]], rank=0, host="node", **known)
    trace = lab.Trace([transfer("Memcpy HtoD", "copy"), launch, unprobed_launch("gemm")])
    if request.param == "recorded":
        return trace
    trace.save(tmp_path)
    assert [x.info for x in lab.open(tmp_path).all_launches] == [x.info for x in trace.all_launches]
    return lab.open(tmp_path)


def test_table(trace):
    table = trace.launches
    assert table.iloc[1, 10:].dropna().to_dict() == {
        **{"rank": 0, "host": "node", "activity": "kernel", "start_us": 2.5},
        **{"operator": "aten::mm", "module": "net.fc", "input_shapes": ((8, 4), ())},
        **{"ranges": ("step", "fwd"), "python_file": "train.py", "python_line": 12},
        **{"python_code": "y = net(x)", "code_hash": VARIANT.code_hash, "registers": 40},
        **{"static_shared_bytes": 2048, "local_bytes": 16, "settings": "BLOCK=128, num_warps=4"},
    }
    assert table.status.value_counts().to_dict() == {"probed": 1, "skipped": 1}
    assert table.nbytes[0] == 4096


def test_copies_are_counted_apart(trace):
    assert trace.summary() == "The trace has 2 launches: 1 probed, 1 skipped. It also lists 1 copy."
    only = lab.Trace([transfer("Memset", "memset")] * 2)
    assert only.summary() == "The trace has no launch of a kernel. It lists 2 memsets."
    assert "filtered" not in repr(trace) + repr(trace.all_launches[0])
    with pytest.raises(KeyError, match="A copy has no maps"):
        trace.all_launches[0]["dmat"]


def test_a_reason_for_filtering_is_given():
    timed = lab.Trace([unprobed_launch("add", "filtered", "It was only timed.")])
    assert timed.summary().endswith("add (1 filtered): It was only timed.")


def test_repr(trace):
    assert repr(trace[0]).splitlines()[2:-1] == [
        "  variant   01234567, 40 registers, 2,048 static shared bytes, 16 local bytes, "
        "BLOCK=128, num_warps=4",
        "  device    NVIDIA H100 80GB HBM3",
        "  rank      0",
        "  host      node",
        "  status    probed, by the ptx route",
        "  start     2.5 µs",
        "  duration  12.5 µs",
        "  ranges    step > fwd",
        "  module    net.fc",
        "  operator  aten::mm",
        "  inputs    [8, 4], []",
        "  python    train.py:12  y = net(x)",
        "  tensors   x, flipped, empty",
    ]
    assert repr(trace).splitlines()[3].split()[-3:] == ["0", "fwd", "aten::mm"]


def test_attributes_survive_netcdf(trace, tmp_path_factory):
    trace[0]["dmat"].to_netcdf(path := tmp_path_factory.mktemp("cdf") / "a.nc")
    attributes = xr.load_dataset(path).attrs
    found = [attributes[name] for name in ("rank", "operator", "ranges", "python_line", "start_us")]
    assert found == [0, "aten::mm", "step > fwd", 12, 2.5]


def test_tensors(trace):
    tensors = trace[0].tensors
    spans = tensors[["name", "start", "stop"]].values.tolist()
    assert spans == [["x", 4096, 4224], ["flipped", 8984, 9008], ["empty", 64, 64]]
    pd.testing.assert_frame_equal(trace.all_launches[0].tensors, tensors[:0])


def test_select(trace):
    for wanted in ({"range": "step"}, {"range": "re:^fw"}, {"operator": "aten::mm"}, {"stream": 7}):
        assert trace.select(**wanted).all_launches == [trace[0]]
    assert len(trace.select(device=0).all_launches) == 3
    assert trace.select(module="fc", rank=0, range="bwd").summary() == (
        "No launch matches range='bwd'. The ranges are: step, fwd."
    )
    with pytest.raises(lab.TraceError, match="rank= takes a number"):
        trace.select(rank="0")


def test_equal_values_are_stored_once(trace, tmp_path_factory):
    def variation(n):
        space = AddressSpace(TENSORS[n % 2 :], tuple(list(SPACE.allocations)))  # noqa: C414
        return replace(trace[0].info, start_us=n, origin=replace(ORIGIN), address_space=space)

    lab.Trace(lab.Launch(variation(n)) for n in range(50)).save(
        path := tmp_path_factory.mktemp("t")
    )
    index = zarr.open_group(path, mode="r")["index"][:].tobytes().decode()
    assert [index.count(text) for text in ("aten::mm", "flipped", "[8192,512]", "H100")] == [1] * 4
    first, *_, last = lab.open(path).all_launches
    assert first.info.address_space.allocations is last.info.address_space.allocations
