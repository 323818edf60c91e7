"""Run a function on each batch of a map: on threads, or on a Dask cluster if a client is active."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any

from neutrino_lab.analysis.reporting import tracked
from neutrino_lab.trace import Batch, Launch, Run
from neutrino_lab.trace.threads import core_count

# Each thread holds a decoded batch, and the merge soon limits what more of them would gain.
_MOST_THREADS = 4


def map_batches[T](
    launch: Launch,
    name: str,
    fields: Sequence[str] | None,
    function: Callable[[Batch], T],
    runs: Iterable[range] | None = None,
) -> Iterator[T]:
    """`function(batch)` of each batch, in order. Only a few results wait at a time.

    `function` may run in another thread or process, so it must pickle, and change nothing but its
    result. `runs` are some of the map's `block_runs()`, and by default all.
    """
    records = launch.warp_records(name)
    blocks = launch.recorded_blocks if launch.sample > 1 else None
    parts = launch.runs(name) if runs is None else [records.run(run, blocks) for run in runs]
    work = partial(_apply, function, fields)
    if len(parts) < 2:
        yield from map(work, parts)
    elif client := active_client():
        submit = partial(client.submit, work, pure=False)
        yield from _in_order(submit, parts, 2 * max(1, sum(client.nthreads().values())))
    else:
        threads = thread_count()
        with ThreadPoolExecutor(threads) as pool:
            yield from _in_order(partial(pool.submit, work), parts, 2 * threads)


def merge_batches[T](
    launch: Launch,
    name: str,
    fields: Sequence[str] | None,
    function: Callable[[Batch], T],
    merge: Callable[[T, T], T],
) -> T:
    """Merge the results of `map_batches` from the left, so that a cluster changes no bit."""
    return reduce(merge, map_batches(launch, name, fields, function))


def _apply[T](function: Callable[[Batch], T], fields: Sequence[str] | None, run: Run) -> T:
    return function(run.decode(fields))


def _in_order(submit: Callable[[Run], Any], runs: list[Run], ahead: int) -> Iterator[Any]:
    waiting: deque[Any] = deque()
    for run in tracked(runs, len(runs)):
        waiting.append(submit(run))
        if len(waiting) >= ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def thread_count() -> int:
    return min(core_count(), _MOST_THREADS)


def active_client() -> Any:
    # Whoever made a client has imported the package, which is optional and slow to import.
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.default_client()
    except ValueError:
        return None
