"""Running tasks in threads, each with one thread of BLAS, since the tasks fill the cores."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from kit._util import stopping
from kit._util.jax_settings import callers_settings
from kit._util.memory import release_freed

RELEASE_SECONDS = 0.5  # of work, beside which giving back its memory takes no time
WAIT_SECONDS = 0.2  # on Windows, Ctrl-C does not end a wait
T = TypeVar("T")

_lock = threading.Lock()
_users: set[object] = set()  # of `one_blas_thread`
_process_limit = ExitStack()


def configured_jobs(n_jobs: int | None) -> int | None:
    """Asked with a preference for threads, joblib would forget the `n_jobs` that it was given."""
    return get_active_backend(prefer=None, require=None)[1] if n_jobs is None else n_jobs


def thread_count(n_jobs: int | None) -> int:
    backend, _ = get_active_backend(prefer="threads", require="sharedmem")
    return backend.effective_n_jobs(configured_jobs(n_jobs) or 1)


def in_threads(
    tasks: Mapping[int, Callable[[], T]], n_jobs: int | None, results: dict[int, T]
) -> None:
    """Put each task's result in `results`, which after an exception has those that ended.

    An error or Ctrl-C asks the running tasks to stop, and is raised once they have. joblib's own
    threads would be left running, and one that is inside JAX at exit aborts the interpreter.
    """
    count, began = min(thread_count(n_jobs), len(tasks)), time.monotonic()
    if count > 1:
        _in_pool(tasks, count, results)
    else:
        with one_blas_thread():  # so that the numbers do not depend on `n_jobs`
            for at, task in tasks.items():
                results[at] = task()
    if time.monotonic() - began > RELEASE_SECONDS:
        release_freed()


def map_in_threads(function: Callable[[Any], T], items: Iterable, n_jobs: int | None) -> list[T]:
    """For work that is of no use unless all of it ends."""
    tasks = {at: partial(function, each) for at, each in enumerate(items)}
    results: dict[int, T] = {}
    in_threads(tasks, n_jobs, results)
    return [results[at] for at in tasks]


def _in_pool(tasks: Mapping[int, Callable[[], T]], count: int, results: dict[int, T]) -> None:
    errors: list[BaseException] = []
    settings, waiting = callers_settings(), iter(list(tasks))

    def work() -> None:
        try:
            with settings(), one_blas_thread(), stopping.when(lambda: bool(errors)):
                while not errors and (at := next(waiting, None)) is not None:
                    results[at] = tasks[at]()
        except BaseException as error:
            errors.append(error)

    running: set[Future] = set()
    with ThreadPoolExecutor(count, "kit") as pool:
        try:
            running.update(pool.submit(contextvars.copy_context().run, work) for _ in range(count))
        except BaseException as error:
            errors.append(error)
        while running:  # the pool's own wait would end at a second Ctrl-C
            try:
                running = wait(running, WAIT_SECONDS).not_done
            except BaseException as interrupt:
                errors.insert(0, interrupt)  # it must not be lost behind an earlier error
    if errors:
        raise errors[0]


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. Only those that are loaded can be found."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Each thread that computes must enter it.

    A limit from threadpoolctl holds for one thread (MKL, and OpenBLAS on OpenMP) or for the process
    (other OpenBLAS, which only the thread that set the limit can then lift). So each thread sets
    its own, inside one that a further thread holds until the last of them has left.
    """
    user = object()
    try:
        with _lock:
            _users.add(user)
            if len(_users) == 1:
                holder = _process_limit.enter_context(ThreadPoolExecutor(1))
                limit = holder.submit(_blas().limit, limits=1)
                _process_limit.callback(
                    holder.submit, lambda: limit.result().restore_original_limits()
                )
                limit.result()
        with _blas().limit(limits=1):
            yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _process_limit.close()
