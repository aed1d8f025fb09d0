"""What users ask for by the names of columns: which pairs, and which random effects."""

from dataclasses import dataclass
from typing import Any

from kit._errors import InputError, Option
from kit._util.names import Label, as_labels, is_label, to_python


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


@dataclass(frozen=True, init=False)
class Random:
    """An intercept for each level of the column `by`, such as each patient, and a slope for each
    level on each column of `slopes`. They are independent, and each has its own sd.

    `by` is then no feature. The columns of `slopes` stay features or covariates.
    """

    by: Label
    slopes: tuple[Label, ...]

    def __init__(self, by: Any, slopes: Any = ()) -> None:
        object.__setattr__(self, "by", _column_name("Random", by))
        object.__setattr__(self, "slopes", () if slopes is None else as_labels("slopes", slopes))


@dataclass(frozen=True, init=False, eq=False)
class Kinship:
    """An effect for each individual, which relatives share in proportion to their kinship.

    Args:
        matrix: By default it is built from the features. An array is in the order of the rows. A
            frame is matched by its labels, and may hold individuals who are only to be predicted.
        by: The column of X that has a frame's labels. By default, X's index has them.
    """

    matrix: Any
    by: Label | None

    def __init__(self, matrix: Any = None, by: Any = None) -> None:
        if by is not None and not hasattr(matrix, "columns"):
            raise InputError(
                "Kinship matches the column by= with the labels of a frame, but its matrix is no "
                "frame. Pass a frame whose index and columns are the individuals, or leave by out."
            )
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "by", None if by is None else _column_name("Kinship", by))

    @property
    def is_by_position(self) -> bool:
        return self.matrix is not None and not hasattr(self.matrix, "columns")

    def __repr__(self) -> str:
        matrix = "None" if self.matrix is None else f"<{type(self.matrix).__name__}>"
        return f"Kinship(matrix={matrix}, by={self.by!r})"


def parse_random(random: Any) -> tuple[Random | Kinship, ...]:
    listed = [] if random is None else random if isinstance(random, list | tuple) else [random]
    found = [Random(each) if is_label(each) else each for each in listed]
    if odd := [each for each in found if not isinstance(each, Random | Kinship)]:
        raise InputError(
            "random takes a column's name, a kit.Random, a kit.Kinship or a list of these, but it "
            f"has a {type(odd[0]).__name__}. Put the groups in a column of X, and a matrix in "
            "kit.Kinship."
        )
    names = [each.by for each in found if isinstance(each, Random)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"random groups by {repeated[0]!r} twice. Give one kit.Random with all its slopes: it "
            "has the intercept too."
        )
    return tuple(found)


def _column_name(owner: str, by: Any) -> Label:
    if not is_label(by):
        raise InputError(
            f"{owner} takes the name of one column of X for by, but got a {type(by).__name__}. "
            f"For several grouping columns, pass a list as {Option('random')}."
        )
    return to_python(by)
