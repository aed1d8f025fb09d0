"""Terms that the data cannot tell apart, although their features differ: the aliases of a
fractional design (Box and Hunter, 1961), or two products of rare 0/1 columns that coincide.

They are found in the design. The draws need not show them, since a prior can favour one alias so
much that no chain visits the other.
"""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np
from jaxtyping import Float, Int

from kit._model.problem import DesignMatrix
from kit._model.terms import NO_FACTOR, Terms
from kit._posterior.effects import Effects
from kit._posterior.pooling import Alias, Aliased, Finding, GroupTerm, leads, singletons
from kit._search.scores import largest
from kit._util.arrays import TINY, chunks

# Aliases leave at most this share of each other's variance unexplained, which is a correlation of
# 0.9. If their features correlate, it is a share of what those leave, since they are stand-ins.
UNLIKE = 0.2
TOLD_APART = 4.0  # standard errors, by which the fits of two near copies must differ
OWN_SHARE = 0.1  # of its variance, that a term must keep beside the main effects
# Terms × rows. Past these, a finding is compared only with the terms of columns that correlate
# with it. Large sets of aliases come from columns of few values, so those get the wider search.
SCANNED, SCANNED_IF_FEW_VALUES, FEW_VALUES = 2**21, 2**24, 9
CORRELATE, CORRELATE_Z, LEAST_CORRELATES = 0.1, 3.5, 8
SCREEN, COMPARED, LEAST_COMPARED = 0.25, 2**17, 8  # a correlation; terms × rows; terms


def pool_aliases(listed: list[Finding], effects: Effects) -> list[Finding]:
    """Each set of aliases as one finding. The term of fewest factors leads, and then the earliest.
    Only those whose straight part is one number take part."""
    variables, problem = effects.stream.variables, effects.stream.problem
    in_turn = sorted(listed, key=lambda each: len(each.sides))
    lines = {each: line for each in in_turn if (line := each.line(variables))}
    if not lines or not problem.structure.pair_count:
        return listed
    # A feature has the same stand-ins in all of its findings, and so in its aliases.
    side_of = {at: side for each in listed for side in each.sides for at in side}
    known = {frozenset(each.sides): each for each in listed}
    pooled: dict[Finding, Finding | None] = {}  # what each becomes: None if another holds it
    for finding, near in zip(lines, _screened(effects, leads(list(lines.values()))), strict=True):
        if finding in pooled:
            continue
        pooled[finding], others = finding, {}
        for term in singletons(near):
            sides = sorted({side_of.get(at, variables.whole([at])) for at in term.features})
            other = known.get(frozenset(sides), Finding(*sides))
            # A rare feature has a host of pairs that are only itself. Those in use are enough.
            is_idle = finding.sides[0] in sides and not finding.second and other not in lines
            if len(sides) == len(term.sides) and other not in pooled and not is_idle:
                others[other] = other.line(variables)
        candidates = [Alias(each, line, 1.0) for each, line in others.items() if line]
        if found := _aliases(effects, lines[finding], candidates):
            found.sort(key=lambda each: (each.finding not in lines, each.finding))
            members = [Alias(finding, lines[finding], 1.0), *found]
            lead, *rest = sorted(members, key=lambda each: len(each.finding.sides))
            aliases = [each._replace(weight=each.weight / lead.weight) for each in rest]
            pooled |= {each.finding: None for each in found}
            pooled[finding] = Aliased.of(lead.finding, aliases)
    return [own for each in listed if (own := pooled.get(each, each)) is not None]


