"""The exceptions of neutrino_lab. Each message names the cause and the remedy."""


class NeutrinoError(Exception):
    """Root of every error that neutrino_lab raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own frames.
        return [f"{type(self).__name__}: {self}"]


class ProbeError(NeutrinoError):
    """A probe cannot be found or compiled."""


class PtxSyntaxError(NeutrinoError):
    """Text that should be PTX is not."""


class InstrumentError(NeutrinoError):
    """A kernel cannot be probed."""


class KernelError(NeutrinoError):
    """A `Kernel` does not compile, got wrong arguments, or failed while it ran."""


class SetupError(NeutrinoError):
    """The machine lacks something: a GPU, its driver, CUPTI or an assembler."""


class TraceError(NeutrinoError):
    """A trace cannot be saved, opened or viewed as asked."""
