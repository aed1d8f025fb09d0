"""Whether a selected pair only makes up for something that the model lacks.

The findings are fitted again without shrinkage, beside rivals: the features' main effects, their
squares, products that the model lacks, and another scale for y.

No rival can show that a pair is one unmeasured feature. Among markers that is common: two
together tag a haplotype that neither tags alone, even if they hardly correlate (Wood et al. 2014,
Nature 514:E3; de los Campos, Sorensen and Toro 2019, G3 9:1429).
"""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from itertools import combinations

import numpy as np

from kit._checks.audit import MAX_ELEMENTS, Audit
from kit._checks.caveat import Caveat, Topic, named
from kit._checks.evidence import WEAKER
from kit._checks.refit import Refit, centred_products
from kit._checks.subject import MEMBERS, Subject, leading_members
from kit._data.data import Data
from kit._data.encoding import Encoding
from kit._data.genotypes import FIRST_POSITION, UNPLACED
from kit._errors import Option, by_door
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._posterior.pooling import GroupTerm, leads, singletons
from kit._search.neighbours import nearest_columns, unit_columns
from kit._util.arrays import TINY

# A rival must beat chance among some tens of them. A pair that falls below DOUBT_T would not be
# selected from even a few hundred.
RIVAL_T, DOUBT_T = 3.5, 3.0
FALL = 1.5  # the ratio of two t statistics that agree to about 15% where the model holds
TIE = 2.0  # of the deviance: a pair must fit this much better than a rival that it cannot rule out
LIKENESS = 0.3  # the correlation with a rival from which a pair shares the doubt
LEAST_CORRELATION, CORRELATION_Z = 0.1, 3.0  # of a pair's two features, to be worth a note
LEAST_OF_LEVELS = 0.3  # the same, of two categories
LINKED_CORRELATION, LINKED_Z = 0.15, 3.5  # of two markers, which unlinked ones seldom reach
CALLED_SHARE = 0.7  # of a marker's values that are whole; the rest may be imputed
COUNT_COLUMNS = 4  # of 0, 1 and 2, from which those are markers
MAP_COLUMNS, MAP_CORRELATION = 20, 0.5  # from which columns of 0 and 1 are markers
MAX_RIVALS, NEIGHBOURS = 8, 4
# In base pairs. It is generous for an outbred population. In a cross linkage reaches further, but
# there the two markers correlate, which has a caveat of its own.
NEARBY = 5_000_000


class _Rival(Enum):
    MAINS = auto()
    PAIR = auto()
    SCALE = auto()
    CURVE = auto()


def pair_caveats(audit: Audit, explained: Collection[GroupTerm] = ()) -> Iterator[Caveat]:
    """The `explained` pairs come from the scale of y, and need no other reason."""
    namer = audit.namer
    pairs = [each for each in audit.subjects if each.is_pair and each.finding not in explained]
    nearby = [each for each in pairs if are_nearby(namer.encoding, each.finding)]
    linked = [each for each in pairs if each not in nearby and _are_linked(audit.data, each.lead)]
    for subjects, label, how in (
        (nearby, "nearby markers", f"lie within {NEARBY / 1e6:g} Mb of each other"),
        (linked, "linked markers", "are correlated"),
    ):
        if findings := tuple(each.finding for each in subjects):
            yield Caveat(
                Topic.MODEL,
                f"The markers of {named(namer, findings)}, or their stand-ins, {how}. Such a pair "
                "can be the main effect of one untyped variant, which the two markers tag better "
                "together than alone.",
                "Do not report it as epistasis until it holds beside the region's sequenced or "
                "imputed variants.",
                label,
                findings,
                withholds=True,
            )
    if not pairs:
        return
    rivalry, doubts = _Rivalry(audit), dict[Subject, _Rival]()
    if rivalry.is_too_large:
        findings = tuple(each.finding for each in pairs)
        yield Caveat(
            Topic.MODEL,
            f"The checks for a false pair were skipped for {named(namer, findings)}: the findings "
            "are too many to fit again on these rows.",
            f"{_look()}.",
            "not checked",
            findings,
        )
    else:
        doubts, guilty = rivalry.judge(pairs)
        for kind in _Rival:
            if findings := tuple(at.finding for at in audit.subjects if doubts.get(at) is kind):
                yield _rival_caveat(audit, kind, findings, rivalry.causes(guilty, kind))
    withheld = {*nearby, *linked, *(each for each in doubts if doubts[each] is not _Rival.SCALE)}
    kept = (each for each in pairs if each not in withheld)
    if findings := tuple(each.finding for each in kept if _are_correlated(audit.data, each.lead)):
        is_level = namer.encoding.variables.is_level
        curve = "for a curve, or " * (not all(is_level[list(x.features)].all() for x in findings))
        yield Caveat(
            Topic.MODEL,
            f"The two features of {named(namer, findings)} are correlated, so the pair may stand "
            f"{curve}for one feature that was not measured.",
            "Confirm it where the two are not correlated.",
            "correlated",
            findings,
        )