def _screened(effects: Effects, targets: Terms) -> Iterator[Terms]:
    """For each target, the terms that correlate most with it, and the targets that do."""
    problem, variables = effects.stream.problem, effects.stream.variables
    rows, structure, n = problem.rows, problem.structure, problem.rows.size
    d, order, units = len(rows.features), 2 + structure.has_triples, _unit(rows.columns(targets))
    straight = np.flatnonzero(~variables.is_curve[:d])

    def terms_among(columns: Int[np.ndarray, " k"]) -> Terms:
        products = (structure.products_of([columns.tolist()] * k)[0] for k in range(2, order + 1))
        return Terms.join(Terms.mains(columns[structure.is_shrunk(columns)]), *products).unique()

    def widest(elements: float) -> int:
        return int((math.factorial(order) * elements / n) ** (1 / order))

    most = max(COMPARED // n, LEAST_COMPARED)
    rivals = [targets.take(largest(own, most, SCREEN)) for own in np.abs(units @ units.T)]
    has_few_values = any(len(np.unique(each)) <= FEW_VALUES for each in units)
    if len(straight) <= widest(SCANNED_IF_FEW_VALUES if has_few_values else SCANNED):
        terms = terms_among(straight)
        for others, own in zip(rivals, _near(rows, terms, units), strict=True):
            yield Terms.join(others, terms.take(largest(own, most, SCREEN)))
        return
    # Where two products of sparse columns coincide, each factor correlates with the product.
    count = max(widest(SCANNED / targets.size), LEAST_CORRELATES)
    sizes = np.sqrt(n * effects.stream.model.scorer.mean_square[straight]).clip(min=TINY)
    products = rows.features.project(units, rough=True)
    for at, others in enumerate(rivals):
        closeness = np.abs(products[at, straight]) / sizes
        correlates = straight[largest(closeness, count, max(CORRELATE, CORRELATE_Z / n**0.5))]
        terms = terms_among(np.union1d(correlates, targets.take([at]).features))
        (own,) = _near(rows, terms, units[[at]])
        yield Terms.join(others, terms.take(largest(own, most, SCREEN)))


def _near(
    rows: DesignMatrix, terms: Terms, units: Float[np.ndarray, "f n"]
) -> Float[np.ndarray, "f t"]:
    """The sizes of the correlations."""
    found = []
    for columns in (rows.columns(terms.take(at)) for at in chunks(terms.size, 16 * rows.size)):
        squares = np.vecdot(columns, columns)
        spread = np.maximum(squares - columns.sum(1) ** 2 / rows.size, 1e-9 * squares + TINY)
        found.append(np.abs(units @ columns.T) / np.sqrt(spread))
    return np.hstack(found)


def _aliases(effects: Effects, line: GroupTerm, candidates: list[Alias]) -> list[Alias]:
    """Those that are near copies of the line, with their weights. Columns are compared beside the
    main effects of both products' factors, so that it does not matter where those are centred."""
    candidates = [each for each in candidates if line.second or each.line.second]
    if not candidates:
        return []
    problem, terms = effects.stream.problem, leads([line, *(each.line for each in candidates)])
    rows, width = problem.rows, terms.factors.shape[1]
    factors = np.where(terms.is_main[:, None], NO_FACTOR, terms.factors)
    mains = rows.columns(Terms.mains(factors.clip(min=0).ravel())).reshape(terms.size, width, -1)
    mains = _unit(mains) * (factors != NO_FACTOR)[..., None]
    columns = rows.columns(terms)
    own = np.concatenate([(columns - columns.mean(1, keepdims=True))[:, None], mains], axis=1)
    both = np.concatenate(np.broadcast_arrays(own[:1], own[1:]), axis=1)
    gram, is_term = both @ both.mT, np.arange(2 + 2 * width) % (1 + width) == 0
    whole, cross = gram[:, is_term][:, :, is_term], gram[:, is_term][:, :, ~is_term]
    of_mains = gram[:, ~is_term][:, :, ~is_term]
    left = whole - cross @ np.linalg.pinv(of_mains, rcond=1e-9, hermitian=True) @ cross.mT
    # If one feature never varies where the other is present, their pair is only a sum of their main
    # effects. It is then compared with those as it is.
    before = np.diagonal(whole, axis1=1, axis2=2)
    is_sum = (np.diagonal(left, axis1=1, axis2=2) < 1e-9 * before).all(1)
    is_sum &= terms.is_main[0] | terms.is_main[1:]
    left[is_sum] = whole[is_sum]
    variances = np.diagonal(left, axis1=1, axis2=2).clip(min=1e-12 * before + TINY**0.25)
    weights = left[:, 0, 1] / variances[:, 0]
    unlike = 1 - weights * left[:, 0, 1] / variances[:, 1]

    between, alike = np.abs(of_mains[:, :width, width:]), np.zeros(len(candidates))
    for order in permutations(range(len(line.sides))):
        alike = np.maximum(alike, between[:, range(len(order)), order].prod(1))
    is_alias = (variances > OWN_SHARE * before).all(1)
    is_alias &= unlike + 1e-9 < UNLIKE * (1 - alike**2)

    # Their joint effect, in standard errors. With enough of those, even near copies differ.
    means, lines = np.append(effects.survey.mean, 0.0), [line, *(each.line for each in candidates)]
    sizes, error = np.zeros(terms.size), effects.survey_sigma.mean()
    for at in [0, *1 + np.flatnonzero(is_alias)]:
        contrast = lines[at].contrast(problem)
        sizes[at] = contrast.weights @ means[effects.terms.locate(contrast.terms)]
    information = variances[:, 0] * problem.observed.precision.mean() / error**2
    joint = np.abs(sizes[0]) + np.abs(weights * sizes[1:])
    is_alias &= joint**2 * information * unlike < TOLD_APART**2
    return [candidates[at]._replace(weight=float(weights[at])) for at in np.flatnonzero(is_alias)]


def _unit(columns: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
    """A constant column gives zeros, whatever rounding leaves of it."""
    centred = columns - columns.mean(-1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.maximum(lengths, 1e-9 * np.abs(columns[..., :1]) + TINY)
