import pytest

from neutrino_lab.errors import NeutrinoError
from neutrino_lab.trace.names import NameFilter

NAMES = ["softmax", "matmul_kernel", "at::native::add<float>", "re::lu", "core"]


@pytest.mark.parametrize(
    ("keep", "exclude", "expected"),
    [
        (None, None, NAMES),
        ("", [], NAMES),
        ("max", None, ["softmax"]),
        ("max:mul", None, ["softmax", "matmul_kernel"]),
        (["max", "mul:"], None, ["softmax", "matmul_kernel"]),
        ("native::add<float>", None, ["at::native::add<float>"]),
        ("native::mul", None, []),
        ("re::lu", None, ["re::lu"]),
        ("core:max", None, ["softmax", "core"]),
        ("m.x", None, []),
        ("re:m.x$", None, ["softmax"]),
        ("re:^(?:soft|mat)", None, ["softmax", "matmul_kernel"]),
        ("re:::add", None, ["at::native::add<float>"]),
        ("core:re:^soft", None, ["softmax", "core"]),
        (None, "::", ["softmax", "matmul_kernel", "core"]),
        ("ma", "re:_kernel$", ["softmax"]),
    ],
)
def test_matches(keep, exclude, expected):
    assert list(filter(NameFilter(keep, exclude).matches, NAMES)) == expected


def test_bad_pattern_is_named():
    with pytest.raises(NeutrinoError, match=r"'re:add\(' is not a regular expression"):
        NameFilter("re:add(")


@pytest.mark.parametrize("names", [3, [3], print])
def test_names_must_be_text(names):
    with pytest.raises(NeutrinoError, match="a name or a list of names"):
        NameFilter(None, names)
