"""The methods: which shapes each accepts, and the sampler it stands for."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from kit._data.names import check_option
from kit._errors import InputError
from kit._memory import allowance
from kit._model.families import Outcome
from kit._model.hierarchy import Hierarchy
from kit._model.kernel_likelihood import KernelLikelihood
from kit._model.latent import inner_products
from kit._model.likelihood import Likelihood
from kit._model.priors import Prior
from kit._model.terms import Problem
from kit._model.weight_space import WeightSpaceLikelihood
from kit._run import draw_cap
from kit._sampling.active import ACTIVE_TERMS, Split, active_likelihood, split_terms
from kit._sampling.chain import MarginalSampler
from kit._sampling.expansion import Expansion, expand
from kit._sampling.explicit_chain import ExplicitSampler
from kit._sampling.family_chain import AugmentedSampler, CorrectedSampler
from kit._sampling.pair_scan import Watch, unwatched
from kit._sampling.sampler import Sampler
from kit._sampling.scores import Scorer
from kit._sampling.screen import screens
from kit._sampling.survey import Survey, survey

METHODS = ("auto", "kernel", "nuts", "explicit", "active", "map")
DEFAULT_WARMUP = {"nuts": 400, "explicit": 1000}
SWEEP_WARMUP = 150

# Past these a fit takes days. Factorising is cubic in the kernel's rows and in explicit terms.
MAX_KERNEL_ROWS = 5_000
MAX_TERMS = 2_500
MAX_NUTS_FEATURES = 5_000
MAX_ACTIVE_FEATURES = 100_000
# With more trials a row, or more rows than the kernel takes, a binomial likelihood is close to a
# Gaussian one, and Pólya-Gamma draws cost more than they gain.
MAX_AUGMENTED_TRIALS = 16


@dataclass(frozen=True)
class Settings:
    """The arguments of `kit.fit` that decide the draws, besides the data."""

    prior: Prior
    method: str
    chains: int
    warmup: int | None
    draws: int | None
    seed: int

    def __post_init__(self) -> None:
        check_option("method", self.method, METHODS)
        if not isinstance(self.prior, Prior):
            raise InputError(
                f"prior={self.prior!r:.60} is not a prior. Pass kit.Horseshoe(), "
                "kit.RegularizedHorseshoe() or kit.Ridge()."
            )
        check_count("chains", self.chains, least=1)
        check_count("seed", self.seed, least=0)
        if self.warmup is not None:
            check_count("warmup", self.warmup, least=0)
        if self.draws is not None:
            check_count("draws", self.draws, least=1)

    def admit(
        self, rows: int, features: int, terms: int, family: str = "gaussian", qr: bool = False
    ) -> None:
        """Refuse a shape that is past the method's limits or the process's memory."""
        if qr and self.method == "active":
            raise InputError(
                'with qr=True every effect depends on many columns of Q, and method="active" '
                'takes most of them to be unrelated. Use method="auto".'
            )
        if qr and terms > MAX_TERMS:
            raise InputError(
                f"qr=True takes at most {MAX_TERMS:,} terms, and this model has {terms:,}. Use "
                "fewer features, or leave qr out."
            )
        exact = terms <= MAX_TERMS or rows <= MAX_KERNEL_ROWS
        instead = 'method="auto"' if exact else 'method="active", which is approximate'
        limits = {
            "kernel": [("rows", rows, MAX_KERNEL_ROWS)],
            "nuts": [("rows", rows, MAX_KERNEL_ROWS), ("features", features, MAX_NUTS_FEATURES)],
            "explicit": [("terms", terms, MAX_TERMS)],
            "active": [("features", features, MAX_ACTIVE_FEATURES)],
        }
        for what, count, limit in limits.get(self.method, []):
            if count > limit:
                instead = "fewer features" if self.method == "active" and not exact else instead
                raise InputError(
                    f'method="{self.method}" takes at most {limit:,} {what}, and this model has '
                    f"{count:,}. Use {instead}."
                )
        if self.method in ("auto", "map") and not exact:
            raise InputError(
                f'method="{self.method}" takes at most {MAX_KERNEL_ROWS:,} rows or at most '
                f"{MAX_TERMS:,} terms, and this model has {rows:,} rows and {terms:,} terms. "
                f"Use {instead}."
            )
        needed, available = self._working_bytes(rows, features, terms, family), allowance()
        if needed > available.size:
            remedy = "Raise that limit, or use" if available.limit else "Use"
            raise InputError(
                f"a fit of {rows:,} rows and {features:,} features needs about {needed / 1e9:,.1f} "
                f"GB, and {available.describe()}. {remedy} fewer rows, features or "
                'chains; with many rows, method="active" needs the least.'
            )

    def _working_bytes(self, rows: int, features: int, terms: int, family: str) -> int:
        side = ACTIVE_TERMS if self.method == "active" else min(rows, terms)
        if self.method in ("kernel", "nuts"):
            side = rows
        data = 3 * rows * (terms if self.method == "explicit" else features)
        if family != "gaussian" and self.method in ("auto", "kernel", "nuts"):
            draws = self.chains * self.draws if self.draws else draw_cap(rows, terms)
            keeps_columns = self.method == "auto" and _has_few_terms(rows, terms)
            data += 2 * rows * (terms if keeps_columns else 2 * draws)  # else working data
        return 8 * (data + self.chains * (16 * side**2 + 100 * features))


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r:.60} is not valid. Give a whole number from {least} up.")


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            f"n_jobs={n_jobs!r:.60} is not valid. Give how many chains to run at once, or -1 for "
            "one on each core."
        )


class Setup(NamedTuple):
    """What is decided before the first sweep. It is saved, as a later release may differ."""

    warmup: int
    survey: Survey | None  # the explicit reference makes none
    split: Split | None  # for method="active"
    expansion: Expansion | None = None  # unless y is Gaussian

    @classmethod
    def decide(
        cls,
        settings: Settings,
        problem: Problem,
        outcome: Outcome | None = None,
        watch: Watch = unwatched,
    ) -> "Setup":
        method, warmup = settings.method, settings.warmup
        Hierarchy.resolve(settings.prior, problem, outcome)  # refuses a bad one before the survey
        if warmup is None:
            warmup = DEFAULT_WARMUP.get(method, SWEEP_WARMUP)
        found, expansion = (None, None) if outcome is None else expand(problem, outcome, watch)
        if method == "explicit":
            return cls(warmup, None, None, expansion)
        if expansion is not None:
            problem = problem._replace(observed=expansion.observed)
        found = found or survey(Scorer.build(problem), watch=watch)
        split = split_terms(Scorer.build(problem), found) if method == "active" else None
        return cls(warmup, found, split, expansion)


def build_sampler(
    settings: Settings, problem: Problem, outcome: Outcome | None = None, setup: Setup | None = None
) -> Sampler:
    method, prior = settings.method, Hierarchy.resolve(settings.prior, problem, outcome)
    warmup, found, split, expansion = setup or Setup.decide(settings, problem, outcome)
    if outcome is not None and expansion is not None:
        problem = problem._replace(observed=expansion.observed)
        outcome = replace(outcome, nuisance=expansion.nuisance)
    if found is None:
        return ExplicitSampler(problem, prior, warmup, outcome)
    (d, n), scorer, columns = problem.rows.features.shape, Scorer.build(problem), None
    likelihood: Likelihood
    if split is not None:
        likelihood = active_likelihood(problem, found, split)
    elif method not in ("auto", "map") or not _has_few_terms(n, problem.term_count):
        likelihood = KernelLikelihood.build(problem)
    elif outcome is None or method == "map":
        likelihood = WeightSpaceLikelihood.build(problem, problem.all_terms())
    else:
        columns = problem.rows.columns(problem.all_terms())
        products = inner_products(problem.all_terms(), columns, problem.observed)
        likelihood = WeightSpaceLikelihood(products, np.zeros(d), None)
    plan = MarginalSampler.make_plan(prior, d, plain_nuts=method == "nuts")
    cheaper = screens(likelihood, scorer) if plan.local_moves else ()
    parts = likelihood, prior, scorer, found, plan, warmup, cheaper
    if outcome is None or method in ("active", "map"):
        return MarginalSampler(*parts, outcome)
    kind = AugmentedSampler if _is_augmented(outcome) else CorrectedSampler
    return kind(*parts, outcome=outcome, columns=columns)


def _has_few_terms(rows: int, terms: int) -> bool:
    return terms <= min(rows, MAX_TERMS)


def _is_augmented(outcome: Outcome) -> bool:
    if outcome.family != "binomial":
        return outcome.family == "student_t"
    return outcome.trials.mean() <= MAX_AUGMENTED_TRIALS and len(outcome.trials) <= MAX_KERNEL_ROWS
