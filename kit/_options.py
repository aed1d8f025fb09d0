"""The keywords of `kit.fit`, each with its default, its help and its allowed values.

The signature of `kit.fit`, the command's flags, the estimators' parameters, the saved file and the
report all derive from `Options`. The command's help reads it, so it imports nothing slow.
"""
# ruff: noqa: RUF009 (`_option` makes a field)

import ast
import inspect
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from enum import Enum
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from kit._errors import InputError, Option, check_option
from kit._model.priors import Prior, Ridge, SpikeAndSlab
from kit._model.requests import (
    Between,
    Kinship,
    Pair,
    Random,
    names_in,
    parse_covariates,
    parse_pairs,
    parse_random,
)
from kit._util.names import Label, as_labels, to_python

if TYPE_CHECKING:
    from kit._model.random_effects import RandomTerm

MAX_TERMS = 2_500  # past it a fit takes days, since factorising is cubic in explicit terms
SPIKE_AND_SLAB_WARMUP = 90
ADAPTED = ("family", "censored", "curves", "noise", "random", "pairs", "prior")  # if left at None
LIMITED_ENDS = {"at_minimum": (0,), "at_maximum": (-1,), "at_both_ends": (0, -1)}
FAMILY_NAMES = (
    "gaussian",
    "student_t",
    "binomial",
    "poisson",
    "negative_binomial",
    "ordinal",
    "survival",
)


class Solver(Enum):
    """How the coefficients are dealt with. The values are part of the saved format."""

    KERNEL = "kernel"
    WEIGHT_SPACE = "weight_space"
    ACTIVE = "active"
    EXPLICIT = "explicit"


@dataclass(frozen=True, kw_only=True)
class Method:
    solver: Solver | None = None  # None for the cheaper of the kernel and weight space
    warmup: int = 50
    max_features: float = math.inf
    max_terms: float = math.inf
    plain_nuts: bool = False  # over all scales, with no other move
    finds_mode: bool = False  # in place of running chains

    @property
    def is_exact(self) -> bool:
        return not self.finds_mode and self.solver is not Solver.ACTIVE

    @property
    def has_latent_values(self) -> bool:
        """For a family. An approximation takes its likelihood to be Gaussian instead."""
        return self.is_exact and self.solver is not Solver.EXPLICIT

    def solver_for(self, rows: int, terms: int) -> Solver:
        return self.solver or (Solver.WEIGHT_SPACE if has_few_terms(rows, terms) else Solver.KERNEL)


def has_few_terms(rows: int, terms: int) -> bool:
    """Whether weight space is the cheaper."""
    return terms <= min(rows, MAX_TERMS)


METHODS = {
    "auto": Method(),
    "kernel": Method(solver=Solver.KERNEL),
    "nuts": Method(solver=Solver.KERNEL, warmup=400, max_features=5_000, plain_nuts=True),
    "explicit": Method(solver=Solver.EXPLICIT, warmup=1_000, max_terms=MAX_TERMS),
    "active": Method(solver=Solver.ACTIVE),
    "map": Method(finds_mode=True),
}


class Takes(Enum):
    """What kind of value an option takes, which decides its check and the form of its flag."""

    SWITCH = "True or False"
    CHOICE = "one of its choices"
    COUNT = "a whole number"
    SECONDS = "a time"
    LABEL = "one of the values of y"
    ROWS = "a column's name, or a value for each row"
    COLUMNS = "a column's name, or several"
    SOME_COLUMNS = "True for all columns, False for none, or their names"
    OBJECT = "something that the command builds from flags of its own"


class Heading(Enum):
    """The headings of the command's help."""

    MODEL = "the model"
    COLUMNS = "columns"
    RESPONSE = "response"
    TERMS = "effects to look for"
    PRIOR = "prior"
    RELATED = "related rows"
    SAMPLER = "sampling"
    RUNNING = "running"  # these change no draw, so they are no part of a fit


class About(NamedTuple):
    takes: Takes
    heading: Heading
    choices: Collection[str] = ()
    least: int | None = None


def _option(default: Any, takes: Takes, heading: Heading, **allowed: Any) -> Any:
    return field(default=default, metadata={"about": About(takes, heading, **allowed)})


class Choice(NamedTuple):
    """Something that kit chose from the data."""

    options: tuple[str, ...]  # those that it set
    text: str  # a sentence that says what was chosen, and why
    dropped: int = 0  # rows


class NotKept(Enum):
    """In a loaded fit's options, it stands for a value that the file does not hold."""

    NOT_KEPT = "not kept"

    def __repr__(self) -> str:
        return "<not kept>"