def _rival_caveat(
    audit: Audit, kind: _Rival, findings: tuple[GroupTerm, ...], causes: list[GroupTerm]
) -> Caveat:
    found, rivals = named(audit.namer, findings), named(audit.namer, causes)
    link, remedy = audit.data.family.link, None
    match kind:
        case _Rival.MAINS:
            label = "main effects"
            cause = f"Main effects of the same features can take the place of {found}."
            advice = f"{_look()}."
        case _Rival.PAIR:
            label = "other pair"
            cause = f"A pair that the model lacks, {rivals}, can take the place of {found}."
            pairs = by_door(python="pairs=", command="--pairs or --between")
            advice = f"Name its columns in {pairs}, or make a covariate in it a feature."
        case _Rival.SCALE:
            label, scale = ("scale", f"the {link}") if link else ("scale of y", "y")
            cause = f"The scale of {scale} may be the cause of {found}."
            advice = "Report it as holding on this scale: on another, the effects may add up."
            if audit.data.family.name == "survival":
                advice += " Compare with a Gaussian fit of the log of the time."
        case _Rival.CURVE:
            label, remedy = "curve", Option("curves", True)
            cause = f"A curved effect of {rivals} can take the place of {found}."
            advice = f"Name it in {Option('curves')}, or fit again with {Option('squares', True)}."
    columns = tuple(at for each in causes for at in each.features)
    withholds = kind is not _Rival.SCALE  # the pair is real on the scale that was measured
    return Caveat(Topic.MODEL, cause, advice, label, findings, remedy, columns, withholds)


def _look() -> str:
    return "Look at " + by_door(python="kit.plots.pair", command="the pair's plot in the report")


def are_nearby(encoding: Encoding, finding: GroupTerm) -> bool:
    """Whether its markers are. Any of a side's stand-ins may be the one that acts."""
    if encoding.markers is None:
        return False
    for one, other in combinations(set(finding.sides), 2):
        both = encoding.loci(one).merge(encoding.loci(other), on="chromosome")
        is_near = np.abs(both["position_x"] - both["position_y"]) <= NEARBY
        is_near &= both[["position_x", "position_y"]].min(axis=1) >= FIRST_POSITION
        if (is_near & (both["chromosome"] != UNPLACED)).any():
            return True
    return False


def _are_correlated(data: Data, pair: GroupTerm) -> bool:
    """Enough for a note. Two categories hide no curve, and few are ever quite balanced."""
    problem, are_levels = data.problem, data.encoding.variables.is_level[list(pair.features)].all()
    least = LEAST_OF_LEVELS if are_levels else LEAST_CORRELATION
    by_chance = CORRELATION_Z / problem.effective_size**0.5
    return _correlation(problem.rows, pair, problem.powers) > max(least, by_chance)


