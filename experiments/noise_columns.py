"""Auto MPG among 100 and 200 columns of noise, after Agrawal et al.: who selects noise? Needs uv.

Each replicate draws new noise and holds out a new fifth of the cars.
"""

from functools import partial

import choices
import numpy as np
import pandas as pd
from auto_mpg import HELD_OUT_SHARE, RESPONSE, cars_with_noise
from replicates import Scores, run_study, short_fit


def compare(noise_columns: int, rng: np.random.Generator, quick: bool) -> Scores:
    noise_columns = 10 if quick else noise_columns
    cars = pd.get_dummies(cars_with_noise(rng, noise_columns), drop_first=True)
    y, X = cars.pop(RESPONSE).to_numpy(float), cars.to_numpy(float)
    is_noise = cars.columns.str.startswith("noise_")
    new = rng.permutation(len(y)) < HELD_OUT_SHARE * len(y)
    fitted = short_fit(X[~new], y[~new], rng, quick)
    found = {"kit": choices.of_kit(fitted, X[new])} | choices.of_lassos(X[~new], y[~new], X[new])
    result = {}
    for name, (terms, predicted) in found.items():
        false = sum(is_noise[list(term)].any() for term in terms)
        result[name] = {
            "real terms": len(terms) - false,
            "terms with noise": false,
            "held-out RMSE": np.mean((y[new] - predicted) ** 2) ** 0.5,
        }
    return result


SETTINGS = {f"noise{count}": partial(compare, count) for count in (100, 200)}

if __name__ == "__main__":
    run_study(__doc__, "noise_columns", SETTINGS, 10)
