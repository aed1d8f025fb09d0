"""Which of a table's columns are features."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from kit._command.flags import columns_of_group, covariate_of, cuts_of
from kit._command.terminal import Note
from kit._errors import InputError
from kit._model.requests import names_in
from kit._util.names import listing, pluralise, suggestion

UNNAMED = "Unnamed: "  # and the column's place, as pandas has it
_EXPLAINED = 5  # absent columns, each with the names nearest to it


@dataclass(frozen=True)
class Choice:
    """What the flags say about the columns.

    Attributes:
        roles: Those with a role other than a response's or a feature's.
        groups: Those of random effects, as typed. They are labels with a role, unless they are
            named as features or have another role.
        covariates: As typed, until `with_covariates` makes roles of them. One with a colon may be a
            column, or a planned pair of two.
        extras: Those that are read whether or not they are features.
        labels: Those to keep as text, even if they look like numbers.
        takes_all: Whether all the other columns are features, unless some are named or matched.
    """

    responses: Sequence[str] = ()
    features: Sequence[str] = ()
    match: str | None = None
    exclude: Sequence[str] = ()
    roles: Sequence[str] = ()
    groups: Sequence[str] = ()
    covariates: Sequence[str] = ()
    extras: Sequence[str] = ()
    labels: Sequence[str] = ()
    takes_all: bool = True

    @property
    def needed(self) -> list[str]:
        plain = (each for each in self.covariates if not cuts_of(each))
        return [*self.responses, *plain, *self.roles, *self.features, *self.extras]

    @property
    def possible_labels(self) -> list[str]:
        """Before the table's columns are known."""
        parts = (each.strip() for group in self.groups for each in group.split("/"))
        return [*self.labels, *self.groups, *parts]

    def among(self, columns: Collection[str]) -> "Choice":
        """With the groups as the columns that they name."""
        names = (name for group in self.groups for name in columns_of_group(group, columns))
        roles = [*self.roles, *(name for name in self._possible_covariates if name in columns)]
        own = [name for name in names if name not in {*self.features, *roles}]
        # As text, or the ids 1.1 and 1.10 would be one.
        return replace(self, groups=(), roles=[*roles, *own], labels=[*self.labels, *own])

    def with_covariates(self, columns: Collection[str], note: Note) -> "Choice":
        """Once all the columns are known: the table's, the covariate file's and the markers."""
        for word in (each for each in self.covariates if each in columns):
            for a, b in (cut for cut in cuts_of(word) if all(side in columns for side in cut)):
                note(f"Took {word!r} for the column of that name. For the pair, write {b}:{a}.")
        names = map(str, names_in(covariate_of(word, columns) for word in self.covariates))
        return replace(self, covariates=(), roles=[*names, *self.roles])

    def respelt(self, names: Sequence[str]) -> list[str]:
        """A file's names, as they were typed where only the case or the Unicode form differs,
        or the # that NumPy writes before a header."""
        typed = {*self.needed, *self.exclude, *self.possible_labels, *self._possible_covariates}
        absent = {folded(name): name for name in typed.difference(names)}
        absent = {f"# {key}": name for key, name in absent.items()} | absent
        return [name if name in typed else absent.get(folded(name), name) for name in names]

    def is_used(self, name: str) -> bool:
        return name in self._taken or name in self.extras or self._is_chosen(name)

    def check(self, names: Collection[str], path: Path) -> None:
        names, typed = dict.fromkeys(names), [*self.needed, *self.exclude, *self.labels]
        if absent := [name for name in dict.fromkeys(typed) if name not in names]:
            lines = [f"no column {x!r}. {suggestion(x, list(names))}" for x in absent[:_EXPLAINED]]
            lines += [f"none of {listing(absent[_EXPLAINED:])}."] * (len(absent) > _EXPLAINED)
            raise InputError("\n".join(f"'{path}' has {line}" for line in lines))
        if both := [
            name for name in self.responses if name in {*self.features, *self.roles, *self.extras}
        ]:
            raise InputError(
                f"{both[0]!r} is a response, and an option gives it another role too. Leave it "
                "out of that option, or fit the responses one at a time."
            )

    def matching(self, names: Sequence[str]) -> list[str]:
        """Those that --match allows."""
        if self._pattern is None:
            return list(names)
        if not (found := list(filter(self._pattern.search, names))):
            raise InputError(f"--match {self.match!r} matches none of {listing(names)}.")
        return found

    def features_of(self, table: pd.DataFrame, note: Note) -> list[str]:
        self.matching(names := list(table.columns))
        features = [name for name in names if self._is_chosen(name) and name not in self._taken]
        if not self.is_open:
            return features
        if unnamed := {name for name in features if re.fullmatch(rf"{UNNAMED}\d+", name)}:
            count = pluralise(len(unnamed), "column")
            note(f"Left out {count} without a name, such as row numbers.")
            features = [name for name in features if name not in unnamed]
        gaps = table.isna()
        gaps = gaps[~gaps.all(axis=1)]
        if empty := list(gaps[features].columns[gaps[features].all()]):
            note(f"Left out {pluralise(len(empty), 'column')} with no values: {listing(empty)}.")
            features = list(pd.Index(features).difference(empty, sort=False))
        alike: dict[str, None] = {}
        for response in self.responses:
            if gaps[response].any():
                is_same = gaps[features].eq(gaps[response], axis=0).all()
                alike |= dict.fromkeys(is_same.index[is_same])
        if alike:
            note(
                f"The features include {listing(list(alike))}, with gaps in the same rows as the "
                "response. If they are other outcomes, leave them out with --match or --exclude: "
                "they can hide the effects of their own causes."
            )
        return features

    @property
    def is_open(self) -> bool:
        return self.takes_all and not self.features and self.match is None

    def _is_chosen(self, name: str) -> bool:
        is_matched = self._pattern is not None and self._pattern.search(name) is not None
        return name not in self.exclude and (self.is_open or is_matched or name in self._named)

    @cached_property
    def _taken(self) -> set[str]:
        return {*self.responses, *self.roles, *self._possible_covariates}

    @property
    def _possible_covariates(self) -> list[str]:
        sides = (side for word in self.covariates for cut in cuts_of(word) for side in cut)
        return [*self.covariates, *sides]

    @cached_property
    def _named(self) -> set[str]:
        return set(self.features)

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        try:
            return None if self.match is None else re.compile(self.match)
        except re.error as error:
            raise InputError(f"--match is not a regular expression: {error}.") from error


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def given(*names: str | None) -> list[str]:
    return [name for name in names if name is not None]
