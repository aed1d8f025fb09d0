"""Whole fits side by side. Much of a fit is Python, so they need processes and not threads."""

import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple, TypeVar

from joblib import delayed, parallel_config
from joblib.parallel import get_active_backend

from kit._util import stopping
from kit._util.pickled import Pickled
from kit._util.processes import is_abandoned, kept_on, parallel
from kit._util.threads import configured_jobs

K = TypeVar("K")
T = TypeVar("T")
Work = Callable[[K, int], T]  # from an item, and how many cores it may use

# Warning filters and Matplotlib's settings belong to the process, and a Dask worker has threads.
_ONE_AT_A_TIME = threading.RLock()
_opened: dict[str, Work] = {}  # in a process of joblib's, the last work that it was sent


class Lost(NamedTuple):
    """In place of a result."""

    cause: str


def side_by_side(
    work: Work[K, T], items: Sequence[K], n_jobs: int | None
) -> Generator[tuple[K, T | Lost], None, None]:
    """Each item with its result, as they end, on joblib's backend. A process gets `work` once and
    keeps it, with whatever it has cached. It must catch its own errors."""
    backend, _ = get_active_backend(prefer=None, require=None)
    if (client := getattr(backend, "client", None)) is not None:
        yield from _on_cluster(work, items, client)
        return
    cores = backend.effective_n_jobs(configured_jobs(n_jobs) or backend.default_n_jobs)
    if len(items) > 1 and cores > 1 and not getattr(backend, "supports_sharedmem", False):
        yield from _in_processes(work, items, cores, backend.supports_return_generator)
    else:
        yield from ((item, _here(work, item, cores)) for item in items)


def _here(work: Work[K, T], item: K, cores: int) -> T:
    with _ONE_AT_A_TIME, parallel_config("threading"):  # for the chains and the tiles
        return work(item, cores)


def _in_processes(
    work: Work[K, T], items: Sequence[K], cores: int, can_stream: bool
) -> Generator[tuple[K, T | Lost], None, None]:
    count, waiting = min(cores, len(items)), dict.fromkeys(items)
    task, sent = delayed(_in_process), (uuid.uuid4().hex, Pickled.of(work))
    while waiting:
        try:
            run = parallel(count, return_as="generator_unordered" if can_stream else "list")
            for item, result in run(task(*sent, each, cores // count) for each in list(waiting)):
                del waiting[item]
                yield item, result
        except BrokenExecutor:
            # A process that dies takes the others along. One at a time, each of their items has
            # all the memory, and only the one at fault fails.
            for item in list(waiting)[:count]:
                del waiting[item]
                try:
                    yield from parallel(count)([task(*sent, item, cores)])
                except BrokenExecutor:
                    yield item, Lost("its process died, as happens when the memory runs out.")


def _in_process(name: str, work: Pickled, item: K, cores: int) -> tuple[K, Any]:
    if name not in _opened:
        _opened.clear()
        _opened[name] = work.opened()
    try:
        return item, _here(_opened[name], item, cores)
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None  # without the unfinished fit, which would have to travel


def _on_cluster(
    work: Work[K, T], items: Sequence[K], client: Any
) -> Generator[tuple[K, T | Lost], None, None]:
    """By the backend's client. joblib would run them all here if the cluster had one thread so far,
    and gives no result after a task that has failed."""
    from dask.distributed import as_completed

    shared = kept_on(client, work)
    futures = {client.submit(_attempt, shared, each, pure=False): each for each in items}
    try:
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:  # the workers died, or cannot import kit
                result = Lost(f"the cluster could not run it: {error}")
            yield futures.pop(future), result  # which the cluster may then forget
    finally:
        for future in futures:  # a traceback would keep them wanted
            future.release()


def _attempt(work: Work[K, T], item: K) -> T:
    from dask.distributed import get_worker

    # Or a cluster would go on writing after its caller had ended.
    with _ONE_AT_A_TIME, stopping.when(is_abandoned):
        stopping.check()
        return _here(work, item, get_worker().state.nthreads)