NOT_KEPT = NotKept.NOT_KEPT


@dataclass(frozen=True, kw_only=True)
class Options:
    """Once made, it is checked and resolved: what was None is as in the model as written, NumPy's
    scalars are Python's, and lists of columns and of random effects are tuples. Whether the columns
    exist is for the data to say.

    The text below each field is its help. Unless it takes an object, the command shows it too.
    """

    adapt: bool = _option(True, Takes.SWITCH, Heading.MODEL)
    """Look at the data first, and choose whichever of the family, the censoring, the curves, the
    noise, the random effects and the prior is not given. Without that, the model is as written: by
    default a Gaussian response, straight lines, even noise, independent rows and the horseshoe."""
    features: Any = _option(None, Takes.COLUMNS, Heading.COLUMNS)
    """The columns to use; by default, all that have no other role, or all the markers."""
    covariates: Any = _option((), Takes.COLUMNS, Heading.COLUMNS)
    """Columns to adjust for: their main effects are always in, and never shrunk. So is a planned
    pair, with its two main effects: a tuple within the list, or a:b in the command."""
    missing: str = _option(
        "raise", Takes.CHOICE, Heading.COLUMNS, choices=("raise", "drop", "impute")
    )
    """For gaps: "raise" an error, "drop" incomplete rows, or "impute" the features."""
    real_values: Any = _option(False, Takes.SOME_COLUMNS, Heading.COLUMNS)
    """In all columns, or in those named, a recurring value such as -9 or 999 is a measurement.
    Otherwise one that looks like a code for a gap is refused, or its few rows are left out."""
    read_with: Any = _option((), Takes.OBJECT, Heading.COLUMNS)
    """How `kit fit` read its table, for `kit predict` to repeat. It has no effect in Python."""
    family: str = _option(None, Takes.CHOICE, Heading.RESPONSE, choices=FAMILY_NAMES)
    """The distribution of the response: "gaussian"; "student_t", which resists outliers;
    "binomial", with a logit link; "poisson" or "negative_binomial", with a log link; "ordinal", for
    ordered grades, where a positive effect means higher ones; or "survival", for a time, where
    effects are log hazard ratios. Only survival is never chosen from the data."""
    event: Any = _option(None, Takes.LABEL, Heading.RESPONSE)
    """For a binary response, the label whose probability is modelled; by default 1 or true."""
    trials: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """For a binomial response that counts successes: out of how many."""
    offset: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """Added to the linear predictor. For counts, the log of each row's exposure."""
    censored: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """For survival: true where the event had not happened by that time. For a Gaussian response:
    "left" where the true value lies below it, "right" or true where it lies above, and otherwise
    "none" or false. In place of a column, "at_minimum", "at_maximum" or "at_both_ends" says that
    the response cannot pass its least or its greatest value, and so nor can a prediction."""
    precision_weights: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """A row of weight w has 1/w of the noise variance. Gaussian only."""
    sampling_weights: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """For a survey: how many of the population each row stands for, on any scale. The effects are
    then the population's, and their intervals allow for the weights."""
    entry: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """For survival: the time after which each row was under observation."""
    strata: Any = _option(None, Takes.ROWS, Heading.RESPONSE)
    """For survival: a column whose levels each have a baseline hazard of their own."""
    noise: Any = _option(None, Takes.SOME_COLUMNS, Heading.RESPONSE)
    """The columns on which the size of a continuous response's noise depends."""
    pairs: Any = _option(None, Takes.OBJECT, Heading.TERMS)
    """True for all pairs of features, which is the default; False for main effects only; or, for
    only some, `kit.Between(left, right)` or a list such as `[("a", "b"), ("a", "c")]`."""
    squares: bool = _option(False, Takes.SWITCH, Heading.TERMS)
    """Also each feature's square."""
    triples: bool = _option(False, Takes.SWITCH, Heading.TERMS)
    """Also the products of three features. It needs the spike-and-slab prior."""
    curves: Any = _option(None, Takes.SOME_COLUMNS, Heading.TERMS)
    """Let every feature with at least 8 distinct values, or only the columns named, have a curved
    effect, alone and in pairs. A named feature with 3 to 7 values gets its square, and a named
    covariate an unshrunk curve. Beyond the training range, a curve goes on as a straight line."""
    contrasts: str = _option(None, Takes.CHOICE, Heading.TERMS, choices=("sum", "treatment"))
    """How a category counts. "sum" gives every level an effect, around their mean and
    under one scale, so that their order does not matter. "treatment" measures the levels from the
    first. The default is "sum", except with QR, or with the ridge prior under the active method."""
    standardize: bool = _option(True, Takes.SWITCH, Heading.TERMS)
    """Centre and scale the columns. Without that, the priors apply in the data's units."""
    qr: bool = _option(False, Takes.SWITCH, Heading.TERMS)
    """With main effects only: put the prior on the coefficients of Q, where X = QR. Effects are
    still those of the columns, but the prior no longer makes them sparse."""
    prior: Prior = _option(None, Takes.OBJECT, Heading.PRIOR)
    """`kit.Horseshoe()`, the default for a continuous y; `kit.RegularizedHorseshoe()`, the default
    otherwise; `kit.SpikeAndSlab()`, for faint pairs; or `kit.Ridge()`."""
    random: Any = _option(None, Takes.OBJECT, Heading.RELATED)
    """For related rows: a column's name, for an intercept for each of its levels; a `kit.Random`; a
    `kit.Serial`; a `kit.Kinship`; or a list of these. False for none."""
    method: str = _option("auto", Takes.CHOICE, Heading.SAMPLER, choices=METHODS)
    """How to sample. "auto" is the fastest exact method for the shape. "kernel", "nuts" and
    "explicit" are exact too; "active" (many rows and many features) and "map" (a quick look) are
    not."""
    search: str = _option("auto", Takes.CHOICE, Heading.SAMPLER, choices=("auto", "all", "quick"))
    """How to look for pairs that have no main effects. "all" scans every pair, however long that
    takes. "quick" is a randomised search, which finds only strong pairs. "auto" scans every pair
    while rows × pairs is at most 3 × 10¹³, and is otherwise randomised and says so."""
    chains: int = _option(4, Takes.COUNT, Heading.SAMPLER, least=1)
    """How many chains, from dispersed starts."""
    warmup: int | None = _option(None, Takes.COUNT, Heading.SAMPLER, least=0)
    """Sweeps a chain that tune the sampler, and are not kept. A time limit may shorten the default,
    but not a number that is given."""
    draws: int | None = _option(None, Takes.COUNT, Heading.SAMPLER, least=1)
    """Kept draws a chain. By default, as many as convergence takes, up to a cap."""
    seed: int = _option(0, Takes.COUNT, Heading.SAMPLER, least=0)
    """On one machine, the same seed gives the same result on any number of cores."""
    n_jobs: int | None = _option(-1, Takes.COUNT, Heading.RUNNING)
    """How many cores to use, as in joblib: -1 is all of them."""
    checkpoint: str | os.PathLike | None = _option(None, Takes.OBJECT, Heading.RUNNING)
    """A file to keep the run in. The same call resumes from it."""
    time_limit: float | None = _option(None, Takes.SECONDS, Heading.RUNNING)
    """Seconds for a fit, within which the draws so far are judged and returned. Such a run is
    unfinished: it may resume from its checkpoint, under any limit."""
    progress: bool = _option(True, Takes.SWITCH, Heading.RUNNING)
    """Show a progress bar, with the time left."""

    def __post_init__(self) -> None:
        from kit._model.families import FAMILIES  # SciPy is slow to import

        for name in ABOUT:
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        counts_events = self.adapt and not (self.trials is None and self.event is None)
        written = {"family": "binomial" if counts_events else "gaussian", "pairs": True}
        for name, value in (written | {"curves": False, "noise": False, "random": ()}).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        if self.prior is None:
            object.__setattr__(self, "prior", FAMILIES[self.family].default_prior)
        if self.contrasts is None:
            cannot_sum = self.qr or self.is_active_ridge
            object.__setattr__(self, "contrasts", "treatment" if cannot_sum else "sum")
        self._check_response()
        self._check_prior()
        self._check_terms()
        self._check_kinship()

    def arguments(self) -> dict[str, Any]:
        """The keywords with which `kit.fit` fits the same model to the same data."""
        given = {
            name: getattr(self, name)
            for name, about in ABOUT.items()
            if about.heading is not Heading.RUNNING
        }
        is_open = self.adapt and self.family == "gaussian" and self.censored is None
        return given | {"censored": False} if is_open else given

    @property
    def covariate_columns(self) -> tuple[Label, ...]:
        """With the members of the planned pairs."""
        return names_in(self.covariates)

    @property
    def planned_pairs(self) -> list[Pair]:
        return [each for each in self.covariates if isinstance(each, tuple)]

    @property
    def listed_pairs(self) -> tuple[Pair, ...]:
        return self.pairs if isinstance(self.pairs, tuple) else ()

    @property
    def paired_columns(self) -> tuple[Label, ...]:
        """Those that `pairs` names."""
        is_between = isinstance(self.pairs, Between)
        return names_in(self.pairs.left + self.pairs.right if is_between else self.listed_pairs)

    @property
    def limited_ends(self) -> tuple[int, ...]:
        """Of y's sorted values: those that it cannot pass."""
        return LIMITED_ENDS.get(self.censored, ()) if isinstance(self.censored, str) else ()

    @property
    def chosen_method(self) -> Method:
        return METHODS[self.method]

    @property
    def is_active_ridge(self) -> bool:
        """No scale then marks out the large terms, so forward selection chooses them."""
        return self.method == "active" and isinstance(self.prior, Ridge)

    @property
    def warmup_sweeps(self) -> int:
        if self.warmup is not None:
            return self.warmup
        if isinstance(self.prior, SpikeAndSlab):
            return SPIKE_AND_SLAB_WARMUP
        return self.chosen_method.warmup

    def solver_for(self, rows: int, terms: int, random: "tuple[RandomTerm, ...]" = ()) -> Solver:
        """Spike and slab lists few terms, so what lies beneath them decides."""
        from kit._model.random_effects import Relatives

        method = self.chosen_method
        if method.solver is not None or not isinstance(self.prior, SpikeAndSlab):
            return method.solver_for(rows, terms)
        has_kinship = any(isinstance(each, Relatives) and 2 * each.size > rows for each in random)
        return Solver.KERNEL if self.prior.background or has_kinship else Solver.WEIGHT_SPACE

    def _check_response(self) -> None:
        from kit._model.families import FAMILIES

        family, chosen = FAMILIES[self.family], Option("family", self.family)
        if self.precision_weights is not None and "precision_weights" not in family.arguments:
            raise InputError(
                f"{Option('precision_weights')} divide a Gaussian noise variance, which {chosen} "
                f"does not have. {family.remedies().instead_of_weights} A survey's weights go in "
                f"{Option('sampling_weights')}."
            )
        if self.noise is True:
            raise InputError(f"{Option('noise')} needs the names of the columns. Give a few.")
        if self.noise and not family.has_sigma:
            raise InputError(
                f"under {chosen} the size of the noise follows from the mean. Leave out "
                f"{Option('noise')}, or use {Option('family', 'gaussian')}."
            )
        if self.limited_ends and self.family == "survival":
            raise InputError(
                f"for {chosen}, {Option('censored')} is true where the event had not happened by "
                f"the time y, so it cannot be {self.censored!r}. Give a value for each row."
            )
        if self.event is not None and self.family == "survival":
            raise InputError(
                f"{chosen} takes no {Option('event')}. Pass {Option('censored')} instead, which "
                "is true where the event had not happened by the time y."
            )
        for name in ("trials", "event", "censored", "entry", "strata"):
            if getattr(self, name) is not None and name not in family.arguments:
                owners = (each.name for each in FAMILIES.values() if name in each.arguments)
                raise InputError(
                    f"{Option(name)} is for {' or '.join(str(Option('family', x)) for x in owners)}"
                    f", but this is {chosen}. Pass that family, or leave out {Option(name)}."
                )
        if self.trials is not None and self.event is not None:
            raise InputError(
                f"with trials, y counts the events and has no labels. Leave out {Option('event')}."
            )

    def _check_prior(self) -> None:
        spike_and_slab, auto = Option("prior", SpikeAndSlab()), Option("method", "auto")
        if not isinstance(self.prior, Prior):
            raise InputError(
                f"{Option('prior', self.prior)} is not a prior. Pass kit.Horseshoe(), "
                "kit.SpikeAndSlab(), kit.RegularizedHorseshoe() or kit.Ridge()."
            )
        if isinstance(self.prior, SpikeAndSlab):
            if self.method not in ("auto", "kernel"):
                raise InputError(
                    f"{Option('method', self.method)} needs a continuous prior. {spike_and_slab} "
                    "has an exact sampler of its own, for any number of rows.",
                    auto,
                )
            if self.qr:
                raise InputError(
                    f"{Option('qr', True)} mixes the columns, so {spike_and_slab} could not say "
                    "which features are in. Leave one of them out."
                )
        elif self.triples:
            raise InputError(
                f"{Option('triples', True)} needs {spike_and_slab}: the other priors have no term "
                "of three features. Pass that prior, or do without triples."
            )
        if self.is_active_ridge and (self._has_blocks or self.random or self.qr):
            raise InputError(
                f"under {Option('prior', Ridge())}, {Option('method', 'active')} takes most terms "
                f"to be unrelated, which those of {Option('curves')}, {Option('contrasts', 'sum')}"
                f", {Option('random')} and {Option('qr', True)} are not. Use {auto}."
            )

    def _check_terms(self) -> None:
        qr, squares = Option("qr", True), Option("squares", True)
        if self.qr and (self.pairs is not False or self.squares):
            raise InputError(
                f"{qr} mixes the columns, so their products would be no pairs of your features. "
                f"Pass {Option('pairs', False)} and no {squares}, or leave {qr} out."
            )
        if self.qr and self._has_blocks:
            raise InputError(
                f"{qr} mixes the columns, so it cannot keep those of {Option('curves')} or of "
                f"{Option('contrasts', 'sum')} together. Leave one of them out."
            )
        if self.triples and self.pairs is not True:
            raise InputError(
                "a triple needs all three of its pairs to be in the model. Allow every pair and "
                f"narrow {Option('features')}, or leave {Option('triples', True)} out."
            )

    def _check_kinship(self) -> None:
        random = () if self.random is NOT_KEPT else self.random
        if self.sampling_weights is not None and not all(isinstance(x, Random) for x in random):
            raise InputError(
                f"{Option('sampling_weights')} need rows or groups that were sampled apart, and a "
                "kinship or a serial effect links them all. Leave one of the two out."
            )
        if not any(isinstance(each, Kinship) and each.matrix is None for each in random):
            return
        kinship = Option("random", Kinship())
        if not self.standardize:
            raise InputError(
                f"{kinship} is built from the standardised features. Leave out "
                f"{Option('standardize', False)}, or give it a matrix."
            )
        if isinstance(self.prior, SpikeAndSlab) and self.prior.background:
            raise InputError(
                f"the background already holds the kinship that {kinship} builds from the "
                "features. Leave one of the two out."
            )

    @property
    def _has_blocks(self) -> bool:
        return bool(self.curves) or self.contrasts == "sum"


