"""Running one task for each chain: in threads, or wherever joblib is configured to."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from kit._util import stopping
from kit._util.jax_settings import callers_settings
from kit._util.memory import release_freed
from kit._util.threads import one_blas_thread

RELEASE_SECONDS = 0.5  # of work, beside which giving back its memory takes no time
WAIT_SECONDS = 0.2  # on Windows, Ctrl-C does not end a wait
S = TypeVar("S")
T = TypeVar("T")


def thread_count(n_jobs: int | None) -> int:
    backend, _ = get_active_backend(prefer="threads", require="sharedmem")
    return backend.effective_n_jobs(_configured(n_jobs) or 1)


def _configured(n_jobs: int | None) -> int | None:
    """Asked with a preference for threads, joblib would forget the `n_jobs` that it was given."""
    return get_active_backend(prefer=None, require=None)[1] if n_jobs is None else n_jobs


def in_threads(
    tasks: Mapping[int, Callable[[], T]], n_jobs: int | None, results: dict[int, T]
) -> None:
    """Put each task's result in `results`, which after an exception has those that ended.

    An error or Ctrl-C asks the running tasks to stop, and is raised once they have. joblib's own
    threads would be left running, and one that is inside JAX at exit aborts the interpreter.
    BLAS has one thread a task, so that the numbers do not depend on `n_jobs`.
    """
    count, began = min(thread_count(n_jobs), len(tasks)), time.monotonic()
    with one_blas_thread():
        if count > 1:
            _Threads(tasks, results).run(count)
        else:
            for at, task in tasks.items():
                results[at] = task()
    if time.monotonic() - began > RELEASE_SECONDS:
        release_freed()


class _Threads(Generic[T]):
    def __init__(self, tasks: Mapping[int, Callable[[], T]], results: dict[int, T]) -> None:
        self.waiting, self.results = deque(tasks.items()), results
        self.errors: list[BaseException] = []
        self.settings = callers_settings()
        self.running, self.change = 0, threading.Condition()

    def run(self, count: int) -> None:
        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work], name="kit")
            for _ in range(count)
        ]
        try:
            for thread in threads:
                thread.start()
        except BaseException as error:
            self.errors.append(error)
        while not self._have_ended():
            pass
        for thread in threads:
            if thread.is_alive():
                thread.join()
        # Ctrl-C may come after an error, and must not be lost.
        interrupts = [each for each in self.errors if isinstance(each, KeyboardInterrupt)]
        if self.errors:
            raise (interrupts or self.errors)[0]

    def _have_ended(self) -> bool:
        """Not by `Thread.join`: interrupted, that can take a running thread for ended."""
        try:
            with self.change:
                return self.change.wait_for(
                    lambda: not self.running and (bool(self.errors) or not self.waiting),
                    WAIT_SECONDS,
                )
        except BaseException as error:
            self.errors.append(error)
            return False

    def _work(self) -> None:
        with self.change:
            self.running += 1
        try:
            with self.settings(), one_blas_thread(), stopping.when(lambda: bool(self.errors)):
                while (next_up := self._take()) is not None:
                    at, task = next_up
                    self.results[at] = task()
        except BaseException as error:
            self.errors.append(error)
        finally:
            with self.change:
                self.running -= 1
                self.change.notify()

    def _take(self) -> tuple[int, Callable[[], T]] | None:
        with self.change:
            return self.waiting.popleft() if self.waiting and not self.errors else None


class Workers(Generic[S]):
    """Calls functions whose first argument is `shared`, which a Dask cluster is sent only once.

    They run in threads, unless the caller has named a backend in `joblib.parallel_config`.
    """

    def __init__(self, shared: S, n_jobs: int | None) -> None:
        self._shared, self._n_jobs = shared, _configured(n_jobs)
        self._backend, _ = get_active_backend(prefer="threads")
        self.is_local = getattr(self._backend, "supports_sharedmem", False)
        self._scattered: Any = None

    @property
    def count(self) -> int:
        if self.is_local:
            return thread_count(self._n_jobs)
        return max(self._backend.effective_n_jobs(self._n_jobs or self._backend.default_n_jobs), 1)

    def run(
        self, function: Callable[..., T], arguments: Mapping[int, tuple], results: dict[int, T]
    ) -> None:
        """As `in_threads`, but another process does not limit BLAS for the function, and gives
        no results after an exception."""
        if self.is_local:
            tasks = {at: partial(function, self._shared, *own) for at, own in arguments.items()}
            in_threads(tasks, self._n_jobs, results)
            return
        shared = self._sent()
        calls = (delayed(function)(shared, *own) for own in arguments.values())
        found = Parallel(self._n_jobs, prefer="threads", batch_size=1)(calls)
        results.update(zip(arguments, found, strict=True))

    def _sent(self) -> Any:
        client = getattr(self._backend, "client", None)
        if client is None or self.count == 1:  # with one job, joblib stays in this process
            return self._shared
        if self._scattered is None or self._scattered.status != "finished":  # lost with a worker
            # In a list, or Dask would take a named tuple apart.
            [self._scattered] = client.scatter([self._shared], broadcast=True, hash=False)
        return self._scattered
