"""Write the example report of the docs, on what decides a car's fuel economy."""

import argparse
from pathlib import Path

from vega_datasets import local_data

import kit
from kit._report.page import write_report

EXAMPLE = Path(__file__).parents[1] / "docs" / "example-report.html"
CREDIT = (
    "The data are the 392 complete cars of Auto MPG (Donoho and Ramos, 1982), from vega-datasets."
)


def fit_cars() -> kit.Fit:
    cars = local_data.cars().drop(columns="Name").dropna().rename(columns=str.lower)
    cars = cars.rename(columns={"miles_per_gallon": "mpg", "weight_in_lbs": "weight"})
    cars["year"] = cars["year"].dt.year
    return kit.fit(cars, "mpg", curves=["year"], contrasts="sum")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=EXAMPLE, help="the page to write")
    path = parser.parse_args().out
    write_report(fit_cars()._analysis, path, notes=[CREDIT])  # fit.report, with the credit
