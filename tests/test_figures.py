"""Every figure can be drawn, and the gallery shows each."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import kit
from paper_figs import conjugate, talk
from paper_figs.__main__ import FIGURES, main

FOLDER = Path(__file__).parents[1] / "paper_figs"


@pytest.mark.examples
def test_quick_mode_draws_every_figure_beside_the_real_ones(tmp_path, monkeypatch):
    calls, fit = [], kit.fit
    monkeypatch.setattr(
        kit, "fit", lambda *data, **options: calls.append(options) or fit(*data, **options)
    )
    main(["--quick", "--out", str(tmp_path)])
    assert {each.get("method", "auto") for each in calls} == {"auto", "explicit"}
    assert all(each["chains"] > 1 and "n_jobs" not in each for each in calls)
    assert {path.name for path in tmp_path.iterdir()} == {f"{name}_quick.png" for name in FIGURES}
    assert all(plt.imread(path).std() > 0.05 for path in tmp_path.iterdir())


def test_one_figure_is_drawn_by_name_as_a_pdf(tmp_path):
    main(["correlations", "--pdf", "--out", str(tmp_path)])
    (path,) = tmp_path.iterdir()
    assert path.name == "correlations.pdf" and path.read_bytes().startswith(b"%PDF")


def test_the_gallery_shows_every_figure():
    shown = re.findall(r"\]\((\w+)\.png\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert shown == list(FIGURES)
    assert all((FOLDER / f"{name}.png").exists() for name in shown)


def test_least_squares_has_the_textbook_interval():
    X, y, _ = talk.linear_data()
    line, found = stats.linregress(X[:, 0], y), conjugate.least_squares(np.vander(X[:, 0], 2), y)
    expected = line.slope + np.array([0, -1, 1]) * stats.t.ppf(0.975, len(y) - 2) * line.stderr
    np.testing.assert_allclose(found.iloc[0], expected)
