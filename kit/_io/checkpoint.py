"""Keeping a run in a file, and resuming it, but only the very run that was asked for."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kit._data.design import Design
from kit._data.groupings import RandomEffect, Relationship, levels_of
from kit._data.names import warn
from kit._errors import InputError
from kit._fitting.record import Record
from kit._io import files, netcdf
from kit._model.families.ordinal import Grades
from kit._model.features import Features
from kit._options import Settings

LARGE_DATA_BYTES = 2**22  # less is cheaper to write again than a second file is to explain


def resume(path: Path, design: Design, settings: Settings) -> Record | None:
    """What the checkpoint holds, or None if there is no file yet."""
    netcdf.check_destination(path)
    if not path.exists():
        return None
    saved = files.read(path)
    differences = [
        f"{field.name}={old!r}, not {new!r}"
        for field in dataclasses.fields(settings)
        if (old := getattr(saved.settings, field.name)) != (new := getattr(settings, field.name))
    ]
    before, now = _parts(saved.design), _parts(design)
    differences += [f"other {name}" for name in now if not _same(before[name], now[name])]
    if differences:
        raise InputError(
            f"the checkpoint '{path}' was written for {'; '.join(differences)}. It is untouched. "
            "Repeat the call that wrote it, or give checkpoint= a new path."
        )
    return saved


class Writer:
    """A write that fails must not end the run that it was meant to protect."""

    def __init__(self, path: Path | None, latest: Callable[[], Record]) -> None:
        """It asks for the `latest` record, since to keep one would hold old states in memory."""
        self._path, self._latest, self._is_failing = path, latest, False
        self._checksum: str | None = None  # of the whole file, once this writer has made one
        self._warmup: int | None = None  # in that file; the file of the chains cannot change it
        self._is_in_two_files = False

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        """Only a process that is killed leaves its checkpoint in two files."""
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
                reason = (str(error) or type(error).__name__).rstrip(".")
                remedy = "The run goes on, and will try again."
                if is_last:
                    remedy = "The fit is returned all the same: keep it with fit.save(path)."
                warn(f"Could not write the checkpoint '{self._path}': {reason}. {remedy}")
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def _write(self, path: Path, record: Record, is_last: bool) -> None:
        is_large = record.design.problem.rows.features.storage[0].nbytes > LARGE_DATA_BYTES
        is_sequel = record.setup.warmup == self._warmup and not is_last
        if self._checksum is not None and is_large and is_sequel and path.exists():
            files.write_chains(path, self._checksum, record)
            self._is_in_two_files = True
        else:
            self._is_in_two_files = False
            self._checksum, self._warmup = files.write(path, record), record.setup.warmup


def _parts(design: Design) -> dict[str, object]:
    rows, (response, precision) = design.problem.rows, design.problem.observed
    encoding, structure = design.encoding, design.problem.structure
    counts = None if design.outcome is None else design.outcome.values
    levels = design.outcome and design.outcome.levels
    has_weights = "precision_weights" in design.family.arguments
    return {
        "family=": [design.family.name],
        "event=": [encoding.event],
        "trials": None if design.outcome is None else design.outcome.trials,
        "censored": design.outcome and design.outcome.censored,
        "grades": list(levels.names) if isinstance(levels, Grades) else None,
        "feature names": encoding.names,
        "markers": None if encoding.markers is None else encoding.markers.to_numpy().tolist(),
        "covariates": encoding.covariate_columns,
        "standardize=": bool((encoding.spreads != 1).any() or encoding.response_spread != 1),
        "values of X": (
            rows.features,
            rows.unpenalised,
            *_unitless(encoding.centers, encoding.spreads),
        ),
        "values of y": (
            response,
            counts,
            *_unitless(encoding.response_center, encoding.response_spread),
        ),
        "rows": design.rows_used,
        "precision_weights": (precision, encoding.weight_scale) if has_weights else None,
        "offset": design.offset,
        "pairs or squares": (
            structure.role,
            structure.has_main,
            structure.pairs_with,
            structure.squared,
            structure.blocks.start,
            structure.scales.start,
        ),
        "triples=": structure.has_triples,
        "missing=": encoding.imputes,
        "qr=": design.inverse_r is not None,
        "curves=": encoding.curves and encoding.curves.variables,
        "contrasts=": [encoding.contrasts],
        "random=": (
            tuple(map(_of_random, encoding.random)),
            tuple(levels_of(rows, encoding.random)),
        ),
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
    if isinstance(old, list) or old is None or new is None:
        return old is new or (isinstance(old, list) and old == new)
    if isinstance(old, tuple):
        return isinstance(new, tuple) and len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, Features):
        return old.is_close(new)
    return np.shape(old) == np.shape(new) and np.allclose(old, new, rtol=1e-12, atol=1e-12)
