"""`kit show`, `kit report` and `kit predict`, which start from a saved fit."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import kit
from kit._command import outputs, terminal
from kit._command.columns import Choice, given
from kit._command.formats import TableFile
from kit._command.outputs import FIT_FILE, check_output
from kit._command.study import joined, read_genotypes
from kit._command.table import load_table
from kit._command.terminal import Status, note
from kit._data.groupings import Grouping, Relationship
from kit._data.response import MAX_GRADES
from kit._data.values import level_name
from kit._errors import InputError
from kit._model.families.ordinal import Grades
from kit._posterior.false_discovery import FDR
from kit._results.observed import are_numbers
from kit._util.names import listing, pluralise
from kit._util.progress import Progress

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
    check_output(args.out, (".csv",), args.fit, args.data)
    fit = _load(args.fit, progress)
    progress.begin("reading the files")
    genotypes, encoding = read_genotypes(args), fit._analysis.data.encoding
    is_matched_by_index = any(
        isinstance(each, Relationship) and each.is_labelled and each.by is None
        for each in encoding.random
    )
    if is_matched_by_index and args.id is None:  # or the rows' numbers would pass for labels
        raise InputError("the fit has a kinship matrix. Name the column of its labels in --id.")
    groups = [each.by for each in encoding.random if each.by is not None]
    columns = [*encoding.feature_columns, *encoding.covariate_columns, *groups]
    labels = [str(name) for name in (*encoding.categories, *groups, *given(args.id))]
    roles = given(args.id, args.offset, args.trials)
    choice = Choice(features=list(map(str, columns)), roles=roles, labels=labels)
    table = load_table(TableFile.of(args), choice, note)
    # With genotypes, the fit says which markers it lacks.
    (choice if genotypes is None else Choice(roles=roles)).check(table.columns, args.data)
    table = table.rename(columns={str(name): name for name in columns})  # Python allows numbers

    progress.begin("predicting")
    table = table.loc[:, table.columns.isin([*columns, *roles])]
    ids = None if args.id is None else table[args.id].copy()  # as written, even if a group
    for effect in encoding.random:
        # In Python, pandas may have read an id such as 001 as a number.
        if effect.by in table and not any(isinstance(each, str) for each in effect.levels):
            table[effect.by] = table[effect.by].astype(object).map(_as_number)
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
        table = table[ids.map(level_name).isin(predicted.index)]
    _note_new_levels(fit, table)
    _note_scale(fit)
    predicted.insert(0, args.id or "row", predicted.index, allow_duplicates=True)
    outputs.write_csv(predicted, args.out, note)
    status = _status(fit, FDR)
    progress.end()
    note(f"Wrote the predictions of {pluralise(len(predicted), 'row')} to '{args.out}'.")
    return status


def _as_number(label: Any) -> Any:
    """One at a time, so that a new label that is text leaves the others numbers."""
    number = pd.to_numeric(label, errors="coerce")
    return label if pd.isna(number) else number


def _note_new_levels(fit: kit.Fit, table: pd.DataFrame) -> None:
    for effect in fit._analysis.data.encoding.random:
        if isinstance(effect, Grouping):  # a kinship warns by itself
            known = set(map(level_name, effect.levels))
            if new := [each for each in map(level_name, table[effect.by]) if each not in known]:
                note(
                    f"The fit never saw the level of {effect.by!r} in {len(new):,} of "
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
    return kit.load(path / FIT_FILE if path.is_dir() else path)


def _status(fit: kit.Fit, fdr: float) -> Status:
    if (status := outputs.status_at(fit, fdr)) is not Status.DONE:
        note("The fit has NOT CONVERGED. 'kit show' says why, and what to do.")
    return status
