"""The terms worth summarising in full, found without listing all D²/2 of them."""

import numpy as np
from jaxtyping import Float, Int

from kit._model.covariance import prior_variances
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._model.trace import Trace
from kit._posterior.stream import MEAN_DRAWS, Stream
from kit._search.forward_selection import Selection
from kit._search.scores import best_terms, largest

ALL_TERMS = 2_500  # up to this many, every term is listed
MAINS, PRODUCTS, BY_RESIDUAL = 768, 1_200, 400
FEATURES_PER_DRAW, PRODUCTS_PER_DRAW = 96, 192  # of each role
SCANNED = 32  # of the best pairs of the scan
LOOKS = 2_000  # draws whose scales are read
# A dense posterior can select more than BY_RESIDUAL terms, so any that may reach this |z| is kept.
NOTABLE_Z, MAX_NOTABLE = 2.0, 4_000


def shortlist(stream: Stream, *included: Terms) -> Terms:
    """Beside those `included`, a term stands out if its prior variance is often large, or if the
    residuals point to it."""
    problem, found = stream.problem, stream.model.setup.selection
    if problem.term_count <= ALL_TERMS or found is None:
        return Terms.join(problem.all_terms(), *included).unique()
    size = np.sqrt(stream.model.scorer.mean_square)
    lists = [problem.unpenalised_terms, found.terms, *included, _by_residual(stream, found, size)]
    if stream.model.prior.has_locals:
        seen = stream.over_chains(lambda _, trace: _large_terms(stream, trace, size))
        terms = Terms.join(*(terms for terms, _ in seen))
        terms, weights = terms.totals(np.concatenate([weights for _, weights in seen]))
        for group, count in ((terms.is_main, MAINS), (~terms.is_main, PRODUCTS)):
            lists.append(terms.take(group).take(largest(weights[group], count)))
    return Terms.join(*lists).unique()


def _large_terms(
    stream: Stream, trace: Trace, size: Float[np.ndarray, " d"]
) -> tuple[Terms, Float[np.ndarray, " t"]]:
    """Each draw's terms of largest prior variance, with weights that favour real effects."""
    structure, rows = stream.problem.structure, stream.problem.rows
    members = [np.flatnonzero(structure.role == role) for role in range(len(structure.has_main))]
    # Most scales hardly ever change, so one comparison rules out nearly all of them.
    floor = np.zeros(len(structure.role))
    for features in members:
        if len(features) > 8 * FEATURES_PER_DRAW:
            floor[features] = np.sort(trace.before[features])[-8 * FEATURES_PER_DRAW]
    found, weights = [], []
    for draw in trace.draws(stream.every(LOOKS)):
        scales, local = draw.scales, draw.local
        above = np.flatnonzero(local >= floor)
        of_role = (above[structure.role[above] == role] for role in range(len(members)))
        tops = [each[largest(local[each] * size[each], FEATURES_PER_DRAW)] for each in of_role]
        terms = _terms_of(structure, tops, [local[top] * size[top] for top in tops])
        variance = prior_variances(terms, local, scales) / scales.sigma**2
        column_size = size[terms.first] * np.where(terms.is_main, 1.0, size[terms.second])
        found.append(terms)
        weights.append(np.log1p(rows.size * column_size**2 * variance) ** 2)
    return Terms.join(*found).totals(np.concatenate(weights))


def _terms_of(
    structure: TermStructure,
    tops: list[Int[np.ndarray, " k"]],
    scales: list[Float[np.ndarray, " k"]],
) -> Terms:
    top = np.concatenate(tops)
    squared = top[structure.squared[top]]
    lists = [Terms.mains(top[structure.is_shrunk(top)])]
    lists.append(Terms.products(squared, squared))
    for a, b in np.argwhere(np.triu(structure.pairs_with)):
        one, other = tops[a][:, None], tops[b]
        allowed = structure.exists(one, other) & ((one < other) | (a != b))
        products = (np.outer(scales[a], scales[b]) * allowed).ravel()
        row, column = np.divmod(largest(products, PRODUCTS_PER_DRAW, above=0), len(other))
        lists.append(Terms.products(tops[a][row], other[column]))
    return Terms.join(*lists)


def _by_residual(stream: Stream, found: Selection, size: Float[np.ndarray, " d"]) -> Terms:
    """For dense posteriors, as under `Ridge`, where the scales do not tell the terms apart."""
    model, rows, structure = stream.model, stream.problem.rows, stream.problem.structure
    d, (response, precision) = len(rows.features), stream.problem.observed
    residual = precision * (response - stream.at_training_rows.mean)
    logs = (np.log(draw.local) for draw in stream.draws(MEAN_DRAWS))
    local = np.exp(sum(logs) / stream.scales(MEAN_DRAWS).sigma.size)
    scales = stream.scales().map(np.median)

    scanned = found.candidates.take(slice(BY_RESIDUAL))
    hub_count = max(2**23 // d, 8)
    hubs = largest(local, min(hub_count, 128))
    if not model.prior.has_locals:  # every feature, up to where no pair could be selected
        everything = Terms.mains(np.arange(d))
        hubs = Terms.join(found.terms, scanned, everything).features[:hub_count]
    z = model.scorer.features(residual, hubs)
    z[1:, hubs] = np.triu(z[1:, hubs])  # a pair of two hubs is there twice
    # With I = v·φᵀWφ/σ², the posterior z is at most √(I(1 + I)) times the residual's.
    partner = np.append(1.0, scales.rho * scales.tau * local[hubs] * size[hubs])
    own = scales.tau * local * np.sqrt(model.scorer.information)
    for scores, factor in zip(z, partner, strict=True):  # a row at a time, since z is large
        root = factor * own
        scores *= root * np.sqrt((1 + root**2) * np.mean(residual**2 / precision)) / scales.sigma
    squared = hubs[structure.squared[hubs]]
    return Terms.join(
        best_terms(z, hubs, np.clip((z > NOTABLE_Z).sum(), BY_RESIDUAL, MAX_NOTABLE)),
        Terms.products(squared, squared),
        scanned.take(slice(SCANNED if model.prior.has_locals else None)),
    )
