"""From `Options` to flags, for the help and for messages, and from flags back to `Options`."""

import shlex
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from kit._errors import AS_FLAG, InputError, Option, changed_fields
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._model.requests import (
    Between,
    Kinship,
    Random,
    RandomRequest,
    Serial,
    name_of,
    parse_random,
)
from kit._options import ABOUT, ADAPTED, DEFAULTS, HELP, Heading, Options, Takes

PRIORS: dict[str, type[Prior]] = {
    "horseshoe": Horseshoe,
    "regularized-horseshoe": RegularizedHorseshoe,
    "spike-and-slab": SpikeAndSlab,
    "ridge": Ridge,
}
ROW_ORDER = "-"  # in place of the time of --serial
_RENAMED = {"n_jobs": "jobs", "checkpoint": "out", "read_with": "na_values"}
_REPEATED = ("na_values", "split", "decimal", "thousands")  # by `kit predict`
COLUMN: dict[str, Any] = {"type": str.strip, "metavar": "COLUMN"}  # as the file's are stripped
COLUMNS: dict[str, Any] = COLUMN | {"nargs": "+", "action": "extend", "default": []}
_FORMS: dict[Takes, dict[str, Any]] = {
    Takes.SWITCH: {"action": BooleanOptionalAction},
    Takes.CHOICE: {"metavar": "NAME"},  # `Options` refuses a wrong one, and suggests the nearest
    Takes.COUNT: {"type": int, "metavar": "N"},
    Takes.SECONDS: {"type": float, "metavar": "SECONDS"},
    Takes.LABEL: COLUMN | {"metavar": "LABEL"},
    Takes.ROWS: COLUMN,
    Takes.COLUMNS: COLUMNS,
    Takes.SOME_COLUMNS: COLUMNS | {"nargs": "*", "default": None},
}
# Every subcommand has --progress, with a default of its own.
_DERIVED = [name for name, each in ABOUT.items() if each.takes in _FORMS and name != "progress"]
_REFUSABLE = {
    "censored": "never take a pile of rows at the least or the greatest value for a limit",
    "noise": "keep the size of the noise the same in all rows",
    "curves": "keep every effect a straight line",
}


def add_flags(parser: ArgumentParser) -> dict[Heading, Any]:
    """One for each option that takes a plain value. Returns the groups that they are in."""
    groups: dict[Heading, Any] = {
        heading: parser.add_argument_group(heading.value) for heading in Heading
    }
    for name in _DERIVED:
        about, default = ABOUT[name], DEFAULTS[name]
        shown = f" ({default})" if type(default) in (int, str) else ""
        form = {"default": default, "help": HELP[name].replace("%", "%%") + shown}
        group = groups[about.heading]
        if name in _REFUSABLE:
            group = group.add_mutually_exclusive_group()
        group.add_argument(flag_of(name), dest=name, **form | _FORMS[about.takes])
        if name in _REFUSABLE:
            form = {"action": "store_false", "default": None, "help": _REFUSABLE[name]}
            group.add_argument(as_flag(Option(name, False)), dest=name, **form)
    return groups


def keywords_of(args: Namespace, columns: Collection[str] = ()) -> dict[str, Any]:
    """For `kit.fit`, with None for what no flag gives, so that it may choose that. They are checked
    as far as the flags alone tell. `columns` are the table's, once it has been read."""
    if args.partners and not args.between:
        raise InputError("--and gives the other side of --between. Pass that too.")
    if args.min_maf and args.plink is None:
        raise InputError("--min-maf chooses among the markers of --plink. Pass that too.")
    given = {name: getattr(args, name) for name in (*_DERIVED, "progress")}
    for name, value in given.items():
        if ABOUT[name].takes is Takes.SOME_COLUMNS and value == []:  # the flag alone
            given[name] = True
    given |= {"prior": _prior_of(args), "random": _random_of(args, columns)}
    given["covariates"], given["pairs"] = (
        [covariate_of(x, columns) for x in args.covariates],
        args.pairs,
    )
    if isinstance(args.pairs, list):
        given["pairs"] = [_pair_of(word, columns) for word in args.pairs] or True
    reading = ((name, getattr(args, name)) for name in _REPEATED)
    given["read_with"] = tuple((x, tuple(y) if isinstance(y, list) else y) for x, y in reading if y)
    Options(**given)
    return given


def columns_of_group(group: str, columns: Collection[str]) -> tuple[str, ...]:
    """A name such as school/room is two columns, unless one has that very name."""
    parts = tuple(map(str.strip, group.split("/")))
    return parts if group not in columns and all(each in columns for each in parts) else (group,)


def cuts_of(word: str) -> list[tuple[str, str]]:
    """The ways to read it as a:b. Names such as chr1:123 have colons of their own."""
    found = ((word[:at].strip(), word[at + 1 :].strip()) for at, x in enumerate(word) if x == ":")
    return list(filter(all, found))