def _are_linked(data: Data, pair: GroupTerm) -> bool:
    """Whether it is of two correlated markers. With a map, those on two chromosomes correlate only
    by ancestry or by chance. Without one, it takes a table of calls to make a column a marker: a
    class or a port may be coded 0, 1 and 2 as well."""
    encoding, rows = data.encoding, data.problem.rows
    if _correlation(rows, pair) <= max(LINKED_CORRELATION, LINKED_Z / rows.size**0.5):
        return False
    ends = encoding.variables.start[[side[0] for side in pair.sides]].tolist()
    if len(chromosomes := encoding.loci(ends)["chromosome"]) == len(ends):
        return chromosomes.nunique() == 1 or bool((chromosomes == UNPLACED).any())
    if encoding.variables.is_level[ends].any():
        return False
    if not (greatest := _greatest_calls(data, ends)).all():
        return False
    is_line = ~(encoding.variables.is_curve | encoding.variables.is_level)[: len(rows.features)]
    lines = np.flatnonzero(is_line)
    around = np.sort(lines[np.argsort(np.abs(lines - ends[0]))[: 5 * MAP_COLUMNS]])
    has_counts = greatest.max() == 2 and (_greatest_calls(data, around) == 2).sum() >= COUNT_COLUMNS
    return bool(has_counts) or _is_map(rows, around)


def _greatest_calls(data: Data, columns: Iterable[int]) -> np.ndarray:
    """Of each column that could count an allele, 1 or 2. Of any other, 0."""
    values = np.array([data.encoding.values_in(at, data.problem.rows) for at in columns]).round(6)
    is_called = np.isin(values, [0, 1, 2]).mean(1) >= CALLED_SHARE
    is_called &= (values.min(1) >= -0.5) & (values.max(1) <= 2.5)
    return is_called * (1 + (values.max(1) >= 2))


def _is_map(rows: DesignMatrix, around: np.ndarray) -> bool:
    """Whether these columns each resemble the next, as a chromosome's markers do."""
    units = unit_columns(rows, around)[0]
    steps = np.abs((units[1:] * units[:-1]).sum(1))
    return len(around) >= MAP_COLUMNS and bool(np.median(steps) > MAP_CORRELATION)


def _correlation(rows: DesignMatrix, pair: GroupTerm, powers: np.ndarray | None = None) -> float:
    """The largest between its two sides."""
    if pair.third:
        return 0.0
    one, other = (unit_columns(rows, np.array(side[:MEMBERS]))[0] for side in pair.sides)
    if powers is not None:  # sampling by y makes its causes correlate
        covariance = np.cov(one, other, aweights=powers)
        sds = np.sqrt(covariance.diagonal())
        return float(np.abs(covariance / sds / sds[:, None])[: len(one), len(one) :].max())
    return float(np.abs(one @ other.T).max())


