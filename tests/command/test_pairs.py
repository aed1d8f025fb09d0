"""Pairs that are typed as a:b."""

import shlex

import pytest

from kit._command.flags import in_flags
from kit._command.parser import parse
from kit._command.study import Study
from kit._errors import InputError, Option


@pytest.fixture
def read(here, traits):
    """From a table in which some names have colons."""
    colons = {"1:5": traits["b"] ** 2, "5:b": traits["c"] ** 2, "1": traits["c"] ** 3}
    traits.assign(**colons, **{"b:c": traits["b"] * traits["c"]}).to_csv("a.csv", index=False)

    def of(flags):
        with in_flags():
            return Study.read(parse(["fit", "a.csv", "y", *shlex.split(flags)]), lambda _: None)

    return of


@pytest.mark.parametrize(
    ("flags", "name", "expected"),
    [
        ("--covariates 1:5 c:batch", "covariates", ["1:5", ("c", "batch")]),
        ("--covariates 1:5:5:b", "covariates", [("1:5", "5:b")]),
        ("--covariates 'missing(b):c'", "covariates", [("missing(b)", "c")]),
        ("--pairs b:c c:1:5", "pairs", [("b", "c"), ("c", "1:5")]),
    ],
)
def test_a_colon_joins_two_columns(flags, name, expected, read):
    assert read(flags).keywords[name] == expected
    with in_flags():
        assert str(Option(name, expected)) == flags


def test_the_members_of_a_planned_pair_are_read_but_are_no_features(read):
    study = read("--covariates C:Batch --match ^b$")
    assert study.features == ["b"] and list(study.table) == ["b", "C", "Batch", "y"]
    assert {"c", "batch"}.isdisjoint(read("--covariates c:batch").features)


def test_a_column_of_that_very_name_wins_and_says_so(read):
    study = read("--covariates b:c")
    assert study.keywords["covariates"] == ["b:c"]
    assert any("For the pair, write c:b." in each for each in study.remarks)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--covariates 1:5:b", "could pair '1' with '5:b' or '1:5' with 'b'"),
        ("--covariates c:bach", "no column 'bach'. Did you mean 'batch'"),
        ("--covariates c:y", "'y' is a response"),
        ("--pairs b c", "as in a:b, not 'b'"),
        ("--pairs b:c --exclude c", "--pairs names 'c', which is neither"),
    ],
)
def test_a_bad_pair_is_refused(flags, message, read):
    with pytest.raises(InputError, match=message):
        read(flags)