def covariate_of(word: str, columns: Collection[str]) -> str | tuple[str, str]:
    """A name such as a:b is a planned pair, unless one column has that very name."""
    is_pair = word not in columns and any(x in columns for cut in cuts_of(word) for x in cut)
    return _pair_of(word, columns) if is_pair else word


def _pair_of(word: str, columns: Collection[str]) -> tuple[str, str]:
    """Cut where most sides are columns, so that a later error names the side that is none."""
    known = {cut: sum(side in columns for side in cut) for cut in cuts_of(word)}
    if not known:
        raise InputError(
            f"--pairs takes two columns with a colon between, as in a:b, not {word!r}."
        )
    if (whole := [cut for cut, count in known.items() if count == 2])[1:]:
        readings = " or ".join(f"{a!r} with {b!r}" for a, b in whole)
        raise InputError(f"{word!r} could pair {readings}. Swap the two, or rename a column.")
    return max(known, key=known.__getitem__)


def _random_of(args: Namespace, columns: Collection[str]) -> tuple[RandomRequest, ...] | None:
    slopes: dict[str, list[str]] = {group: [] for group in args.random}
    for group, *names in args.slopes:
        slopes.setdefault(group, []).extend(names)
    random: list[RandomRequest] = [
        Random(columns_of_group(group, columns), names) for group, names in slopes.items()
    ]
    for words in args.serial:
        if words[2:]:
            raise InputError(
                "--serial takes at most a column of times and a column that labels the series, but "
                f"it has {_words(words)}. Join several labels as in school/room."
            )
        time = None if words[:1] in ([], [ROW_ORDER]) else words[0]
        by = columns_of_group(words[1], columns) if words[1:] else None
        random.append(Serial(time, by, args.serial_correlation))
    if args.serial_correlation is not None and not args.serial:
        raise InputError("--serial-correlation is a setting of --serial. Pass that too.")
    if args.kinship_without and args.kinship not in (None, True):
        raise InputError("--kinship-without builds a kinship from the features. Give it no FILE.")
    if args.kinship is True or args.kinship_without:
        random.append(Kinship(without=args.kinship_without))
    if args.kinship_clusters is not None:
        random.append(Kinship(clusters=args.kinship_clusters))
    if args.no_random and (random or args.kinship):
        raise InputError("--no-random rules out the random effects that you ask for. Leave it out.")
    return tuple(random) if random or args.no_random else None


def _prior_of(args: Namespace) -> Prior | None:
    """A setting alone is one of the family's default prior."""
    owners: dict[str, list[str]] = {}
    for choice, prior in PRIORS.items():
        for setting in fields(prior):
            owners.setdefault(setting.name, []).append(choice)
    given = {name: value for name in owners if (value := getattr(args, name)) is not None}
    if not (args.prior or given):
        return None
    response = {name: getattr(args, name) for name in ("adapt", "family", "event", "trials")}
    chosen = PRIORS[args.prior]() if args.prior else Options(**response).prior
    for name in sorted(given.keys() - {setting.name for setting in fields(chosen)}):
        raise InputError(
            f"{flag_of(name)} is a setting of --prior {' or '.join(owners[name])}. "
            "Pass such a prior, or leave the setting out."
        )
    return replace(chosen, **given)


def flag_of(name: str) -> str:
    return "--" + _RENAMED.get(name, name).replace("_", "-")


def as_flag(option: Option) -> str:
    """What the user would type for it."""
    name, value, flag = option.name, option.value, flag_of(option.name)
    if value is ...:
        return flag
    if value is None:
        return f"the default {flag}"
    if isinstance(value, list | tuple) and not value and name in ADAPTED:
        value = False
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{name.replace('_', '-')}"
    if isinstance(value, Prior):
        (choice,) = (choice for choice, prior in PRIORS.items() if isinstance(value, prior))
        settings = (as_flag(Option(*each)) for each in changed_fields(value).items())
        return " ".join([flag, choice, *settings])
    if isinstance(value, Between):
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


def _random(effect: RandomRequest) -> str:
    if isinstance(effect, Kinship):
        if effect.clusters:
            return f"--kinship-clusters {effect.clusters}"
        if effect.without:
            return f"--kinship-without {_words(effect.without)}"
        return "--kinship" if effect.matrix is None else "--kinship FILE"
    if isinstance(effect, Random):
        words = _words([name_of(effect.by), *effect.slopes])
        return f"{'--slopes' if effect.slopes else '--random'} {words}"
    time = ROW_ORDER if effect.time is None else effect.time
    columns = effect.columns if effect.by is None else (time, name_of(effect.by))
    held = () if effect.correlation is None else ("--serial-correlation", effect.correlation)
    return _words(["--serial", *columns, *held])


def _words(value: Any) -> str:
    """A tuple among them is a pair."""
    listed = value if isinstance(value, list | tuple) else [value]
    return shlex.join(":".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in listed)
