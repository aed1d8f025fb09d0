"""Checking a user's kinship matrix, and taking its root."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float

from kit._data.values import level_name
from kit._errors import InputError
from kit._util.names import listing

MAX_INDIVIDUALS = 10_000  # its eigenvalues then take minutes
# Of the largest entry, and of the largest eigenvalue: a matrix from a text file has been rounded.
ASYMMETRY, NEGATIVITY = 1e-4, 1e-3


class KinshipMatrix(NamedTuple):
    values: Float[np.ndarray, "m m"]
    labels: list[Any] | None  # if it is a frame

    @classmethod
    def read(cls, given: Any) -> "KinshipMatrix":
        shape = np.shape(given) if hasattr(given, "shape") else _numbers(given).shape
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            is_wider = len(shape) == 2 and shape[1] == shape[0] + 1
            raise InputError(
                f"a kinship matrix must be square, but it has shape {shape}. "
                + (
                    "If its first column holds the labels, read it with index_col=0."
                    if is_wider
                    else "Give it a row and a column for each individual."
                )
            )
        if shape[0] > MAX_INDIVIDUALS:
            raise InputError(
                f"a kinship matrix takes at most {MAX_INDIVIDUALS:,} individuals, and this has "
                f"{shape[0]:,}. Keep only those that you fit or predict."
            )
        labels, order = None, slice(None)
        if isinstance(given, pd.DataFrame):
            labels, order = list(given.index), _column_order(given)
        elif hasattr(given, "columns"):  # a frame with no index, such as Polars'
            labels = list(given.columns)
        matrix = cls(_numbers(given)[:, order], labels)
        matrix._check_entries()
        return matrix

    def _place(self, row: int, column: int) -> str:
        labels = self.labels or range(len(self.values))
        return f"({listing([labels[row], labels[column]])})"

    def _check_entries(self) -> None:
        values = self.values
        if not np.isfinite(values).all():
            raise InputError(
                "the kinship matrix has missing or infinite values; the first is at "
                f"{self._place(*np.argwhere(~np.isfinite(values))[0])}. Fill in both triangles, "
                "with 0 for those who are unrelated."
            )
        i, j = np.unravel_index(np.abs(values - values.T).argmax(), values.shape)
        if abs(values[i, j] - values[j, i]) > ASYMMETRY * np.abs(values).max():
            raise InputError(
                f"the kinship matrix is not symmetric: it is {values[i, j]:g} at "
                f"{self._place(int(i), int(j))}, and {values[j, i]:g} at "
                f"{self._place(int(j), int(i))}. Fill in both triangles, and put its rows and its "
                "columns in the same order."
            )

    def root(self) -> Float[np.ndarray, "rank m"]:
        """With rootᵀ root = the matrix, but for eigenvalues that rounding has made negative."""
        eigenvalues, vectors = np.linalg.eigh((self.values + self.values.T) / 2)
        if eigenvalues[-1] <= 0 or eigenvalues[0] < -NEGATIVITY * eigenvalues[-1]:
            raise InputError(
                "the kinship matrix is not positive semidefinite: its eigenvalues run from "
                f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}, so it is no covariance. Give "
                "similarities, not distances, with their diagonal, and cut no small entry to 0."
            )
        kept = eigenvalues > 1e-10 * eigenvalues[-1]
        return np.ascontiguousarray((vectors[:, kept] * np.sqrt(eigenvalues[kept])).T)


def _numbers(given: Any) -> np.ndarray:
    try:
        return np.asarray(given.toarray() if scipy.sparse.issparse(given) else given, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a kinship matrix must be an array or a frame of numbers ({error!s:.100}). For an "
            "intercept for each level of a column, use kit.Random."
        ) from error


def _column_order(frame: pd.DataFrame) -> Any:
    """Labels match as text, since a CSV file gives numbers down the side and text along the top."""
    down, across = (list(map(level_name, each)) for each in (frame.index, frame.columns))
    if repeated := [name for name, count in Counter(down).items() if count > 1]:
        raise InputError(
            f"the kinship matrix has {listing(repeated)} more than once. Give each individual "
            "one row and one column."
        )
    place_of = {name: at for at, name in enumerate(across)}
    if absent := [name for name in down if name not in place_of]:
        raise InputError(
            f"the labels of the kinship matrix do not match: its rows have {listing(absent)}, but "
            f"its columns are {listing(across)}. Give both the same labels, as with "
            "matrix.index = matrix.columns."
        )
    return [place_of[name] for name in down]
