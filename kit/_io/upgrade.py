"""From the trees of older formats to the current one, by pure functions.

Nothing in this file may follow a later change of the library.
"""

from typing import Any

import numpy as np

from kit._io.format_2 import from_format_2, renamed
from kit._io.netcdf import Tree

# Formats 4 to 6 only added keys. These are their values in a file that lacks them.
_ADDED: Tree = {
    "data": {
        "features": {"packed": None, "uncoded": None},
        "outcome": {"censored": 0.0, "weights": 1.0, "levels": None},
        "random_levels": [],
    },
    "columns": {"curves": None, "contrasts": "treatment", "random": [], "markers": None},
    "model": {"inclusion": None, "terms": {"triples": False}},
    "search": {"forward_selection": {"random_sds": [], "reach": None}},
    "run": {"chains": {"draws": {"included": None}, "position": {"included": None}}},
}
_NOT_KEPT = {"kind": "not_kept"}


def upgraded(version: int, tree: Tree) -> Tree:
    if version <= 2:
        tree = from_format_2(tree)
    if version <= 6:
        tree = _from_format_6(_filled(tree, _ADDED))
    if version <= 7:  # the other keys of formats 8 and 9 have defaults
        tree = tree | {"choices": [], "options": tree["options"] | {"adapt": False}}
    return tree


def _filled(tree: Any, added: Tree) -> Any:
    if not isinstance(tree, dict):
        return tree and [_filled(each, added) for each in tree]
    inner = {key: _filled(tree[key], each) for key, each in added.items() if isinstance(each, dict)}
    return added | tree | inner


def _from_format_6(tree: Tree) -> Tree:
    """It mixed the response with the design, and held only the options of the sampler."""
    data, columns, model = tree["data"], tree["columns"], tree["model"]
    outcome, structure = data["outcome"], dict(model["terms"])
    structure["has_triples"] = structure.pop("triples")
    split = renamed(model, active="active_terms", weak="weak_terms")
    chains = [
        {
            "draws": each["draws"] and each["draws"] | each["draws"]["local"],
            "position": each["position"] and each["position"] | {"tuning": each["tuning"]},
        }
        for each in tree["run"]["chains"]
    ]
    return {
        "design": renamed(data, "rows_used", "inverse_r", "random_levels")
        | {"rows": renamed(data, "features", "unpenalised")}
        | {"structure": structure, "encoding": _encoding(columns)},
        "response": columns["response"]
        | renamed(data, "gaussian", "offset")
        | {"outcome": outcome and outcome | {"family": data["family"]}},
        "options": _sampler_options(tree["arguments"])
        | _response_options(data, columns["response"])
        | _design_options(data, columns, structure),
        "constants": model["constants"],
        "setup": renamed(model, "prior", "solver", "route", "warmup", "inclusion")
        | tree["search"]
        | {"split": None if split["active"] is None else split},
        "run": tree["run"] | {"chains": chains},
    }


def _encoding(columns: Tree) -> Tree:
    reference = {"has_reference": columns["contrasts"] == "treatment"}
    markers = columns["markers"] and renamed(
        columns["markers"],
        marker="names",
        chromosome="chromosomes",
        position="positions",
        allele="alleles",
        other_allele="other_alleles",
    )
    categories = [[each["name"], each | reference] for each in columns["categories"]]
    return columns | {"categories": categories, "markers": markers}


def _sampler_options(arguments: Tree) -> Tree:
    prior = {"kind": arguments["prior"]} | arguments["prior_options"]
    return renamed(arguments, "method", "chains", "warmup", "draws", "seed") | {"prior": prior}


def _response_options(data: Tree, response: Tree) -> Tree:
    family, outcome = data["family"], data["outcome"]
    weights = outcome["weights"] if outcome else data["gaussian"]["precision"]
    was_given = {
        "trials": family == "binomial" and response["event"] is None,
        "offset": response["has_offset"],
        "censored": outcome and np.any(outcome["censored"]),
        "precision_weights": np.ptp(weights) > 0 or response["weight_scale"] != 1,
    }
    by_row = {name: _NOT_KEPT if is_given else None for name, is_given in was_given.items()}
    return {"family": family, "event": response["event"]} | by_row


def _design_options(data: Tree, columns: Tree, structure: Tree) -> Tree:
    """Options that give this design, though the call may have spelt them otherwise."""
    covariates, curves, response = columns["covariates"], columns["curves"], columns["response"]
    variables = [*columns["features"], None, *covariates]  # None is the intercept
    allowed = np.array(structure["pairs_with"])
    has_all_pairs = bool(allowed.all() and all(structure["has_main"]))
    is_scaled = (columns["spreads"] != 1).any() or response["spread"] != 1
    # Columns of ±1 need no scaling, and summed categories are centred either way.
    is_centred = (columns["centers"] == columns["means"]).all() and not columns["categories"]
    random = list(map(_random_option, columns["random"]))
    dropping = "raise" if data["rows_used"].all() else "drop"
    return {
        "features": [each for each in columns["features"] if each not in covariates],
        "covariates": covariates,
        "missing": "impute" if columns["imputes"] else dropping,
        "pairs": has_all_pairs or (_NOT_KEPT if allowed.any() else False),
        "squares": bool(structure["squared"].any()),
        "triples": structure["has_triples"],
        "curves": [variables[at] for at in curves["of"]] if curves else False,
        "contrasts": columns["contrasts"] if columns["categories"] else None,  # any would do
        "standardize": bool(is_scaled or is_centred),
        "qr": data["inverse_r"] is not None,
        "random": _NOT_KEPT if _NOT_KEPT in random else random,
    }


def _random_option(effect: Tree) -> Tree:
    if effect["kind"] == "grouping":
        slopes = [slope["name"] for slope in effect["slopes"]]
        return {"kind": "random", "by": effect["by"], "slopes": slopes}
    return {"kind": "kinship_of_features"} if effect["root"] is None else _NOT_KEPT
