"""The spike-and-slab prior on which terms are in the model. See docs/model.md.

It has two levels. A finding, which is a variable or a product of variables, is in with the rate of
its class, and heredity decides the class (Chipman, 1996). A finding that is in then has at least
one of its units. A unit is a term, but all the terms of a summed factor are one unit, which goes by
the factor's first column.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._errors import InputError, Option
from kit._model.structure import Blocks, TermStructure
from kit._model.terms import NO_FACTOR, Terms
from kit._model.variables import Variables

# The classes: main effects, pairs with 0 to 2 of their main effects in, and triples with 0 to 3 of
# their pairs in.
MAINS, PAIRS, TRIPLES, CLASSES = 0, 1, 4, 8
# A unit is in with probability 1 − exp(−its share), given that one is. Shares add up to 1, so a
# finding's prior odds do not depend on its width.
LOG_ANY_UNIT = float(np.log(np.expm1(1)))
SQUARE_SHARE = 1 / 3
CURVE_DECAY = 0.5  # of a curve's share beside that of the next smoother column
HEREDITY_RARITY = 9.0  # given all of its parents, about one product in ten is expected to be in
MOST_UNITS = 16, 250  # the range of the cap, which is a third of the rows
MAX_UNIT_WIDTH = 1_000  # terms; to try a unit costs their number cubed
MAX_TRIPLE_COLUMNS = 2_000_000  # beyond it, a key overflows


class Census(NamedTuple):
    """Of each class."""

    included: Float[np.ndarray, " classes"]
    size: Float[np.ndarray, " classes"]


@dataclass(frozen=True, kw_only=True)
class InclusionPrior:
    structure: TermStructure
    variable: Int[np.ndarray, " d"]  # the first column of each column's variable
    whole: Blocks  # the columns that are in or out together
    share: Float[np.ndarray, " d"]  # of its variable's odds
    rarity: Float[np.ndarray, " classes"]  # each class's rate is Beta(1, this)
    most: int  # units
    has_background: bool

    @classmethod
    def resolve(
        cls,
        structure: TermStructure,
        variables: Variables,
        rows: int,
        expected: float | None,
        has_background: bool,
    ) -> "InclusionPrior":
        d = len(structure.role)
        variable, own = variables.start[:d], np.arange(d)
        whole = Blocks.of(np.where(variables.is_centred[:d], variable, own))
        weight = whole.is_first * np.where(variables.is_curve[:d], CURVE_DECAY, 1) ** (
            own - variable
        )
        by_role = _variables_by_role(structure, variable)
        count, pairs = by_role.sum(), _pairs(structure, by_role)
        mains = max(by_role @ structure.has_main, 1)
        one_parent = max(min(5 * count, pairs), HEREDITY_RARITY)
        rarity = [
            mains / (expected or min(5, mains / 2)),
            *(max(pairs, one_parent), one_parent, HEREDITY_RARITY),
            *(max(_triples(count), one_parent), one_parent, HEREDITY_RARITY, HEREDITY_RARITY),
        ]
        prior = cls(
            structure=structure,
            variable=variable,
            whole=whole,
            share=weight / np.bincount(variable, weight)[variable],
            rarity=np.array(rarity, float),
            most=int(np.clip(rows // 3, *MOST_UNITS)),
            has_background=has_background,
        )
        prior._check_size()
        return prior

    def _check_size(self) -> None:
        if self.structure.has_triples and len(self.variable) > MAX_TRIPLE_COLUMNS:
            raise InputError(
                f"{Option('triples', True)} takes at most {MAX_TRIPLE_COLUMNS:,} columns, and this "
                f"model has {len(self.variable):,}. Use fewer features."
            )
        by_width = self.firsts[np.argsort(-self.whole.width[self.firsts], kind="stable")]
        roles = self.structure.role[by_width]
        widest = [by_width[roles == role][: self.order] for role in np.unique(roles)]
        choices = [np.append(np.concatenate(widest), NO_FACTOR)] * self.order
        units = self.units(np.stack(np.meshgrid(*choices), -1).reshape(-1, self.order))
        if (width := int(self.widths(units).max(initial=1))) > MAX_UNIT_WIDTH:
            raise InputError(
                f"under spike and slab and {Option('contrasts', 'sum')}, a category or a product "
                f"of them may have at most {MAX_UNIT_WIDTH:,} cells, and one has {width:,}. Merge "
                f"levels, name a category of many levels in {Option('random')}, or narrow "
                f"{Option('pairs')}."
            )

    @property
    def order(self) -> int:
        return 2 + self.structure.has_triples

    @cached_property
    def firsts(self) -> Int[np.ndarray, " u"]:
        """The columns that units are made of."""
        return np.flatnonzero(self.whole.is_first)

    @cached_property
    def variables_by_role(self) -> Float[np.ndarray, " roles"]:
        return _variables_by_role(self.structure, self.variable)

    @cached_property
    def is_covariate(self) -> Bool[np.ndarray, " d"]:
        """Its main effect is always in, but is no unit."""
        return ~self.structure.is_shrunk()

    @cached_property
    def covariates(self) -> list[int]:
        return np.unique(self.variable[self.is_covariate]).tolist()

    def findings(self, units: Terms) -> set[tuple[int, ...]]:
        found = units.of_variables(self.variable)
        rows = zip(found.factors.tolist(), found.order.tolist(), strict=True)
        return {tuple(factors[:order]) for factors, order in rows}

    def keys(self, terms: Terms) -> Int[np.ndarray, " t"]:
        """Unlike `Terms.keys`, these are the same in every list. They sort by order first."""
        return (terms.factors + 1) @ (len(self.variable) + 1) ** np.arange(terms.factors.shape[1])

    def of_keys(self, keys: Int[np.ndarray, " t"]) -> Terms:
        base = len(self.variable) + 1
        return Terms(factors=keys[:, None] // base ** np.arange(self.order) % base - 1)

    def units(self, columns: Int[np.ndarray, "t order"]) -> Terms:
        """Those that hold these products of columns, in any order. Any that the model lacks is
        left out, and repeats are kept."""
        units, exists = self.holding(columns)
        return units.take(exists)

    def holding(self, columns: Int[np.ndarray, "t order"]) -> tuple[Terms, Bool[np.ndarray, " t"]]:
        """The unit of each of these products, and whether the model has it."""
        factors = np.full((len(columns), self.order), NO_FACTOR)
        factors[:, : columns.shape[1]] = _each(self.whole.start, columns, NO_FACTOR)
        units, structure = Terms(factors=_ascending(factors)), self.structure
        first, second = units.first, units.second
        exists = np.where(
            units.is_main, ~self.is_covariate[first] & (first >= 0), structure.exists(first, second)
        )
        if structure.has_triples:
            third = units.factors[:, 2]
            are_apart = (first != second) & (second != third) & structure.exists(second, third)
            exists &= (third == NO_FACTOR) | are_apart
        return units, exists

    def widths(self, units: Terms) -> Int[np.ndarray, " u"]:
        return _each(self.whole.width, units.factors, 1).prod(1)

    def terms(self, units: Terms) -> Terms:
        """Those of each unit in turn."""
        if self.whole.widest == 1:
            return units
        which, cells = _cells(_each(self.whole.width, units.factors, 1))
        return Terms(factors=units.factors[which] + cells)

    def census(self, units: Terms) -> Census:
        structure, by_role, found = self.structure, self.variables_by_role, self.findings(units)
        mains = [each[0] for each in found if len(each) == 1]
        pairs: set[tuple[int, ...]] = {each for each in found if len(each) == 2}
        parents = {*mains, *self.covariates}
        classes = [MAINS] * len(mains) + [PAIRS + (a in parents) + (b in parents) for a, b in pairs]
        on = np.bincount(structure.role[mains], minlength=len(by_role))
        on, size = np.where(structure.has_main, on, by_role), np.zeros(CLASSES)
        size[MAINS] = by_role @ structure.has_main
        size[PAIRS] = _pairs(structure, by_role - on)
        size[PAIRS + 1] = on @ np.array(structure.pairs_with) @ (by_role - on)
        size[PAIRS + 2] = _pairs(structure, on)
        if structure.has_triples:
            for a, b, c in (each for each in found if len(each) == 3):
                classes.append(TRIPLES + ((a, b) in pairs) + ((a, c) in pairs) + ((b, c) in pairs))
            size[TRIPLES:] = _triples_by_pairs(pairs, by_role.sum())
        return Census(np.bincount(classes, minlength=CLASSES).astype(float), size)


def _ascending(factors: Int[np.ndarray, "... order"]) -> Int[np.ndarray, "... order"]:
    """As `Terms` has them. Unsigned, `NO_FACTOR` is the largest number."""
    return np.sort(factors.astype(np.uint64), axis=-1).astype(np.int64)


def _cells(shapes: Int[np.ndarray, "s order"]) -> tuple[np.ndarray, Int[np.ndarray, "c order"]]:
    """Those of each shape in turn, with the first index fastest: which shape's, and where in it."""
    sizes = shapes.prod(1)
    which = np.arange(len(shapes)).repeat(sizes)
    place = np.arange(len(which)) - (sizes.cumsum() - sizes)[which]
    return which, place[:, None] // (shapes.cumprod(1) // shapes)[which] % shapes[which]


