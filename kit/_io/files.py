"""Saving and opening a `Record`.

Large data are not written again at every checkpoint. Between two whole files, the chains go to a
second file beside the first, which names the first by its checksum.
"""

from pathlib import Path

from kit._errors import InputError
from kit._fitting.record import Record
from kit._io import netcdf, schema, shared
from kit._io.schema import FORMAT_VERSION
from kit._io.upgrade import upgraded
from kit._util.memory import meet_ulimits
from kit._util.names import warn


def write(path: Path, record: Record) -> str:
    """The whole record. Returns the file's checksum."""
    checksum = netcdf.write(path, FORMAT_VERSION, shared.tree_for(path, record))
    if _sequel(path) is not None:
        _chains_path(path).unlink()
    return checksum


def write_chains(path: Path, checksum: str, record: Record) -> None:
    """Only the chains, as a sequel to the whole file that has this checksum."""
    tree = {"continues": checksum, "run": schema.run_tree(record)}
    netcdf.write(_chains_path(path), FORMAT_VERSION, tree, private_as=path)


def read(path: Path) -> Record:
    meet_ulimits()
    version, tree, checksum = netcdf.read(path, FORMAT_VERSION)
    with netcdf.reading(path):
        if "name" in tree:
            raise InputError(f"'{path}' holds only what several fits share. Open a response's fit.")
        if "continues" in tree:
            raise InputError(f"'{path}' holds only chains. Open '{path.with_suffix('')}' instead.")
        if checksum and _chains_path(path).is_file() and not tree["run"]["finished"]:
            if (sequel := _sequel(path)) is None:
                warn(f"Could not read '{_chains_path(path)}', so the run is at an earlier point.")
            elif sequel["continues"] == checksum:
                tree["run"] = sequel["run"]
        return shared.record_in(path, upgraded(version, tree))


def _chains_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.chains")


def _sequel(path: Path) -> netcdf.Tree | None:
    """None unless `write_chains` wrote a file beside this one, and it is whole."""
    try:
        tree = netcdf.read(_chains_path(path), FORMAT_VERSION).tree
    except InputError:
        return None
    return tree if "continues" in tree else None
