"""Find the main effects and pairs in a table, and write the tables, the plots and the fit.

    uv run experiments/case_study.py traits.csv height --match '^chr' --covariates batch

Every column but the response is a feature, unless the options say otherwise. Rows without a
response are dropped, and so are totals and repeats of the header. NA, None and the like are missing
among numbers, but labels among text. The same command resumes a run that was interrupted.
"""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import kit
from kit._command import options as flags
from kit._command.advice import Advice, flags_in
from kit._command.columns import Choice, event_label, given, rows_with_response
from kit._command.formats import OTHER_WORKBOOKS, WORKBOOKS, Source
from kit._command.outputs import FIT_FILE, write_csv
from kit._command.table import read_table
from kit._command.terminal import show, warnings_as

MODEL_OPTIONS = ("covariates", "family", "trials", "offset", "squares", "missing")
FIT_OPTIONS = (*MODEL_OPTIONS, "method", "chains", "warmup", "draws", "seed")
PLOTS = ("effect", "effects", "interactions", "pair", "predictions", "residuals", "shrinkage")
OWN_ADVICE = {
    r"fit\.(groups|covariate_effects)\(\)": r"\1.csv",
    r"fit\.(findings\(\)|effect\b)|kit\.plots\.\w+": r"\g<0>",  # it writes no report
    r"\b(seed|chains|warmup|draws)=(?=\S)": r"\g<0>",
    r" or pass --(skip-rows \d+|row-names)": "",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a CSV file with a header row, compressed or not")
    parser.add_argument("response", type=str.strip, help="the column to explain")
    parser.add_argument(
        "--out", type=Path, default=Path("case_study"), help="the folder to write (%(default)s)"
    )
    parser.add_argument("--squares", action="store_true", help="also each feature's square")
    flags.add_column_options(parser)
    flags.add_response_options(parser)
    flags.add_sampler_options(parser, "how many chains run at once (one on each core)")
    flags.add_file_options(parser)
    return parser


parse = build_parser().parse_args
in_options = Advice(OWN_ADVICE, flags_in(build_parser().format_help()))


def choice_of(options: argparse.Namespace) -> Choice:
    return Choice(
        responses=[options.response],
        features=[name for name in options.features if name != options.response],
        match=options.match,
        exclude=options.exclude,
        roles=given(*options.covariates, options.trials, options.offset),
        labels=options.categories,
        takes_all=not options.features,
    )


def read(options: argparse.Namespace) -> pd.DataFrame:
    source = Source.of(options)
    if source.suffix in (*WORKBOOKS, *OTHER_WORKBOOKS):
        raise kit.InputError(
            f"'{options.data}' is a spreadsheet. Save the sheet as CSV, and give that file."
        )
    return read_table(source, choice_of(options), note)


def choose_features(table: pd.DataFrame, options: argparse.Namespace) -> list[str]:
    choice_of(options).check(table.columns, options.data)
    return choice_of(options).features_of(table, note)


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
        write_csv(table, folder / f"{name}.csv")
    for name in PLOTS:
        figure = getattr(kit.plots, name)(fit).figure
        figure.savefig(folder / f"{name}.png", dpi=200)
        plt.close(figure)


def run(options: argparse.Namespace) -> None:
    table = read(options)
    features = choose_features(table, options)
    table = rows_with_response(table, options.response, note)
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
    show(in_options(fit), sys.stdout)
    write_results(fit, options.out)
    note(f"Wrote the tables, the plots and {FIT_FILE} to '{options.out}'.")


def note(message: str) -> None:
    show(in_options(message), sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        with warnings_as(note):
            run(options)
    except (kit.InputError, OSError) as error:
        sys.exit(f"error: {in_options(error)}")
    except KeyboardInterrupt:
        note("Interrupted. The same command resumes the run.")
        sys.exit(130)


if __name__ == "__main__":
    main()
