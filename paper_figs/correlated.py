"""Correlated features: what QR does to them, and linear and logistic fits."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

import kit
from paper_figs import style, talk
from paper_figs.conjugate import least_squares

LOGISTIC_ROWS = 1_000


def correlations(quick: bool) -> Figure:
    independent, mixed = (talk.linear_data(correlated=each)[0] for each in (False, True))
    columns = {"Independent X": independent, "Correlated X": mixed, "Q": kit.linear.qr(mixed)[0]}
    figure = style.figure(3.0)
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (title, X) in zip(axes, columns.items(), strict=True):
        image = ax.imshow(np.corrcoef(X.T), cmap="RdBu_r", vmin=-0.5, vmax=0.5)
        ax.set(title=title, xlabel="Feature", ylabel="Feature")
        ax.label_outer()
    figure.colorbar(image, ax=axes, label="Correlation", extend="both", shrink=0.85)
    return figure


def with_qr(quick: bool) -> Figure:
    X, y, beta = talk.linear_data(correlated=True)
    frame, ridge = pd.DataFrame(X, columns=talk.NAMES), kit.Ridge(**talk.PRIOR)
    fits = {
        "Ridge": {
            "on X": talk.fit(frame, y, quick, prior=ridge),
            "on Q": talk.fit(frame, y, quick, prior=ridge, qr=True),
        },
        "Horseshoe": {
            "on X": talk.fit(frame, y, quick),
            "on Q": talk.fit(frame, y, quick, qr=True),
            "on Q, columns reversed": talk.fit(frame.iloc[:, ::-1], y, quick, qr=True),
        },
    }
    panels = {"Maximum likelihood": {"on X or Q": least_squares(X, y)}}
    for title, named in fits.items():
        panels[title] = {talk.labelled(name, fit): talk.effects(fit) for name, fit in named.items()}
    return style.effect_panels(panels, beta)


def logistic(quick: bool) -> Figure:
    panels = {}
    for title, correlated in (("Independent X", False), ("Correlated X", True)):
        X, _, beta = talk.linear_data(LOGISTIC_ROWS, correlated)
        events = np.random.default_rng(0).random(LOGISTIC_ROWS) < expit(X @ beta)
        fit = talk.fit(X, events, quick, family="binomial")
        panels[title] = {talk.labelled("horseshoe", fit): talk.effects(fit)}
    return style.effect_panels(panels, beta)
