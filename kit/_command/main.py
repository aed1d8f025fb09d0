"""The `kit` command: from its arguments to an exit code."""

import shlex
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from kit._command.flags import in_flags
from kit._command.options import build_parser
from kit._command.status import Status, status_of
from kit._command.terminal import note, warnings_as
from kit._errors import InputError
from kit._util.progress import Progress


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parse(arguments)
    try:
        with (
            in_flags(),
            _stopping_on_sigterm(),
            warnings_as(note),
            Progress(options.progress) as progress,
        ):
            progress.begin("starting")
            return _run(options, progress)
    except BrokenPipeError:  # as from `kit show fit.nc | head`
        with suppress(BrokenPipeError):
            sys.stdout.close()  # or Python would complain at its exit
        return Status.FAILED
    except (InputError, OSError) as error:
        note(str(error), "error: ")
        return status_of(error)
    except KeyboardInterrupt:
        note("Interrupted." + " The same command resumes the run." * (options.command == "fit"))
        return Status.INTERRUPTED


def parse(arguments: Sequence[str]) -> Namespace:
    options = build_parser().parse_args(arguments or ["--help"])
    options.line = shlex.join(["kit", *arguments]).encode(errors="backslashreplace").decode()
    if options.progress is None:
        options.progress = sys.stderr.isatty()
    return options


def _run(options: Namespace, progress: Progress) -> Status:
    # These take seconds to import, so the help and the progress bar come before them.
    from kit._command import fitting, saved

    commands = {
        "fit": fitting.fit,
        "show": saved.show,
        "report": saved.report,
        "predict": saved.predict,
    }
    return commands[options.command](options, progress)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """`kill` and job schedulers then save the run, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
