"""Find what decides a car's fuel economy, among its real columns and 100 columns of noise.

Fits the Auto MPG cars with pairs and without, and compares the two on cars that neither saw.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from vega_datasets import local_data

import kit

RESPONSE = "mpg"
NOISE_COLUMNS, HELD_OUT_SHARE = 100, 0.2


def cars_with_noise(rng: np.random.Generator, columns: int = NOISE_COLUMNS) -> pd.DataFrame:
    """The 392 cars without gaps."""
    cars = local_data.cars().drop(columns="Name").dropna().rename(columns=str.lower)
    cars = cars.rename(columns={"miles_per_gallon": RESPONSE, "weight_in_lbs": "weight"})
    cars["year"] = cars["year"].dt.year
    noise = pd.DataFrame(rng.standard_normal((len(cars), columns)), cars.index)
    return cars.join(noise.add_prefix("noise_"))


def selected_noise(fit: kit.Fit) -> set[str]:
    found = fit.groups().query("selected")
    members = (name for group in [*found["members_a"], *found["members_b"]] for name in group)
    return {name for name in members if name.startswith("noise_")}


def scores(fit: kit.Fit, held_out: pd.DataFrame) -> dict[str, Any]:
    predicted, observed = fit.predict(held_out), held_out[RESPONSE]
    covered = observed.between(predicted["obs_lower"], predicted["obs_upper"])
    return {
        "RMSE (mpg)": round(((observed - predicted["mean"]) ** 2).mean() ** 0.5, 2),
        "in 95% interval": f"{covered.mean():.0%}",
        "findings": fit.groups()["selected"].sum(),
        "noise columns selected": len(selected_noise(fit)),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help='approximate, with method="map"')
    parser.add_argument("--seed", type=int, default=0, help="of the noise, the split and the fits")
    options = parser.parse_args(arguments)

    rng = np.random.default_rng(options.seed)
    cars = cars_with_noise(rng)
    held_out = cars.sample(frac=HELD_OUT_SHARE, random_state=rng)
    training, method = cars.drop(held_out.index), "map" if options.quick else "auto"
    results = {}
    for name, pairs in (("With pairs", True), ("Main effects only", False)):
        fit = kit.fit(training, RESPONSE, pairs=pairs, method=method, seed=options.seed)
        print(f"{name}\n{'=' * len(name)}\n{fit}\n", flush=True)
        results[name] = scores(fit, held_out)
    print(f"On {len(held_out)} held-out cars:")
    print(pd.DataFrame.from_dict(results, orient="index").to_string())


if __name__ == "__main__":
    main()
