"""The case-study script, from a CSV file to a folder of results."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import kit
from experiments import case_study

FORMULA, MARKERS = "=1+1", ["=1+1", "m_größe", "m_$2^$"]
ARGUMENTS = ["trait", "--features", FORMULA, "--match", "^m_", "--exclude", "m_bad"]
ARGUMENTS += ["--covariates", "batch", "--categories", "batch", "--method", "map"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (84, 5)), columns=[*MARKERS, "m_bad", "batch"])
    a, b = table[MARKERS[0]] - 0.5, table[MARKERS[1]] - 0.5
    table["trait"] = -2 * a + 4 * a * b + 3 * table["batch"] + rng.normal(0, 0.3, 84)
    table["other trait"] = rng.normal(size=84)
    table.loc[:3, ["trait", "other trait"]] = np.nan
    return table


@pytest.fixture(scope="module")
def data(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("case_study") / "data.csv.gz"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def out(data):
    case_study.main([str(data), *ARGUMENTS, "--out", str(data.parent / "new" / "out")])
    return data.parent / "new" / "out"


def refusal(*arguments):
    with pytest.raises(SystemExit) as stopped:
        case_study.main(list(map(str, arguments)))
    return stopped.value.code


def test_the_tables_are_those_of_the_saved_fit(out):
    fit = kit.load(out / "fit.nc")
    for name in ("groups", "main_effects", "interactions", "covariate_effects", "hyperparameters"):
        written, expected = pd.read_csv(out / f"{name}.csv"), getattr(fit, name)()
        np.testing.assert_allclose(written[["mean", "lower"]], expected[["mean", "lower"]])
    assert pd.read_csv(out / "variance_explained.csv")["source"].tolist()[2] == "pairs"
    assert (out / "summary.txt").read_text(encoding="utf-8") == f"{fit}\n"
    assert all(imread(out / f"{name}.png").std() > 0 for name in kit.plots.__all__)


def test_it_finds_the_effects_and_guards_names_but_not_numbers(out):
    mains = pd.read_csv(out / "main_effects.csv", index_col="feature")
    assert set(mains.index) == {"'=1+1", *MARKERS[1:]}
    assert mains.loc["'=1+1", "mean"] == pytest.approx(-2, abs=0.5)
    pair = pd.read_csv(out / "groups.csv").dropna().iloc[0]
    assert pair[["members_a", "members_b", "selected"]].tolist() == ["'=1+1", "m_größe", True]
    assert pair["lower"] < 4 < pair["upper"]
    assert pd.read_csv(out / "covariate_effects.csv")["feature"].tolist() == ["batch=1"]


@pytest.mark.parametrize("name", ["=a", "+a", "-a", "@a", "\ta", "\ra", " =a"])
def test_every_start_of_a_formula_is_guarded(name):
    assert case_study.as_text(name) == f"'{name}"
    assert case_study.as_text((name, "b")) == f"'{name}; b"


def test_the_same_command_resumes_and_another_leaves_the_fit_alone(data, out, capsys):
    before = (out / "fit.nc").stat().st_mtime_ns
    case_study.main([str(data), *ARGUMENTS, "--out", str(out)])
    printed = capsys.readouterr()
    assert printed.out.startswith("Fit of trait: 80 rows, 3 features, 3 pairs")
    assert "Dropped 4 of 84 rows, which have no 'trait'" in printed.err
    message = refusal(data, *ARGUMENTS, "--out", out, "--seed", 1)
    assert "seed=0, not 1" in message
    assert "give --out a new folder" in message
    assert (out / "fit.nc").stat().st_mtime_ns == before


def test_by_default_every_named_column_is_a_feature_and_likely_outcomes_are_noted(
    table, tmp_path, capsys
):
    table.to_csv(tmp_path / "numbered.csv")
    options = case_study.parse([str(tmp_path / "numbered.csv"), "trait"])
    features = case_study.choose_features(case_study.read(options), options)
    assert features == [*MARKERS, "m_bad", "batch", "other trait"]
    assert "include 'other trait', with gaps in the same rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"\xef\xbb\xbfy,\xc3\xa9\r\n1.5,2\r\n", []),
        (b"y,\xc3\xa9\n1.5,2,\n", []),
        (b"y;\xe9\n1,5;2\n", ["--sep", ";", "--decimal", ",", "--encoding", "cp1252"]),
        (b"y\t\xc3\xa9\n1.5\t2\n", ["--sep", r"\t"]),
    ],
)
def test_ways_to_write_a_table(content, options, tmp_path):
    (tmp_path / "data.csv").write_bytes(content)
    table = case_study.read(case_study.parse([str(tmp_path / "data.csv"), "y", *options]))
    assert table.to_dict("list") == {"y": [1.5], "é": [2]}


@pytest.mark.parametrize(
    ("labels", "text", "event"),
    [
        ([1.0, 2.0], "2", 2),
        ([True, False], "False", False),
        (["1", "x"], "1", "1"),
        ([0, 1], None, None),
    ],
)
def test_the_event_is_matched_to_the_labels_as_read(labels, text, event):
    assert case_study.event_label(pd.Series(labels), text) == event


GOOD = b"y,dose\n1,2\n2,3\n4,1\n3,7\n"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (None, [], "No such file"),
        (b"", [], "cannot read"),
        (b"y,\xe9\n1,2\n", [], "--encoding"),
        (b"y,dose\n1,2,3\n4,5,6\n", [], "cannot read"),
        (b"y;dose\n1;2\n", [], "pass --sep"),
        (b"Y,dose\n1,2\n", [], "no column 'y'. Did you mean 'Y'?"),
        (b"y,dose\n,2\n", [], "'y' has no values"),
        (GOOD + b"5,\n", [], "row 6. Pass --missing drop"),
        (GOOD + b"5,?\n", [], "row 6). Name them in --na-values"),
        (GOOD, ["--exclude", "does"], "Did you mean 'dose'?"),
        (GOOD, ["--exclude", "dose"], "no usable column"),
        (GOOD, ["--match", "("], "not a regular expression"),
        (GOOD, ["--match", "^x"], "matches none of 'y', 'dose'"),
        (GOOD, ["--family", "gausian"], "Did you mean 'gaussian'?"),
        (b"y,dose\na,2\nb,3\na,1\n", ["--family", "binomial"], "as in --event 'b'"),
        (GOOD, ["--family", "binomial", "--trials", "dose"], "more than trials"),
        (GOOD, ["--offset", "does"], "Did you mean 'dose'?"),
        (GOOD, ["--chains", "0"], "chains=0"),
        (GOOD, ["--out", "data.csv"], "data.csv"),
    ],
)
def test_bad_input_exits_with_a_message(content, options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "data.csv").write_bytes(content)
    assert expected in refusal("data.csv", "y", *options)
