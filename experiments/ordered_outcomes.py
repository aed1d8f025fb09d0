"""Do fits of times and grades agree with the classical ones? Needs Linux.

`cox` and `ordered_model` compare unshrunk effects on the Mayo Clinic's liver trial with those of
statsmodels. `concordance` compares held-out predictions on it with a ridge Cox model's.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from measure import Row, isolated, options, record
from scipy.optimize import minimize
from statsmodels.miscmodels.ordinal_model import OrderedModel

import kit

TRIAL = Path(__file__).parents[1] / "docs" / "examples" / "pbc.csv"
DEATH, FOLDS, PENALTIES = 2, 5, np.geomspace(1, 300, 6)
SKEWED = ["bili", "chol", "copper", "alk.phos", "ast", "trig", "protime"]
MAYO_SCORE = ["age", "edema", "bili", "albumin", "protime"]
QUICK = {"chains": 1, "warmup": 20, "draws": 20}
PRIORS = {"default": None, "spike_and_slab": kit.SpikeAndSlab()}


def trial() -> pd.DataFrame:
    table = pd.read_csv(TRIAL).drop(columns="id")
    table["censored"], table["sex"] = table.pop("status") != DEATH, 1.0 * (table["sex"] == "f")
    return table


def with_logs(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: np.log(table[name]) for name in SKEWED})


def by_statsmodels(X: Any, y: Any, family: str, censored: Any = None) -> np.ndarray:
    """The estimates, and their standard errors."""
    if family == "survival":
        known = sm.PHReg(y, X, status=~censored, ties="efron").fit()
    else:
        known = OrderedModel(y, X, distr="logit").fit(method="newton", disp=False)
    return np.array([known.params, known.bse])[:, : X.shape[1]]


def agreement(family: str, run: dict) -> Row:
    """The covariates are those of the Mayo risk score. The only feature is noise."""
    name = "time" if family == "survival" else "stage"
    table = with_logs(trial()).dropna(subset=[name, *MAYO_SCORE])
    X, y = table[MAYO_SCORE], table[name]
    arguments = {"family": family} | ({"censored": table["censored"]} if name == "time" else {})
    noise = np.random.default_rng(0).normal(size=len(X))
    fit = kit.fit(X.assign(noise=noise), y, adapt=False, covariates=MAYO_SCORE, **arguments, **run)
    ours, (estimates, errors) = fit.covariate_effects(), by_statsmodels(X, y, **arguments)
    print(fit, ours.assign(known=estimates, error=errors), sep="\n", flush=True)
    return {
        "rows": len(X),
        "converged": fit.diagnostics.converged,
        "worst_difference_in_errors": (np.abs(ours["mean"] - estimates) / errors).max(),
        "worst_sd_error": np.abs(ours["sd"] / errors - 1).max(),
        "noise_selected": fit.findings()["selected"].any(),
    }


def partial_likelihood(
    at: np.ndarray, X: np.ndarray, time: np.ndarray, is_event: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log of Cox's, with Breslow's rule for ties, and its gradient."""
    risks = (time >= time[is_event, None]) * np.exp(X @ at)
    totals = risks.sum(1)
    return np.sum(X[is_event] @ at - np.log(totals)), (is_event - (1 / totals) @ risks) @ X


def ridge_cox(table: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """Log relative hazards. The penalty has the best cross-validated partial likelihood (Verweij
    and van Houwelingen, 1993)."""
    X = table.drop(columns=["time", "censored"])
    center, spread = X.mean(), X.std()
    whole = [each.to_numpy() for each in ((X - center) / spread, table["time"], ~table["censored"])]
    parts = [[each[np.arange(len(X)) % FOLDS != fold] for each in whole] for fold in range(FOLDS)]

    def estimate(data: list[np.ndarray], penalty: float) -> np.ndarray:
        def loss(at: np.ndarray) -> tuple[float, np.ndarray]:
            fit, gradient = partial_likelihood(at, *data)
            return penalty * at @ at / 2 - fit, penalty * at - gradient

        return minimize(loss, np.zeros(X.shape[1]), jac=True, method="L-BFGS-B").x

    def held_out(penalty: float) -> float:
        fits = ((estimate(part, penalty), part) for part in parts)
        return sum(
            partial_likelihood(at, *whole)[0] - partial_likelihood(at, *part)[0]
            for at, part in fits
        )

    best = estimate(whole, max(PENALTIES, key=held_out))
    return ((new[X.columns] - center) / spread).to_numpy() @ best


def harrells_c(risk: np.ndarray, table: pd.DataFrame) -> float:
    time, is_event = table["time"].to_numpy(), ~table["censored"].to_numpy()
    is_earlier = is_event[:, None] & (time[:, None] < time)
    return (np.sign(risk[:, None] - risk)[is_earlier].mean() + 1) / 2


def concordance(prior: str, run: dict) -> Row:
    """On the patients with every value. Each fold is fitted by one chain."""
    table = trial().dropna()
    fold, scores = np.random.default_rng(0).permutation(len(table)) % FOLDS, []
    arguments = {"family": "survival", "censored": "censored", "curves": True}
    for train, test in ((table[fold != at], table[fold == at]) for at in range(FOLDS)):
        fit = kit.fit(
            train,
            "time",
            adapt=False,
            prior=PRIORS[prior],
            **arguments,
            **{"chains": 1, "draws": 300} | run,
        )
        risks = {
            "kit": fit.sample_predictions(test, scale="link").mean(("chain", "draw")).to_numpy(),
            "cox": ridge_cox(train, test),
            "cox_of_logs": ridge_cox(with_logs(train), with_logs(test)),
        }
        scores.append({name: harrells_c(risk, test) for name, risk in risks.items()})
        print(scores[-1], flush=True)
    by_fold = pd.DataFrame(scores)
    errors = by_fold.sub(by_fold.pop("kit"), axis=0).sem().add_suffix("_difference_error")
    return {"rows": len(table), **pd.DataFrame(scores).mean(), **errors}


CASES: dict[str, Callable[[dict], Row]] = {
    "cox": partial(agreement, "survival"),
    "ordered_model": partial(agreement, "ordinal"),
    **{f"concordance_{prior}": partial(concordance, prior) for prior in PRIORS},
}

if __name__ == "__main__":
    chosen = options(__doc__, "ordered_outcomes", CASES)
    for case in chosen.cases:
        run = {"progress": False} | (QUICK if chosen.quick else {})
        record(chosen.out, case, [isolated(2, CASES[case], run)])