ABOUT: dict[str, About] = {each.name: each.metadata["about"] for each in fields(Options)}
DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Options)}
# Python does not keep the docstring of an attribute, so it is read from the source.
HELP: dict[str, str] = {
    ast.unparse(line.target): inspect.cleandoc(ast.literal_eval(below.value))
    for line, below in pairwise(ast.walk(ast.parse(inspect.getsource(Options))))
    if isinstance(line, ast.AnnAssign) and isinstance(below, ast.Expr)
}


def _checked(name: str, value: Any) -> Any:
    about, value = ABOUT[name], to_python(value)
    if value is NOT_KEPT or value is DEFAULTS[name]:
        return value
    match about.takes:
        case Takes.SWITCH:
            check_option(name, value, (True, False))
        case Takes.CHOICE:
            check_option(name, value, about.choices)
        case Takes.COUNT if about.least is not None:
            check_count(name, value, about.least)
        case Takes.COUNT if value is not None and (not isinstance(value, int) or value == 0):
            raise InputError(
                f"{Option(name, value)} is not valid. Give how many cores to use, or -1 for all."
            )
        case Takes.SECONDS if type(value) not in (int, float) or not value > 0:
            raise InputError(
                f"{Option(name, value)} is not valid. Give a number of seconds above 0."
            )
        case Takes.ROWS if name == "censored" and value is False:
            return None
        case Takes.ROWS if isinstance(value, tuple):  # a file would take it for names, and keep it
            return list(value)
        case Takes.ROWS if hasattr(value, "copy"):  # the caller may fill it again for another fit
            return value.copy()
        case Takes.COLUMNS if name == "covariates" and value is not None:
            return parse_covariates(value)
        case Takes.COLUMNS:
            return DEFAULTS[name] if value is None else as_labels(name, value)
        case Takes.SOME_COLUMNS if not isinstance(value, bool):
            return (value is not None and as_labels(name, value)) or False
        case _ if name == "pairs":
            return parse_pairs(value)
        case _ if name == "random":
            return () if value is False else parse_random(value)
    return value


def check_count(name: str, value: Any, least: int) -> None:
    value = to_python(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(
            f"{Option(name, value)} is not valid. Give a whole number from {least} up."
        )


def check_share(name: str, value: Any, may_be_one: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < 1 or (may_be_one and value == 1))):
        raise InputError(
            f"{Option(name, value)} is not valid. Give a number above 0 and "
            f"{'up to' if may_be_one else 'below'} 1."
        )
