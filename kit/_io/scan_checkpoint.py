"""Keeping a long scan of the pairs beside the checkpoint, which cannot be written until it ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from kit._errors import InputError
from kit._io import netcdf
from kit._io.schema import FORMAT_VERSION
from kit._io.writing import alone_with_checkpoint, repeat_or_move
from kit._search.tiled_scan import Cells, ScanState
from kit._search.tiles import Tiling
from kit._util.names import warn

SAVE_SECONDS = 10.0


class ScanKeeper:
    """A `Keeper`. A write that fails must not end the scan that it was meant to protect."""

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint, self._path = checkpoint, _scan_path(checkpoint)
        self.is_keeping = False

    @contextmanager
    def keeping(
        self, mark: np.ndarray, latest: Callable[[], ScanState]
    ) -> Iterator[ScanState | None]:
        self._mark, self._due = mark, time.monotonic() + SAVE_SECONDS
        with alone_with_checkpoint(self._checkpoint):
            kept = self._read() if self._path.exists() else None
            self._done, self.is_keeping = kept.done if kept else 0, True
            try:
                yield kept
            finally:
                self._write(latest())

    def keep_if_due(self, state: ScanState) -> None:
        if time.monotonic() >= self._due:
            self._write(state)
            self._due = time.monotonic() + SAVE_SECONDS

    def _read(self) -> ScanState:
        tree = netcdf.read(self._path, FORMAT_VERSION).tree
        mark = tree.get("scan_of", ())
        # Another processor may round the residuals differently.
        if np.shape(mark) != self._mark.shape or not np.allclose(mark, self._mark, atol=1e-3):
            raise InputError(
                f"'{self._path}' holds a search for pairs in other data, or under other options. "
                f"It is untouched. {repeat_or_move()}"
            )
        return ScanState(Tiling(**tree["tiling"]), tree["done"], Cells(**tree["cells"]))

    def _write(self, state: ScanState) -> None:
        if state.done <= self._done:
            return
        tree = {"scan_of": self._mark, "done": state.done}
        parts = {"tiling": state.tiling._asdict(), "cells": state.cells._asdict()}
        try:
            netcdf.write(self._path, FORMAT_VERSION, tree | parts)
        except (OSError, InputError) as error:
            if self.is_keeping:
                cause = (getattr(error, "strerror", None) or str(error)).rstrip(".")
                warn(f"Could not write '{self._path}': {cause}. The search for pairs goes on.")
            self.is_keeping = False
        else:
            self._done, self.is_keeping = state.done, True


def forget_scan(checkpoint: Path) -> None:
    """Once the checkpoint holds its result. Another file of that name is left alone."""
    with suppress(InputError, OSError):
        if "scan_of" in netcdf.read(_scan_path(checkpoint), FORMAT_VERSION).tree:
            _scan_path(checkpoint).unlink()


def _scan_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.scan")
