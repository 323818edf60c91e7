"""Decide how a graph that the program launches is to run, and run it so."""

from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda import calls
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.graphs.nodes import KernelNode
from neutrino_lab.engine.cuda.graphs.recording import Recording
from neutrino_lab.engine.cuda.graphs.replaying import Replayer
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.tickets import Ticket, explain
from neutrino_lab.errors import InstrumentError
from neutrino_lab.trace.metadata import LaunchInfo

_SEVERAL_GPUS = "Its CUDA graph runs in several contexts. Launch the kernel directly."


class GraphLauncher:
    """The program's executable is only read, so it is as it was after the run."""

    def __init__(self, capture: Capture, memory: ProcessMemory) -> None:
        self._capture, self._memory = capture, memory
        self.replayer = Replayer()
        #: The stream of each executable's latest launch, which the next must follow, and its end.
        self._latest: dict[int, tuple[Context, int, int]] = {}

    def before(
        self, context: Context, stream: int, arguments: int, recording: Recording | str
    ) -> Ticket | None:
        """Returns the ticket of a graph that is to run as a whole."""
        capture, (executable,) = self._capture, calls.words(arguments, 1)
        _, latest_stream, end = self._latest.get(executable, (context, stream, 0))
        if latest_stream != stream:
            context.driver.cuStreamWaitEvent(stream, end, 0)
        mark, reason = capture.origins.mark(), recording if isinstance(recording, str) else ""
        if not (isinstance(recording, str) or capture.chooser.exclusion(mark)):
            try:
                work, kernels = recording.present(self._memory)
                is_wanted = self._is_wanted(context, kernels)
                stand_in = self.replayer.stand_in(context, stream) if is_wanted else 0
            except Exception as error:
                stand_in, reason = 0, explain(error)
            if stand_in:
                # If a node fails, so does the launch: running the graph could repeat the others.
                calls.write_word(arguments, 0)
                self.replayer.replay(context, stream, recording.nodes, work, mark)
                calls.write_word(arguments, stand_in)
                return None
        info = LaunchInfo("CUDA graph", None, None, 0, context.device, stream, "skipped")
        return capture.admit_whole(info, mark, reason)

    def after(self, context: Context, stream: int, executable: int) -> None:
        if executable not in self._latest:
            self._latest[executable] = context, stream, context.take_event()
            context.handles.append(("cuEventDestroy_v2", self._latest[executable][2]))
        owner, _, end = self._latest[executable]
        if owner is context:
            context.driver.cuEventRecord(end, stream)
            self._latest[executable] = context, stream, end

    def _is_wanted(self, context: Context, kernels: list[KernelNode]) -> bool:
        driver = context.driver
        names = (demangle(driver.symbol(each)) for each in {each.function for each in kernels})
        is_wanted = any(map(self._capture.options.names.matches, names))
        elsewhere = any(each.context not in (0, context.handle) for each in kernels)
        if is_wanted and elsewhere and driver.cuDeviceGetCount() > 1:
            raise InstrumentError(_SEVERAL_GPUS)
        return is_wanted
