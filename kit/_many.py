"""Several responses on one X: `kit.fit_many`, and the part of it that the command shares."""

import pickle
import re
import traceback
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from kit._data.genotypes import Genotypes, compact
from kit._data.table import read_table
from kit._errors import ConvergenceWarning, InputError, Interrupted, Option
from kit._fit import checked_keywords, fit
from kit._io.folders import FIT_FILE, folder_names
from kit._io.netcdf import as_path
from kit._io.shared import Shared
from kit._model.requests import names_in
from kit._options import ABOUT, NOT_KEPT, Heading, Options, Takes
from kit._posterior.false_discovery import FDR
from kit._posterior.posterior import MIN_CORRELATION
from kit._result import Fit, posterior_of
from kit._setup import Model
from kit._util.names import Label, as_labels, is_label, listing, pluralise, suggestion, warn
from kit._util.pickled import Pickled
from kit._util.place import Unsent
from kit._util.progress import Progress
from kit._util.sharing import Shelf, sharing
from kit._util.side_by_side import Lost, Work, side_by_side

K = TypeVar("K")
T = TypeVar("T")
SHOWN = 10  # responses, in the summary
_PARTICULARS = re.compile(r"'[^']*'|\d[\d,.]*")


def fit_many(X: Any, responses: Any, **keywords: Any) -> "Fits":
    """Fit several responses on the same X, side by side. Each result is that of its own `kit.fit`.

    Args:
        X: As in `kit.fit`. It is prepared once for all the responses that use the same rows.
        responses: A frame with a column for each response, or the names of some of X's columns,
            none of which is then a feature.
        **keywords: Those of `kit.fit`, for every response. `n_jobs` counts processes, or inside
            `joblib.parallel_config("dask")` the cluster's workers are used. `checkpoint` is a
            folder, and `time_limit` is for each response.

    Returns:
        A mapping from each response's name to its `Fit`, with `findings()` for all of them. One
        that fails stops no other: it is in `errors` instead.

    Raises:
        kit.InputError: An argument cannot be used.
        kit.Interrupted: On Ctrl-C. Its `fit` is the mapping of the fits that have ended.

    Warns:
        UserWarning: Some responses failed, or their fits warned. Like warnings are given as one.
    """
    options, keywords = checked_keywords("fit_many", keywords)
    study, ended, parts = _Study.of(X, responses, keywords), {}, dict[bytes, bytes]()
    names, shared = study.names, Shared()
    try:
        with Progress(options.progress) as progress:
            progress.begin("reading the data")
            folder = None if options.checkpoint is None else _folder(options.checkpoint)
            shared = Shared.of(study.without(names), options, folder)
            folders = {} if folder is None else folders_in(folder, names)
            work = _Fitter(study, shared, folders)
            with closing(each_response(work, names, shared, options.n_jobs, progress)) as results:
                for name, result in results:
                    if isinstance(result, Lost):
                        ended[name] = _Ended(None, RuntimeError(result.cause), [])
                    else:
                        ended[name] = result.among(parts)
    except KeyboardInterrupt as interrupt:
        so_far = _gathered(names, ended, shared, options)
        raise Interrupted(
            f"stopped with {len(so_far):,} of {pluralise(len(names), 'response')} fitted. They are "
            "in this exception's .fit, which at a prompt is sys.last_value.fit.",
            so_far,
        ) from interrupt
    return _gathered(names, ended, shared, options)


def each_response(
    work: Work[K, T], names: Sequence[K], shared: Shared, n_jobs: int | None, progress: Progress
) -> Generator[tuple[K, T | Lost], None, None]:
    """As `side_by_side`. The calls of `kit.fit` in `work` share what they prepare, and what they
    save. So each must have the same options, and some of the rows of the same X."""
    progress.begin("fitting the responses", "response", len(names))
    with closing(side_by_side(_Sharing(work, shared), names, n_jobs)) as results:
        for count, each in enumerate(results, 1):
            yield each
            progress.reach(count)
    progress.end()


def folders_in(folder: Path, names: Sequence[Any]) -> dict[Any, Path]:
    return {x: folder.absolute() / own for x, own in zip(names, folder_names(names), strict=True)}


def check_is_seen(folder: Path, option: object) -> None:
    if not folder.parent.is_dir():
        raise InputError(
            f"the worker has no folder '{folder.parent}'. Give {option} one that all machines see "
            "under the same path."
        )


@dataclass(frozen=True)
class _Sharing(Generic[K, T]):
    work: Work[K, T]
    shared: Shared
    shelf: Shelf = field(default_factory=Unsent)

    def __call__(self, name: K, cores: int) -> T:
        with sharing(self.shelf), self.shared.in_use():
            return self.work(name, cores)


