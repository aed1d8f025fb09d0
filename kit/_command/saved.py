"""`kit show`, `kit report` and `kit predict`, which start from a saved fit."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import kit
from kit._command import outputs, terminal
from kit._command.columns import Choice, given
from kit._command.numerals import Numerals
from kit._command.outputs import check_output
from kit._command.samples import Samples, joined
from kit._command.study import derivable
from kit._command.terminal import Status, note
from kit._data.derived import SEX
from kit._data.encoding import Encoding
from kit._data.groupings import Grouping, RandomEffect, Relationship, Timeline, labels_of_rows
from kit._data.ids import spelt_as
from kit._data.response import MAX_GRADES
from kit._data.table import read_table
from kit._data.values import has_text, level_name
from kit._errors import InputError
from kit._io.folders import FIT_FILE
from kit._model.families.ordinal import Grades
from kit._model.requests import columns_in
from kit._posterior.false_discovery import FDR
from kit._results.observed import are_numbers
from kit._util.names import Label, listing, pluralise
from kit._util.progress import Progress

FAM_SEXES = {"male", "female", "unknown"}
NOT_SAVED = (
    "This page was written from a saved fit, which holds neither the command that made it nor the "
    "notes on reading the table, such as rows left out. The report of 'kit fit' has both."
)


def show(args: Namespace, progress: Progress) -> Status:
    fit = _load(args.fit, progress)
    text = outputs.summary_at(fit, args.fdr)
    progress.end()
    terminal.show(text, sys.stdout)
    return outputs.status_at(fit, args.fdr)


def report(args: Namespace, progress: Progress) -> Status:
    check_output(args.out, (".html", ".htm"), args.fit)
    fit = _load(args.fit, progress)
    progress.begin("writing the report")
    outputs.write_report(fit, args.out, args.fdr, note, None, [NOT_SAVED])
    progress.end()
    note(f"Wrote '{args.out}'.")
    return _status(fit, args.fdr)


def predict(args: Namespace, progress: Progress) -> Status:
    check_output(args.out, (".csv",), args.fit, *filter(None, [args.data, args.covariate_file]))
    fit = _load(args.fit, progress)
    progress.begin("reading the files")
    kept = dict(fit.options["read_with"])
    args.na_values, args.split = (
        [*kept.get("na_values", ()), *args.na_values],
        kept.get("split", ()),
    )
    if kept.keys() & {"decimal", "thousands"}:
        args.usual = Numerals.of(kept.get("decimal"), kept.get("thousands"))
    args.real_values = fit.options["real_values"]
    samples, encoding = Samples.open(args, note), fit._analysis.data.encoding
    genotypes = samples.genotypes
    is_matched_by_index = any(
        isinstance(each, Relationship) and each.is_labelled and each.by is None
        for each in encoding.random
    )
    if is_matched_by_index and args.id is None:  # or the rows' numbers would pass for labels
        raise InputError("the fit has a kinship matrix. Name the column of its labels in --id.")
    columns, labels = _columns_read(fit)
    roles = given(args.id, args.offset, args.trials)
    choice = Choice(
        features=list(map(str, columns)), roles=roles, labels=[*labels, *given(args.id)]
    )
    table, _ = samples.load(choice, note)
    samples.check_has(encoding.markers, table)
    # With genotypes, the fit says which markers it lacks.
    present = [*table.columns, *derivable(columns, table.columns, args)]
    (choice if genotypes is None else Choice(roles=roles)).check(present, args.data)
    table = table.rename(columns={str(name): name for name in columns})  # Python allows numbers

    _check_items(table, [*columns, *encoding.left_out], args)
    progress.begin("predicting")
    table = table.loc[:, table.columns.isin([*columns, *roles])]
    ids = None if args.id is None else table[args.id].copy()  # as written, even if a group
    for effect in encoding.random:
        table = _with_labels_as_fitted(table, effect)
    if genotypes is not None and _has_sex_of_its_own(table, encoding):
        table = table.drop(columns=SEX)
    X: Any = table
    if ids is not None:
        X = table.set_axis(ids.to_numpy(object))
        X = X if genotypes is None else joined(genotypes, table, ids)
    predicted = fit.predict(
        X,
        level=args.level,
        offset=args.offset,
        trials=args.trials,
        unseen=args.unseen,
    )
    if genotypes is not None and ids is not None:
        table = table[spelt_as(predicted.index, ids).isin(predicted.index)]
    _note_new_levels(fit, table)
    _note_scale(fit)
    predicted.insert(0, args.id or "row", predicted.index, allow_duplicates=True)
    outputs.write_csv(predicted, args.out, note)
    status = _status(fit, FDR)
    progress.end()
    note(f"Wrote the predictions of {pluralise(len(predicted), 'row')} to '{args.out}'.")
    return status


def _check_items(table: pd.DataFrame, known: list[Label], args: Namespace) -> None:
    """Those of the lists that --split made into columns."""
    starts = tuple(f"{name}=" for name in args.split)
    if new := [x for x in table.columns.difference(known, sort=False) if str(x).startswith(starts)]:
        if args.unseen == "raise":
            raise InputError(
                f"the fit has no effect for {listing(new)}. Pass --unseen average to take such an "
                "item to have none."
            )
        note(f"Took {listing(new)} to have no effect, since the fit has none for them.")


def _columns_read(fit: kit.Fit) -> tuple[list[Label], list[str]]:
    """All that new rows need, and those of them that hold labels."""
    encoding, noise = fit._analysis.data.encoding, fit._analysis.data.y.noise
    parts = [] if noise is None else noise.parts
    own = [*encoding.feature_columns, *encoding.covariate_columns, *(x.column for x in parts)]
    read = [name for each in encoding.random for name in each.columns]
    groups = {name for each in encoding.random for name in columns_in(each.by)} - {*own}
    labels = [*encoding.categories, *(x.column for x in parts if x.levels), *groups & {*read}]
    return list(dict.fromkeys([*own, *read])), list(map(str, labels))


def _with_labels_as_fitted(table: pd.DataFrame, effect: RandomEffect) -> pd.DataFrame:
    """In Python, pandas may have read an id such as 001 as a number."""
    levels = effect.series_labels if isinstance(effect, Timeline) else effect.levels
    if has_text(levels) and not isinstance(effect.by, tuple):
        return table
    as_text = {part for each in levels if isinstance(each, str) for part in each.split("/")}

    def as_fitted(label: Any) -> Any:
        """One at a time, so that a new label that is text leaves the others numbers."""
        number = pd.to_numeric(label, errors="coerce")
        return label if label in as_text or pd.isna(number) else number

    table = table.copy()
    for name in columns_in(effect.by):
        if name in table and table[name].dtype.kind not in "biuf":
            table[name] = table[name].astype(object).map(as_fitted)
    return table


def _has_sex_of_its_own(table: pd.DataFrame, encoding: Encoding) -> bool:
    """Whether the fit has the sexes of the .fam file, and the table a column in other words."""
    if SEX not in table or SEX not in encoding.categories:
        return False
    levels = set(encoding.categories[SEX].levels)
    return levels <= FAM_SEXES and not set(table[SEX]) <= levels


def _note_new_levels(fit: kit.Fit, table: pd.DataFrame) -> None:
    own = read_table(table)
    for effect in fit._analysis.data.encoding.random:
        # A kinship warns by itself, and the table has no marker.
        if isinstance(effect, Grouping) and all(name in table for name in effect.columns):
            known = set(map(level_name, effect.levels))
            labels = map(level_name, labels_of_rows(own, own.position_of, effect.by))
            if new := [each for each in labels if each not in known]:
                note(
                    f"The fit never saw the level of {effect.name!r} in {len(new):,} of "
                    f"{pluralise(len(table), 'row')}: {listing(list(dict.fromkeys(new)))}. A new "
                    "level is predicted as an average one, with a wider interval."
                )


def _note_scale(fit: kit.Fit) -> None:
    """Where the column `mean` could be taken for something that it is not."""
    outcome = fit._analysis.data.outcome
    if outcome is None:
        return
    if outcome.family.is_relative:
        note(
            "These are hazards relative to an average row, not times: a higher one means an "
            "earlier event. In Python, kit.load(path).predict_survival gives survival curves."
        )
    elif isinstance(grades := outcome.levels, Grades) and not are_numbers(grades):
        note(f"The grades count from 1, in this order: {listing(list(grades.names), MAX_GRADES)}.")


def _load(path: Path, progress: Progress) -> kit.Fit:
    progress.begin("opening the fit")
    if not (path / FIT_FILE).exists() and (fits := sorted(path.glob(f"*/{FIT_FILE}"))):
        raise InputError(
            f"'{path}' has a folder for each fit. Name one of them, such as '{fits[0].parent}'."
        )
    return kit.load(path / FIT_FILE if path.is_dir() else path)


def _status(fit: kit.Fit, fdr: float) -> Status:
    if (status := outputs.status_at(fit, fdr)) is not Status.DONE:
        note("The fit has NOT CONVERGED. 'kit show' says why, and what to do.")
    return status
