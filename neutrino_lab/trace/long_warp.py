"""Reading the middle of a warp, whose records each depend on those before them."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from operator import attrgetter

import numpy as np

from neutrino_lab.trace.run import Bookmark, Run

#: To pass over this many events costs about as much as to start a decoder.
BOOKMARK_EVENTS = 1 << 14

_EVENT = attrgetter("event")


class LongWarp:
    """Passes once over a run of one warp. It keeps bookmarks, and none of the records."""

    def __init__(self, run: Run) -> None:
        streams = run.source.load()
        self._run, self._head = run, replace(streams, cells=streams.cells[:1].copy())
        self._marks = [Bookmark.first(run.tables)]
        while (mark := self._marks[-1]).event < run.event_count:
            rest = replace(run, source=streams, start=mark)
            self._marks.append(rest.bookmark(mark.event + BOOKMARK_EVENTS))

    def around(self, events: range) -> Run:
        """A run that decodes these events as the whole one does, and holds few others."""
        marks, stop = self._marks, min(events.stop, self._run.event_count)
        first = marks[bisect_right(marks, events.start, key=_EVENT) - 1]
        last = marks[bisect_left(marks, stop, key=_EVENT)]
        records = self._run.source.first_stream(range(first.cell, last.cell))
        cells = np.concatenate([self._head.cells, records])
        source = replace(self._head, cells=cells, cell_count=np.array([len(cells)]))
        return replace(self._run, source=source, start=first._replace(cell=1))
