"""All that `kit fit` reads, and the way from that to the files of one response."""

import warnings
from argparse import Namespace
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd

import kit
from kit._adapt.draft import Draft
from kit._adapt.groups import identifiers
from kit._command.columns import Choice, given
from kit._command.flags import ROW_ORDER, covariate_of, keywords_of
from kit._command.samples import Samples, joined
from kit._command.table import MAYBE_MISSING
from kit._command.terminal import Note, warnings_as
from kit._data.derived import SEX, gap_source
from kit._data.fam import CASE, CONTROL
from kit._data.genotypes import compact
from kit._data.kinship import load_kinship
from kit._data.response import read_response
from kit._data.table import read_table
from kit._data.values import level_name
from kit._errors import InputError
from kit._io.shared import Shared
from kit._model.requests import columns_in, names_in
from kit._options import ABOUT, LIMITED_ENDS, Options, Takes
from kit._util.names import listing, pluralise


@dataclass(frozen=True)
class Study:
    args: Namespace
    keywords: dict[str, Any]  # of `kit.fit`, that all responses share
    features: list[str]  # among the table's columns
    table: pd.DataFrame  # only the columns that are used
    genotypes: "kit.Genotypes | None"
    remarks: list[str]  # the notes from reading, which each report repeats

    @classmethod
    def read(cls, args: Namespace, note: Note) -> Self:
        keywords_of(args)  # so that a mistake is refused before any file is read
        remarks: list[str] = []
        with warnings_as(note := _also_into(remarks, note)):
            return cls._read(Samples.open(args, note), note, remarks)

    @classmethod
    def _read(cls, samples: Samples, note: Note, remarks: list[str]) -> Self:
        args, genotypes, kinship, markers = samples.args, samples.genotypes, None, []
        choice = _choice(args)
        if isinstance(args.kinship, Path):
            if args.id is None:
                raise InputError("--kinship FILE needs --id, the column that has its labels.")
            kinship = kit.Kinship(load_kinship(args.kinship, genotypes, args.encoding), args.id)
        if genotypes is not None:  # the table's columns are then features only if they are named
            markers, excluded = list(genotypes.markers.index), set(args.exclude)
            kept = [name for name in choice.matching(markers) if name not in excluded]
            genotypes = compact(genotypes.select(markers=kept)) if kept != markers else genotypes
            choice = replace(choice, match=None, takes_all=False)
        table, beside = samples.load(choice, note)
        choice = choice.with_covariates(names := {*table, *markers}, note)
        choice = _with_covariates(args, choice, table, beside, note)
        choice, keywords = choice.among(table.columns), keywords_of(args, names)
        if kinship is not None:
            keywords["random"] = (*(keywords["random"] or ()), kinship)
        derived = derivable([*names_in(keywords["covariates"]), *(args.noise or ())], names, args)
        choice.check(dict.fromkeys([*table.columns, *markers, *derived]), args.data)
        if named := [name for name in args.features if name not in table]:
            raise InputError(
                f"with --plink, --features adds columns of the table, but {named[0]!r} is a "
                "marker. Choose among the markers with --match and --exclude."
            )
        if named := [name for name in args.categories if name not in table and name not in derived]:
            keywords["curves"] = _with_squares(named, keywords["curves"], note)
        if _censoring_column(args) is not None and args.responses[1:]:
            note(
                f"{args.censored!r} marks the censored rows of every response. If each has its "
                "own, fit them one at a time."
            )
        dates = _dates(args, table)
        features = [name for name in choice.features_of(table, note) if name not in dates]
        used = table.columns.intersection([*choice.needed, *features], sort=False)
        _check_used(args, keywords["pairs"], table.columns.difference([*used, *markers]))
        return cls(args, keywords, features, table[used], genotypes, remarks)

    def shared(self, folder: Path) -> Shared:
        """The features of all responses, which it keeps in this folder."""
        table, features = self.table.drop(columns=self.args.responses), self.features
        # Whatever is wrong with them, each response says so.
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            X: Any = table
            if self.genotypes is not None:
                table = table[table[self.args.id].notna()]
                X = joined(self.genotypes, table, table[self.args.id])
                features = [*X.markers.index, *features]
            return Shared.of(X, replace(Options(**self.keywords), features=features), folder)
        return Shared()

    def observed(self, response: str, note: Note) -> tuple[Any, dict[str, Any]]:
        """The rows that have this response, and the keywords as they apply to those."""
        args, table, censored = self.args, self.table, _censoring_column(self.args)
        if (is_absent := table[response].isna()).all():
            raise InputError(f"column {response!r} has no values.")
        if is_absent.any():
            # A value beyond a limit is often left blank. `kit.fit` refuses to drop such a row,
            # since that would bias the effects, but it never sees the rows without a response.
            if censored is not None and args.family in (None, "gaussian"):
                own = read_table(table[[response, censored]])
                read_response(own, response, Options(censored=censored))
            note(f"Dropped {is_absent.sum():,} of {len(table):,} rows, which have no {response!r}.")
            table = table[~is_absent]
        event = _event_label(table[response], args.event)
        if event is not None:
            table = table.assign(**{response: _against_the_rest(table[response], event, note)})
            event = _event_label(table[response], args.event)
        elif self.genotypes is not None and set(table[response]) == {CONTROL, CASE}:
            table = table.astype({response: int})
            event = CASE if args.family == "binomial" and args.trials is None else None
        table = table.drop(columns=[each for each in args.responses if each != response])
        features, pairs, X = self.features, self.keywords["pairs"], cast(Any, table)
        if self.genotypes is None:
            X, settled = self._as_passed(table, response, note)
        else:
            X = joined(self.genotypes, table, table[args.id]).select(min_maf=args.min_maf)
            features = [*X.markers.index, *features]
            settled = {"features": features if self.features else None}
            settled |= self._for_repeats(X.samples.index, note)
        if args.between:
            pairs = kit.Between(args.between, args.partners or features)
        return X, self.keywords | settled | {"pairs": pairs, "event": event}

    def _for_repeats(self, ids: pd.Index, note: Note) -> dict[str, Any]:
        """A sample's rows share all its markers, so taken for independent they give false terms."""
        args, random = self.args, self.keywords["random"] or ()
        groups = {x for each in random if not isinstance(each, kit.Kinship) for x in each.columns}
        if ids.is_unique or args.id in groups:
            return {}
        found = (
            f"The table has several rows for {pluralise(ids[ids.duplicated()].nunique(), 'sample')}"
        )
        if args.no_random or not args.adapt:
            note(f"{found}. To give each sample an intercept, pass --random {args.id}.")
            return {}
        note(f"{found}, so each value of {args.id!r} gets a random intercept.")
        return {"random": (*random, kit.Random(args.id))}

    def _as_passed(
        self, table: pd.DataFrame, response: str, note: Note
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The features are named only if `kit.fit` would take others, since it may make a random
        effect of a column only if they are not. It sees --id only if that labels groups."""
        args, random = self.args, self.keywords["random"]
        groups = {name for each in random or () for name in columns_in(each.by)}
        covariates = names_in(self.keywords["covariates"])
        known = {response, *covariates, *_vectors(args), *groups, *_dates(args, table)}
        is_spare = args.id is not None and args.id not in {*known, *self.features, *_extras(args)}
        others = {*table.columns} - known - ({args.id} if is_spare else set())
        is_named = bool(args.features) or args.match is not None or others != {*self.features}
        if is_spare and not self._has_recurring_ids(table, response):
            table = table.drop(columns=args.id)
        elif is_spare and is_named:
            note(f"Gave each value of {args.id!r} a random intercept, since they recur.")
            random = (kit.Random(args.id),)
        return table, {"features": self.features if is_named else None, "random": random}

    def _has_recurring_ids(self, table: pd.DataFrame, response: str) -> bool:
        change = identifiers(Draft(table, response, self.keywords | {"features": None}, {}))
        return change is not None and kit.Random(self.args.id) in change.keywords.get("random", ())


def derivable(names: Iterable[Any], columns: Collection[str], args: Namespace) -> list[str]:
    """Those that a fit makes from other columns or from the .fam file, if the table lacks them."""
    has_sex = args.plink is not None
    return [x for x in names if gap_source(x, columns) is not None or (has_sex and x == SEX)]


def _with_covariates(
    args: Namespace, choice: Choice, table: pd.DataFrame, beside: list[str], note: Note
) -> Choice:
    """The columns of the covariate file that have no role become covariates, as in PLINK, unless
    --covariates names some. None is a feature unless it is named."""
    taken = set(choice.among(table.columns).needed)
    spare = [name for name in beside if name not in taken]
    # GEMMA's files have a column of ones.
    varied = [name for name in spare if table[name].nunique() > 1]
    named = names_in(covariate_of(word, table.columns) for word in args.covariates)
    if varied and set(named).isdisjoint(beside):
        note(f"Took {listing(varied)} from '{args.covariate_file}' as covariates.")
        args.covariates = [*args.covariates, *varied]
        choice = replace(choice, roles=[*choice.roles, *varied])
    return replace(choice, exclude=[*choice.exclude, *spare])


def _with_squares(markers: list[str], curves: Any, note: Note) -> list[str]:
    """For markers in --categories. A line and a square give each of three genotypes a mean."""
    if isinstance(curves, bool):
        raise InputError("a marker in --categories gets a curve. Name the columns in --curves.")
    note(f"Gave {listing(markers)} a curve, so that each genotype has an effect of its own.")
    return [*(curves or ()), *markers]


def _choice(args: Namespace) -> Choice:
    series = (by for words in args.serial for by in words[1:])
    return Choice(
        responses=args.responses,
        features=args.features,
        match=args.match,
        exclude=args.exclude,
        roles=[*_vectors(args), *given(args.id)],
        covariates=args.covariates,
        groups=[*args.random, *(group for group, *_ in args.slopes), *series],
        extras=_extras(args),
        labels=[*args.categories, *given(args.id)],
    )


def _censoring_column(args: Namespace) -> str | None:
    return None if args.censored in (False, *LIMITED_ENDS) else args.censored


def _vectors(args: Namespace) -> list[str]:
    """The columns that go with the response."""
    values = vars(args) | {"censored": _censoring_column(args)}
    return given(*(values[name] for name, about in ABOUT.items() if about.takes is Takes.ROWS))


def _times(args: Namespace) -> list[str]:
    return [time for words in args.serial for time in words[:1] if time != ROW_ORDER]


def _dates(args: Namespace, table: pd.DataFrame) -> list[str]:
    return [name for name in _times(args) if name in table and table[name].dtype.kind not in "biuf"]


def _extras(args: Namespace) -> list[str]:
    return [*_times(args), *(args.noise or ())]


def _check_used(args: Namespace, pairs: Any, unused: pd.Index) -> None:
    """`kit.fit` never sees these columns, so it would say that the table lacks them."""
    named = {"--between": args.between, "--and": args.partners, "--curves": args.curves}
    named["--kinship-without"] = args.kinship_without
    named["--pairs"] = list(names_in(pairs)) if isinstance(pairs, list) else []
    for flag, names in named.items():
        for name in unused.intersection(names or []):
            remedy = "Add it to --features or --covariates."
            if name in args.exclude:
                remedy = "Take it out of --exclude."
            elif args.plink is not None:
                remedy = f"With --plink, only the markers are features by default. {remedy}"
            raise InputError(
                f"{flag} names {name!r}, which is neither a feature nor a covariate. {remedy}"
            )


def _event_label(response: pd.Series, text: str | None) -> Any:
    """A flag's value is text, but pandas may have read the labels as numbers or truth values."""
    if text is None:
        return None
    number = pd.to_numeric(text, errors="coerce")
    truth = {"true": True, "false": False}.get(text.lower())  # R and Excel write TRUE
    labels = response.unique().tolist()
    return next((each for each in labels if str(each) == text or each in (number, truth)), text)


def _against_the_rest(response: pd.Series, event: Any, note: Note) -> pd.Series:
    """With more than two labels, whether each row has the event's. Numbers are no labels."""
    labels = response.unique().tolist()
    if len(labels) <= 2 or event not in labels or response.dtype.kind in "biuf":
        return response
    name, others = level_name(event), sorted(level_name(each) for each in labels if each != event)
    if odd := [each for each in others if each in MAYBE_MISSING or each.lower() == name.lower()]:
        raise InputError(
            f"column {response.name!r} has {listing(odd)}, which would count as not {name!r}. "
            "Name a missing value in --na-values, and spell each label in one way."
        )
    note(f"Compared {name!r} with all other labels of {response.name!r}: {listing(others, 20)}.")
    return (response == event).map({True: name, False: f"not {name}"}).astype(object)


def _also_into(remarks: list[str], note: Note) -> Note:
    def remark(message: str) -> None:
        remarks.append(message)
        note(message)

    return remark
