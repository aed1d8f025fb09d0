"""Writing a file beside its target and renaming it, so that the target is never left in part, and
keeping two runs from writing the same one."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kit._errors import InputError, by_door


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Give the path of a file in it.")
    if path.exists() and not path.is_file():
        raise InputError(f"'{path}' is a pipe, a device or a socket. Give the path of a file.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write '{path}': there is no folder '{path.parent}'. Create it.")


@contextmanager
def beside(path: Path, parts: Iterable[bytes | memoryview], private_as: Path) -> Iterator[Path]:
    """A hidden file of these parts in the folder of `path`, which is removed unless it is renamed.
    It gets the permissions of `private_as`, if that exists, and an error names `path`.

    It is not from `tempfile`, whose files and folders are for their owner alone, and which on
    Windows can take an unwritable folder for a clash of names and try again for hours.
    """
    unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _naming(path), unfinished.open("wb") as file:
            if private_as.exists():  # a private file stays private: it may hold the training data
                shutil.copymode(private_as, unfinished)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        yield unfinished
    finally:
        with suppress(OSError):
            unfinished.unlink()


def write_whole(
    path: Path, parts: Iterable[bytes | memoryview], private_as: Path | None = None
) -> None:
    """`path` then holds either what it did before, or all of the parts. It gets the permissions of
    `private_as`, by default of the old file."""
    check_destination(path)
    with _naming(path):
        target = Path(os.path.realpath(path))
        # A rename asks only the folder's permission, and root may write anything.
        if os.path.lexists(target) and not (
            target.stat().st_mode & stat.S_IWUSR and os.access(target, os.W_OK)
        ):
            cause = "The file is read-only. Make it writable, or give another path"
            raise OSError(errno.EACCES, cause)
        with beside(target, parts, private_as or path) as new:
            new.replace(target)


@contextmanager
def alone_with(path: Path, refusal: str) -> Iterator[None]:
    """Refuses a second run that would write there. The system frees the lock of a process that is
    killed. Where no lock can be had, the run goes on, and a write says what is wrong."""
    target = Path(os.path.realpath(path))
    lock = FileLock(mark := target.with_name(f".{target.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(refusal) from None
    except OSError:
        pass
    try:
        yield
    finally:
        if lock.is_locked:
            with suppress(OSError):  # while it is held, or a second run could have taken it
                mark.unlink()
            lock.release()


def alone_with_checkpoint(path: Path) -> AbstractContextManager[None]:
    refusal = f"another run is writing the checkpoint '{path}'. Wait for it to end, or give "
    return alone_with(path, f"{refusal}{_elsewhere()}.")


def repeat_or_move() -> str:
    """The remedy for a checkpoint of another run."""
    call = by_door(python="call", command="command")
    return f"Repeat the {call} that wrote it, or give {_elsewhere()}."


def _elsewhere() -> str:
    return by_door(python="checkpoint= a new path", command="--out a new folder")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error would name the hidden file, a link's target, or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
