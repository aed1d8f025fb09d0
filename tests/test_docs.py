"""The code in the manual runs, and prints and draws what its pages show."""

import re

import matplotlib.pyplot as plt
import pytest

import kit
from tests import api_page, pages
from tests.printed import first_difference

WITH_CODE = [page for page in pages.PAGES if pages.has_code(page)]
REFILL = "If the change is right, run `uv run python -m tests.pages`, and read the page again."
SUMMARY = """\
Fit of y: 200 rows, 50 features, 1,225 pairs

Selected (at a false discovery rate of 5%):
  term      shape   effect     99% interval   share   p_false
  x0 (+1)   line     2.387   2.201 to 2.571   23.9%    <0.001
  x4        curve                             22.2%    <0.001
  x0 × x1   line     0.867   0.667 to 1.065    2.9%     0.002
  x7        line     0.190   0.001 to 0.400    0.2%     0.030
Not selected, but next:
  term   shape   effect      99% interval   share   p_false
  x9     line    -0.119   -0.325 to 0.071    0.1%     0.114

Noise sd: 0.948
Converged: 4 chains of 200 draws, 0 divergences.
  Findings: at least 805 effective draws (400 needed), and R-hat at most 1.001 (1.01 allowed).
   dose  mean  lower  upper
0   low  0.61   0.50   0.70
a: 1 finding, converged
b: 4 findings, converged
"""
X4, PAIR, X7 = SUMMARY.splitlines(keepends=True)[5:8]


@pytest.mark.examples
@pytest.mark.long_run
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
def test_a_page_prints_and_draws_what_it_shows(page, tmp_path):
    for line, shown, now in pages.run(page, tmp_path):
        difference = first_difference(shown, now)
        assert difference is None, f"The block at line {line} now prints:\n{now}\n{REFILL}"
    for name in pages.pictures_of(page):
        drawn, shown = plt.imread(tmp_path / name), plt.imread(pages.PICTURES / name)
        assert drawn.shape == shown.shape
        assert drawn.std() == pytest.approx(shown.std(), rel=0.2), f"{name} differs. {REFILL}"


def test_no_code_block_is_of_a_kind_that_is_not_run():
    fences = (re.findall(r"^```(.*)\n(?s:.*?)^```", pages.read(page), re.M) for page in pages.PAGES)
    assert set().union(*fences) == {"python", "sh", "text"}


def test_the_api_page_is_current_and_complete():
    page = pages.read(api_page.PATH)
    assert page == api_page.text(), "Run `uv run python -m tests.pages docs/api.md`."
    methods = [f"fit.{name}" for name in dir(kit.Fit) if not name.startswith("_")]
    headings = re.findall(r"^#+ (.*)", page, re.M)
    assert {f"kit.{name}" for name in kit.__all__} | set(methods) <= set(headings)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.387   2.201 to 2.571   23.9%", "2.39   2.22 to 2.55   24.4%"),
        ("x0 (+1)", "x0"),
        ("0.002", "<0.001"),
        (X4 + PAIR, PAIR + X4),
        (X7, ""),
        ("x9 ", "x8 "),
        ("0.948", "0.951"),
        ("of 200 draws", "of 280 draws"),
        ("0.61   0.50", "0.62   0.48"),
        ("a: 1 finding, converged\nb: 4 findings", "b: 4 findings, converged\na: 1 finding"),
    ],
)
def test_monte_carlo_error_is_no_difference(old, new):
    assert old in SUMMARY
    assert first_difference(SUMMARY, SUMMARY.replace(old, new)) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (PAIR, ""),
        (PAIR, PAIR + PAIR.replace("x1", "x2")),
        ("x0 × x1", "x0 × x2"),
        ("curve", "line "),
        ("2.387", "2.287"),
        (" 0.867", "-0.867"),
        ("22.2%", "12.2%"),
        ("200 rows", "199 rows"),
        ("1,225", "1,226"),
        ("0.948", "1.2"),
        ("Converged", "NOT CONVERGED"),
        ("0.61", "0.68"),
        ("4 findings", "3 findings"),
        ("0.70\n", "0.70\nA warning.\n"),
        (SUMMARY, ""),
    ],
)
def test_another_result_is_a_difference(old, new):
    changed = SUMMARY.replace(old, new)
    assert first_difference(SUMMARY, changed) and first_difference(changed, SUMMARY)
