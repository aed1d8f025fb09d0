"""The command's arguments and help. It imports nothing slow, so that `--help` is quick."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from kit._command.flags import COLUMN, COLUMNS, PRIORS, ROW_ORDER, add_flags
from kit._command.sample_flags import add_kinship, add_samples, path
from kit._options import Heading

_ABOUT = """\
Find the columns, and the pairs of columns, that explain a response.

  kit fit traits.csv height            writes a report, the findings and the fit
  kit show kit-height/fit.nc           prints the summary again
  kit predict kit-height/fit.nc new.csv

'kit fit --help' has more examples."""

_FIT = """\
Find the features, and the pairs of features, that explain each response.

DATA has one row for each observation, and its first row names the columns.
Every column without another role is a feature. Text columns are categories.
Unless options settle them, kit chooses the family, the curves, the noise and
the random effects from the data, and says what it chose.

  kit fit traits.csv height --exclude id --covariates age sex
      age and sex are adjusted for, and the other columns compete
  kit fit trial.csv score --covariates age treatment:sex
      a planned pair, which like its two main effects is never shrunk
  kit fit trial.xlsx died --family binomial --event yes
      a response of two labels; effects are on the log-odds
  kit fit trial.csv days --family survival --censored alive
      a time to an event; alive is true or yes where it had not yet happened
  kit fit visits.csv bilirubin --random patient --curves
      several rows for each patient, and effects that may be curved
  kit fit yeast.csv maltose lactose --match '^chr' --prior spike-and-slab
      two responses side by side, with the prior for faint pairs
  kit fit traits.csv height --plink cohort --id sample --kinship
      the markers of cohort.bed, with a correction for relatives

It writes report.html, findings.csv and fit.nc. If it is stopped, the same
command goes on from fit.nc. It exits with 0 if the chains converged, 3 if they
did not, and 2 if the input cannot be used."""


_PREDICT = """\
Predict each row of NEW, whose columns are matched with the fit's by name.
mean, sd, lower and upper describe the expected response. obs_lower and
obs_upper are the interval of a new observation. An ordinal fit gives the
expected grade, and each grade's probability. A survival fit gives the hazard
relative to an average row.

  kit predict kit-height/fit.nc new.csv --id sample --out predictions.csv"""

_SHOW = """\
Print the findings and the verdict of a fit, also of one that is still running.

  kit show kit-height/fit.nc --fdr 0.1"""

_REPORT = """\
Write one HTML page, which needs no network, from a saved fit.

  kit report kit-height/fit.nc --fdr 0.1 --out lenient.html"""


def parse(words: Sequence[str]) -> argparse.Namespace:
    args = _build_parser().parse_args(words or ["--help"])
    args.line = shlex.join(["kit", *words]).encode(errors="backslashreplace").decode()
    if args.progress is None:
        args.progress = sys.stderr.isatty()
    return args


def _build_parser() -> argparse.ArgumentParser:
    # An abbreviation in someone's script would break when a later option shares its start.
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    parser = argparse.ArgumentParser(prog="kit", description=_ABOUT, **style)
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    fit, show, report, predict = (
        commands.add_parser(
            name, help=job, usage=f"%(prog)s {usage} [options]", description=about, **style
        )
        for name, usage, job, about in (
            ("fit", "DATA RESPONSE... [--out FOLDER]", "from a table to a report", _FIT),
            ("show", "FIT.nc", "print the summary of a saved fit", _SHOW),
            ("report", "FIT.nc [--out FILE]", "write the report of a saved fit", _REPORT),
            ("predict", "FIT.nc NEW [--out FILE]", "predict the response of new rows", _PREDICT),
        )
    )
    for each in (show, report, predict):
        each.add_argument("fit", type=path, metavar="FIT.nc", help="a fit.nc, or its folder")
    for each, name in ((fit, "DATA"), (predict, "NEW")):
        about = "a CSV, TSV, Parquet or xlsx file"
        # --plink may stand in. With nargs="?", no option could come before it.
        each.add_argument("data", type=path, metavar=name, help=about).required = False
    for each, file in ((report, "report.html"), (predict, "predictions.csv")):
        about = f"what to write ({file})"
        each.add_argument("--out", type=path, default=file, metavar="FILE", help=about)
    for each in (fit, show, report):
        each.add_argument(
            "--fdr",
            type=_share,
            default=0.05,
            metavar="SHARE",
            help="the false discovery rate: the share of the findings that may be false (0.05)",
        )
    for each in (fit, show, report, predict):
        each.add_argument(
            "--progress",
            action=argparse.BooleanOptionalAction,
            help="show a progress bar (only in a terminal, by default)",
        )
    _add_fit(fit)
    _add_predict(predict)
    return parser


def _add_fit(parser: argparse.ArgumentParser) -> None:
    """The flags that `Options` gives, and under the same headings those of the command's own."""
    add = parser.add_argument
    about = "a column to explain; each is fitted by itself, and none is a feature"
    responses = add("responses", nargs="+", type=str.strip, metavar="RESPONSE", help=about)
    responses.required, responses.default = False, []
    about = "where to write (kit-RESPONSE, or kit-results for several)"
    add("--out", type=path, metavar="FOLDER", help=about)
    groups = add_flags(parser)

    add = groups[Heading.COLUMNS].add_argument
    add("--match", metavar="REGEX", help="use only those whose names contain this, and --features")
    add("--exclude", **COLUMNS, help="never use these as features, such as ids and other outcomes")
    add("--categories", **COLUMNS, help="these hold labels, even if they look like numbers")
    add("--split", **COLUMNS, help="these hold lists, such as 'A10G D13S': each item is a feature")

    either = groups[Heading.TERMS].add_mutually_exclusive_group().add_argument
    about = "only these pairs, or by itself all of them"
    either("--pairs", nargs="*", action="extend", metavar="A:B", help=about)
    either("--no-pairs", dest="pairs", action="store_false", default=None, help="main effects only")
    either("--between", **COLUMNS, help="only the pairs of these with those of --and")
    add = groups[Heading.TERMS].add_argument
    add("--and", dest="partners", **COLUMNS, help="the other side of --between (every feature)")

    _add_prior(groups[Heading.PRIOR])

    add = groups[Heading.RELATED].add_argument
    add(
        "--random",
        **COLUMNS,
        help="a random intercept for each level, such as each patient; school/room has a level for "
        "each combination of two columns",
    )
    add("--no-random", action="store_true", help="take the rows for independent")
    add(
        "--slopes",
        **COLUMNS | {"metavar": ("GROUP", "COLUMN"), "action": "append"},
        help="for each level of GROUP, a random intercept and a random slope on these columns",
    )
    add(
        "--serial",
        **COLUMNS | {"nargs": "*", "metavar": ("TIME", "BY"), "action": "append"},
        help="an effect that drifts with TIME, or in the order of the rows if that is left out or "
        f"is {ROW_ORDER}, within each level of BY",
    )
    about = "of that effect, between neighbours (estimated)"
    add("--serial-correlation", type=_share, metavar="VALUE", help=about)
    add_kinship(groups[Heading.RELATED])
    about = "a shared effect for each cluster of rows whose features correlate this much"
    add("--kinship-clusters", type=_share, metavar="CORRELATION", help=about)

    about = "run on this Dask cluster: the responses, or the chains of a single one"
    groups[Heading.RUNNING].add_argument("--scheduler", metavar="ADDRESS", help=about)
    add_samples(parser, is_fit=True)
    _add_layout(parser)


