"""Keeping once what the fits of several responses share: X's values, and a kinship's root.

Each is a file beside the responses' folders. It is named after its content, so a fit can never be
opened with another's data, and any process may write it. A fit's tree names them under "shared".
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from kit._data.data import Data
from kit._data.groupings import RandomEffect, Relationship
from kit._data.shared_table import SharedTable
from kit._data.source import Source
from kit._data.table import read_table
from kit._errors import InputError, by_door
from kit._fitting.limits import admit
from kit._fitting.record import Record
from kit._io import netcdf, schema
from kit._io.netcdf import Tree
from kit._io.schema import FORMAT_VERSION
from kit._model.features import Features
from kit._model.priors import SpikeAndSlab
from kit._options import Options
from kit._util.sharing import Same, made_once

_FILE_NAME = re.compile(r"(features|kinship)-[0-9a-f]{16}\.nc")
_in_use: ContextVar["Shared | None"] = ContextVar("shared", default=None)


@dataclass(frozen=True, eq=False)
class Shared:
    """A fit whose features do not follow from the table, to the last digit, keeps its own."""

    table: SharedTable | None = None
    index: pd.Index | None = None  # the labels of its rows
    file: str | None = None

    @classmethod
    def of(cls, X: Any, options: Options, folder: Path | None) -> "Shared":
        """X has no response among its columns, and the rows of all of them."""
        given, leanest = read_table(X), Options(prior=SpikeAndSlab(), chains=1)
        try:
            admit(leanest, *Source(given, options, []).shape(given.shape[0]))
        except InputError:  # a copy could use up the memory before the fits had been refused
            return cls()
        table = SharedTable.of(given, options)
        file = None if folder is None else _kept(folder, "features", schema.shared_tree(table))
        return cls(table, given.index, file)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """By the checkpoints that are written meanwhile."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    def tree(self, record: Record) -> Tree:
        data, design = record.data, record.data.design
        rows = made_once("rows", lambda: (Same(design), Same(self)), lambda: self._rows(data))
        if rows is not None:
            design = replace(design, rows=replace(design.rows, features=Features.zeros(1, 1)))
        tree = schema.to_tree(replace(record, data=replace(data, design=design)))
        return tree | {"shared": {"rows": rows}}

    def record(self, tree: Tree) -> Record:
        if (rows := tree["shared"]["rows"]) is None:
            return schema.from_tree(tree)
        assert self.table is not None
        return schema.from_tree(tree, partial(self.table.features, rows=rows))

    def _rows(self, data: Data) -> Int[np.ndarray, " n"] | None:
        """Those of the table that give this design's features."""
        if self.table is None or self.index is None or data.index is None:
            return None
        rows = np.flatnonzero(data.design.rows_used)
        if not data.index.equals(self.index):  # a sample's rows have the same markers
            first = np.flatnonzero(~self.index.duplicated())
            rows = first[self.index[first].get_indexer(data.index[rows])]
        with suppress(InputError, KeyError):
            own, found = data.design.rows.features, self.table.features(data.encoding, rows)
            if all(np.array_equal(values, found[chunk]) for chunk, values in own.chunks()):
                return rows
        return None


def tree_for(path: Path, record: Record) -> Tree:
    """What the checkpoint at this path holds."""
    if (shared := _in_use.get()) is None or shared.file is None:
        return schema.to_tree(record)
    tree, roots = shared.tree(record), keep_roots(path, record.data)
    for effect, file in zip(tree["design"]["encoding"]["random"], roots, strict=True):
        effect |= {"root": None} if file else {}
    tree["shared"] |= {"features": shared.file, "roots": roots}
    return tree


def keep_roots(path: Path, data: Data) -> list[str | None]:
    """For each random effect, the file of its root, if it has one that others can share."""

    def kept(effect: RandomEffect) -> str | None:
        root = effect.root if isinstance(effect, Relationship) and effect.centres is None else None
        if root is None or _in_use.get() is None:
            return None
        write = partial(_kept, path.parent.parent, "kinship", {"root": root})
        return made_once("kinship file", lambda: Same(root), write)

    return list(map(kept, data.encoding.random))


def record_in(path: Path, tree: Tree) -> Record:
    """That of the file at this path, with whatever it shares."""
    if (files := tree.get("shared")) is None:
        return schema.from_tree(tree)
    for effect, file in zip(tree["design"]["encoding"]["random"], files["roots"], strict=True):
        effect |= {"root": _opened(path, file)["root"]} if file else {}
    if files["rows"] is None:
        return schema.from_tree(tree)
    shared = _in_use.get()
    if shared is None or shared.file != files["features"]:
        shared = Shared(schema.shared_table(_opened(path, files["features"])))
    return shared.record(tree)


def _kept(folder: Path, kind: str, tree: Tree) -> str | None:
    """The name of its file, or None if that cannot be written. A damaged one is replaced."""
    digest = hashlib.sha256()
    for part in _parts(tree):
        digest.update(part)
    path = folder / f"{kind}-{digest.hexdigest()[:16]}.nc"
    with suppress(InputError):
        return _read(path)["name"]
    with suppress(OSError, InputError):  # the checkpoints will say what is wrong
        netcdf.write(path, FORMAT_VERSION, tree | {"name": path.name})
        return path.name
    return None


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield key.encode()
            yield from _parts(each)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value)
    else:
        yield ascii(value).encode()


def _read(path: Path) -> Tree:
    if (tree := netcdf.read(path, FORMAT_VERSION).tree).get("name") != path.name:
        raise InputError(f"'{path}' is another file under that name.")
    return tree


def _opened(path: Path, name: str) -> Tree:
    """From the folder above the fit's, or from the fit's own if the two were copied together."""
    if not _FILE_NAME.fullmatch(name):
        raise ValueError("it names no file of shared data")
    folders = *path.absolute().parents[:2], *path.resolve().parents[:2]
    found = next((each / name for each in folders if (each / name).is_file()), None)
    with suppress(InputError):
        if found is not None:
            return _read(found)
    fault = "is missing" if found is None else "is damaged, or cannot be read"
    repeat = by_door(python="command or the call to kit.fit_many", command="command")
    raise InputError(
        f"'{path}' shares its data with other responses, in the file '{name}', which {fault}. Put "
        f"that file in the fit's folder or in the one above it, or repeat the {repeat} that wrote "
        "the fit, which writes it again."
    )
