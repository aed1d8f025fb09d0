"""All that a fit consists of, and that a file must hold."""

from typing import NamedTuple

from kit._data.design import Design
from kit._methods import Settings
from kit._run import Run
from kit._sampling.survey import Survey


class Record(NamedTuple):
    design: Design
    settings: Settings
    survey: Survey | None  # the explicit reference makes none
    run: Run
    finished: bool