def _each(values: np.ndarray, factors: np.ndarray, otherwise: float) -> np.ndarray:
    return np.where(factors == NO_FACTOR, otherwise, values[factors])


def _variables_by_role(structure: TermStructure, variable: np.ndarray) -> np.ndarray:
    is_first = variable == np.arange(len(variable))
    return np.bincount(structure.role, is_first, len(structure.has_main))


def _pairs(structure: TermStructure, by_role: np.ndarray) -> float:
    allowed = np.array(structure.pairs_with)
    return (by_role @ allowed @ by_role - by_role @ allowed.diagonal()) / 2


def _triples(count: float) -> float:
    return count * (count - 1) * (count - 2) / 6


def _triples_by_pairs(pairs: set[tuple[int, ...]], count: float) -> list[float]:
    """How many triples of `count` variables have 0, 1, 2 and 3 of these pairs."""
    partners = defaultdict(set)
    for a, b in pairs:
        partners[a].add(b)
        partners[b].add(a)
    three = sum(len(partners[a] & partners[b]) for a, b in pairs) / 3
    two = sum(len(each) * (len(each) - 1) for each in partners.values()) / 2 - 3 * three
    one = len(pairs) * (count - 2) - 2 * two - 3 * three
    return [_triples(count) - one - two - three, one, two, three]