class _Study(NamedTuple):
    X: Any
    responses: Any  # a frame, or None if X has them
    names: list[Label]
    keywords: dict[str, Any]

    @classmethod
    def of(cls, X: Any, responses: Any, keywords: dict[str, Any]) -> "_Study":
        table = read_table(X := compact(X))
        if isinstance(responses, pd.Series):
            responses = responses.to_frame()
        elif isinstance(responses, np.ndarray) and responses.ndim == 2:
            index = table.index if len(responses) == table.shape[0] else None
            responses = pd.DataFrame(responses, index).add_prefix("y")
        if len(getattr(responses, "shape", ())) == 2:
            own = read_table(responses)
            names, responses = own.labels, own.data
            if not own.is_frame or not all(map(is_label, names)) or len({*names}) < len(names):
                raise InputError("responses must be a frame whose columns have distinct names.")
        else:
            names, responses = list(as_labels("responses", responses)), None
            has_names = isinstance(table.data, pd.DataFrame | nw.DataFrame | Genotypes)
            has_marker = table.markers is not None and table.markers.index.isin(names).any()
            if has_marker or not has_names:
                raise InputError(
                    "responses can name only the columns of a frame, or those joined to genotypes. "
                    "Pass the responses as a frame of their own."
                )
            table.locate("responses", names)
            X = table.data
            _refuse_other_roles(names, keywords)
        if not names:
            raise InputError("there is no response to fit. Give at least one.")
        return cls(X, responses, names, keywords)

    def without(self, names: list[Label]) -> Any:
        """X without these responses, so that none explains another."""
        X = self.X
        if self.responses is not None:
            return X
        if isinstance(X, Genotypes):
            return replace(X, _joined=X._joined.drop(columns=names))
        return X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)

    def arguments(self, name: Label) -> tuple[Any, Any]:
        """X and y."""
        if self.responses is None:
            return self.without([each for each in self.names if each != name]), name
        return self.X, nw.to_native(self.responses[name], pass_through=True)


class _Result(NamedTuple):
    """A fit as it travels and is kept: with no features, and nothing that can be computed again."""

    pickled: Pickled  # its tree, and what a file does not hold
    findings: pd.DataFrame
    converged: bool

    @classmethod
    def of(cls, found: Fit, shared: Shared) -> "_Result":
        record, of_data = found._analysis.record, found._analysis.of_data
        pickled = Pickled.of((shared.tree(record), record.choices, of_data))
        return cls(pickled, _findings(found, FDR, MIN_CORRELATION), found.diagnostics.converged)

    def fit(self, shared: Shared, given: Options) -> Fit:
        tree, choices, of_data = self.pickled.opened(as_copy=True)
        record = shared.record(tree)
        lacking = {
            name: getattr(given, name)
            for name, about in ABOUT.items()
            if about.heading is Heading.RUNNING or getattr(record.options, name) is NOT_KEPT
        }
        record = replace(record, options=replace(record.options, **lacking), choices=choices)
        model = Model.build(record.setup, record.data.sampled, record.data.outcome)
        posterior = posterior_of(record.data, model, record.run, given.n_jobs)
        return Fit(record, posterior, given.progress, of_data)


class _Ended(NamedTuple):
    result: _Result | None
    error: Exception | None
    warned: list[tuple[str, type[Warning]]]

    def among(self, parts: dict[bytes, bytes]) -> "_Ended":
        result = self.result and self.result._replace(pickled=self.result.pickled.among(parts))
        return self._replace(result=result)


@dataclass(frozen=True)
class _Fitter:
    study: _Study
    shared: Shared
    folders: dict[Label, Path]

    def __call__(self, name: Label, cores: int) -> _Ended:
        result = error = None
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                result = _Result.of(self._fit(name, cores), self.shared)
            except Exception as raised:  # which must not stop the other responses
                error = _portable(raised)
        return _Ended(result, error, [(str(each.message), each.category) for each in warned])

    def _fit(self, name: Label, cores: int) -> Fit:
        keywords: dict[str, Any] = self.study.keywords | {"n_jobs": cores, "progress": False}
        if (folder := self.folders.get(name)) is not None:
            check_is_seen(folder, Option("checkpoint"))
            folder.mkdir(exist_ok=True)
            keywords["checkpoint"] = folder / FIT_FILE
        return fit(*self.study.arguments(name), **keywords)


