"""Saving and opening a `Record`.

Large data are not written again at every checkpoint. Between two whole files, the chains go to a
second file beside the first, which names the first by its checksum.
"""

from pathlib import Path

from kit._data.names import warn
from kit._errors import InputError
from kit._fitting.record import Record
from kit._io import netcdf, schema
from kit._io.schema import FORMAT_VERSION
from kit._io.upgrade import upgraded, upgraded_run


def write(path: Path, record: Record) -> str:
    """The whole record. Returns the file's checksum."""
    checksum = netcdf.write(path, FORMAT_VERSION, schema.to_tree(record))
    if (chains := chains_path(path)).is_file() and _continued(chains) is not None:
        chains.unlink()
    return checksum


def write_chains(path: Path, checksum: str, record: Record) -> None:
    """Only the chains, as a sequel to the whole file that has this checksum."""
    tree = {"continues": checksum, "run": schema.run_tree(record)}
    netcdf.write(chains_path(path), FORMAT_VERSION, tree, private_as=path)


def read(path: Path) -> Record:
    contents = netcdf.read(path, FORMAT_VERSION)
    with netcdf.reading(path):
        if "continues" in contents.tree:
            raise InputError(f"'{path}' holds only chains. Open '{path.with_suffix('')}' instead.")
        tree = upgraded(contents.version, contents.tree)
        if not tree["run"]["finished"] and (chains := chains_path(path)).is_file():
            if (sequel := _continued(chains)) is None:
                warn(f"Could not read '{chains}', so the run goes on from an earlier point.")
            elif sequel["continues"] == contents.checksum:
                tree |= {"run": sequel["run"]}
        return schema.from_tree(tree)


def chains_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.chains")


def _continued(path: Path) -> netcdf.Tree | None:
    """None unless `write_chains` wrote the file, and it is whole."""
    try:
        contents = netcdf.read(path, FORMAT_VERSION)
    except InputError:
        return None
    if "continues" not in contents.tree:
        return None
    return contents.tree | {"run": upgraded_run(contents.version, contents.tree["run"])}