class _Rivalry:
    """Terms are numbered by their place in `terms`. One past the end is the rival scale. A pair
    that is a block is one term, with its fitted shape."""

    def __init__(self, audit: Audit) -> None:
        problem, subjects = audit.data.problem, audit.subjects
        self.n, fixed = problem.rows.size, problem.unpenalised_terms
        members = [leading_members(problem, each.lead) for each in subjects]
        found, further = Terms.join(*members), _of_blocks(audit)
        mains, rivals = _rivals(audit, found)
        self.terms = Terms.join(fixed, found, mains, further, rivals).unique()
        own = leads([each.lead for each in subjects])
        least = Terms.join(fixed, own, Terms.mains(own.features), further).unique().size + 2
        self.is_too_large = least > self.n / 2 or self.terms.size * self.n > MAX_ELEMENTS
        if self.is_too_large:
            return
        bars = [DOUBT_T] * len(subjects) if audit.evidence is None else audit.evidence.bar
        self.bar = dict(zip(subjects, np.maximum(bars, DOUBT_T), strict=True))
        columns = centred_products(problem.rows, self.terms)
        as_fitted = np.array(problem.rows.columns(self.terms))
        for subject, at in zip(subjects, self._places(own), strict=True):
            if subject.shape is not None and subject.lead.second:
                columns[at] = as_fitted[at] = subject.shape
        # A draw of the random effects has absorbed whatever a false pair leaves of its rival.
        target = audit.whitened or audit.target
        refit = Refit(columns, target)

        # The member that fits best stands for its group.
        choices = dict(zip(subjects, map(self._places, members), strict=True))
        self.term_of = {each: options[0] for each, options in choices.items()}
        for each in (each for each, options in choices.items() if len(options) > 1):
            others = [at for other, at in self.term_of.items() if other is not each]
            self.term_of[each] = refit.best_to_add([*range(fixed.size), *others], choices[each])
        self.bare = list(dict.fromkeys([*self.term_of.values(), *range(fixed.size)]))
        self.base = self._with_mains(self.bare + self._places(further))
        # The model's own product of uncentred features can stand in for a main effect.
        self.as_fitted = Refit(as_fitted[self.bare], target)

        # The square of the additive fit is Tukey's (1949) test for a response on the wrong scale.
        additive = refit.fitted(self.base, [at for at in self.base if self.terms.is_main[at]])
        self.refit = Refit(np.vstack([columns, (additive - additive.mean()) ** 2]), target)
        self.rivals = self._places(rivals.take(found.locate(rivals) < 0))

    def judge(self, pairs: list[Subject]) -> tuple[dict[Subject, _Rival], list[int]]:
        """The findings in doubt, and the rivals that are to blame."""
        final, winners = self._best_model()
        tried = {pair: self._doubt(pair, final, winners) for pair in pairs}
        doubts = {pair: self._kind(rival) for pair, rival in tried.items() if rival is not None}
        guilty = [rival for rival in tried.values() if isinstance(rival, int)]
        guilty = list(dict.fromkeys(guilty + winners)) if guilty else []
        # The cause of one pair may have made other findings, which then fall beside it too.
        wider = self._with_mains(self.base + guilty)
        for subject, at in self.term_of.items():
            if not guilty or subject in doubts or (subject.is_pair and subject not in pairs):
                continue
            like = [rival for rival in guilty if subject.is_pair and self._is_like(at, rival)]
            if _has_fallen(self.refit.t(self.base, at), self.refit.t(wider, at)):
                doubts[subject] = self._kind((like or guilty)[0])
            elif self.terms.size in like:
                doubts[subject] = _Rival.SCALE
        return doubts, guilty

    def causes(self, rivals: list[int], kind: _Rival) -> list[GroupTerm]:
        """Those of this kind: curved columns, or products with their covariates first."""
        own = [at for at in rivals if at < self.terms.size and self._kind(at) is kind]
        ends = self.terms.factors[own, :2].tolist()
        return [GroupTerm((a,)) if a == b else GroupTerm((b,), (a,)) for a, b in ends]

    def _doubt(self, pair: Subject, final: list[int], winners: list[int]) -> _Rival | int | None:
        """What can take its place: a kind of rival, or a term."""
        refit, at = self.refit, self.term_of[pair]
        before = self.as_fitted.t(list(range(len(self.bare))), self.bare.index(at))
        after_mains, after = refit.t(self.base, at), refit.t(final, at)
        if before > DOUBT_T and _has_fallen(before, max(after_mains, after)):
            return _Rival.MAINS
        if winners and after < min(self.bar[pair], after_mains / WEAKER):
            rival = max(winners, key=lambda each: self._likeness(at, each))
            if after_mains > DOUBT_T or self._is_like(at, rival):
                return rival
        return self._swap(final, at)

    def _best_model(self) -> tuple[list[int], list[int]]:
        """The findings with the rivals that stand out, and those rivals: products, or the scale."""
        refit, scale = self.refit, self.terms.size
        model, left = self.base, list(self.rivals)
        winners: list[int] = []
        while left and len(winners) < MAX_RIVALS and len(model) < self.n / 2:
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

    def _swap(self, model: list[int], pair: int) -> int | None:
        """A rival that does as well in the place of the pair, and of any others that it replaces.

        One that is very like them cannot stand out beside them, even if it is the truth.
        """
        refit, left = self.refit, [each for each in self.rivals if each not in model]
        if not left:
            return None
        rival = refit.best_to_add([at for at in model if at != pair], left)
        wider = self._with_mains([*model, rival])
        if not _has_fallen(refit.t(model, pair), refit.t(wider, pair)):
            return None
        pairs = (at for at in self.bare if not self.terms.is_main[at])
        replaced = {at for at in pairs if _has_fallen(refit.t(model, at), refit.t(wider, at))}
        swapped, as_found = ([at for at in wider if at not in out] for out in (replaced, {rival}))
        saved = RIVAL_T**2 * (len(replaced) - 1)
        return rival if refit.advantage(swapped, as_found) + saved > -TIE else None

    def _with_mains(self, model: list[int]) -> list[int]:
        features = self.terms.take([at for at in model if at < self.terms.size]).features
        return list(dict.fromkeys(model + self._places(Terms.mains(features))))

    def _places(self, terms: Terms) -> list[int]:
        return self.terms.locate(terms).tolist()

    def _likeness(self, one: int, other: int) -> float:
        a, b = (column - column.mean() for column in self.refit.at_rows[[one, other]])
        return abs(a @ b) / max(np.linalg.norm(a) * np.linalg.norm(b), TINY)

    def _is_like(self, pair: int, rival: int) -> bool:
        own = self.terms.take([pair]).features
        if rival < self.terms.size:
            shares_a_feature = np.isin(own, self.terms.take([rival]).features).any()
            return bool(shares_a_feature) or self._likeness(pair, rival) > LIKENESS
        # Another scale gives a pair to every two features with main effects.
        return all(self.refit.t(self.base, at) > DOUBT_T for at in self._places(Terms.mains(own)))

    def _kind(self, rival: _Rival | int) -> _Rival:
        if isinstance(rival, _Rival):
            return rival
        if rival == self.terms.size:
            return _Rival.SCALE
        return _Rival.CURVE if self.terms.first[rival] == self.terms.second[rival] else _Rival.PAIR


