"""Describe an AMD kernel as PTX, line for line, so that `engine/ptx` can find its sites."""

import posixpath
import re
from collections.abc import Iterator

from neutrino_lab.engine.amd.instructions import counterpart
from neutrino_lab.engine.amd.listing import Body, Listing
from neutrino_lab.engine.image import Image

NAME = "kernel"
_STRING = r'"((?:\\.|[^"\\])*)"'
_FILE = re.compile(rf"\s*\.file\s+(\d+)\s+{_STRING}(?:\s+{_STRING})?")
_LOCATION = re.compile(r"\s*(\.loc\s+\d+\s+\d+)[^;]*;?(.*)")


def skeleton(listing: Listing, body: Body) -> Image:
    """A basic block also ends where EXEC is written, so that the same lanes run all of it."""
    lines = [""] * max(body.instructions[-1].line, *body.labels, 0)
    for index, line in enumerate(listing.lines[: len(lines)]):
        if index >= body.entry and (match := _LOCATION.match(line)):
            lines[index] = f"{match[1]} 0 //{match[2]}"
    labels = {name: f"L{line}" for line, name in body.labels.items()}
    for line in body.labels:
        lines[line - 1] = f"L{line}:"
    splits = ["start"]
    for each in body.instructions:
        text = counterpart(each) + ";"
        if each.is_branch:
            guard = "" if each.mnemonic == "s_branch" else "@%p "
            text = f"{guard}bra {labels[each.operands[-1]]};"
        elif each.sets_exec:
            splits.append(f"after{each.line}")
            text += f" {splits[-1]}:"
        lines[each.line - 1] = text

    lines[0] = (
        f".version 8.0 .target sm_90 .address_size 64 .entry {NAME}() {{ "
        f"splits: .branchtargets {', '.join(splits)}; start:"
    )
    return Image("\n".join([*lines, "}", *_files(listing)]))


def _files(listing: Listing) -> Iterator[str]:
    """A file is given by its path, or by a folder and a name. File 0 has the compiler's folder."""
    matches = list(filter(None, map(_FILE.match, listing.lines)))
    home = next((match[2] for match in matches if match[1] == "0" and match[3]), "")
    for match in matches:
        path = posixpath.normpath(posixpath.join(home, match[2], match[3] or "")).encode()
        escaped = "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in path)
        yield f'.file {match[1]} "{escaped}"'
