"""The environment under which each process that starts CUDA profiles itself."""

import hashlib
import json
import os
import platform
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from neutrino_lab.engine.cuda.attachment import OWN_INJECTION
from neutrino_lab.errors import SetupError

_SOURCE = Path(__file__).with_name("injection.c")
_FLAGS = ("-shared", "-fPIC", "-O1", "-pthread", "-Wl,-z,nodelete", "-ldl")


def environment() -> dict[str, str]:
    """Raises `SetupError` if the library cannot be built."""
    packages = [*filter(os.path.isdir, [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE))]
    packages += [*site.getsitepackages(), str(_SOURCE.parents[2])]
    return {
        "CUDA_INJECTION64_PATH": str(library()),
        "NEUTRINO_BOOTSTRAP": str(_SOURCE.with_name("bootstrap.py")),
        "NEUTRINO_PYTHON": sys.executable,
        "NEUTRINO_LIBPYTHON": str(libpython()),
        "NEUTRINO_PACKAGES": json.dumps([sys.implementation.cache_tag, packages]),
    }


def libpython() -> Path:
    """Where Python's shared library should be. An interpreter that is linked statically has one
    too, in Debian and in conda, though its own settings do not say so."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folder = Path(sysconfig.get_config_var("LIBDIR") or "")
    multiarch = folder / (sysconfig.get_config_var("MULTIARCH") or "")
    places = [each / name for each in (Path(sys.base_prefix, "lib"), multiarch, folder)]
    return next(filter(Path.is_file, places), places[-1])


def library() -> Path:
    """Compiled on first use, into the cache."""
    inputs = repr((_SOURCE.read_bytes(), _FLAGS, platform.machine(), platform.libc_ver()))
    folder = Path(os.environ.get("NEUTRINO_CACHE") or user_cache_path("neutrino_lab")).absolute()
    digest = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    path = folder / "injection" / f"{OWN_INJECTION}{digest}.so"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # The ranks of a job may all be here at once.
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                _compile(built := Path(scratch, path.name))
                built.replace(path)
    except OSError as error:
        raise SetupError(
            f"Cannot write {path}: {error.strerror}. Set NEUTRINO_CACHE to a folder that you can "
            "write to and that has room."
        ) from None
    return path


def _compile(output: Path) -> None:
    choices = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    if not (compiler := next((each for each in choices if each and shutil.which(each[0])), None)):
        raise SetupError(
            "The command needs a C compiler once, to build the library that CUDA loads. Install "
            "one (apt install gcc, or conda install gcc), or name it in CC. lab.profile needs none."
        )
    command = [*compiler, str(_SOURCE), "-o", str(output), *_FLAGS]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(
            f"{compiler[0]} cannot build the library that CUDA loads: {result.stderr.strip()}\n"
            "Install the C library's headers (apt install libc6-dev), or name a compiler in CC."
        )
