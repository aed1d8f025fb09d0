"""The horseshoe: at a fixed τ, its prior on the number of effects, and the full hierarchy."""

import numpy as np
from matplotlib.figure import Figure

import kit
from paper_figs import style, talk

PRIOR_ROWS, PRIOR_DRAWS = 100, 20_000
ROWS = (200, 400, 800)


def fixed_scale(quick: bool) -> Figure:
    X, y, beta = talk.linear_data()
    figure = style.figure(5.6)
    above, below = figure.subplots(2)
    kappa, tables = np.linspace(0.001, 0.999, 999), {}
    for color, dashes, tau in zip(style.COLORS, ["-", "--", ":"], talk.TAUS, strict=False):
        a = tau * talk.N**0.5  # Piironen and Vehtari (2017), for a half-Cauchy λ
        density = a / np.pi / (1 + (a**2 - 1) * kappa) / np.sqrt(kappa * (1 - kappa))
        above.plot(kappa, density, color=color, linestyle=dashes, label=f"τ = {tau:g}")
        fit = talk.fit(X, y, quick, prior=kit.Horseshoe(tau1=tau, **talk.PRIOR))
        tables[talk.labelled(f"τ = {tau:g}", fit)] = talk.effects(fit)
    above.set(xlabel="Shrinkage factor κ (0: kept, 1: removed)", ylabel="Density", ylim=(0, 5))
    above.set_title("Prior")
    above.legend(loc="upper center", ncols=3)
    style.effect_panel(below, tables, beta)
    below.set_title("Posterior")
    return figure


def effective_number(quick: bool) -> Figure:
    rng, tau0 = np.random.default_rng(0), kit.linear.global_scale(PRIOR_ROWS, talk.D, talk.EFFECTS)
    local = np.abs(rng.standard_cauchy((PRIOR_DRAWS, talk.D)))
    unit = np.abs(rng.standard_cauchy((PRIOR_DRAWS, 1)))
    priors = {"τ = τ₀": tau0, "τ ~ C⁺(τ₀)": tau0 * unit, "τ ~ C⁺(1)": unit}
    figure = style.figure(2.8)
    for ax, (title, tau) in zip(figure.subplots(1, 3), priors.items(), strict=True):
        counts = kit.linear.effective_nonzeros(PRIOR_ROWS, tau, local)
        ax.hist(counts, np.arange(talk.D + 1), density=True, color=style.COLORS[0])
        ax.axvline(talk.EFFECTS, color="black", linewidth=1)
        ax.set(xlabel="$m_\\mathrm{eff}$", ylabel="Prior density")
        ax.set_title(f"{title}: mean {counts.mean():.1f}")
    return figure


def hierarchy(quick: bool) -> Figure:
    fits = {n: talk.fit(*talk.linear_data(n)[:2], quick) for n in ROWS}
    fit, figure = fits[talk.N], style.figure(5.2)
    axes = figure.subplot_mosaic("eeee;satm")
    tables = {talk.labelled("horseshoe", fit): talk.effects(fit)}
    style.effect_panel(axes["e"], tables, talk.linear_data()[2])
    scales, at_zero = talk.scales(fit), fit.sample_predictions(np.zeros((1, talk.D)))
    style.histograms(axes["s"], {"": scales["sigma"]}, "σ", truth=1)
    style.histograms(axes["a"], {"": at_zero.to_numpy().ravel()}, "α", truth=0)
    style.histograms(axes["t"], {"": np.log10(scales["tau1"])}, "log₁₀ τ")
    counts = np.array([each.hyperparameters().loc["m_eff"][:4] for each in fits.values()])
    labels = [talk.labelled(str(n), each).replace(" (", "\n(") for n, each in fits.items()]
    axes["m"].vlines(labels, counts[:, 2], counts[:, 3], style.COLORS[0])
    axes["m"].plot(labels, counts[:, 0], linestyle="", **style.series(0))
    axes["m"].axhline(talk.EFFECTS, color="black", linewidth=1)
    axes["m"].set(xlabel="Rows N", ylabel="$m_\\mathrm{eff}$", xlim=(-0.5, 2.5), ylim=(0, None))
    return figure
