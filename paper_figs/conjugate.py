"""The closed-form posterior, with one prior scale for every effect."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import kit
from paper_figs import style, talk


def least_squares(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    mean, (rss,), *_ = np.linalg.lstsq(X, y)
    df = len(X) - X.shape[1]
    return _table(mean, np.sqrt(rss / df * np.linalg.inv(X.T @ X).diagonal()), df)


def draw(quick: bool) -> Figure:
    X, y, beta = talk.linear_data()
    panels = {}
    for title, sigma in (("σ = 1", 1.0), ("σ² ~ IG(2, 2)", "inverse_gamma")):
        panels[title] = {}
        for tau in talk.TAUS:
            found = kit.linear.conjugate_posterior(X, y, tau=tau, sigma=sigma)
            scale = found.sd * np.sqrt(1 - 2 / found.df)
            panels[title][f"τ = {tau:g}"] = _table(found.mean, scale, found.df)
        panels[title]["least squares"] = least_squares(X, y)
    return style.effect_panels(panels, beta)


def _table(mean: np.ndarray, scale: np.ndarray, df: float) -> pd.DataFrame:
    lower, upper = stats.t.interval(talk.LEVEL, df, mean, scale)
    return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper})
