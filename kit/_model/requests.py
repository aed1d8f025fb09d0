"""What users ask for by the names of columns: which pairs, and which random effects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kit._errors import InputError, Option
from kit._util.names import Label, as_labels, is_label, to_python

Pair = tuple[Label, Label]
By = Label | tuple[Label, ...]  # a column, or several whose combinations are the levels


def columns_in(by: By | None) -> tuple[Label, ...]:
    return () if by is None else by if isinstance(by, tuple) else (by,)


def name_of(by: By) -> Label:
    return "/".join(map(str, by)) if isinstance(by, tuple) else by


@dataclass(frozen=True, init=False)
class Between:
    """Only the pairs that join a column of `left` to a column of `right`.

    Each side is a column name or a sequence of names, and the sides may overlap. Features that
    neither side lists keep their main effects. A covariate is in pairs only if it is listed.
    """

    left: tuple[Label, ...]
    right: tuple[Label, ...]

    def __init__(self, left: Any, right: Any) -> None:
        object.__setattr__(self, "left", as_labels("Between", left))
        object.__setattr__(self, "right", as_labels("Between", right))
        if not self.left or not self.right or len({*self.left, *self.right}) < 2:
            raise InputError(
                f"{Option('pairs', self)} has no pair of two different columns. Name a column on "
                f"each side; for main effects only pass {Option('pairs', False)}, and for squares "
                f"pass {Option('squares', True)}."
            )


def parse_covariates(covariates: Any) -> tuple[Label | Pair, ...]:
    """Without repeats. Only a tuple within the list is a pair: by itself, it is the list."""
    found: dict[Any, Label | Pair] = {}
    for each in covariates if _is_several(covariates) else [covariates]:
        if is_label(each):
            found.setdefault(to_python(each), to_python(each))
        elif isinstance(each, tuple):
            pair = _pair("covariates", each, "curves")
            found.setdefault(frozenset(pair), pair)
        else:
            raise InputError(
                "covariates takes a list of column names, and of tuples for planned pairs, such as "
                f"['age', ('treatment', 'sex')], but it has {each!r:.60}."
            )
    return tuple(found.values())


def parse_pairs(pairs: Any) -> bool | Between | tuple[Pair, ...]:
    if isinstance(pairs, bool | Between):
        return pairs
    is_list = _is_several(pairs) and not isinstance(pairs, Mapping)
    if not is_list or not all(map(_is_several, listed := list(pairs))):
        raise InputError(
            "pairs must be True, False, kit.Between(left, right) or a list of pairs such as "
            f"[('a', 'b')], but it is {pairs!r:.60}."
        )
    found: dict[frozenset, Pair] = {}
    for pair in (_pair("pairs", each, "squares") for each in listed):
        found.setdefault(frozenset(pair), pair)
    return tuple(found.values()) or False


def names_in(entries: Iterable[Label | Pair]) -> tuple[Label, ...]:
    """Each column once."""
    return tuple(dict.fromkeys(name for each in entries for name in columns_in(each)))


def _is_several(value: Any) -> bool:
    return isinstance(to_python(value), Iterable) and not isinstance(value, str | bytes)


def _pair(argument: str, given: Iterable[Any], for_square: str) -> Pair:
    names = tuple(map(to_python, given))
    if len(names) != 2 or not all(map(is_label, names)):
        raise InputError(
            f"a pair in {Option(argument)} is the names of two columns, each a text or a number, "
            f"but it has {names!r:.80}."
        )
    if names[0] == names[1]:
        raise InputError(
            f"{Option(argument)} pairs {names[0]!r} with itself. For an effect that bends, use "
            f"{Option(for_square)}."
        )
    return names[0], names[1]


@dataclass(frozen=True, init=False)
class Random:
    """An intercept for each level of the column `by`, such as each patient, and a slope for each
    level on each column of `slopes`. They are independent, and each has its own sd.

    If `by` is several columns, such as `("school", "room")`, each combination of their values is a
    level. They are no features unless `features` or `covariates` names them. The columns of
    `slopes` stay features or covariates.
    """

    by: By
    slopes: tuple[Label, ...]

    def __init__(self, by: Any, slopes: Any = ()) -> None:
        object.__setattr__(self, "by", _grouped_by("Random", by))
        object.__setattr__(self, "slopes", () if slopes is None else as_labels("slopes", slopes))

    @property
    def columns(self) -> tuple[Label, ...]:
        """Those that say which rows share the effect."""
        return columns_in(self.by)


@dataclass(frozen=True, init=False)
class Serial:
    """An effect that drifts, so that rows near in time share it: an AR(1) process, or for uneven
    times an Ornstein-Uhlenbeck process. Rows with the same time have the same value.

    Args:
        time: A column of numbers, which stays a feature, or of dates, which does not. By default,
            the rows are in order and evenly spaced.
        by: A column, or several, whose levels each have a series of their own.
        correlation: Between neighbours at the median step in time. By default it is estimated
            before sampling. It is then held.
    """

    time: Label | None = None
    by: By | None = None
    correlation: float | None = None

    def __init__(self, time: Any = None, by: Any = None, correlation: Any = None) -> None:
        correlation = to_python(correlation)
        if correlation is not None and not (isinstance(correlation, float) and 0 < correlation < 1):
            raise InputError(
                f"the correlation of Serial must be above 0 and below 1, but it is "
                f"{correlation!r:.60}. Leave it out to have it estimated."
            )
        time = None if time is None else _column_name("Serial", "time", time)
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "by", None if by is None else _grouped_by("Serial", by))
        object.__setattr__(self, "correlation", correlation)

    @property
    def columns(self) -> tuple[Label, ...]:
        return (*columns_in(self.time), *columns_in(self.by))


@dataclass(frozen=True, init=False, eq=False)
class Kinship:
    """An effect for each individual, which relatives share in proportion to their kinship.

    Args:
        matrix: By default it is built from the features. An array is in the order of the rows. A
            frame is matched by its labels, and may hold individuals who are only to be predicted.
        by: The column of X that has a frame's labels. By default, X's index has them.
        without: Features to leave out of a matrix that is built from them, so that it cannot
            absorb their effects.
        clusters: In place of that matrix: rows whose features correlate at least this much form a
            cluster, which shares one effect. Siblings' markers correlate a half, so 0.25 finds
            their families.
    """

    matrix: Any
    by: Label | None
    without: tuple[Label, ...]
    clusters: float | None

    def __init__(
        self, matrix: Any = None, by: Any = None, without: Any = (), clusters: Any = None
    ) -> None:
        if (clusters := to_python(clusters)) is not None and not (
            isinstance(clusters, float) and 0 < clusters < 1 and matrix is None
        ):
            raise InputError(
                "Kinship takes for clusters= a correlation above 0 and below 1, and then no matrix."
            )
        object.__setattr__(self, "clusters", clusters)
        without = () if without is None else as_labels("without", without)
        if without and matrix is not None:
            raise InputError(
                "Kinship leaves the features of without= out of the matrix that it builds, but it "
                "was given a matrix. Leave one of the two out."
            )
        if by is not None and not hasattr(matrix, "columns"):
            raise InputError(
                "Kinship matches the column by= with the labels of a frame, but its matrix is no "
                "frame. Pass a frame whose index and columns are the individuals, or leave by out."
            )
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "by", None if by is None else _column_name("Kinship", "by", by))
        object.__setattr__(self, "without", without)

    @property
    def columns(self) -> tuple[Label, ...]:
        return columns_in(self.by)

    @property
    def is_by_position(self) -> bool:
        return self.matrix is not None and not hasattr(self.matrix, "columns")

    def __repr__(self) -> str:
        matrix = "None" if self.matrix is None else f"<{type(self.matrix).__name__}>"
        without = f", without={self.without!r}" * bool(self.without)
        clusters = f", clusters={self.clusters!r}" * bool(self.clusters)
        return f"Kinship(matrix={matrix}, by={self.by!r}{without}{clusters})"


RandomRequest = Random | Serial | Kinship


def parse_random(random: Any) -> tuple[RandomRequest, ...]:
    listed = [] if random is None else random if isinstance(random, list | tuple) else [random]
    found = [Random(each) if is_label(each) else each for each in listed]
    if odd := [each for each in found if not isinstance(each, RandomRequest)]:
        raise InputError(
            "random takes a column's name, a kit.Random, a kit.Serial, a kit.Kinship or a list of "
            f"these, but it has a {type(odd[0]).__name__}. Put the groups in a column of X, and a "
            "matrix in kit.Kinship."
        )
    groupings = [each for each in found if isinstance(each, Random)]
    columns = [set(each.columns) for each in groupings]
    if repeated := [each.by for each in groupings if columns.count(set(each.columns)) > 1]:
        raise InputError(
            f"random groups by {repeated[0]!r} twice. Give one kit.Random with all its slopes: it "
            "has the intercept too."
        )
    return tuple(found)


def _grouped_by(owner: str, by: Any) -> By:
    if not (isinstance(by, list | tuple) and by):
        return _column_name(owner, "by", by)
    names = as_labels("by", by)
    return names if len(names) > 1 else names[0]


def _column_name(owner: str, argument: str, name: Any) -> Label:
    if not is_label(name):
        raise InputError(
            f"{owner} takes the name of a column of X for {argument}, but got a "
            f"{type(name).__name__}. Put the values in a column, and name it."
        )
    return to_python(name)
