"""An option of `kit.fit` as a flag of the command."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kit._errors import AS_FLAG, Option, changed_fields
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._model.requests import Kinship, Random, parse_random

PRIORS: dict[str, type[Prior]] = {
    "horseshoe": Horseshoe,
    "regularized-horseshoe": RegularizedHorseshoe,
    "spike-and-slab": SpikeAndSlab,
    "ridge": Ridge,
}
_RENAMED = {"n_jobs": "jobs", "checkpoint": "out", "pairs": "between"}


def flag_of(name: str) -> str:
    return "--" + _RENAMED.get(name, name).replace("_", "-")


def as_flag(option: Option) -> str:
    """What the user would type for it."""
    name, value, flag = option.name, option.value, flag_of(option.name)
    if value is ...:
        return flag
    if value is None:
        return f"the default {flag}"
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{name.replace('_', '-')}"
    if isinstance(value, Prior):
        (choice,) = (choice for choice, prior in PRIORS.items() if isinstance(value, prior))
        settings = (as_flag(Option(*each)) for each in changed_fields(value).items())
        return " ".join([flag, choice, *settings])
    if name == "pairs":
        return f"--between {_words(value.left)} --and {_words(value.right)}"
    if name == "random":
        return " ".join(map(_random, parse_random(value)))
    return f"{flag} {_words(value)}"


@contextmanager
def in_flags() -> Iterator[None]:
    """Meanwhile, messages name flags. A worker process must enter it too."""
    token = AS_FLAG.set(as_flag)
    try:
        yield
    finally:
        AS_FLAG.reset(token)


def _random(effect: Random | Kinship) -> str:
    if isinstance(effect, Kinship):
        return "--kinship" if effect.matrix is None else "--kinship FILE"
    return f"{'--slopes' if effect.slopes else '--random'} {_words([effect.by, *effect.slopes])}"


def _words(value: Any) -> str:
    return shlex.join(map(str, value if isinstance(value, list | tuple) else [value]))
