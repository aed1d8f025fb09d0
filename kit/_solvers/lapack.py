"""SciPy's triangular routines, called so that other threads run meanwhile.

Its Python wrappers hold the GIL, and the chains would take turns. Those for Cython do not.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack


def factorise(matrix: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """The Cholesky factor of a symmetric matrix, which it may overwrite. NumPy's would spend longer
    on its copies than on the factor."""
    n, failed = len(matrix), np.zeros(1, np.intc)
    if matrix.shape != (n, n):
        raise ValueError(f"a matrix of shape {matrix.shape} has no Cholesky factor")
    lower = np.require(matrix.T if matrix.flags.c_contiguous else matrix, float, ("F", "W"))
    if n:
        _call("dpotrf", b"L", n, lower, n, failed)
        _call("dlaset", b"U", n - 1, n - 1, np.zeros(1), np.zeros(1), lower[:, 1:], n)
    if failed[0]:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return lower


def solve(lower: Float[np.ndarray, "n n"], right: np.ndarray, transposed: bool) -> np.ndarray:
    """lower⁻¹ right, or lower⁻ᵀ right, for a vector or a matrix."""
    n = len(lower)
    if lower.shape != (n, n) or right.shape[:1] != (n,):
        raise ValueError(f"a triangle of shape {lower.shape} cannot solve for {right.shape}")
    dtype = np.float32 if lower.dtype == right.dtype == np.float32 else np.float64
    is_flipped = not lower.flags.f_contiguous  # in column order, it is then its own transpose
    matrix = np.asfortranarray(lower.T if is_flipped else lower, dtype)
    result = np.array(right, dtype, order="F")
    if result.size:
        name, one = "strsm" if dtype is np.float32 else "dtrsm", np.ones(1, dtype)
        half, turn = b"U" if is_flipped else b"L", b"N" if transposed == is_flipped else b"T"
        _call(name, b"L", half, turn, b"N", n, result.size // n, one, matrix, n, result, n)
    return result


def invert(lower: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """It must be zero above its diagonal."""
    result = np.array(lower, float, order="K").reshape(len(lower), len(lower))
    if n := len(result):
        _call("dtrtri", b"L" if result.flags.f_contiguous else b"U", b"N", n, result, n, 0)
    return result


def _call(name: str, *arguments: bytes | int | np.ndarray) -> None:
    """Fortran takes each by its address."""

    def address(value: bytes | int | np.ndarray) -> Any:
        if isinstance(value, np.ndarray):
            return value.ctypes.data
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value

    _routine(name, len(arguments))(*map(address, arguments))


@cache
def _routine(name: str, count: int) -> Callable[..., None]:
    found = LowLevelCallable.from_cython(cython_blas if "trsm" in name else cython_lapack, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    pointer = pointer_of(found.function, found.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(pointer)
