"""Find the main effects and pairs in a table, and write the tables, the plots and the fit.

    uv run experiments/case_study.py traits.csv height --match '^chr' --covariates batch

Every column but the response is a feature, unless the options say otherwise. Rows without a
response are dropped. The same command resumes a run that was interrupted.
"""

import argparse
import lzma
import re
import sys
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

import kit
from kit._data.names import counted, listing, suggestion
from kit._model.families import FAMILY_NAMES

FIT_FILE = "fit.nc"
MODEL_OPTIONS = ("covariates", "family", "trials", "offset", "squares", "missing")
FIT_OPTIONS = (*MODEL_OPTIONS, "method", "chains", "warmup", "draws", "seed")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# What pandas raises for a file that is absent, is no table, or is a damaged archive.
UNREADABLE = (OSError, ValueError, LookupError, EOFError, ImportError, pd.errors.ParserWarning)
DAMAGED = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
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
    parser.add_argument("response", help="the column to explain")
    parser.add_argument(
        "--out", type=Path, default=Path("case_study"), help="the folder to write (%(default)s)"
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}

    add = parser.add_argument_group("columns").add_argument
    add("--features", **names, help="use only these, and those of --match")
    add("--match", metavar="REGEX", help="use only those whose names contain this, and --features")
    add("--exclude", **names, help="never use these as features")
    add("--covariates", **names, help="adjust for these: always in, never shrunk, in no pair")
    add("--categories", **names, help="these hold labels, even if they look like numbers")

    add = parser.add_argument_group("model and sampler, as in kit.fit").add_argument
    add("--family", default="gaussian", help=f"one of {', '.join(FAMILY_NAMES)} (%(default)s)")
    add("--event", metavar="LABEL", help="of a binary response, unless that is 0 and 1")
    add("--trials", metavar="COLUMN", help="out of how many a binomial response counts")
    add("--offset", metavar="COLUMN", help="added to the linear predictor, as a log exposure is")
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
    add("--na-values", nargs="+", metavar="TEXT", help="more ways to write a missing value")
    return parser.parse_args(arguments)


def read(options: argparse.Namespace) -> pd.DataFrame:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it means lost values
            table = pd.read_csv(
                options.data,
                sep=options.sep.replace(r"\t", "\t"),
                decimal=options.decimal,
                thousands=options.thousands,
                encoding=options.encoding,
                na_values=options.na_values,
                dtype=dict.fromkeys(options.categories, "category"),
                index_col=False,  # or a separator at the end of each row shifts every column
                low_memory=False,
            )
    except (*UNREADABLE, *DAMAGED) as error:
        raise kit.InputError(
            f"cannot read '{options.data}': {str(error).strip().rstrip('.')}. It must be a table "
            "whose first row names the columns; see --sep and --encoding."
        ) from error
    return table.set_axis(table.index + 2)  # so that messages number rows as a spreadsheet does


def check_columns(table: pd.DataFrame, options: argparse.Namespace) -> None:
    columns = list(table.columns)
    if len(columns) == 1:
        raise kit.InputError(
            f"'{options.data}' has only one column, {listing(columns)}. Its first row must name "
            "the columns. If commas do not separate them, pass --sep."
        )
    named = [*options.features, *options.exclude, *options.covariates, *options.categories]
    for name in [options.response, *named, *filter(None, [options.trials, options.offset])]:
        if name not in table:
            raise kit.InputError(
                f"'{options.data}' has no column {name!r}. {suggestion(name, columns)}"
            )


def choose_features(table: pd.DataFrame, options: argparse.Namespace) -> list[str]:
    chosen = set(options.features)
    if options.match is not None:
        try:
            matching = list(filter(re.compile(options.match).search, table.columns))
        except re.error as error:
            raise kit.InputError(f"--match is not a regular expression: {error}.") from error
        if not matching:
            raise kit.InputError(
                f"--match {options.match!r} matches none of {listing(list(table.columns))}."
            )
        chosen.update(matching)
    taken = {
        options.response,
        options.trials,
        options.offset,
        *options.exclude,
        *options.covariates,
    }
    if chosen:
        return [name for name in table.columns if name in chosen and name not in taken]

    features = [name for name in table.columns if name not in taken]
    if unnamed := [name for name in features if re.fullmatch(r"Unnamed: \d+", name)]:
        note(f"Left out {counted(len(unnamed), 'column')} without a name, such as row numbers.")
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
    (folder / "summary.txt").write_text(f"{fit}\n", encoding="utf-8")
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
    print(in_options(fit))
    write_results(fit, options.out)
    note(f"Wrote the tables, the plots and {FIT_FILE} to '{options.out}'.")


def in_options(message: Any) -> str:
    text = str(message)
    for pattern, replacement in IN_OPTIONS.items():
        text = re.sub(pattern, replacement, text)
    return text


def note(message: Any, *_: Any) -> None:
    print(in_options(message), file=sys.stderr)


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
