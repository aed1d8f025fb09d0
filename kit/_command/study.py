"""All that `kit fit` reads, and the way from that to the files of one response."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import platformdirs

import kit
from kit._command import outputs
from kit._command.columns import Choice, given
from kit._command.flags import options_of
from kit._command.formats import TableFile, load_matrix
from kit._command.outputs import FINDINGS_FILE, FIT_FILE, REPORT_FILE
from kit._command.table import MAYBE_MISSING, load_table
from kit._command.terminal import Note, warnings_as
from kit._data.response import read_response
from kit._data.table import read_table
from kit._data.values import level_name
from kit._errors import InputError
from kit._options import ABOUT, Options, Takes
from kit._util.names import listing
from kit._util.progress import Progress


@dataclass(frozen=True)
class Study:
    args: Namespace
    options: Options  # that all responses share; its features are the table's
    table: pd.DataFrame  # only the columns that are used
    genotypes: "kit.Genotypes | None"
    remarks: list[str]  # the notes from reading, which each report repeats

    @classmethod
    def read(cls, args: Namespace, note: Note) -> Self:
        options, source, choice = options_of(args), TableFile.of(args), _choice(args)
        remarks: list[str] = []
        note = _also_into(remarks, note)
        if isinstance(args.kinship, Path):
            if args.id is None:
                raise InputError("--kinship FILE needs --id, the column that has its labels.")
            own = replace(source, data=args.kinship, sheet=None, skip_rows=0, row_names=False)
            kinship = kit.Kinship(load_matrix(own), args.id)
            options = replace(options, random=(*options.random, kinship))
        genotypes, markers = read_genotypes(args), []
        if genotypes is not None:  # the table's columns are then features only if they are named
            markers = list(genotypes.markers.index)
            kept = [name for name in choice.matching(markers) if name not in args.exclude]
            genotypes = genotypes.select(markers=kept) if kept != markers else genotypes
            choice = replace(choice, match=None, takes_all=False)
        table = load_table(source, choice, note)
        choice.check(dict.fromkeys([*table.columns, *markers]), args.data)
        if named := [name for name in args.features if name not in table]:
            raise InputError(
                f"with --plink, --features adds columns of the table, but {named[0]!r} is a "
                "marker. Choose among the markers with --match and --exclude."
            )
        if args.censored is not None and args.responses[1:]:
            note(
                f"{args.censored!r} marks the censored rows of every response. If each has its "
                "own, fit them one at a time."
            )
        features = choice.features_of(table, note)
        used = table.columns.intersection([*choice.needed, *features], sort=False)
        _check_used(args, table.columns.difference([*used, *markers]))
        return cls(args, replace(options, features=features), table[used], genotypes, remarks)

    def analyse(
        self, response: str, folder: Path, note: Note, progress: Progress
    ) -> tuple[kit.Fit, pd.DataFrame]:
        """Writes the response's files, and returns its fit and its findings."""
        args, remarks, path = self.args, list(self.remarks), folder / FIT_FILE
        with warnings_as(remark := _also_into(remarks, note)):
            X, options = self.observed(response, remark)
        # Once the run has finished, its checkpoint is the saved fit.
        options = replace(options, checkpoint=path, progress=progress.is_enabled)
        if path.exists():
            note(f"Found '{path}' from an earlier run.")
        _use_compile_cache()
        progress.end()
        with outputs.writing_in(folder):
            fit = kit.fit(X, response, **vars(options))
        progress.begin("writing the report")
        findings = outputs.findings_of(fit, args.fdr)
        outputs.write_csv(findings, folder / FINDINGS_FILE, note)
        outputs.write_report(fit, folder / REPORT_FILE, args.fdr, note, args.line, remarks)
        progress.end()
        return fit, findings

    def observed(self, response: str, note: Note) -> tuple[Any, Options]:
        """The rows that have this response, and the options as they apply to those."""
        args, options, table = self.args, self.options, self.table
        if (is_absent := table[response].isna()).all():
            raise InputError(f"column {response!r} has no values.")
        if is_absent.any():
            # A value beyond a limit is often left blank. `kit.fit` refuses to drop such a row,
            # since that would bias the effects, but it never sees the rows without a response.
            if options.censored is not None and options.family == "gaussian":
                own = read_table(table[[response, options.censored]])
                read_response(own, response, Options(censored=options.censored))
            note(f"Dropped {is_absent.sum():,} of {len(table):,} rows, which have no {response!r}.")
            table = table[~is_absent]
        event = _event_label(table[response], args.event)
        if event is not None:
            table = table.assign(**{response: _against_the_rest(table[response], event, note)})
            event = _event_label(table[response], args.event)
        X: Any = table
        features, pairs = options.features, options.pairs
        if self.genotypes is not None:
            X = joined(self.genotypes, table, table[args.id]).select(min_maf=args.min_maf)
            features = [*X.markers.index, *features]
        if args.between:
            pairs = kit.Between(args.between, args.partners or features)
        return X, replace(options, features=features, pairs=pairs, event=event)


def read_genotypes(args: Namespace) -> "kit.Genotypes | None":
    if args.plink is None:
        return None
    if args.id is None:
        raise InputError(
            "--plink needs --id, the column that has the sample ids of the .fam file. Rows are "
            "matched by id, never by their order."
        )
    try:
        return kit.read_plink(args.plink)
    except ImportError as error:  # it says what to install
        raise InputError(str(error)) from error


def joined(genotypes: "kit.Genotypes", table: pd.DataFrame, ids: pd.Series) -> "kit.Genotypes":
    if (is_absent := ids.isna()).any():
        raise InputError(
            f"row {table.index[is_absent][0]} has no value in {ids.name!r}, so it cannot be "
            "matched with the genotypes. Fill it in, or delete the row."
        )
    return genotypes.join(table.set_axis([level_name(each) for each in ids]))


def _choice(args: Namespace) -> Choice:
    groups = given(*args.random, *(group for group, *_ in args.slopes), args.id)
    vectors = (getattr(args, name) for name, about in ABOUT.items() if about.takes is Takes.ROWS)
    return Choice(
        responses=args.responses,
        features=args.features,
        match=args.match,
        exclude=args.exclude,
        roles=[*args.covariates, *given(*vectors), *groups],
        labels=[*args.categories, *groups],  # or the ids 1.1 and 1.10 would be one
    )


def _check_used(args: Namespace, unused: pd.Index) -> None:
    """`kit.fit` never sees these columns, so it would say that the table lacks them."""
    named = {"--between": args.between, "--and": args.partners, "--curves": args.curves}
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


def _use_compile_cache() -> None:
    """JAX reads these when it is imported. A folder that the user has chosen stays."""
    folder = platformdirs.user_cache_path("kit", appauthor=False) / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    # Keep them all: a fit has many small programs, and JAX's default keeps only the slow ones.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
