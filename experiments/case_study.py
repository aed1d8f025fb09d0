"""Find the main effects and pairs in a table, and write the tables, the plots and the fit.

    uv run experiments/case_study.py traits.csv height --match '^chr' --covariates batch

Every column but the response is a feature, unless the options say otherwise. Rows without a
response are dropped, and so are totals and repeats of the header. NA, None and the like are missing
among numbers, but labels among text. The same command resumes a run that was interrupted.
"""

import argparse
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import matplotlib.pyplot as plt
import pandas as pd

import kit
from experiments.csv_table import read_csv
from kit._data.names import listing, pluralise, suggestion
from kit._model.families import FAMILY_NAMES

FIT_FILE = "fit.nc"
MODEL_OPTIONS = ("covariates", "family", "trials", "offset", "squares", "missing")
FIT_OPTIONS = (*MODEL_OPTIONS, "method", "chains", "warmup", "draws", "seed")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# kit's messages speak of its arguments, and here those are options.
IN_OPTIONS = {
    r'\b(missing|method|family)="(\w+)"': r"--\1 \2",
    r"\bevent=(?=\S)": "--event ",
    r"\bsquares=True": "--squares",
    r"\boffset=log\(exposure\)": "the log of the exposure in --offset",
    r"\b(features|covariates|trials|missing|warmup|decimal|thousands)=(?=[\s.,]|$)": r"--\1",
    r"give checkpoint= a new path": "give --out a new folder",
    r"fit\.extend\(draws\)": "a larger --draws and a new --out",
    r"fit\.(groups|covariate_effects)\(\)": r"\1.csv",
    r'Convert it with pandas\.to_numeric\(\.\.\., errors="coerce"\)': "Name them in --na-values",
    r'convert it with astype\("category"\), or in Polars to Categorical': "name it in --categories",
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a CSV file with a header row, compressed or not")
    parser.add_argument("response", type=str.strip, help="the column to explain")
    parser.add_argument(
        "--out", type=Path, default=Path("case_study"), help="the folder to write (%(default)s)"
    )
    name: dict[str, Any] = {"type": str.strip, "metavar": "COLUMN"}  # as the file's are stripped
    names = name | {"nargs": "+", "action": "extend", "default": []}

    add = parser.add_argument_group("columns").add_argument
    add("--features", **names, help="use only these, and those of --match")
    add("--match", metavar="REGEX", help="use only those whose names contain this, and --features")
    add("--exclude", **names, help="never use these as features")
    add("--covariates", **names, help="adjust for these: always in, never shrunk, in no pair")
    add("--categories", **names, help="these hold labels, even if they look like numbers")

    add = parser.add_argument_group("model and sampler, as in kit.fit").add_argument
    add("--family", default="gaussian", help=f"one of {', '.join(FAMILY_NAMES)} (%(default)s)")
    add(
        "--event",
        type=str.strip,
        metavar="LABEL",
        help="of a binary response, unless that is 0 and 1",
    )
    add("--trials", **name, help="out of how many a binomial response counts")
    add("--offset", **name, help="added to the linear predictor, as a log exposure is")
    add("--squares", action="store_true", help="let each feature's effect be curved")
    add("--missing", default="raise", help="for gaps in other columns: raise, drop or impute")
    add("--method", default="auto", help="auto is exact, and map is a quick look (%(default)s)")
    add("--chains", type=int, default=4, help="how many chains (%(default)s)")
    add("--warmup", type=int, help="tuning sweeps a chain")
    add("--draws", type=int, help="kept draws a chain (as many as convergence takes)")
    add("--seed", type=int, default=0, help="of the sampler (%(default)s)")
    add("--jobs", type=int, default=-1, help="how many chains run at once (one on each core)")

    add = parser.add_argument_group("file, as in pandas.read_csv").add_argument
    add("--sep", default=",", help=r"between the columns; '\t' is a tab (%(default)s)")
    add("--decimal", default=".", help="the decimal mark (%(default)s)")
    add("--thousands", help="the mark between thousands")
    add("--encoding", default="utf-8", help="of the text (%(default)s)")
    add("--na-values", nargs="+", metavar="TEXT", help="these are missing in every column")
    return parser.parse_args(arguments)


def read(options: argparse.Namespace) -> pd.DataFrame:
    roles = {options.response, options.trials, options.offset, *options.covariates}
    is_chosen = chooser(options)
    return read_csv(options, lambda name: name in roles or is_chosen(name), note)


def chooser(options: argparse.Namespace) -> Callable[[str], bool]:
    """Whether --features, --match and --exclude let a column be a feature."""
    named, excluded = set(options.features), set(options.exclude)
    if options.match is None:
        return lambda name: name not in excluded and (name in named or not named)
    try:
        pattern = re.compile(options.match)
    except re.error as error:
        raise kit.InputError(f"--match is not a regular expression: {error}.") from error
    return lambda name: name not in excluded and (name in named or bool(pattern.search(name)))


def check_columns(table: pd.DataFrame, options: argparse.Namespace) -> None:
    columns = list(table.columns)
    if options.response not in table:
        rows = table.index[table.isin([options.response]).any(axis=1)]
        if len(rows) == 1:
            raise kit.InputError(
                f"'{options.data}' has {options.response!r} in row {rows[0]}, but the first row "
                "must name the columns. Delete any title above the names."
            )
    named = [*options.features, *options.exclude, *options.covariates, *options.categories]
    for name in [options.response, *named, *filter(None, [options.trials, options.offset])]:
        if name not in table:
            raise kit.InputError(
                f"'{options.data}' has no column {name!r}. {suggestion(name, columns)}"
            )


def choose_features(table: pd.DataFrame, options: argparse.Namespace) -> list[str]:
    if options.match is not None and not any(re.search(options.match, name) for name in table):
        raise kit.InputError(
            f"--match {options.match!r} matches none of {listing(list(table.columns))}."
        )
    taken = {options.response, options.trials, options.offset, *options.covariates}
    features = [name for name in filter(chooser(options), table.columns) if name not in taken]
    if options.features or options.match is not None:
        return features

    if unnamed := [name for name in features if re.fullmatch(r"Unnamed: \d+", name)]:
        note(f"Left out {pluralise(len(unnamed), 'column')} without a name, such as row numbers.")
        features = [name for name in features if name not in unnamed]
    gaps = table.isna()
    gaps = gaps[~gaps.all(axis=1)]
    same_gaps = gaps[features].eq(gaps[options.response], axis=0).all()
    if gaps[options.response].any() and same_gaps.any():
        note(
            f"The features include {listing(list(same_gaps.index[same_gaps]))}, with gaps in the "
            "same rows as the response. If they are other outcomes, leave them out with --match "
            "or --exclude: they can hide the effects of their own causes."
        )
    return features


def rows_with_response(table: pd.DataFrame, response: str) -> pd.DataFrame:
    absent = table[response].isna()
    if absent.all():
        raise kit.InputError(f"column {response!r} has no values.")
    if absent.any():
        note(f"Dropped {absent.sum():,} of {len(table):,} rows, which have no {response!r}.")
    return table[~absent]


def event_label(response: pd.Series, text: str | None) -> Any:
    """An option is text, but pandas may have read the labels as numbers or as True and False."""
    number = pd.to_numeric(text, errors="coerce")
    matches = (label for label in response.unique() if str(label) == text or label == number)
    return None if text is None else next(matches, text)


def as_text(cell: Any) -> Any:
    """A group's members as one cell, and an apostrophe before what would run as a formula."""
    if isinstance(cell, tuple):
        cell = "; ".join(cell)
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def write_results(fit: kit.Fit, folder: Path) -> None:
    (folder / "summary.txt").write_text(f"{fit!r}\n", encoding="utf-8")
    tables = {
        "groups": fit.groups(),
        "main_effects": fit.main_effects(),
        "interactions": fit.interactions(),
        "covariate_effects": fit.covariate_effects(),
        "hyperparameters": fit.hyperparameters().reset_index(names="parameter"),
        "variance_explained": fit.variance_explained().reset_index(names="source"),
    }
    for name, table in tables.items():
        # Without the byte-order mark, Excel garbles accents.
        table.map(as_text).to_csv(folder / f"{name}.csv", index=False, encoding="utf-8-sig")
    for name in kit.plots.__all__:
        figure = getattr(kit.plots, name)(fit).figure
        figure.savefig(folder / f"{name}.png", dpi=200)
        plt.close(figure)


def run(options: argparse.Namespace) -> None:
    table = read(options)
    check_columns(table, options)
    features = choose_features(table, options)
    table = rows_with_response(table, options.response)
    options.out.mkdir(parents=True, exist_ok=True)
    fit = kit.fit(
        table,
        options.response,
        features=features,
        event=event_label(table[options.response], options.event),
        n_jobs=options.jobs,
        checkpoint=options.out / FIT_FILE,  # once the run has finished, this is the saved fit
        progress=sys.stderr.isatty(),
        **{name: getattr(options, name) for name in FIT_OPTIONS},
    )
    show(fit, sys.stdout)
    write_results(fit, options.out)
    note(f"Wrote the tables, the plots and {FIT_FILE} to '{options.out}'.")


def in_options(message: Any) -> str:
    text = str(message)
    for pattern, replacement in IN_OPTIONS.items():
        text = re.sub(pattern, replacement, text)
    return text


def show(message: Any, stream: TextIO) -> None:
    """With an escape for any character, as in a column's name, that the stream cannot take."""
    encoding = stream.encoding or "utf-8"
    print(in_options(message).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def note(message: Any, *_: Any) -> None:
    show(message, sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note  # type: ignore[assignment]
            warnings.simplefilter("ignore", kit.ConvergenceWarning)  # the summary says the same
            run(options)
    except (kit.InputError, OSError) as error:
        sys.exit(f"error: {in_options(error)}")
    except KeyboardInterrupt:
        note("Interrupted. The same command resumes the run.")
        sys.exit(130)


if __name__ == "__main__":
    main()
