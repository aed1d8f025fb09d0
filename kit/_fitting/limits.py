"""Refusing a model that is past its method's limits or the memory, before any time goes into it."""

import math

from kit._errors import InputError, Option
from kit._model.families import family_named
from kit._model.priors import Ridge, SpikeAndSlab
from kit._model.random_effects import Drift, RandomTerm, split_absorbed
from kit._options import MAX_TERMS, Options, Solver, has_few_terms
from kit._util.memory import HOST, allowance, device_allowance, meet_ulimits

MATRICES_A_CHAIN = 15  # the sums at both ends of a move, a workspace, and a gradient's temporaries
SMALL_KERNEL = 2**30  # bytes that any device has, so that JAX need not be asked
COLUMNS_A_CHAIN = 1_000  # of N values, in a sampler that lists only some of the terms
MAX_ACTIVE_RIDGE_FEATURES = 100_000
# Of a kernel, whose time grows as their cube. A real table of 2,000 takes some seconds a sweep, and
# so an hour or more a fit. A drift's sd and σ trade off, so they need many times the draws.
MAX_QUICK_ROWS, MAX_QUICK_TIMES = 1_500, 800
MAX_QUICK_PRODUCTS = 2.5e10  # multiply-adds, to weight the terms' columns anew in each sweep


def admit(
    options: Options,
    rows: int,
    features: int,
    terms: int,
    is_compact: bool = False,
    is_packed: bool = False,
    random: tuple[RandomTerm, ...] = (),
) -> None:
    meet_ulimits()
    is_explicit = options.chosen_method.solver is Solver.EXPLICIT  # it integrates nothing out
    terms += sum(each.size for each in (random if is_explicit else split_absorbed(random)[0]))
    _check_counts(features, terms, options)

    solver = options.solver_for(rows, terms, random)
    is_spike_and_slab = isinstance(options.prior, SpikeAndSlab)
    values = options.chains * 100 * features
    if is_spike_and_slab and solver is not Solver.KERNEL:  # a fit of 4 chains takes about 80
        values = (50 + 25 * options.chains) * features
    if solver is Solver.ACTIVE or is_spike_and_slab:
        values += options.chains * COLUMNS_A_CHAIN * rows
    elif solver is not Solver.KERNEL:
        values += options.chains * 16 * min(rows, terms) ** 2
        # Otherwise the inner products of the terms' columns are all that is kept of them.
        is_conjugate = family_named(options.family, options.censored is not None).is_conjugate
        has_latent_values = options.chosen_method.has_latent_values and not is_conjugate
        if is_explicit or random or has_latent_values:
            values += 2 * rows * terms
    held = rows * features * (8 if options.qr or not is_compact else 1 / 4 if is_packed else 1)
    needed = 8 * values + (2 if is_spike_and_slab else 3) * held
    if solver is Solver.KERNEL:
        needed += _admit_kernel(rows, terms, options)
    if needed > (available := allowance()).size:
        remedy = "Raise that limit, or use" if available.limit else "Use"
        raise InputError(
            f"a fit of {rows:,} rows and {features:,} features needs about {needed / 1e9:,.1f} "
            f"GB, and {available.describe()}. {remedy} fewer rows, features or chains."
        )


def would_take_hours(
    options: Options, rows: int, terms: int, random: tuple[RandomTerm, ...] = ()
) -> bool:
    """Under the horseshoe. It goes by sizes, so that every machine says the same."""
    terms += sum(each.size for each in split_absorbed(random)[0])
    if not has_few_terms(rows, terms):
        has_drift = any(isinstance(each, Drift) for each in random)
        return rows > (MAX_QUICK_TIMES if has_drift else MAX_QUICK_ROWS)
    is_conjugate = family_named(options.family, options.censored is not None).is_conjugate
    return not is_conjugate and rows * terms**2 > MAX_QUICK_PRODUCTS


def _check_counts(features: int, terms: int, options: Options) -> None:
    method, chosen = Option("method", options.method), options.chosen_method
    auto = f"Use {Option('method', 'auto')}."
    limits = [
        (f"{method}", features, chosen.max_features, "features", auto),
        (f"{method}", terms, chosen.max_terms, "terms", auto),
    ]
    if options.qr:
        qr = Option("qr", True)
        limits += [(f"{qr}", terms, MAX_TERMS, "terms", f"Use fewer features, or leave {qr} out.")]
    if options.is_active_ridge:
        both = f"under {Option('prior', Ridge())}, {method}"
        limits += [(both, features, MAX_ACTIVE_RIDGE_FEATURES, "features", "Use fewer features.")]
    for subject, count, limit, noun, remedy in limits:
        if count > limit:
            raise InputError(
                f"{subject} takes at most {limit:,} {noun}, and this model has {count:,}. {remedy}"
            )


def _admit_kernel(rows: int, terms: int, options: Options) -> int:
    """Its N × N arrays must fit on JAX's device. Returns the bytes that they take on the host."""
    per_entry = 8 * MATRICES_A_CHAIN * (1 if options.chosen_method.finds_mode else options.chains)
    if (needed := per_entry * rows**2) <= SMALL_KERNEL:
        return needed
    if needed <= (available := device_allowance()).size:
        return needed if available.holder == HOST else 0
    if isinstance(options.prior, SpikeAndSlab):
        kernel = Option("method", "kernel")
        remedy = f"Use fewer rows, or do without a background, a kinship or {kernel}."
    elif has_few_terms(rows, terms):
        remedy = f"Use {Option('method', 'auto')}."
    else:
        remedy = (
            f"Any number of rows may have up to {MAX_TERMS:,} terms, and this model has {terms:,}. "
            f"Use {Option('prior', SpikeAndSlab())}, which is exact, or "
            f"{Option('method', 'active')}."
        )
    raise InputError(
        f"the kernel of {rows:,} rows needs about {needed / 1e9:,.1f} GB, and "
        f"{available.describe()}, which holds at most "
        f"{math.isqrt(available.size // per_entry):,} rows. {remedy}"
    )
