"""Whether a selected pair only makes up for something that the model lacks.

The findings are fitted again without shrinkage, beside rivals: the features' main effects, their
squares, products that the model lacks, and another scale for y.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kit._checks.caveat import Caveat, Kind
from kit._checks.refit import Refit, Response
from kit._model.families.gaussian import Gaussian
from kit._model.features import Features
from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._posterior.pooling import GroupTerm, contrast_matrix, leads, unit_columns
from kit._search.scores import largest

# A rival must beat chance among some tens of them. A pair that falls below DOUBT_T would not be
# selected from even a few hundred.
RIVAL_T, DOUBT_T = 3.5, 3.0
FALL = 1.5  # the ratio of two t statistics that agree to about 15% where the model holds
SWAP_ADVANTAGE = 4.0  # a rival that fits this much better in a pair's place is e² times as likely
LIKENESS = 0.3  # the correlation with a rival from which a pair shares the doubt
LEAST_CORRELATION, CORRELATION_Z = 0.1, 3.0  # of a pair's two features, to be worth a note
MAX_RIVALS, NEIGHBOURS, MEMBERS = 8, 4, 5
MAX_ELEMENTS = 2**25  # terms × rows


class FittedBlock(NamedTuple):
    """A finding of several terms. In the refits it is one term, with its fitted shape."""

    lead: GroupTerm  # the term that stands for it
    mains: dict[int, tuple[int, ...]]  # for each of that term's columns, all of its variable's
    fitted: Float[np.ndarray, " n"]
    curved: list[int]  # those of that term's columns whose curves do much of that


def pair_caveats(
    problem: Problem,
    response: Response,
    selected: list[GroupTerm],
    blocks: dict[GroupTerm, FittedBlock] | None = None,
    has_curves: Bool[np.ndarray, " k"] | None = None,
) -> list[Caveat]:
    """`blocks` has those of the `selected` that are no single number."""
    blocks = blocks or {}
    if has_curves is None:
        has_curves = np.full(len(problem.rows.features) + len(problem.rows.unpenalised), False)
    finding_of = {blocks[each].lead if each in blocks else each: each for each in selected}
    caveats = _of_single_terms(
        problem, response, list(finding_of), list(blocks.values()), has_curves
    )
    return [replace(each, findings=tuple(finding_of[f] for f in each.findings)) for each in caveats]


def _of_single_terms(
    problem: Problem,
    response: Response,
    selected: list[GroupTerm],
    blocks: list[FittedBlock],
    has_curves: Bool[np.ndarray, " k"],
) -> list[Caveat]:
    pairs = [each for each in selected if each.second and each.first != each.second]
    if not pairs:
        return []
    correlated = tuple(
        each for each in pairs if not each.third and _is_correlated(problem.rows, each)
    )
    members = [leading_members(problem, each) for each in selected]
    of_blocks = Terms.mains([at for each in blocks for own in each.mains.values() for at in own])
    candidates = _candidates(problem, Terms.join(*members), of_blocks, has_curves)
    own = leads(selected)
    refitted = Terms.join(problem.unpenalised_terms, own, Terms.mains(own.features), of_blocks)
    n, most = problem.rows.size, refitted.unique().size + 2
    curves: dict[GroupTerm, GroupTerm] = {}
    if most > n / 2 or candidates.terms.size * n > MAX_ELEMENTS:
        caveats = [Caveat(kind=Kind.UNCHECKED_PAIR, findings=tuple(pairs))]
    else:
        by_finding = dict(zip(selected, members, strict=True))
        contest = _Contest(problem, response, candidates, by_finding, blocks)
        caveats = contest.judge(pairs)
        named = {f for each in caveats if each.kind is Kind.RIVAL_CURVE for f in each.findings}
        curves = {
            pair: curve
            for pair in correlated
            if pair not in named and (curve := contest.like_curve(pair))
        }
    if correlated:
        # de los Campos, Sorensen and Toro (2019), "Imperfect linkage disequilibrium generates
        # phantom epistasis".
        causes, facts = tuple(dict.fromkeys(curves.values())), {"like_curves": tuple(curves)}
        caveats.append(
            Caveat(kind=Kind.CORRELATED_PAIR, findings=correlated, causes=causes, facts=facts)
        )
    return caveats


def leading_members(problem: Problem, finding: GroupTerm) -> Terms:
    return contrast_matrix(problem, [GroupTerm(*(side[:MEMBERS] for side in finding))])[0]


class _Candidates(NamedTuple):
    terms: Terms  # every term that a refit may use, starting with the fixed ones
    rivals: Terms  # the products among them that the model lacks


class _Doubt(NamedTuple):
    kind: Kind
    rival: int | None = None


class _Contest:
    """Terms are numbered by their place in `terms`. One past the end is the rival scale."""

    def __init__(
        self,
        problem: Problem,
        response: Response,
        candidates: _Candidates,
        members: dict[GroupTerm, Terms],
        blocks: list[FittedBlock],
    ) -> None:
        self.problem, self.terms = problem, candidates.terms
        self.family = Gaussian if response.outcome is None else response.outcome.family
        columns, fixed = _centred_products(problem.rows, self.terms), problem.unpenalised_terms.size
        as_fitted = np.array(problem.rows.columns(self.terms))
        for block in (each for each in blocks if each.lead.second):
            at = self.terms.locate(leads([block.lead]))
            columns[at] = as_fitted[at] = block.fitted
        self.mains = {column: own for each in blocks for column, own in each.mains.items()}
        refit = Refit(columns, response)

        # The member that fits best stands for its group.
        choices = {each: self.terms.locate(terms).tolist() for each, terms in members.items()}
        self.term_of = {each: options[0] for each, options in choices.items()}
        for each in (each for each, options in choices.items() if len(options) > 1):
            others = [at for other, at in self.term_of.items() if other != each]
            self.term_of[each] = refit.best_to_add([*range(fixed), *others], choices[each])
        self.bare = list(dict.fromkeys([*self.term_of.values(), *range(fixed)]))
        self.base = self._with_mains(self.bare)
        # The model's own product of uncentred features can stand in for a main effect.
        self.as_fitted = Refit(as_fitted[self.bare], response)

        # The square of the additive fit is Tukey's (1949) test for a response on the wrong scale.
        additive = refit.fitted(self.base, [at for at in self.base if self.terms.is_main[at]])
        self.refit = Refit(np.vstack([columns, (additive - additive.mean()) ** 2]), response)
        self.rivals = self.terms.locate(candidates.rivals).tolist()

    def judge(self, pairs: list[GroupTerm]) -> list[Caveat]:
        final, winners = self._best_model()
        doubts = {pair: doubt for pair in pairs if (doubt := self._doubt(pair, final, winners))}
        # A cause that explains one pair puts its like in doubt too.
        guilty = [doubt.rival for doubt in doubts.values() if doubt.rival is not None]
        guilty = list(dict.fromkeys(guilty + winners * bool(guilty)))
        noisy = {f for pair in doubts if doubts[pair].kind is Kind.FEW_ROWS for f in pair.features}
        for finding, at in self.term_of.items():
            if finding in pairs and finding not in doubts:
                if like := [rival for rival in guilty if self._is_like(at, rival)]:
                    doubts[finding] = self._beaten_by(like[0])
                elif noisy.intersection(finding.features):
                    doubts[finding] = _Doubt(Kind.FEW_ROWS)
            elif guilty and not finding.second:
                wider = self._with_mains(list(dict.fromkeys(self.base + guilty)))
                if _has_fallen(self.refit.t(self.base, at), self.refit.t(wider, at)):
                    doubts[finding] = self._beaten_by(guilty[0])
        products = [each for each in guilty if each < self.terms.size]
        return [
            Caveat(
                kind=kind,
                findings=tuple(
                    each for each in self.term_of if each in doubts and doubts[each].kind is kind
                ),
                causes=tuple(self._cause(each) for each in products if self._kind(each) is kind),
                facts={"family": self.family},
            )
            for kind in dict.fromkeys(doubt.kind for doubt in doubts.values())
        ]

    def like_curve(self, pair: GroupTerm) -> GroupTerm | None:
        """A curved column that fits about as well as the pair, or better."""
        swap = self._swap(self.base, self.term_of[pair])
        return self._cause(swap[0]) if swap and self._kind(swap[0]) is Kind.RIVAL_CURVE else None

    def _doubt(self, pair: GroupTerm, final: list[int], winners: list[int]) -> _Doubt | None:
        refit, at = self.refit, self.term_of[pair]
        before = self.as_fitted.t(list(range(len(self.bare))), self.bare.index(at))
        after_mains, after = refit.t(self.base, at), refit.t(final, at)
        if before > DOUBT_T and _has_fallen(before, max(after_mains, after)):
            return _Doubt(Kind.RIVAL_MAINS)
        if winners and after < min(DOUBT_T, after_mains):
            rival = max(winners, key=lambda each: self._likeness(at, each))
            if after_mains > DOUBT_T or self._is_like(at, rival):
                return self._beaten_by(rival)
        if _has_fallen(after, refit.robust_t(final, at)):
            return _Doubt(Kind.FEW_ROWS)
        swap = self._swap(final, at)
        return self._beaten_by(swap[0]) if swap and swap[1] > SWAP_ADVANTAGE else None

    def _beaten_by(self, rival: int) -> _Doubt:
        return _Doubt(self._kind(rival), rival)

    def _best_model(self) -> tuple[list[int], list[int]]:
        """The findings with the rivals that stand out, and those rivals: products, or the scale."""
        refit, scale = self.refit, self.terms.size
        model, left = self.base, list(self.rivals)
        winners: list[int] = []
        while left and len(winners) < MAX_RIVALS and len(model) < self.problem.rows.size / 2:
            left.remove(best := refit.best_to_add(model, left))
            if refit.t(wider := self._with_mains([*model, best]), best) < RIVAL_T:
                break
            if refit.robust_t(wider, best) > DOUBT_T:  # and so not through an outlier
                model, winners = wider, [*winners, best]
        scaled = [*self.base, scale]
        if refit.t(scaled, scale) < RIVAL_T or refit.robust_t(scaled, scale) < DOUBT_T:
            return model, winners
        price = RIVAL_T**2 * (len(model) - len(scaled))
        return (model, winners) if refit.advantage(model, scaled) > price else (scaled, [scale])

    def _swap(self, model: list[int], pair: int) -> tuple[int, float] | None:
        """A rival beside which the pair is not needed, and its advantage in the pair's place.

        One that is very like the pair cannot stand out beside it, even if it is the truth.
        """
        left = [each for each in self.rivals if each not in model]
        if not left:
            return None
        rival = self.refit.best_to_add([at for at in model if at != pair], left)
        wider = self._with_mains([*model, rival])
        after = self.refit.t(wider, pair)
        if not _has_fallen(self.refit.t(model, pair), after):
            return None
        return rival, self.refit.t(wider, rival) ** 2 - after**2

    def _with_mains(self, model: list[int]) -> list[int]:
        features = self.terms.take([at for at in model if at < self.terms.size]).features
        mains = Terms.mains([at for each in features for at in self.mains.get(each, [each])])
        return list(dict.fromkeys(model + self.terms.locate(mains).tolist()))

    def _likeness(self, one: int, other: int) -> float:
        a, b = (column - column.mean() for column in self.refit.at_rows[[one, other]])
        return abs(a @ b) / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300)

    def _is_like(self, pair: int, rival: int) -> bool:
        if rival < self.terms.size:
            own, other = (self.terms.take([each]).features for each in (pair, rival))
            return self._likeness(pair, rival) > LIKENESS or bool(np.isin(own, other).any())
        # Another scale gives a pair to every two features with main effects.
        mains = self.terms.locate(Terms.mains(self.terms.take([pair]).features)).tolist()
        return all(self.refit.t(self.base, at) > DOUBT_T for at in mains)

    def _kind(self, rival: int) -> Kind:
        if rival == self.terms.size:
            return Kind.RIVAL_SCALE
        is_square = self.terms.first[rival] == self.terms.second[rival]
        return Kind.RIVAL_CURVE if is_square else Kind.RIVAL_PAIR

    def _cause(self, rival: int) -> GroupTerm:
        """A curved column, or a product with its covariate first."""
        first, second = int(self.terms.first[rival]), int(self.terms.second[rival])
        return GroupTerm((first,)) if first == second else GroupTerm((second,), (first,))


def _has_fallen(before: float, after: float) -> bool:
    return after < min(DOUBT_T, before / FALL)


def _is_correlated(rows: DesignMatrix, pair: GroupTerm) -> bool:
    one, other = (unit_columns(rows, np.array(side[:MEMBERS]))[0] for side in pair.sides)
    return np.abs(one @ other.T).max() > max(LEAST_CORRELATION, CORRELATION_Z / rows.size**0.5)


def _candidates(
    problem: Problem, found: Terms, further: Terms, has_curves: Bool[np.ndarray, " k"]
) -> _Candidates:
    rows, fixed, pairs = problem.rows, problem.unpenalised_terms, found.take(~found.is_main)
    ends, covariates = pairs.features, fixed.first[1:]
    block = problem.structure.blocks.start
    neighbours = _nearest(rows.features, rows.features[ends], NEIGHBOURS)
    features = np.union1d(found.features, neighbours)
    curvable = np.append(features[~problem.structure.squared[features]], covariates)
    curvable = curvable[~has_curves[curvable]]
    rivals = [Terms.products(curvable, curvable)]
    # Either end of a pair can stand in for a covariate, or for a feature that `Between` keeps out.
    near = covariates[
        _nearest(Features.of(rows.unpenalised[1:]), rows.features[ends], MAX_RIVALS - 1)
    ]
    place = {end: at for at, end in enumerate(ends)}
    for a, b in pairs.factors[pairs.order == 2, :2]:
        for one, other in ((place[a], b), (place[b], a)):
            unpaired = ~problem.structure.exists(neighbours[one], other)
            unpaired &= block[neighbours[one]] != block[other]
            hidden = np.append(near[one], neighbours[one][unpaired])
            rivals.append(Terms.products(hidden, np.full(len(hidden), other)))
        rivals.append(Terms.products(near[place[a], :1], near[place[b], :1]))
    every = Terms.join(*rivals).unique()
    terms = Terms.join(fixed, found, Terms.mains(features), further, every).unique()
    return _Candidates(terms, every.take(found.locate(every) < 0))


def _nearest(among: Features, columns: np.ndarray, others: int) -> np.ndarray:
    """For each column, the rows of `among` that correlate most with it: one, and `others` more."""
    spread = np.concatenate([np.zeros(0), *(each.std(1) for _, each in among.chunks())])
    covariances = np.abs(among.project(columns - columns.mean(1, keepdims=True)))
    nearest = [largest(each / spread.clip(min=1e-300), others + 1) for each in covariances]
    return np.array(nearest, int)


def _centred_products(rows: DesignMatrix, terms: Terms) -> np.ndarray:
    """Of centred features, whatever `standardize` was. The first term is the intercept."""
    used = np.sort(terms.features)
    values = rows.columns(Terms.mains(used))
    values = values - values.mean(1, keepdims=True)
    columns = replace(rows, features=Features.of(values)).columns(terms.among(used))
    columns[0] = 1
    return columns
