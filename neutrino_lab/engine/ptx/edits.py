"""Changes to a module's text, applied all at once."""

from collections.abc import Sequence


class Edits:
    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[tuple[int, int, str | Sequence[str]]] = []

    def insert(self, position: int, lines: Sequence[str]) -> None:
        """Insertions at one position keep their order. `lines` can grow until `apply`."""
        self._edits.append((position, position, lines))

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def copy(self) -> "Edits":
        other = Edits(self._text)
        other._edits = list(self._edits)
        return other

    def apply(self, *, keep_lines: bool) -> str:
        """With `keep_lines`, each statement of the original stays on its line."""
        pieces, done = [], 0
        for start, end, change in sorted(self._edits, key=lambda edit: edit[:2]):
            if start < done or not (change or end > start):
                continue
            text = change if isinstance(change, str) else "\n\t".join(["", *change, ""])
            if keep_lines:
                text = text.replace("\n", " ") + "\n" * self._text.count("\n", start, end)
            pieces += [self._text[done:start], text]
            done = end
        return "".join([*pieces, self._text[done:]])
