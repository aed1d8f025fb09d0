"""The plots show the numbers of the tables, under the users' names."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import kit
from kit import plots
from kit._data.prepare import prepare
from kit._plots import style
from kit._results import findings_table
from tests.posterior import cases
from tests.posterior.cases import centred, quick

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning", "ignore:Estimated shape")

PRICE, PROFIT = "price $a^$", "profit $b^$"  # as mathtext, each would fail to draw
LONG = "a very long name for the {} visit of a patient, in milligrams for each litre of blood"
# These two need markers, and times to an event.
OF_ANY_FIT = [name for name in plots.__all__ if name not in ("manhattan", "survival")]
# With these, a fit compiles fastest.
QUICK = {"method": "map", "prior": kit.Ridge(), "progress": False}
SPIKE = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 40, "draws": 100}


@pytest.fixture(autouse=True)
def no_figures_left():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(5, 1, (120, 3)), columns=[PRICE, "dose", 7])
    data["twin"] = data["dose"] + rng.normal(0, 0.01, 120)
    data["marker"] = rng.integers(0, 2, 120)
    data["site"] = rng.choice(["A", "_b", "c$^$"], 120)
    price, dose = data[PRICE] - 5, data["dose"] - 5
    signal = 2 * price - dose + 1.5 * price * dose + 2 * data["marker"] + (data["site"] == "_b")
    return data.assign(**{PROFIT: 10 + signal + rng.normal(0, 0.5, 120)})


@pytest.fixture(scope="module")
def fit(data):
    return kit.fit(data, PROFIT, chains=1, warmup=60, draws=150, n_jobs=1, progress=False)


@pytest.fixture(scope="module")
def adjusted_data():
    """In units that cannot share an axis, with an offset, weights and a covariate."""
    rng = np.random.default_rng(1)
    columns = {"grams": rng.normal(3000, 500, 80), "marker": rng.integers(0, 2, 80)}
    data = pd.DataFrame(columns | {name: rng.uniform(1, 3, 80) for name in ("age", "base", "w")})
    curve = ((data["grams"] - 3000) / 500) ** 2 + data["grams"] * data["marker"] / 250
    return data.assign(y=curve + data["age"] + data["base"] + rng.normal(0, 0.3, 80))


@pytest.fixture(scope="module")
def adjusted(adjusted_data):
    roles = {"covariates": "age", "offset": "base", "precision_weights": "w"}
    pairs = kit.Between("grams", ["marker", "age"])
    return kit.fit(adjusted_data, "y", squares=True, pairs=pairs, **roles, **QUICK)


@pytest.fixture(scope="module")
def noise():
    """Many features with long names, no pairs, and nothing to find."""
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.normal(size=(30, 2000)), columns=map(LONG.format, range(2000)))
    return kit.fit(X, pd.Series(rng.normal(size=30), name=LONG), pairs=False, **QUICK)


@pytest.fixture(scope="module")
def binary():
    return kit.load(Path(__file__).parent / "posterior" / "saved" / "format-2-binary.nc")


def rename(fit, monkeypatch, **names):
    """Other names for the same fit, which saves sampling it again."""
    for field, name in names.items():
        monkeypatch.setitem(vars(fit._analysis.data.y), field, name)


def texts(labels):
    return [label.get_text() for label in labels]


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found


def collections(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def drawn_effects(ax):
    rows = {
        y: [x, each.get_label() == "selected"]
        for each in ax.lines[1:]
        for x, y in each.get_xydata()
    }
    for (lower, y), (upper, _) in np.concatenate([each.get_segments() for each in ax.collections]):
        rows[y] += [lower, upper]
    columns, names = ["mean", "selected", "lower", "upper"], texts(ax.get_yticklabels())
    return pd.DataFrame([rows[y] for y in ax.get_yticks()], names, columns)


def group_name(members):
    return f"{members[0]}" + (f" (+{len(members) - 1})" if len(members) > 1 else "")


def assert_same_effects(drawn, table):
    for column in ("mean", "lower", "upper", "selected"):
        np.testing.assert_allclose(drawn[column], table[column], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", OF_ANY_FIT)
@pytest.mark.parametrize("which", ["fit", "adjusted", "noise"])
def test_a_new_figure_holds_all_its_text_and_changes_no_setting(name, which, request):
    fit, before = request.getfixturevalue(which), dict(plt.rcParams)
    figure = getattr(plots, name)(fit).figure
    figure.canvas.draw()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= -0.01).all()
    assert (drawn.max <= figure.get_size_inches() + 0.01).all()
    assert dict(plt.rcParams) == before


@pytest.mark.parametrize("name", OF_ANY_FIT)
def test_given_axes_are_used_and_names_stay_text(name, fit):
    ax = Figure().subplots()
    assert getattr(plots, name)(fit, ax=ax) is ax
    assert not plt.get_fignums()
    named = [each for each in ax.figure.findobj(Text) if "^$" in each.get_text()]
    assert named
    assert not any(each.get_parse_math() for each in named)
    with pytest.raises(kit.InputError, match=r"result of kit\.fit, not a DataFrame"):
        getattr(plots, name)(fit.groups())


@pytest.mark.parametrize("name", OF_ANY_FIT)
@pytest.mark.parametrize("which", ["fit", "adjusted"])
def test_no_label_goes_through_tex(name, which, request):
    fit = request.getfixturevalue(which)
    with plt.rc_context({"text.usetex": True}):
        ax = getattr(plots, name)(fit, ax=Figure().subplots())
        found = [each for each in ax.figure.findobj(Text) if each.get_usetex()]
    # Matplotlib writes the numbers on an axis for TeX itself.
    assert [text for text in texts(found) if text and not text.startswith("$")] == []


@pytest.mark.parametrize("name", OF_ANY_FIT)
def test_a_long_response_and_event_stay_inside_the_figure(name, binary, monkeypatch):
    rename(binary, monkeypatch, name=LONG.upper(), event=LONG.upper())
    figure = getattr(plots, name)(binary).figure
    figure.canvas.draw()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= -0.01).all() and (drawn.max <= figure.get_size_inches() + 0.01).all()


@pytest.mark.parametrize("name", ["pair", "predictions"])
def test_a_title_is_broken_to_fit_narrow_axes(name, fit):
    ax = getattr(plots, name)(fit, ax=Figure((2.4, 3)).subplots())
    (title,) = (each for each in ax.findobj(Text) if each.get_text() == ax.get_title("left"))
    assert title.get_window_extent().width <= ax.bbox.width
    assert title.get_text().replace("\n", " ") == getattr(plots, name)(fit).get_title("left")


@pytest.mark.parametrize(
    ("classes", "labels"),
    [([0.0, 1.0], ["0", "1"]), ([False, True], ["False", "True"]), ([2, 1], ["2", "1"])],
)
def test_the_classes_of_a_binary_outcome_are_named(classes, labels, binary, monkeypatch):
    read = prepare(np.arange(4.0)[:, None], classes * 2, family="binomial", event=classes[1]).y
    rename(binary, monkeypatch, event=read.event, non_event=read.non_event)
    assert texts(plots.predictions(binary).get_xticklabels()) == labels
    rename(binary, monkeypatch, non_event=None)  # as in a file of format 2
    assert texts(plots.predictions(binary).get_xticklabels()) == [f"not {labels[1]}", labels[1]]


def test_every_level_has_its_own_colour(fit, monkeypatch):
    for count in (7, 8, 30, 200):
        assert len(set(map(to_hex, style.colors(count)))) == count
    monkeypatch.setattr(style, "PALETTE", style.PALETTE[:2])  # so that three levels are many
    assert len({to_hex(each.get_color()) for each in plots.pair(fit, PRICE, "site").lines}) == 3


def test_effects_are_the_first_rows_of_groups(fit):
    ax = plots.effects(fit)
    drawn, table = drawn_effects(ax), fit.groups().head(10)
    assert_same_effects(drawn, table)
    sides = zip(table["members_a"], table["members_b"], strict=True)
    assert list(drawn.index) == [" × ".join(map(group_name, filter(None, s))) for s in sides]
    assert set(drawn["selected"]) == {True, False}
    assert ax.yaxis_inverted()
    assert f"{PROFIT}\nper unit" in ax.get_xlabel()


def test_every_plot_marks_what_the_findings_select_at_the_given_rate(fit):
    strict, loose = (fit.findings(fdr=fdr).query("selected") for fdr in (1e-30, 0.9))
    name = next(
        each
        for each, *other in loose["features"]
        if not other and (each,) not in set(strict["features"])
    )
    for fdr, is_selected in ((1e-30, False), (0.9, True)):
        assert drawn_effects(plots.effects(fit, [name], fdr=fdr))["selected"].all() == is_selected
        title = plots.effect(fit, name, fdr=fdr).get_title("left")
        assert title.startswith("Selected") == is_selected


def test_the_default_plots_pass_over_a_triple(monkeypatch):
    monkeypatch.setattr(findings_table, "FURTHER_ROWS", 0)  # so that no pair follows by chance
    X = centred(150, 5)
    y = 3 * X[:, :3].prod(1) + cases.noise(150)
    alone, beside = (quick(X, y + b * X[:, 3:].sum(1), triples=True, **SPIKE) for b in (0, 0.5))
    assert alone.findings()["features"].tolist() == [("x0", "x1", "x2")]
    for plot in (plots.effect, plots.pair):
        assert plot(alone).texts[0].get_text().startswith("The findings have no")
    assert beside.findings()["features"][0] == ("x0", "x1", "x2")
    assert {plot(beside).get_xlabel() for plot in (plots.effect, plots.pair)} <= {"x3", "x4"}


def test_a_covariate_is_drawn_as_never_shrunk():
    fit = quick(cases.study_data(), "y", features=["a", "b"], covariates=["age", "site"], **SPIKE)
    for name in ("age", "site"):
        ax = plots.effect(fit, name)
        np.testing.assert_allclose(ax.lines[-1].get_ydata(), fit.effect(name)["mean"])
        assert ax.get_title("left") == "A covariate, which is never shrunk"
    assert texts(plots.effects(fit, ["age"]).get_legend().get_texts()) == ["never shrunk"]


def test_named_effects_keep_their_order(fit):
    terms = [7, "site", ("marker", PRICE), kit.Group(["dose", "twin"]), "intercept"]
    drawn = drawn_effects(plots.effects(fit, terms))
    names = ["7", "site=A", "site=_b", "site=c$^$", f"{PRICE} × marker", "dose (+1)", "intercept"]
    assert list(drawn.index) == names
    table = pd.concat([fit.main_effects([7, "site"]), fit.interactions([("marker", PRICE)])])
    assert_same_effects(drawn.head(5), table)
    pooled = fit.main_effects(["dose", "twin"])["mean"].sum()
    assert drawn.loc["dose (+1)", "mean"] == pytest.approx(pooled, rel=0.01)
    intercept = fit.hyperparameters(level=0.99).loc["intercept"]
    assert drawn.loc["intercept", "lower"] == pytest.approx(intercept["lower"])


def test_effects_in_unlike_units_are_per_standard_deviation(adjusted, adjusted_data):
    ax = plots.effects(adjusted, ["grams", "marker", ("grams", "marker")])
    table = adjusted.main_effects(["grams", "marker"])
    means = [*table["mean"], *adjusted.interactions([("grams", "marker")])["mean"]]
    grams, marker = adjusted_data[["grams", "marker"]].std(ddof=0)
    expected = np.multiply(means, [grams, marker, grams * marker])
    np.testing.assert_allclose(drawn_effects(ax)["mean"], expected)
    assert "per standard deviation" in ax.get_xlabel()
    written = list(map(float, texts(ax.child_axes[0].get_yticklabels())))
    np.testing.assert_allclose(written, means, rtol=5e-3)


def test_with_nothing_selected_long_names_are_short_but_distinct(noise):
    drawn = drawn_effects(plots.effects(noise))
    assert not drawn["selected"].any()
    assert drawn.index.is_unique
    assert max(map(len, drawn.index)) < len(LONG)


def test_the_map_has_the_pairs_of_the_tables(fit):
    ax = plots.interactions(fit)
    down, across = texts(ax.get_yticklabels()), texts(ax.get_xticklabels())
    values = ax.collections[0].get_array()
    table = fit.groups().dropna()
    table["a"], table["b"] = (table[f"members_{side}"].map(group_name) for side in "ab")
    table = table[table["a"].isin(across) & table["b"].isin(down)].query("a != b")
    assert len(table) > 3 and len(set(down) & {"dose", "twin", "dose (+1)", "twin (+1)"}) == 1
    for a, b, mean in table[["a", "b", "mean"]].to_numpy():
        assert values[down.index(b), across.index(a)] == pytest.approx(mean)
    dots = {(across[x], down[y]) for x, y in line(ax, "selected").get_xydata().astype(int)}
    assert dots == set(map(tuple, table.query("selected")[["a", "b"]].to_numpy())) != set()
    assert sum(ax.collections[0].get_clim()) == 0


def test_the_map_has_squares_and_crosses_out_what_the_model_lacks(adjusted):
    ax = plots.interactions(adjusted)
    names = texts(ax.get_yticklabels())
    assert names == texts(ax.get_xticklabels()) == ["grams", "marker", "age"]

    def cells(label):
        return {(names[x], names[y]) for x, y in line(ax, label).get_xydata().astype(int)}

    assert cells("selected") == {("grams", "grams"), ("grams", "marker")}
    assert cells("not in the model") == {("marker", "marker"), ("marker", "age"), ("age", "age")}


def test_of_many_findings_the_strongest_are_shown_and_the_rest_are_counted():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(300, 30))
    y = X.sum(1) + (X[:, ::2] * X[:, 1::2]).sum(1) + rng.normal(0, 0.01, 300)
    names = [f"x{column}" for column in range(30)]
    fit = kit.fit(X, y, pairs=kit.Between(names[::2], names[1::2]), **QUICK)
    selected = fit.groups().query("selected")
    ax = plots.effects(fit)
    assert_same_effects(drawn_effects(ax), selected.head(40))
    assert f"{len(selected) - 40} more are selected" in ax.get_xlabel()
    ax = plots.interactions(fit)
    hidden = selected["feature_b"].count() - len(ax.lines[0].get_xdata())
    assert ax.lines[0].get_label() == f"selected ({hidden} more not shown)"


def test_without_pairs_the_map_says_so_and_the_lines_are_parallel(noise):
    assert texts(plots.interactions(noise).texts) == ["The model has no pairs."]
    ax = plots.pair(noise)
    slopes = [np.polyfit(*each.get_data(), 1)[0] for each in ax.lines]
    np.testing.assert_allclose(slopes, [slopes[0]] * 3)
    assert ax.get_title("left") == "The model does not have this pair"


def test_the_default_pair_is_the_strongest_and_its_slopes_differ_by_its_effect(fit, data):
    ax, best = plots.pair(fit), fit.groups().dropna().iloc[0]
    assert ax.get_xlabel() == PRICE
    assert ax.get_legend().get_title().get_text() == group_name(best["members_b"])
    levels = [float(each.removeprefix("near ")) for each in texts(ax.get_legend().get_texts())]
    np.testing.assert_allclose(levels, data["dose"].quantile([1 / 6, 1 / 2, 5 / 6]), atol=0.1)
    slopes = [np.polyfit(*each.get_data(), 1)[0] for each in ax.lines]
    np.testing.assert_allclose(np.diff(slopes) / np.diff(levels), best["mean"], rtol=0.01)
    assert ax.get_title("left").startswith(f"Pair selected: effect {best['mean']:.3g} ")

    named = plots.pair(fit, (PRICE, kit.Group(best["members_b"])))
    np.testing.assert_allclose(named.lines[0].get_xydata(), ax.lines[0].get_xydata())


def test_lines_and_points_are_predictions_and_residuals(adjusted, adjusted_data):
    data, ax = adjusted_data, plots.pair(adjusted, "grams", "marker")
    assert texts(ax.get_legend().get_texts()) == ["0", "1"]

    def held(**columns):
        rows = pd.DataFrame(columns).assign(age=data["age"].mean(), base=0.0)
        return adjusted.predict(rows, offset="base")["mean"]

    own = held(grams=data["grams"], marker=data["marker"])
    level = np.average(data["y"] - data["base"] - own, weights=data["w"])
    partial = data["y"] - adjusted.predict(data, offset="base")["mean"] + own + level
    for marker, points in enumerate(collections(ax, PathCollection)):
        x, y = ax.lines[marker].get_data()
        np.testing.assert_allclose(y, held(grams=x, marker=marker) + level, atol=1e-6)
        expected = np.c_[data["grams"], partial][data["marker"] == marker]
        np.testing.assert_allclose(points.get_offsets(), expected, atol=1e-6)


def test_the_intervals_of_a_two_by_two_table_are_those_of_predict():
    rng = np.random.default_rng(3)
    X = rng.integers(0, 2, (60, 2))
    fit = kit.fit(X, 3 * X[:, 0] * X[:, 1] + rng.normal(size=60), standardize=False, **QUICK)
    ax = plots.pair(fit, "x0", "x1")
    assert texts(ax.get_xticklabels()) == ["0", "1"]
    for x1, bars in enumerate(collections(ax, LineCollection)):
        expected = fit.predict(np.array([[0, x1], [1, x1]]), level=0.99)[["lower", "upper"]]
        np.testing.assert_allclose(np.array(bars.get_segments())[:, :, 1], expected, atol=2e-3)


def test_a_category_is_drawn_level_by_level(fit, data):
    ax = plots.pair(fit, "site", "marker")
    assert texts(ax.get_xticklabels()) == ["A", "_b", "c$^$"]
    heights = np.array([each.get_ydata() for each in ax.lines])
    expected = fit.interactions([("site", "marker")])["mean"]
    np.testing.assert_allclose(np.diff(heights[1] - heights[0]), np.diff(expected))

    ax = plots.pair(fit, PRICE, "site")
    ax.figure.canvas.draw()
    assert texts(ax.get_legend().get_texts()) == ["A", "_b", "c$^$"]
    counts = [len(each.get_offsets()) for each in collections(ax, PathCollection)]
    assert counts == data["site"].value_counts().sort_index().tolist()


def test_a_square_is_one_parabola_and_a_paired_covariate_keeps_its_slope(adjusted):
    (curve,) = plots.pair(adjusted, "grams", "grams").lines
    square = adjusted.interactions([("grams", "grams")])["mean"].item()
    assert np.polyfit(*curve.get_data(), 2)[0] == pytest.approx(square)
    middle = plots.pair(adjusted, "age", "grams").lines[1]
    slope = adjusted.covariate_effects()["mean"].item()
    assert np.polyfit(*middle.get_data(), 1)[0] == pytest.approx(slope, rel=0.05)


def test_shrinkage_ranks_the_features_and_marks_m_eff(fit):
    ax, m_eff = plots.shrinkage(fit), fit.hyperparameters().loc["m_eff"]
    kappa = pd.Series(ax.lines[0].get_xdata(), texts(ax.get_yticklabels()))
    assert set(kappa.index) == {PRICE, "dose", "7", "twin", "marker", "site"}
    assert kappa.is_monotonic_increasing
    assert kappa[PRICE] < 0.01 < kappa["7"]
    assert (1 - kappa).sum() == pytest.approx(m_eff["mean"])
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(m_eff["mean"])
    (band,) = ax.patches
    ends = band.get_y(), band.get_y() + band.get_height()
    assert ends == pytest.approx((m_eff["lower"], m_eff["upper"]))


def test_shrinkage_of_many_features_names_ten_and_reaches_the_last(noise):
    ax = plots.shrinkage(noise)
    labels = texts(ax.get_yticklabels())
    assert [label.startswith("a very long") for label in labels].count(True) == 10
    assert labels[-1] == "rank 2,000"
    assert ax.lines[1].get_ydata()[[0, -1]].tolist() == [10, 2000]


def test_predictions_default_to_leave_one_out(fit, data):
    ax, expected = plots.predictions(fit), np.c_[data[PROFIT], fit.loo_predict()]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected)
    error = np.sqrt(np.mean(np.diff(expected) ** 2))
    assert f"120 rows, RMSE {error:.3g}, R² " in ax.get_title("left")
    assert (ax.get_xlabel(), ax.get_ylabel()) == (
        f"Observed {PROFIT}",
        f"Predicted {PROFIT}\n(leave-one-out)",
    )


def test_predictions_of_new_rows_take_the_offset_and_skip_gaps(adjusted, adjusted_data):
    new = adjusted_data.head(5).assign(y=[np.nan, 1, 2, 3, 4])
    expected = np.c_[new["y"], adjusted.predict(new, offset="base")["mean"]][1:]
    for y in (None, "y", new["y"].tolist()):
        ax = plots.predictions(adjusted, new, y, offset="base")
        np.testing.assert_allclose(ax.collections[0].get_offsets(), expected)
    observed = plots.predictions(adjusted).collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(observed, adjusted_data["y"])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit, _: plots.interactions(fit, fdr=5), "fdr=5 is not valid"),
        (lambda fit, _: plots.effects(fit, []), "terms is empty"),
        (lambda fit, _: plots.effects(fit, ["does"]), "Did you mean 'dose'?"),
        (lambda fit, _: plots.pair(fit, "dose"), "takes two features"),
        (lambda fit, _: plots.pair(fit, "dose", ["twin"]), "two names or kit.Groups"),
        (lambda fit, _: plots.pair(fit, "dose", "dose"), "no pair ('dose', 'dose')"),
        (lambda fit, _: plots.pair(fit, "site", "site=_b"), "overlap"),
        (lambda fit, _: plots.pair(fit, "dose", "intercept"), "is not a feature"),
        (lambda fit, data: plots.predictions(fit, y=data[PROFIT]), "Pass X too"),
        (lambda fit, data: plots.predictions(fit, data.drop(columns=PROFIT)), "Pass y"),
        (lambda fit, data: plots.predictions(fit, data, [1, 2]), "y has shape (2,)"),
        (lambda fit, data: plots.predictions(fit, data.head(0)), "y has no value"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(draw, message, fit, data):
    with pytest.raises(kit.InputError, match=re.escape(message)):
        draw(fit, data)
    assert not plt.get_fignums()


def test_a_pair_that_is_selected_only_with_its_stand_ins_says_so():
    X = centred(100, 3)
    X[:, 2] = X[:, 1] + 1e-3 * X[:, 2]
    y = np.random.default_rng(1).normal(2 * X[:, 0] * X[:, 1])
    fit = quick(X, y, **SPIKE)
    title = plots.pair(fit, "x0", "x1").get_title("left").replace("\n", " ")
    assert title.startswith("Pair selected with stand-ins that are not drawn: effect")


@pytest.mark.parametrize("name", ["area", "district"])
def test_long_numbers_and_many_levels_leave_their_ticks_apart(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"area": np.linspace(0, 160_000, 100), "district": np.arange(100) % 25})
    X["district"] = X["district"].map("the district of {}".format)
    ax = plots.effect(quick(X, rng.normal(size=100), pairs=False, **SPIKE), name)
    ax.figure.draw_without_rendering()
    gap = np.diff(ax.transData.transform([(x, 0) for x in ax.get_xticks()])[:, 0]).min()
    widest = max(each.get_window_extent().width for each in ax.get_xticklabels())
    line_height = ax.get_xticklabels()[0].get_fontsize() * ax.figure.dpi / 72
    assert gap > (widest if name == "area" else line_height * 2**0.5)


def test_a_map_s_legend_lies_beneath_its_slanted_names():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(6, size=(100, 2)), columns=["a", "b"]).map("a level, {}".format)
    ax = plots.effect(quick(X, rng.normal(size=100), **SPIKE), ("a", "b"))
    ax.figure.draw_without_rendering()
    lowest = min(each.get_window_extent().y0 for each in ax.get_xticklabels())
    assert ax.get_legend().get_window_extent().y0 > 0
    assert ax.get_legend().get_window_extent().y1 < lowest
