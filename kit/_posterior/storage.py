"""The saved file: netCDF, with every array under its dotted path. See docs/file-format.md."""

import dataclasses
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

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


def as_path(argument: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{argument} takes a file's path, but it is {path!r:.60}.")
    return Path(path).expanduser()


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Give the path of a file in it.")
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
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():  # a private file stays private: it holds the training data
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> Record:
    if not path.is_file():
        raise InputError(f"there is no file '{path}'. Check the path.")
    try:
        with xr.open_dataset(path, engine="h5netcdf", phony_dims="access", cache=False) as dataset:
            version = dataset.attrs.get("kit_format")
            if isinstance(version, np.integer) and 1 <= version <= FORMAT_VERSION:
                return _restore(json.loads(dataset["manifest"].item()), dataset)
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
