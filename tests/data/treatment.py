"""`prepare` with a reference level, whose indicators are the easier to write out."""

from functools import partial

import kit._data.prepare

prepare = partial(kit._data.prepare.prepare, contrasts="treatment")