def _has_fallen(before: float, after: float) -> bool:
    return after < min(DOUBT_T, before / FALL)


def _of_blocks(audit: Audit) -> Terms:
    """Every level and curve of the variables that lead a block, and a feature's own square."""
    blocks = [each for each in audit.subjects if each.shape is not None]
    own = leads([each.lead for each in blocks])
    squared = audit.data.problem.structure.squared
    squares = [at for at in own.first[own.is_main] if squared[at]]
    mains = Terms.mains(audit.data.encoding.variables.whole(own.features))
    return Terms.join(mains, Terms.products(squares, squares))


def _rivals(audit: Audit, found: Terms) -> tuple[Terms, Terms]:
    """The main effects that a refit may need, and the products that the model lacks."""
    data = audit.data
    rows, structure = data.problem.rows, data.problem.structure
    pairs, covariates = found.take(~found.is_main), data.encoding.covariates
    ends, block = pairs.features, structure.blocks.start
    neighbours = nearest_columns(rows.features, rows.features[ends], NEIGHBOURS + 1)
    features = np.union1d(found.features, neighbours)
    curvable = np.append(features[~structure.squared[features]], covariates)
    curvable = curvable[~data.encoding.variables.has_curves[curvable]]
    rivals = [Terms.products(curvable, curvable)]
    # Either end of a pair can stand in for a covariate, or for a feature that `Between` keeps out.
    adjusted = Features.of(rows.columns(Terms.mains(covariates)))
    near = nearest_columns(adjusted, rows.features[ends], MAX_RIVALS)
    near, place = covariates[near], {end: at for at, end in enumerate(ends)}
    for a, b in pairs.factors[pairs.order == 2, :2]:
        for one, other in ((place[a], b), (place[b], a)):
            unpaired = ~structure.exists(neighbours[one], other)
            unpaired &= block[neighbours[one]] != block[other]
            # A covariate that is in pairs is a feature too, and no rival to itself.
            itself = data.encoding.variables.whole([audit.namer.main_column(ends[one])])
            hidden = np.append(np.setdiff1d(near[one], itself), neighbours[one][unpaired])
            rivals.append(Terms.products(hidden, np.full(len(hidden), other)))
        rivals.append(Terms.products(near[place[a], :1], near[place[b], :1]))
    # A product of a finding's own stand-ins is that finding, and no rival to it.
    products = Terms.join(*rivals).unique()
    is_own = [any(x.holds(each) for x in audit.findings) for each in singletons(products)]
    return Terms.mains(features), products.take(~np.array(is_own, bool))
