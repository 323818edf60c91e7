"""Tell the compiled forms of a kernel apart."""

import hashlib

from neutrino_lab.engine.image import Image


def code_hash(image: Image, symbol: str) -> str:
    """Of the kernel's instructions and constants, or else of all the PTX of its module."""
    code, sections = image.machine_code, (f".text.{symbol}", f".nv.constant2.{symbol}")
    data = b"".join(map(code.section_data, sections)) if code else image.ptx.encode()
    return hashlib.sha256(data).hexdigest()[:16]
