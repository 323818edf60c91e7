"""The dependencies can be met from wheels on each platform, and beside PyTorch's exact pins."""

import pytest

from tests.packaging.support import ROOT, uv

pytestmark = pytest.mark.install
LINUX = "x86_64-manylinux_2_28"
PYTHONS = ["3.14", "3.15"]


def resolve(platform: str, python: str, *requirements: str, with_package: bool = True) -> set[str]:
    options = ["--python-platform", platform, "--python-version", python, "--only-binary", ":all:"]
    options += ["--no-header", "--no-annotate", *[ROOT / "pyproject.toml"] * with_package]
    return set(uv("pip", "compile", "-", *options, input="\n".join(requirements)).split())


def of_nvidia(pins: set[str]) -> set[str]:
    return {pin for pin in pins if pin.startswith(("nvidia-", "cuda-"))}


@pytest.mark.parametrize(
    ("python", "torch", "runtime"),
    [
        ("3.14", "2.10.0", "nvidia-cuda-runtime-cu12==12."),
        ("3.14", "2.11.0", "nvidia-cuda-runtime==13."),
        ("3.15", "2.16.0", "nvidia-cuda-runtime==13."),
    ],
)
def test_pytorchs_own_wheels_stay_as_they_are(python, torch, runtime):
    alone = of_nvidia(resolve(LINUX, python, f"torch=={torch}", with_package=False))
    assert any(pin.startswith(runtime) for pin in alone)
    assert alone < resolve(LINUX, python, f"torch=={torch}")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"])
def test_the_viewers_platforms_get_no_cuda_package(platform, python):
    pins = resolve(platform, python)
    assert any(pin.startswith("anywidget==") for pin in pins)
    assert of_nvidia(pins) == set()


@pytest.mark.parametrize("python", PYTHONS)
def test_arm_servers_get_the_assembler(python):
    pins = resolve("aarch64-manylinux_2_28", python)
    assert any(pin.startswith("nvidia-cuda-nvcc==") for pin in pins)
