"""Empty environments outside the checkout, and commands that see nothing else."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIRST_NOTEBOOK = "1-first-probe.ipynb"
_OF_THIS_MACHINE = ("PYTHON", "CUDA", "CONDA", "LD_", "NEUTRINO", "JUPYTER", "VIRTUAL_ENV", "XDG")


def output(*command: object, **options) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def uv(*arguments: object, **options) -> str:
    return output("uv", *arguments, **options)


def variables(home: Path, path: str) -> dict[str, str]:
    """Those of a new user. The settings that reach the package index stay."""
    home.mkdir(exist_ok=True)
    kept = {name: os.environ[name] for name in os.environ if not name.startswith(_OF_THIS_MACHINE)}
    return kept | {"HOME": str(home), "PATH": path}


def clone(folder: Path) -> Path:
    """Of the latest commit."""
    output("git", "clone", "--quiet", ROOT, folder / "clone")
    return folder / "clone"


class Environment:
    """Its own programs are all that is on its PATH, so it has no compiler and no CUDA toolkit."""

    def __init__(self, folder: Path, python: str = sys.executable) -> None:
        self.folder, self.programs = folder, folder / "environment" / "bin"
        self.variables = variables(folder / "home", str(self.programs))
        uv("venv", "--python", python, self.programs.parent)

    def install(self, *arguments: object, **options) -> None:
        uv("pip", "install", "--python", self.programs.parent, *arguments, **options)

    def packages(self) -> list[str]:
        return uv("pip", "freeze", "--python", self.programs.parent).splitlines()

    def run(self, program: str, *arguments: object) -> str:
        return output(self.programs / program, *arguments, env=self.variables, cwd=self.folder)
