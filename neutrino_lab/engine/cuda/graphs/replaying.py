"""Run a graph's nodes one by one, so that the hook sees its kernels as it sees any others."""

from collections.abc import Callable
from functools import partial
from threading import Lock, get_ident

from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import PER_THREAD_STREAM
from neutrino_lab.engine.cuda.graphs.layout import empty_executable
from neutrino_lab.engine.cuda.graphs.nodes import Action
from neutrino_lab.engine.cuda.graphs.recording import Node
from neutrino_lab.engine.cuda.worker import Worker
from neutrino_lab.engine.origins import Mark

_MOST_BRANCHES = 16


class Replayer:
    def __init__(self) -> None:
        #: The origin of the graph's launch, by the thread that replays it.
        self.marks: dict[int, Mark] = {}
        self._worker: Worker | None = None
        self._lock = Lock()
        self._streams: dict[tuple[Context, int], int] = {}
        self._empty: dict[tuple[Context, int], int] = {}

    def replay(
        self, context: Context, stream: int, nodes: list[Node], work: dict[Node, Action], mark: Mark
    ) -> None:
        """Call it on the thread that launches the graph, in its context."""
        driver, start = context.driver, context.take_event()
        driver.cuEventRecord(start, stream)
        events = [start]
        try:
            job = partial(self._enqueue, context, stream, nodes, work, mark, events)
            for end in self._started().run(job):
                driver.cuStreamWaitEvent(stream, end, 0)
        finally:
            context.spare_events += events

    def stand_in(self, context: Context, stream: int) -> int:
        """An executable that does nothing. Streams that shared one would wait for each other."""
        return self._kept(self._empty, context, stream, lambda: empty_executable(context.driver))

    def stop(self) -> None:
        if self._worker:
            self._worker.close()

    def _started(self) -> Worker:
        with self._lock:
            self._worker = self._worker or Worker()
            return self._worker

    def _enqueue(
        self,
        context: Context,
        stream: int,
        nodes: list[Node],
        work: dict[Node, Action],
        mark: Mark,
        events: list[int],
    ) -> list[int]:
        """Branches get streams of their own. Returns an event for the end of each."""
        driver, lanes = context.driver, _lanes(nodes)
        driver.cuCtxSetCurrent(context.handle)
        self.marks[get_ident()] = mark
        # The stream of the launching thread cannot be named from this one.
        streams = {} if stream == PER_THREAD_STREAM else {0: stream}
        for lane in sorted(set(lanes.values()) - set(streams)):
            streams[lane] = self._kept(self._streams, context, lane, driver.new_stream)
            driver.cuStreamWaitEvent(streams[lane], events[0], 0)

        def recorded(lane: int) -> int:
            events.append(context.take_event())
            driver.cuEventRecord(events[-1], streams[lane])
            return events[-1]

        awaited = {each for node in nodes for each in node.after if lanes[each] != lanes[node]}
        ends: dict[Node, int] = {}
        for node in nodes:
            lane = lanes[node]
            for earlier in node.after:
                if lanes[earlier] != lane:
                    driver.cuStreamWaitEvent(streams[lane], ends[earlier], 0)
            if node in work:
                work[node](streams[lane])
            if node in awaited:
                ends[node] = recorded(lane)
        return [recorded(lane) for lane, each in streams.items() if each != stream]

    def _kept(
        self,
        kept: dict[tuple[Context, int], int],
        context: Context,
        key: int,
        make: Callable[[], int],
    ) -> int:
        if (context, key) not in kept:
            with context.driver.using(context.handle):
                kept[context, key] = make()
            call = "cuStreamDestroy_v2" if kept is self._streams else "cuGraphExecDestroy"
            context.handles.append((call, kept[context, key]))
        return kept[context, key]


def _lanes(nodes: list[Node]) -> dict[Node, int]:
    """A node goes on from one that it follows, unless another has done so already."""
    lanes: dict[Node, int] = {}
    tails: list[Node] = []
    for count, node in enumerate(nodes):
        free = (lanes[each] for each in node.after if tails[lanes[each]] is each)
        unused = len(tails) if len(tails) < _MOST_BRANCHES else count % _MOST_BRANCHES
        lane = lanes[node] = min(free, default=unused)
        tails[lane : lane + 1] = [node]
    return lanes
