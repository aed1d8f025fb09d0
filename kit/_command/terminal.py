"""Printing text that may hold a user's names."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from tqdm import tqdm

from kit._command.advice import in_flags
from kit._errors import ConvergenceWarning

Note = Callable[[str], None]
# Controls, which could move the cursor or clear the screen, and marks that reverse the text.
_NOT_TEXT = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str, stream: TextIO) -> None:
    """Above any progress bar, with an escape for what the stream would obey or cannot take."""
    text = _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


def note(message: str, start: str = "") -> None:
    show(start + in_flags(message), sys.stderr)


@contextmanager
def warnings_as(note: Note) -> Iterator[None]:
    """Each as its sentences alone, with no line of source."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says the same
        yield
