"""Keeping a run in a file, and resuming it, but only the very run that was asked for."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kit._data.data import Data
from kit._data.groupings import RandomEffect, Relationship, levels_of
from kit._errors import InputError, Option, by_door
from kit._fitting.record import Record
from kit._io import files, schema, shared
from kit._io.scan_checkpoint import forget_scan
from kit._io.writing import alone_with_checkpoint, check_destination, repeat_or_move
from kit._model.families.ordinal import Grades
from kit._model.features import Features
from kit._options import ABOUT, Heading, Options
from kit._util.names import warn

LARGE_DATA_BYTES = 2**22  # less is cheaper to write again than a second file is to explain


class NotSaved(UserWarning):
    """The run has ended, and its checkpoint does not hold it."""


def resume(path: Path, data: Data, options: Options) -> Record | None:
    """What the checkpoint holds, or None if there is no file yet."""
    check_destination(path)
    shared.keep_roots(path, data)  # which may have been lost
    if not path.exists():
        return None
    saved = files.read(path)
    old, new = schema.options_tree(saved.options), schema.options_tree(options)
    changed = [name for name in new if old[name] not in (new[name], schema.NOT_KEPT_TREE)]
    headings = Heading.PRIOR, Heading.SAMPLER
    of_sampler = [name for name in changed if ABOUT[name].heading in headings]
    differences = [
        f"{Option(name, getattr(saved.options, name))}, not {Option(name, getattr(options, name))}"
        for name in of_sampler
    ]
    # The other options act only through the data, and several spellings may give the same.
    before, now = _parts(saved.data), _parts(data)
    if parts := [name for name in now if not _same(before[name], now[name])]:
        causes = [Option(name) for name in changed if name not in of_sampler]
        differences += [f"other {each}" for each in dict.fromkeys([*causes, *parts])]
    if differences:
        raise InputError(
            f"the checkpoint '{path}' was written for {'; '.join(differences)}. It is untouched. "
            f"{repeat_or_move()}"
        )
    return saved


class Writer:
    """A write that fails must not end the run that it was meant to protect."""

    def __init__(self, path: Path | None, latest: Callable[[], Record]) -> None:
        """It asks for the `latest` record, since to keep one would hold old states in memory."""
        self._path, self._latest, self._is_failing = path, latest, False
        self._checksum: str | None = None  # of the whole file, once this writer has made one
        self._warmup: int | None = None  # in that file; the file of the chains cannot change it
        self._is_in_two_files, self._lock = False, ExitStack()

    def __enter__(self) -> "Writer":
        if self._path is not None:
            self._lock.enter_context(alone_with_checkpoint(self._path))
        return self

    def __exit__(self, *_: object) -> None:
        """Only a process that is killed leaves its checkpoint in two files."""
        with self._lock:
            if self._is_in_two_files:
                self._checksum = None
                self.write(self._latest())

    def write(self, record: Record, is_last: bool = False) -> bool:
        """Whether the file now holds the record. Failures in a row warn once, and at the last."""
        if self._path is None:
            return False
        try:
            self._write(self._path, record, is_last)
        except (OSError, InputError, MemoryError) as error:
            if is_last or not self._is_failing:
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                remedy = "The run goes on, and will try again."
                if is_last:
                    remedy = by_door(
                        python="The fit is returned all the same: keep it with fit.save(path).",
                        command="To keep the fit, make room or give another --out, and repeat "
                        "the command.",
                    )
                warn(
                    f"Could not write the checkpoint '{self._path}': {cause.rstrip('.')}. {remedy}",
                    NotSaved if is_last else UserWarning,
                )
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def _write(self, path: Path, record: Record, is_last: bool) -> None:
        is_large = record.data.design.rows.features.storage[0].nbytes > LARGE_DATA_BYTES
        is_sequel = record.setup.warmup == self._warmup and not is_last
        if self._checksum is not None and is_large and is_sequel and path.exists():
            files.write_chains(path, self._checksum, record)
            self._is_in_two_files = True
        else:
            self._is_in_two_files = False
            self._checksum, self._warmup = files.write(path, record), record.setup.warmup
            forget_scan(path)


def _parts(data: Data) -> dict[str | Option, object]:
    """What decides the posterior, by what a message calls it."""
    design, encoding, y, outcome = data.design, data.design.encoding, data.y, data.y.outcome
    rows, random, levels = design.rows, encoding.random, outcome and outcome.levels
    has_weights = "precision_weights" in y.family.arguments  # or they are working data
    return {
        "columns": (encoding.names, encoding.covariate_columns),
        "markers": encoding.markers,
        "rows": design.rows_used,
        "values of the features": (
            (rows.features, rows.unpenalised, _unitless(encoding.centers, encoding.spreads)),
            (encoding.imputes, design.inverse_r is None),
        ),
        "terms": (design.structure, encoding.curves and encoding.curves.variables),
        Option("random"): (*map(_of_random, random), *levels_of(rows, random)),
        "values of the response": (
            ([y.family.name, y.event], y.observed.response, _unitless(y.center, y.spread)),
            (outcome and outcome.values, list(levels.names) if isinstance(levels, Grades) else []),
        ),
        Option("trials"): outcome and outcome.trials,
        Option("censored"): outcome and outcome.censored,
        Option("sampling_weights"): y.powers,
        Option("entry"): outcome and outcome.entry,
        Option("strata"): outcome and outcome.stratum,
        Option("precision_weights"): (y.observed.precision, y.weight_scale)
        if has_weights
        else None,
        Option("offset"): y.offset,
    }


def _of_random(effect: RandomEffect) -> tuple:
    """A matrix's root is not unique, so its product with a fixed vector is compared."""
    probed = np.zeros(0)
    if isinstance(effect, Relationship) and effect.root is not None:
        probe = np.random.default_rng(0).normal(size=len(effect.levels))
        probed = (effect.variances * (effect.root @ probe)) @ effect.root / len(probe)
    return [effect.by, *effect.term_names], effect.levels, probed


def _unitless(center: Any, spread: Any) -> tuple[Any, Any]:
    return center / spread, np.log(spread)


def _same(old: Any, new: Any) -> bool:
    """Another processor may round the standardised values differently."""
    if old is None or new is None:
        return old is new
    if isinstance(old, list):
        return old == new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, Features):
        return old.is_close(new)
    if isinstance(old, pd.DataFrame):
        return np.array_equal(old, new)
    if is_dataclass(old):
        return all(_same(getattr(old, each.name), getattr(new, each.name)) for each in fields(old))
    return np.shape(old) == np.shape(new) and np.allclose(old, new, rtol=1e-12, atol=1e-12)
