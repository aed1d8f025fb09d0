"""Where chains and tiles run: in threads, unless `joblib.parallel_config` names a backend."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from joblib import delayed
from joblib.parallel import get_active_backend

from kit._util.processes import kept_on, parallel
from kit._util.threads import configured_jobs, in_threads, one_blas_thread

T = TypeVar("T")


class Workers:
    """Calls functions whose first argument is `shared`, which a Dask cluster is sent only once."""

    def __init__(self, shared: Any, n_jobs: int | None, is_brief: bool = False) -> None:
        """Work that `is_brief` would be done before the data had arrived, so it stays here."""
        self._shared, self._n_jobs = shared, configured_jobs(n_jobs)
        self._backend, _ = get_active_backend("threads", "sharedmem" if is_brief else None)
        self.are_threads = getattr(self._backend, "supports_sharedmem", False)
        self._future: Any = None

    @property
    def count(self) -> int:
        return max(self._backend.effective_n_jobs(self._n_jobs or self._backend.default_n_jobs), 1)

    def run(
        self, function: Callable[..., T], arguments: Mapping[int, tuple], results: dict[int, T]
    ) -> None:
        """As `in_threads`, but other processes give no results after an exception."""
        if self.are_threads:
            tasks = {at: partial(function, self._shared, *own) for at, own in arguments.items()}
            in_threads(tasks, self._n_jobs, results)
            return
        shared, owns = self._shared, list(arguments.values())
        client = getattr(self._backend, "client", None)
        if client is not None and self.count > 1:  # with one job, joblib stays in this process
            if self._future is None:
                self._future = kept_on(client, shared)
            # joblib would scatter the chains' states.
            shared, owns = self._future, [kept_on(client, each) for each in owns]
        calls = (delayed(_run_chain)(function, shared, own) for own in owns)
        found = parallel(self._n_jobs, prefer="threads")(calls)
        results.update(zip(arguments, found, strict=True))


def _run_chain(function: Callable[..., T], shared: Any, arguments: tuple) -> T:
    # joblib counts the workers again, and stays in this process if one has just died.
    shared, arguments = (x.result() if hasattr(x, "result") else x for x in (shared, arguments))
    with one_blas_thread():
        return function(shared, *arguments)
