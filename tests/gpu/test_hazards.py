"""Each program of `hazards` under a watchdog."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu import hazards

PROGRAMS = [
    name
    for name, function in inspect.getmembers(hazards, inspect.isfunction)
    if function.__module__ == hazards.__name__ and not inspect.signature(function).parameters
]


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_finishes_with_right_results(name):
    command = [sys.executable, "-X", "faulthandler", "-m", hazards.__name__, name]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=150)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert "Exception ignored" not in result.stderr