def _add_prior(group: Any) -> None:
    add = group.add_argument
    add(
        "--prior",
        choices=PRIORS,
        metavar="NAME",
        help="horseshoe (the default for measurements), regularized-horseshoe (the default "
        "otherwise), spike-and-slab (for faint pairs and for many markers) or ridge",
    )
    about = "every term also has a small effect, as in a polygenic trait"
    add("--background", action="store_true", default=None, help=f"spike-and-slab: {about}")
    for flag, kind, about in (
        ("--expected", float, "how many features are expected to matter (5, or half if fewer)"),
        ("--tau1", float, "horseshoe, ridge: fix the global scale of the main effects"),
        ("--sigma", _number_or_name, "horseshoe, ridge: half_normal, inverse_gamma or a fixed sd"),
        ("--coupling", int, "horseshoe, ridge: pairs scale as tau1 to this power (2)"),
        ("--slab-scale", float, "regularized-horseshoe: the size of a large effect (2)"),
        ("--slab-df", float, "regularized-horseshoe: the slab's degrees of freedom (8)"),
    ):
        add(flag, type=kind, metavar="VALUE", help=about)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--level", type=_share, default=0.95, metavar="SHARE", help="of the intervals (0.95)")
    add("--trials", **COLUMN, help="out of how many a new binomial count is (1)")
    add("--offset", **COLUMN, help="needed if the fit has one")
    add(
        "--unseen",
        choices=("raise", "average"),
        default="raise",
        help="for a category's new level: raise an error (the default), or average the known ones",
    )
    add_samples(parser, is_fit=False)
    _add_layout(parser)


def _add_layout(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the table was saved, where it does not show").add_argument
    add("--sep", metavar="MARK", help=r"such as ';', '\t' for a tab, or '\s+' for any spaces")
    add("--decimal", type=_mark, metavar="MARK", help="the decimal mark")
    add("--thousands", type=_mark, metavar="MARK", help="the mark between thousands")
    add("--encoding", metavar="NAME", help="such as cp1252, unless it is UTF-8 or UTF-16")
    about = "these are missing, in every column or as in dose=99; among numbers, NA always is"
    add("--na-values", nargs="+", action="extend", default=[], metavar="TEXT", help=about)
    add("--sheet", metavar="NAME", help="of a workbook in which several have the columns")
    add("--skip-rows", type=_count, default=0, metavar="N", help="rows of title above the names")
    about = "each row starts with a name that has no heading, as from R's write.table"
    add("--row-names", action="store_true", help=about)


def _mark(text: str) -> str:
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character")
    return text


def _share(text: str) -> float:
    value = _number_or_name(text)
    if isinstance(value, str) or not 0 < value < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number between 0 and 1, such as 0.1")
    return value


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
