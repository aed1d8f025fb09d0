"""The saved file: netCDF, with every array under its dotted path. See docs/file-format.md."""

import dataclasses
import errno
import hashlib
import json
import os
import shutil
import stat
import uuid
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from kit._aligned import aligned_copy
from kit._data.design import Design
from kit._data.encoding import Encoding
from kit._errors import InputError
from kit._methods import Settings, Setup
from kit._model import families, hierarchy, kernel, latent, priors, terms, weight_conditional
from kit._posterior.record import Record
from kit._run import Run
from kit._sampling import active, chain, expansion, explicit_chain, hints, survey, sweep, trace

FORMAT_VERSION = 2
# The only classes that a file can name. Their fields are the format: to change one, raise the
# version, and either give a new field a default or convert older manifests in `read`.
_CLASSES = {
    each.__name__: each
    for each in (
        *(Record, Design, Settings, Setup, Run, survey.Survey, active.Split, trace.Trace),
        *(priors.Horseshoe, priors.RegularizedHorseshoe, priors.Ridge, hierarchy.Globals),
        *(terms.Problem, terms.Rows, terms.Observed, terms.Structure, terms.TermList),
        *(chain.ChainState, sweep.Point, kernel.Sums, hints.Hints, hints.Memory),
        *(families.Outcome, expansion.Expansion, latent.Working, weight_conditional.Products),
        explicit_chain.ExplicitState,
    )
}
# A file ends with this mark and the SHA-256 of all before it, in hexadecimal. HDF5 ignores them.
# Its own checksums leave out scalars, text and its heaps, and a damaged heap makes it loop forever.
_CHECKSUM_MARK = b"\nkit sha256 "
_CHECKSUM_BYTES = len(_CHECKSUM_MARK) + 64
_BLOCK_BYTES = 2**20


def as_path(argument: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{argument} takes a file's path, but it is {path!r:.60}.")
    return Path(path).expanduser()


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Give the path of a file in it.")
    if path.exists() and not path.is_file():
        raise InputError(f"'{path}' is a pipe, a device or a socket. Give the path of a file.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write '{path}': there is no folder '{path.parent}'. Create it.")


def write(path: Path, record: Record) -> None:
    """Atomic: `path` holds either what it did before, or all of the new file."""
    check_destination(path)
    variables: dict[str, Any] = {}
    manifest = json.dumps(_flatten(record, "", variables))
    dataset = xr.Dataset(variables | {"manifest": manifest}, attrs={"kit_format": FORMAT_VERSION})
    # Built in memory, because HDF5 does not recover from a full disk.
    content = dataset.to_netcdf(engine="h5netcdf")
    checksum = _CHECKSUM_MARK + hashlib.sha256(content).hexdigest().encode()
    try:
        _replace(Path(os.path.realpath(path)), [content, checksum])
    except OSError as error:  # it names the partial file, or none
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _replace(path: Path, parts: list[bytes | memoryview]) -> None:
    exists = os.path.lexists(path)
    # A rename asks only the folder's permission, and root may write anything.
    if exists and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "The file is read-only. Make it writable, or give another path")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if exists:  # a private file stays private: it holds the training data
                shutil.copymode(path, partial)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> Record:
    if not path.is_file():
        raise InputError(f"there is no file '{path}'. Check the path.")
    try:
        # Given a path, HDF5 would lock the file, and fail if another process has.
        with path.open("rb") as file:
            _verify(file)
            with xr.open_dataset(file, engine="h5netcdf", phony_dims="access", cache=False) as data:
                version = data.attrs.get("kit_format")
                if isinstance(version, np.integer) and 1 <= version <= FORMAT_VERSION:
                    return _restore(json.loads(data["manifest"].item()), data)
    except PermissionError as error:
        raise InputError(
            f"cannot read '{path}': permission is denied. Ask its owner for access."
        ) from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"cannot read '{path}': it is truncated, damaged or not a saved fit ({error}). "
            "Give a whole file that fit.save() wrote."
        ) from error
    if not isinstance(version, np.integer) or version < FORMAT_VERSION:
        raise InputError(f"'{path}' is not a saved fit. Give a file that fit.save() wrote.")
    raise InputError(
        f"'{path}' has format version {version}, which is newer than this release's "
        f"{FORMAT_VERSION}. Upgrade kernel-interaction-trick."
    )


def _verify(file: BinaryIO) -> None:
    """Raises `ValueError` unless the file has its checksum, or never had one."""
    length = _hdf5_length(file)
    if file.seek(0, os.SEEK_END) != length:  # earlier releases wrote no checksum
        digest = hashlib.sha256()
        length = min(length, file.tell())
        file.seek(0)
        for start in range(0, length, _BLOCK_BYTES):
            digest.update(file.read(min(_BLOCK_BYTES, length - start)))
        if file.read(_CHECKSUM_BYTES) != _CHECKSUM_MARK + digest.hexdigest().encode():
            raise ValueError("its checksum is wrong or cut off")
    file.seek(0)


def _hdf5_length(file: BinaryIO) -> int:
    """The superblock's "end of file address" (HDF5 File Format Specification, II.A)."""
    superblock = file.read(52)
    if len(superblock) < 52 or not superblock.startswith(b"\x89HDF\r\n\x1a\n"):
        raise ValueError("it does not start as a netCDF-4 file does")
    at = {0: 40, 1: 44}.get(superblock[8], 28)  # by the superblock's version
    return int.from_bytes(superblock[at : at + 8], "little")


def _flatten(value: Any, name: str, variables: dict[str, Any]) -> Any:
    """The value as JSON, with its arrays moved into `variables`."""
    if isinstance(value, np.ndarray | np.generic):
        variables[name] = [f"{name}.axis{axis}" for axis in range(value.ndim)], value
        return {"variable": name}
    if isinstance(value, Encoding):
        return {"encoding": value.to_json()}
    if type(value).__name__ in _CLASSES:
        names = getattr(value, "_fields", None) or [each.name for each in dataclasses.fields(value)]
        fields = {
            each: _flatten(getattr(value, each), f"{name}.{each}".lstrip("."), variables)
            for each in names
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, tuple | list):
        items = [_flatten(item, f"{name}.{at}", variables) for at, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _restore(node: Any, dataset: xr.Dataset) -> Any:
    match node:
        case {"variable": name}:
            return aligned_copy(dataset[name].to_numpy())[()]
        case {"encoding": text}:
            return Encoding.from_json(text)
        case {"class": name, "fields": fields}:
            return _CLASSES[name](**{key: _restore(each, dataset) for key, each in fields.items()})
        case {"tuple": items}:
            return tuple(_restore(items, dataset))
        case list():
            return [_restore(item, dataset) for item in node]
    return node
