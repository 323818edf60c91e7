"""Standard output is the program's, so all that the command says goes to standard error."""

from contextlib import suppress


def say(*texts: str) -> None:
    """A stream that is closed or full must not change the program's exit status."""
    # Past the buffer of sys.stderr, whose failure at exit would do just that.
    with suppress(OSError), open(2, "w", errors="replace", closefd=False) as stream:
        print(*texts, sep="\n", file=stream)
