"""Keeping BLAS to one thread, since the chains already fill the cores.

A limit from threadpoolctl holds for one thread (MKL, and OpenBLAS on OpenMP) or for the process
(other OpenBLAS, which only the thread that set the limit can then lift). So each thread that
computes sets its own, inside one that a further thread holds until the last of them has left.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. Only those that are loaded can be found."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class _ProcessLimit:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._holder: threading.Thread | None = None

    def join(self, user: object) -> None:
        with self._lock:
            self._users.add(user)
            if self._holder is None:
                self._held, self._unused = threading.Event(), threading.Event()
                self._holder = threading.Thread(
                    target=self._hold, args=(_blas(), self._held, self._unused), daemon=True
                )
                self._holder.start()
            self._held.wait()

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users and self._holder is not None:
                holder, self._holder = self._holder, None
                self._unused.set()
                if holder.is_alive():  # Ctrl-C may have come before it started
                    holder.join()

    @staticmethod
    def _hold(blas: ThreadpoolController, held: threading.Event, unused: threading.Event) -> None:
        try:
            with blas.limit(limits=1):
                held.set()
                unused.wait()
        finally:
            held.set()


_process_limit = _ProcessLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For the calling thread. Each thread that computes must enter it."""
    user = object()
    try:
        _process_limit.join(user)
        with _blas().limit(limits=1):
            yield
    finally:
        _process_limit.leave(user)
