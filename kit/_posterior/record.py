"""All that a fit consists of, and that a file must hold."""

from typing import NamedTuple

from kit._data.design import Design
from kit._methods import Settings, Setup
from kit._run import Run


class Record(NamedTuple):
    design: Design
    settings: Settings
    setup: Setup
    run: Run
    finished: bool
