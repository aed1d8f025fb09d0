"""What the page says of levels, markers and rows is true of the data."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import kit
from kit._checks.pairs import are_nearby
from kit._posterior.pooling import GroupTerm
from kit._report import findings, page
from kit._report.figures import Image
from kit._report.sentences import Estimate, Scale
from tests.posterior import cases
from tests.report.test_page import ESTIMATE, NUMBER, Page, numbers

SHORT = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 15, "draws": 30}


def parts_of(fit):
    """Without the plots, which take longer than these fits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "image", lambda description, *_: Image("", 0, description))
        patch.setattr(findings, "MOST_PLOTTED", 0)
        parts = Page(page.render(fit._analysis)).parts
    return parts | {"all": " ".join(parts.values())}


@pytest.fixture(scope="module")
def summed():
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(3, 1, n)})
    X["arm"], X["sex"] = rng.choice(["new", "old"], n), rng.choice(["F", "M"], n)
    X["y"] = X["a"] * (2 + X["b"]) + 10 * (X["sex"] == "M") + rng.normal(0, 0.3, n)
    fit = cases.quick(X, "y", covariates=["sex"], contrasts="sum", standardize=False, **SHORT)
    return fit, parts_of(fit)


def test_a_summed_covariate_is_shown_as_the_difference_of_its_levels(summed):
    fit, parts = summed
    for text in (parts["all"], " ".join(str(fit).split())):
        assert numbers(f"sex=M vs F {NUMBER}", text)[0] == pytest.approx(10, abs=0.2)
    assert "reference level: 'arm=new'." in parts["settings"]


def test_centred_levels_do_not_pass_for_standardising(summed):
    _, parts = summed
    assert "each other feature at zero, or averaged" in parts["all"]
    assert "standardize False" in parts["settings"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """m0 is inbred and m1 has no chromosome. No marker has a position, and y lacks ten samples."""
    rng, n, path = np.random.default_rng(0), 200, tmp_path_factory.mktemp("plink") / "cohort.bed"
    calls = rng.integers(0, 3, (n, 4)).astype(float)
    calls[:, 0] = 2 * rng.integers(0, 2, n)
    y = 3 * (calls[:, 0] > 0) + calls[:, 1] + rng.normal(0, 0.3, n)
    properties = {"iid": np.arange(n).astype(str), "sid": ["m0", "m1", "m2", "m3"]}
    properties |= {"chromosome": list("1011"), "allele_1": ["A"] * 4, "allele_2": ["G"] * 4}
    y = pd.Series(y, properties["iid"], name="y").iloc[10:]

    def fitted(**options):
        to_bed(path, calls, properties=properties)
        with pytest.warns(UserWarning, match="10 samples"):
            return cases.quick(kit.read_plink(path), y, **SHORT, **options)

    whole = fitted()
    calls[20:22, :2] = np.nan
    return whole, fitted(missing="impute")


def test_an_inbred_marker_s_step_is_from_one_allele_to_the_other(cohort):
    for fit in cohort:
        text = parts_of(fit)["all"]
        pattern = f"m0 having allele A rather than G goes with a rise in y of {ESTIMATE}"
        assert numbers(pattern, text)[0] == pytest.approx(3, abs=0.2)
        assert "One more copy of allele A at m1" in text


def test_unmatched_samples_are_not_blamed_on_missing_values(cohort):
    head = parts_of(cohort[0])["head"]
    assert "uses 190 of 200 rows. Dropped 10 samples that y does not have." in head
    assert "missing" not in head


def test_an_unknown_place_is_not_stated_and_is_near_nothing(cohort):
    text, encoding = parts_of(cohort[0])["all"], cohort[0]._analysis.data.encoding
    assert "m0 lies on chromosome 1, at an unknown position." in text
    assert "m1 lies on an unknown chromosome." in text
    for positions, is_near in {
        (0, 0, 0, 0): False,
        (0, 0, 0, 9): False,
        (0, 0, 1, 9): True,
    }.items():
        own = dataclasses.replace(encoding, markers=encoding.markers.assign(position=positions))
        assert are_nearby(own, GroupTerm((2,), (3,))) == is_near


def test_an_exact_zero_has_no_exponent():
    assert Scale("y", "").numbers(Estimate(-0.0, 0, 0, 0)) == ("0", "0 to 0")
    assert Scale("y", "odds ratio").numbers(Estimate(0, 0, 0, 0)) == ("1", "1 to 1")


def test_a_binary_y_has_its_dropped_rows_its_probabilities_and_its_odds_ratio(tmp_path):
    rng, counts = np.random.default_rng(0), [160, 40, 80, 120]
    X = pd.DataFrame({"arm": np.repeat(["control", "control", "drug", "drug"], counts)})
    X["fate"], X["noise"] = np.repeat(["died", "lived"] * 2, counts), rng.normal(size=400)
    gaps = X[:3].assign(noise=np.nan, fate=[None, "died", "died"])
    options = {"family": "binomial", "event": "died", "missing": "drop"}
    with pytest.warns(UserWarning, match="Dropped 3"):
        fit = cases.quick(pd.concat([X, gaps], ignore_index=True), "fate", **options, **SHORT)
    fit.save(tmp_path / "fit.nc")
    parts = parts_of(kit.load(tmp_path / "fit.nc"))
    why = "400 of 403 rows. Dropped 3 rows with missing values in 'noise' (3), y ('fate') (1)."
    assert why in parts["head"] and "marker" not in parts["all"]
    pattern = f"died is {NUMBER}% where arm is control, and {NUMBER}% where it is drug"
    assert numbers(pattern, parts["finding-1"]) == pytest.approx([80, 40], abs=3)
    assert "control 200 80% " in parts["finding-1"]
    size = numbers(rf"arm [a-z ]*{NUMBER} points \({NUMBER} to {NUMBER}\)", parts["findings"])
    own = fit.comparisons("arm", level=0.99)[["mean", "lower", "upper"]].to_numpy()[0]
    assert size == pytest.approx(100 * own, abs=0.51)
    pattern = f"arm being drug rather than control goes with an odds ratio of {ESTIMATE}"
    value, lower, upper = numbers(f"{pattern} for fate being died", parts["all"])
    assert value == pytest.approx((80 / 120) / (160 / 40), rel=0.25) and lower < value < upper < 1
