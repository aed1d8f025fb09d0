"""The methods, each as one record, and the shapes that each accepts."""

import math
from dataclasses import dataclass
from enum import Enum
from numbers import Integral
from typing import Any

from kit._data.names import check_option
from kit._engines.horseshoe.config import MOST_WITHOUT_CUT
from kit._errors import InputError
from kit._fitting.run import draw_cap
from kit._model.families import family_named
from kit._model.families.base import Family
from kit._model.priors import Prior, Ridge, SpikeAndSlab
from kit._model.random_effects import RandomTerm, Relatives, split_absorbed
from kit._search.active_set import MOST_ACTIVE
from kit._util.memory import HOST, allowance, device_allowance

MAX_TERMS = 2_500  # past it a fit takes days, since factorising is cubic in explicit terms
MATRICES_A_CHAIN = 12  # the kernel's sums at both ends of a move, and a gradient's temporaries
SMALL_KERNEL = 2**30  # bytes that any device has, so that JAX need not be asked
MEMBER_COLUMNS = 300  # about the room, in float64 columns, that a run of compiled moves takes
MAX_ACTIVE_RIDGE_FEATURES = 100_000
SPIKE_AND_SLAB_WARMUP = 90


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
                "kit.SpikeAndSlab(), kit.RegularizedHorseshoe() or kit.Ridge()."
            )
        if isinstance(self.prior, SpikeAndSlab) and self.method not in ("auto", "kernel"):
            raise InputError(
                f'method="{self.method}" needs a continuous prior. kit.SpikeAndSlab has an exact '
                'sampler of its own, for any number of rows: use method="auto".'
            )
        check_count("chains", self.chains, least=1)
        check_count("seed", self.seed, least=0)
        if self.warmup is not None:
            check_count("warmup", self.warmup, least=0)
        if self.draws is not None:
            check_count("draws", self.draws, least=1)

    @property
    def chosen_method(self) -> Method:
        return METHODS[self.method]

    @property
    def warmup_sweeps(self) -> int:
        if self.warmup is not None:
            return self.warmup
        return (
            SPIKE_AND_SLAB_WARMUP
            if isinstance(self.prior, SpikeAndSlab)
            else self.chosen_method.warmup
        )

    def solver_for(self, rows: int, terms: int, random: tuple[RandomTerm, ...] = ()) -> Solver:
        """Spike and slab lists few terms, so what lies beneath them decides."""
        method = self.chosen_method
        if method.solver is not None or not isinstance(self.prior, SpikeAndSlab):
            return method.solver_for(rows, terms)
        has_kinship = any(isinstance(each, Relatives) and 2 * each.size > rows for each in random)
        return Solver.KERNEL if self.prior.background or has_kinship else Solver.WEIGHT_SPACE

    def admit(
        self,
        rows: int,
        features: int,
        terms: int,
        family: str = "gaussian",
        qr: bool = False,
        has_blocks_or_random: bool = False,
        random: tuple[RandomTerm, ...] = (),
        is_compact: bool = False,
        is_censored: bool = False,
    ) -> None:
        """Refuse a shape that is past the method's limits or the process's memory."""
        held = rows * features * (1 if is_compact and not qr else 8)  # bytes, by the features
        if isinstance(self.prior, SpikeAndSlab):
            self._admit_spike_and_slab(rows, features, held, qr, random)
            return
        method = self.chosen_method
        dense = random if method.solver is Solver.EXPLICIT else split_absorbed(random)[0]
        terms += sum(each.size for each in dense)
        if method.solver is Solver.ACTIVE and isinstance(self.prior, Ridge):
            _admit_active_ridge(features, qr or has_blocks_or_random)
        if qr and terms > MAX_TERMS:
            raise InputError(
                f"qr=True takes at most {MAX_TERMS:,} terms, and this model has {terms:,}. Use "
                "fewer features, or leave qr out."
            )
        for what, count, limit in (
            ("features", features, method.max_features),
            ("terms", terms, method.max_terms),
        ):
            if count > limit:
                raise InputError(
                    f'method="{self.method}" takes at most {limit:,} {what}, and this model has '
                    f'{count:,}. Use method="auto".'
                )
        on_host = 0
        if method.solver_for(rows, terms) is Solver.KERNEL:
            remedy = 'Use method="auto".'
            if not has_few_terms(rows, terms):
                remedy = (
                    f"Any number of rows may have up to {MAX_TERMS:,} terms, and this model has "
                    f'{terms:,}. Use kit.SpikeAndSlab(), which is exact, or method="active".'
                )
            on_host = self._admit_kernel(rows, remedy)
        needed = (
            on_host
            + 3 * held
            + self._working_bytes(
                rows, features, terms, family_named(family, is_censored), bool(random)
            )
        )
        _check_memory(needed, rows, features, '; with many rows, method="active" needs the least')

    def _admit_spike_and_slab(
        self, rows: int, features: int, held: int, qr: bool, random: tuple[RandomTerm, ...]
    ) -> None:
        if qr:
            raise InputError(
                "qr=True mixes the columns, so kit.SpikeAndSlab could not say which features are "
                "in. Leave qr out."
            )
        is_dense = self.solver_for(rows, features, random) is Solver.KERNEL
        remedy = 'Use fewer rows, or do without a background, a kinship or method="kernel".'
        on_host = self._admit_kernel(rows, remedy) if is_dense else 0
        of_chain = 1_000 * rows + 40 * features
        _check_memory(on_host + 2 * held + 8 * self.chains * of_chain, rows, features)

    def _admit_kernel(self, rows: int, remedy: str) -> int:
        """Its N × N arrays must fit on JAX's device. Returns the bytes that they may take here."""
        chains = 1 if self.chosen_method.finds_mode else self.chains
        per_entry = 8 * MATRICES_A_CHAIN * chains
        if (needed := per_entry * rows**2) <= SMALL_KERNEL:
            return needed
        if needed > (available := device_allowance()).size:
            raise InputError(
                f"the kernel of {rows:,} rows needs about {needed / 1e9:,.1f} GB, and "
                f"{available.describe()}, which holds at most "
                f"{math.isqrt(available.size // per_entry):,} rows. {remedy}"
            )
        return needed if available.holder == HOST else 0

    def _working_bytes(
        self, rows: int, features: int, terms: int, family: type[Family], has_random: bool
    ) -> int:
        """Besides the features and the kernel."""
        solver = self.chosen_method.solver_for(rows, terms)
        side = {Solver.KERNEL: 0, Solver.ACTIVE: MOST_ACTIVE}.get(solver, min(rows, terms))
        data = 3 * rows * (terms - features) * (solver is Solver.EXPLICIT)
        data += rows * side * has_random  # every term's column
        members = max(MEMBER_COLUMNS, features // 2 * (features <= MOST_WITHOUT_CUT))
        data += self.chains * rows * members * (solver is Solver.ACTIVE)
        if not family.is_conjugate and self.chosen_method.has_latent_values:
            draws = self.chains * self.draws if self.draws else draw_cap(rows, terms)
            keeps_columns = solver is Solver.WEIGHT_SPACE
            data += 2 * rows * (terms if keeps_columns else 2 * draws)  # else working data
        return 8 * (data + self.chains * (16 * side**2 + 100 * features))


def _admit_active_ridge(features: int, has_related_terms: bool) -> None:
    """No scale marks out its large terms, so forward selection chooses them."""
    if has_related_terms:
        raise InputError(
            'under kit.Ridge, method="active" takes most terms to be unrelated, which those of '
            'curves=, contrasts="sum", random= and qr=True are not. Use method="auto".'
        )
    if features > MAX_ACTIVE_RIDGE_FEATURES:
        raise InputError(
            f'under kit.Ridge, method="active" takes at most {MAX_ACTIVE_RIDGE_FEATURES:,} '
            f"features, and this model has {features:,}. Use fewer features."
        )


def _check_memory(needed: int, rows: int, features: int, advice: str = "") -> None:
    if needed > (available := allowance()).size:
        remedy = "Raise that limit, or use" if available.limit else "Use"
        raise InputError(
            f"a fit of {rows:,} rows and {features:,} features needs about {needed / 1e9:,.1f} "
            f"GB, and {available.describe()}. {remedy} fewer rows, features or chains{advice}."
        )


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r:.60} is not valid. Give a whole number from {least} up.")


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            f"n_jobs={n_jobs!r:.60} is not valid. Give how many chains to run at once, or -1 for "
            "one on each core."
        )