class Fits(Mapping[Label, Fit]):
    """The result of `kit.fit_many`: each response's `Fit`, by its name. Print it for a summary.

    It holds X once, and puts a `Fit` together when it is asked for.

    Attributes:
        errors: The exception of each response that failed, by its name.
    """

    def __init__(
        self,
        results: dict[Label, _Result],
        errors: dict[Label, Exception],
        shared: Shared,
        options: Options,
    ) -> None:
        self._results, self.errors, self._shared, self._options = results, errors, shared, options
        self._last: dict[Label, Fit] = Unsent()

    def findings(
        self, *, fdr: float | None = FDR, min_correlation: float = MIN_CORRELATION
    ) -> pd.DataFrame:
        """The rows of every `Fit.findings`, after their `response` and before whether that fit
        `converged`. The rate `fdr` holds for each response, and is not corrected for their number.

        The table for the default arguments is ready. Others take a pass over every fit's draws.
        """
        fdr = FDR if fdr is None else fdr
        is_ready = (fdr, min_correlation) == (FDR, MIN_CORRELATION)
        if not self:
            raise InputError(f"no response has a fit. {_failures(self.errors)}")
        tables = {
            name: result.findings if is_ready else _findings(self[name], fdr, min_correlation)
            for name, result in self._results.items()
        }
        return stacked(tables)

    def __getitem__(self, name: Label) -> Fit:
        if name in self.errors:
            raise KeyError(f"the fit of {name!r} failed: {self.errors[name]}")
        if name not in self._results:
            raise KeyError(f"there is no response {name!r}. {suggestion(name, list(self))}")
        if (found := self._last.get(name)) is None:
            found = self._results[name].fit(self._shared, self._options)
            self._last = Unsent({name: found})
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._results

    def __iter__(self) -> Iterator[Label]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        lines = [f"Fits of {pluralise(len(self), 'response')}."]
        for name, result in list(self._results.items())[:SHOWN]:
            count = pluralise(result.findings["selected"].sum(), "finding")
            lines += [f"  {name}: {count}, {'converged' if result.converged else 'NOT CONVERGED'}."]
        lines += ["  … findings() has them all."] * (len(self) > SHOWN)
        return "\n".join(lines + [_failures(self.errors)] * bool(self.errors))


def stacked(tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Each response's rows, after its name."""
    table = pd.concat(tables, names=["response", None]).reset_index("response")
    return table.reset_index(drop=True)


def _findings(found: Fit, fdr: float, min_correlation: float) -> pd.DataFrame:
    table = found.findings(fdr=fdr, min_correlation=min_correlation)
    converged = found._analysis.verdict(fdr, min_correlation).diagnostics.converged
    return table.assign(converged=converged)


def _refuse_other_roles(names: list[Label], keywords: dict[str, Any]) -> None:
    for option, value in keywords.items():
        is_named = ABOUT[option].takes in (Takes.COLUMNS, Takes.ROWS) or option == "pairs"
        named = names_in(value) if is_named and isinstance(value, tuple) else [value]
        if is_named and (both := [each for each in named if is_label(each) and each in names]):
            raise InputError(
                f"{listing(both)} cannot be both a response and in {Option(option)}. Leave it out "
                "of one of them."
            )


def _folder(checkpoint: Any) -> Path:
    folder = as_path("checkpoint", checkpoint)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"for several responses, {Option('checkpoint')} is a folder, and '{folder}' cannot be "
            f"made: {error.strerror}. Give another path."
        ) from error
    return folder


def _portable(error: Exception) -> Exception:
    """A copy that can travel. Its traceback would hold the response's data, so that is text."""
    copy: Exception = RuntimeError(f"{type(error).__name__}: {error}")
    with suppress(Exception):
        copy = pickle.loads(pickle.dumps(error))
    if not isinstance(error, InputError):
        copy.add_note("".join(traceback.format_exception(error)))
    return copy


def _gathered(
    names: list[Label], ended: dict[Label, _Ended], shared: Shared, options: Options
) -> Fits:
    """In the order given. It warns once of each kind of thing, and not a thousand times."""
    ended = {name: ended[name] for name in names if name in ended}
    kinds: dict[tuple[str, type[Warning]], dict[Label, str]] = defaultdict(dict)
    for name, each in ended.items():
        for text, category in each.warned:
            kind = "" if category is ConvergenceWarning else _PARTICULARS.sub("", text)
            kinds[kind, category].setdefault(name, text)
    for (_, category), texts in kinds.items():
        first, *others = texts
        likewise = f" Likewise for {listing(others)}." * bool(others)
        warn(f"For {first!r}: {texts[first]}{likewise}", category)
    if errors := {name: each.error for name, each in ended.items() if each.error is not None}:
        warn(_failures(errors))
    results = {name: each.result for name, each in ended.items() if each.result is not None}
    return Fits(results, errors, shared, options)


def _failures(errors: dict[Label, Exception]) -> str:
    if not errors:
        return ""
    name, error = next(iter(errors.items()))
    return (
        f"{pluralise(len(errors), 'response')} failed ({listing(list(errors))}), and .errors says "
        f"why. For {name!r}: {error}"
    )
