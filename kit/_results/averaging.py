"""Draws of the expected response, averaged over the training rows, with some columns set to one
value in all of them: predictive margins (Graubard and Korn, 1999).

Only the terms that have those columns change. So each draw gives the linear predictor at the rows
as they are, and the coefficients of those terms.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array, vstack

from kit._data.groupings import Grouping
from kit._model.families.base import Family
from kit._model.problem import DesignMatrix
from kit._model.random_effects import Clusters
from kit._model.terms import NO_FACTOR, Terms
from kit._model.trace import Draw
from kit._options import Solver
from kit._posterior.pooling import GroupTerm, leads
from kit._results.analysis import Analysis
from kit._results.prediction import family_of
from kit._results.response_scale import ResponseScale
from kit._solvers.base import Conditioner
from kit._solvers.joint_draws import Drawn
from kit._util.arrays import chunks
from kit._util.threads import one_blas_thread

FEWEST_CELLS, MOST_CELLS = 200, 4_000
PILOT_DRAWS = 8  # in which every row is evaluated. What they correct hardly differs between draws
VALUES_IN_CACHE = 2**16
Columns = dict[int, np.ndarray]  # standardised values, by the column's number in `Terms`


class Effort(NamedTuple):
    draws: int  # of the scales
    samples: int  # of the coefficients, in all those draws together
    terms: int  # whose coefficients are drawn one by one, unless they are at hand
    values: float  # of the response, beyond which alike rows are taken together


class Margins(NamedTuple):
    """What is asked for: m averages, or average slopes."""

    size: int  # m
    held: Columns  # each of m values
    stepped: tuple[Columns, Columns] | None = None  # each of n, half a `step` below and above
    step: float = 1.0
    strata: Int[np.ndarray, " m"] | None = (
        None  # if the held columns say which; else each row's own
    )

    @property
    def changes(self) -> tuple[Columns, ...]:
        return self.stepped or ({},)

    @property
    def columns(self) -> list[int]:
        return [*self.held, *self.changes[0]]


class Averages(NamedTuple):
    draws: list[Float[np.ndarray, "samples m"]]  # for each of the margins
    approximations: list[str]


def averages(
    analysis: Analysis, asked: list[Margins], effort: Effort, aliased: list[GroupTerm] | None = None
) -> Averages:
    """Each of the `aliased` lines counts as if it had the effects of its aliases too."""
    scale, n, notes = ResponseScale(analysis.data.y), analysis.data.problem.rows.size, []
    changed = np.unique([at for each in asked for at in each.columns])
    wanted, is_whole = _wanted(analysis, changed, effort.terms)
    if not is_whole:
        notes.append(
            f"The model has so many pairs that only the {effort.terms:,} least shrunk, and any "
            "that stand out, follow the values that are set. The others keep each row's own."
        )
    noise = analysis.data.y.noise
    if noise is not None and not scale.is_linear and scale.y.limits is not None:
        notes.append("Each row keeps its own size of noise, whatever values are set.")

    def sample(effort: Effort, pools: list[csr_array]) -> list[_Sample]:
        return _samples(analysis, wanted, changed, aliased or [], effort, pools)

    count = sum(each.size * len(each.changes) for each in asked) * effort.samples
    cells = int(np.clip(effort.values // count, FEWEST_CELLS, MOST_CELLS))
    with one_blas_thread():
        if scale.is_linear or n <= cells:  # the mean of a linear function is that of the mean row
            (own,) = sample(effort, [_pool(np.arange(n) * (not scale.is_linear), scale.weights)])
            return Averages(list(map(own.averages, asked)), notes)
        few = effort._replace(draws=PILOT_DRAWS, samples=PILOT_DRAWS)
        (pilot,) = sample(few, [_pool(np.arange(n), scale.weights)])
        ranks = (pilot.typical_link(each).argsort(kind="stable").argsort() for each in asked)
        pools = [_pool(rank * cells // n, scale.weights) for rank in ranks]
        draws = [
            own.averages(each) + (pilot.averages(each) - pilot.pooled(pool).averages(each)).mean(0)
            for each, pool, own in zip(asked, pools, sample(effort, pools), strict=True)
        ]
    notes.append(
        f"The {n:,} rows are taken in {cells:,} groups with like predictions, and the means are "
        "corrected by a few draws at every row, so they and their intervals are approximate."
    )
    return Averages(draws, notes)


def _pool(cell: np.ndarray, weights: Float[np.ndarray, " n"]) -> csr_array:
    """Takes values at the rows to their weighted mean in each cell."""
    return csr_array((weights / np.bincount(cell, weights)[cell], (cell, np.arange(len(cell)))))


def _wanted(analysis: Analysis, changed: np.ndarray, most: int) -> tuple[Terms, bool]:
    """The terms that have any of these columns, and whether none is left out."""
    stream, effects, encoding = analysis.stream, analysis.posterior.effects, analysis.data.encoding
    problem, structure = stream.problem, stream.problem.structure
    every = np.arange(len(structure.role))
    own = changed[changed < len(every)]
    if stream.rotation is not None:  # each of Q's columns has a part in each of the user's
        return problem.all_terms(), True
    listed = Terms.join(problem.unpenalised_terms, effects.terms)
    listed = listed if stream.inclusion is None else Terms.join(listed, stream.inclusion.terms)
    listed = listed.take(np.isin(encoding.as_products(listed).factors, changed).any(1))
    is_at_hand = not stream.uses_kernel and stream.model.setup.solver is not Solver.ACTIVE
    if stream.has_point_mass or is_at_hand or not len(own):
        return listed.unique(), True
    # A square is shrunk as its feature is, so these are the partners that are shrunk least.
    partners = np.union1d(effects.freest(Terms.products(every, every), most).first, own)
    pairs = structure.products_of([own.tolist(), partners.tolist()])[0].unique()
    mains = Terms.mains(own[structure.is_shrunk(own)])
    is_whole = pairs.size <= most and (len(partners) == len(every) or not structure.pair_count)
    return Terms.join(mains, listed, effects.freest(pairs, most)).unique(), is_whole


class _Sample(NamedTuple):
    """Joint draws, at cells of rows."""

    rows: DesignMatrix
    scale: ResponseScale
    family: Family  # with an axis for the draws
    terms: Terms
    effects: Float[np.ndarray, "draws t"]
    slopes: list["_Slopes"]
    pool: csr_array
    fitted: Float[np.ndarray, "draws cells"]

    def pooled(self, pool: csr_array) -> "_Sample":
        """From one whose cells are the rows."""
        return self._replace(pool=pool, fitted=self.fitted @ pool.T)

    def averages(self, margins: Margins) -> Float[np.ndarray, "draws m"]:
        scale = self.scale
        result = np.empty((len(margins.changes), len(self.effects), margins.size))
        weights = self.pool.astype(bool) @ scale.weights
        weights, precision = weights / weights.sum(), self.pool @ scale.precision
        for own, change in zip(result, margins.changes, strict=True):
            for at, link in self._links(margins, change):
                family = self.family.of_draws(at[:, None, None])
                own[at] = scale.mean(family, link, precision) @ weights
        return (result[1] - result[0]) / margins.step if margins.stepped else result[0]

    def typical_link(self, margins: Margins) -> Float[np.ndarray, " cells"]:
        """Up to a factor."""
        return np.sum([link.sum((0, 1)) for _, link in self._links(margins, {})], axis=0)

    def _links(self, margins: Margins, change: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some draws at a time, and their links (draw, m, cell).

        A term is a product of held columns, which is the same in every row, times one of the
        others, which is the same at every setting. Terms with the same held part are summed first.
        """
        held, cells, spread = margins.held, self.pool.shape[0], self.scale.y.spread
        touched = np.flatnonzero(np.isin(self.terms.factors, [*held, *change]).any(1))
        slopes = [each for each in self.slopes if each.column in held or each.column in change]
        groups = defaultdict(list)
        for at, factors in zip(touched, self.terms.factors[touched].tolist(), strict=True):
            groups[tuple(each for each in factors if each in held)].append(at)
        keys = [*groups, *((each.column,) if each.column in held else () for each in slopes)]
        ones = np.ones(margins.size)
        parts = [math.prod((held[at] for at in key), start=ones) for key in keys]
        settings, strata = spread * np.column_stack([ones, *parts]), margins.strata
        replaced = change | {at: np.ones(self.rows.size) for at in held}
        for chunk in chunks(len(self.effects), settings.shape[1] * cells):
            index = np.arange(len(self.effects))[chunk]
            rest = self.fitted[chunk] - self.total(chunk, touched, {})
            family = self.family.of_draws(index)
            rest += self.scale.shift(family, self.pool, strata is None) / spread
            logs = None if strata is None else self.scale.log_baselines(family)[:, strata, None]
            sums = [self.total(chunk, np.array(own), replaced) for own in groups.values()]
            for each in slopes:
                rest -= each.times(self.rows.columns(Terms.mains([each.column]))[0], self, chunk)
                sums.append(each.times(replaced[each.column], self, chunk))
            stacked = np.stack([rest, *sums], axis=1)
            step = max(VALUES_IN_CACHE // (margins.size * cells), 1)
            for some in (slice(at, at + step) for at in range(0, len(index), step)):
                links = settings @ stacked[some]
                yield index[some], links if logs is None else links + logs[some]

    def total(self, draws: slice, which: np.ndarray, replaced: Columns) -> np.ndarray:
        """Of some terms in each cell, with other values in place of some columns'."""
        total = np.zeros((len(self.effects[draws]), self.pool.shape[0]))
        for chunk in chunks(len(which), self.rows.size):
            factors = self.terms.factors[which[chunk]]
            columns = np.ones((len(factors), self.rows.size))
            for side in factors.T:
                is_own = ~np.isin(side, [NO_FACTOR, *replaced])
                columns[is_own] *= self.rows.columns(Terms.mains(side[is_own]))
                for at in np.intersect1d(side, list(replaced)).tolist():
                    columns[side == at] *= replaced[at]
            total += self.effects[draws, which[chunk]] @ (columns @ self.pool.T)
        return total


class _Slopes(NamedTuple):
    """Each cluster's own, of one column."""

    column: int
    place: int  # among the random terms
    effects: Float[np.ndarray, "draws clusters"]

    def times(self, values: Float[np.ndarray, " n"], sample: _Sample, draws: slice) -> np.ndarray:
        own = cast(Clusters, sample.rows.random[self.place])
        intercept = next(
            x for x in sample.rows.random if isinstance(x, Clusters) and x.grouping == own.grouping
        )
        term = replace(own, weight=intercept.weight * values)
        return self.effects[draws] @ (term.loadings() @ sample.pool.T)


def _samples(
    analysis: Analysis,
    wanted: Terms,
    changed: np.ndarray,
    aliased: list[GroupTerm],
    effort: Effort,
    pools: list[csr_array],
) -> list[_Sample]:
    """The same draws at each of the pools, from one pass."""
    stream, rows, pool = analysis.stream, analysis.stream.problem.rows, vstack(pools, format="csr")
    sloped = {place: at for place, at in _random_slopes(analysis).items() if at in changed}
    aliases = [(line, each) for line in aliased for each in line.aliases]
    contrasts = [each.line.contrast(stream.problem) for _, each in aliases]
    wanted = Terms.join(wanted, leads(aliased), *(each.terms for each in contrasts)).unique()
    family = family_of(stream, effort.draws)
    repeats = math.ceil(effort.samples / family.sigma.size)

    def reader(conditioner: Conditioner) -> Callable[..., Drawn]:
        drawer = conditioner.drawer(wanted, list(sloped))

        def read(draw: Draw, rng: np.random.Generator) -> Drawn:
            own = drawer(draw, rng, repeats)
            return own if own.rest is None else own._replace(rest=(pool @ own.rest.T).T)

        return read

    (chains,) = stream.together(stream.sampling(reader, 0, effort.draws))
    drawn: list[Drawn] = [each for chain in chains for each in chain]
    terms, effects = _joined(drawn, leads(aliased))
    if (rotation := stream.rotation) is not None:
        terms, effects = wanted, effects @ terms.picker(wanted).T
        mains = effects[:, len(rows.unpenalised) :]
        mains[...] = mains @ rotation.inverse.T
    slopes = [
        _Slopes(column, place, np.vstack([each.slopes[at] for each in drawn]))
        for at, (place, column) in enumerate(sloped.items())
    ]
    family = family.flattened().of_draws(np.arange(len(drawn)).repeat(len(drawn[0].effects)))
    scale, products = ResponseScale(analysis.data.y), analysis.data.encoding.as_products(terms)
    whole = _Sample(rows, scale, family, products, effects, slopes, pool, np.zeros(0))
    fitted = whole.total(slice(None), np.arange(terms.size), {})
    if rests := [each.rest for each in drawn if each.rest is not None]:
        fitted += np.vstack(rests)
    for (line, alias), (own, weights) in zip(aliases, contrasts, strict=True):
        lead, at = terms.locate(leads([line]))[0], terms.locate(own)
        effects[:, lead] += alias.weight * effects[:, at[at >= 0]] @ weights[at >= 0]
        effects[:, at[at >= 0]] = 0
    parts = np.split(fitted, np.cumsum([each.shape[0] for each in pools[:-1]], dtype=int), axis=1)
    return [whole._replace(pool=one, fitted=own) for one, own in zip(pools, parts, strict=True)]


def _joined(drawn: list[Drawn], further: Terms) -> tuple[Terms, Float[np.ndarray, "draws t"]]:
    """Every term that any of them has, and the coefficients of all those."""
    lists = {id(each.terms): each.terms for each in drawn}  # a chain's are often the same
    listed = Terms.join(*lists.values())
    terms, ends = Terms.join(listed, further).unique(), np.cumsum([x.size for x in lists.values()])
    places = dict(zip(lists, np.split(terms.locate(listed), ends[:-1]), strict=True))
    effects = np.zeros((len(drawn), len(drawn[0].effects), terms.size))
    for row, each in zip(effects, drawn, strict=True):
        row[:, places[id(each.terms)]] = each.effects
    return terms, effects.reshape(-1, terms.size)


def _random_slopes(analysis: Analysis) -> dict[int, int]:
    """The column of each random term that is a slope."""
    found, intercept = dict[int, int](), 0
    for effect in analysis.data.encoding.random:
        if isinstance(effect, Grouping):
            found |= {at: each.column for at, each in enumerate(effect.slopes, intercept + 1)}
        intercept += len(effect.term_names)
    return found
