"""From a tree of format 1 or 2 to one of format 3.

They did not hold the resolved model, so the rules and constants of their releases are frozen here.
Nothing in this file may follow a later change of the library.
"""

import json
from typing import Any

import numpy as np

from kit._io.netcdf import Tree

_SCALES = ("sigma", "tau1", "rho", "q", "slab")
_OLD_NAMES = {"tau1": "tau", "q": "square"}
_PRIORS = {
    "Horseshoe": "horseshoe",
    "RegularizedHorseshoe": "regularized_horseshoe",
    "Ridge": "ridge",
}


def from_format_2(manifest: Tree) -> Tree:
    """Format 1 is the same, without the fields of the families and of `qr`."""
    prior_class = manifest["fields"]["settings"]["fields"]["prior"]["class"]
    old = _untagged(manifest)
    design, settings, setup, run = old["design"], old["settings"], old["setup"], old["run"]
    problem, outcome, split = design["problem"], design.get("outcome"), setup["split"]
    structure, family = problem["structure"], outcome["family"] if outcome else "gaussian"
    own = np.arange(len(structure["kind"]))
    states = run["states"] or [None] * len(run["traces"])
    prior = _resolved_prior(_PRIORS[prior_class], settings["prior"], problem, outcome)
    names = [*prior["sampled"], *prior["fixed"]]  # any other scale was held at 1
    return {
        "data": {
            "features": {"stored": problem["rows"]["features"], "coding": None},
            "unpenalised": problem["rows"]["fixed"],
            "gaussian": problem["observed"],
            "family": family,
            "outcome": outcome
            and renamed(outcome, "values", "trials", "shift", parameter="nuisance"),
            "rows_used": design["rows_used"],
            "offset": design["offset"],
            "inverse_r": design.get("inverse_r"),
        },
        "columns": _columns(json.loads(design["encoding"]["encoding"])),
        "arguments": settings | {"prior": _PRIORS[prior_class], "prior_options": settings["prior"]},
        "model": {
            "constants": {
                "unpenalised_variance": 100.0,
                "noise_floor": 1e-3,
                "nu_shape": 2.0,
                "nu_rate": 0.1,
            },
            "terms": renamed(structure, "has_main", "pairs_with", "squared", role="kind")
            | {"block": np.column_stack([own, structure["siblings"]]).min(1), "scale": own},
            "prior": prior,
            "solver": _solver(settings["method"], problem),
            "route": _route(settings["method"], outcome),
            "active_terms": split and _terms(split["active"]),
            "weak_terms": split and _terms(split["weak"]),
            "warmup": setup["warmup"],
        },
        "search": _search(setup["survey"], setup.get("expansion")),
        "run": {
            "finished": old["finished"],
            "seconds": run["seconds"],
            "chains": [
                {
                    "draws": trace and _draws(trace, names),
                    "position": state and _position(state, names),
                    "tuning": None,
                }
                for state, trace in zip(states, run["traces"], strict=True)
            ],
        },
    }


def _untagged(node: Any) -> Any:
    match node:
        case {"class": _, "fields": fields}:
            return {name: _untagged(each) for name, each in fields.items()}
        case {"tuple": items} | [*items]:
            return [_untagged(each) for each in items]
    return node


def renamed(tree: Tree, *kept: str, **old_names: str) -> Tree:
    return {name: tree[name] for name in kept} | {new: tree[old] for new, old in old_names.items()}


def _terms(terms: Tree) -> np.ndarray:
    return np.stack([terms["first"], terms["second"]], axis=1)


def _columns(old: Tree) -> Tree:
    response = renamed(
        old,
        "weight_scale",
        "has_offset",
        name="response_name",
        center="response_center",
        spread="response_spread",
    )
    return {
        **renamed(old, "names", "feature_count", "left_out", "from_frame", "imputes"),
        **renamed(
            old, features="feature_columns", covariates="covariate_columns", array_layout="layout"
        ),
        **{name: np.array(old[name], float) for name in ("centers", "spreads", "means")},
        "response": response | {"event": old.get("event"), "non_event": None},
        "categories": [
            {"name": name, "levels": levels, "commonest": commonest}
            for name, (levels, commonest) in old["categories"]
        ],
        "imputed": None,
    }


def _main_count(structure: Tree) -> int:
    return int(np.array(structure["has_main"])[structure["kind"]].sum())


def _pair_count(structure: Tree) -> int:
    counts = np.bincount(structure["kind"], minlength=len(structure["has_main"]))
    allowed = np.array(structure["pairs_with"], int)
    within_factors = (structure["siblings"] != np.arange(counts.sum())[:, None]).sum()
    return int(counts @ allowed @ counts - counts @ allowed.diagonal() - within_factors) // 2


def _resolved_prior(name: str, options: Tree, problem: Tree, outcome: Tree | None) -> Tree:
    structure, regularized = problem["structure"], name == "regularized_horseshoe"
    d = _main_count(structure) or len(structure["kind"])
    expected, sigma = options.get("expected") or min(5, d / 2), options.get("sigma", "half_normal")
    information = float(len(problem["observed"]["precision"]))
    if outcome and outcome["family"] != "student_t":
        sigma, information = 1.0, float(problem["observed"]["precision"].sum())
    tau0, ceiling = float(expected / (d - expected) / information**0.5), None
    if regularized and outcome and outcome["family"] == "binomial":
        rarer = min(outcome["values"].sum(), (outcome["trials"] - outcome["values"]).sum())
        if (share := rarer / 5 / d) < 1:
            ceiling = max(tau0, float(2.0 * np.tan(np.pi / 2 * share)))
    values = {"sigma": None if isinstance(sigma, str) else sigma, "tau1": options.get("tau1")}
    has = {"rho": _pair_count(structure), "q": structure["has_squares"], "slab": regularized}
    values |= {scale: None for scale, is_there in has.items() if is_there}
    return {
        "sampled": [scale for scale, value in values.items() if value is None],
        "fixed": {scale: float(value) for scale, value in values.items() if value is not None},
        "tau0": tau0,
        "tau_ceiling": ceiling,
        "information": information,
        "slab_scale": float(options.get("slab_scale") or 2.0),
        "slab_df": float(options.get("slab_df") or 8.0),
        "inverse_gamma_noise": isinstance(sigma, str) and sigma == "inverse_gamma",
        "coupling": int(options.get("coupling", 2)),
        "local_scales": name != "ridge",
        "regularized": regularized,
    }


def _solver(method: str, problem: Tree) -> str:
    if method in ("explicit", "active"):
        return method
    structure, (fixed, rows) = problem["structure"], problem["rows"]["fixed"].shape
    terms = fixed + _main_count(structure) + _pair_count(structure) + structure["squared"].sum()
    return "weight_space" if method in ("auto", "map") and terms <= min(rows, 2_500) else "kernel"


def _route(method: str, outcome: Tree | None) -> str:
    if outcome is None or method in ("explicit", "active", "map"):
        return "direct"
    trials = outcome["trials"]
    is_small_binomial = (
        outcome["family"] == "binomial" and trials.mean() <= 16 and len(trials) <= 5_000
    )
    return "augmented" if is_small_binomial or outcome["family"] == "student_t" else "corrected"


def _search(survey: Tree | None, expansion: Tree | None) -> Tree:
    return {
        "forward_selection": survey
        and renamed(survey, "effects", "noise", "residual", share_searched="searched")
        | {"terms": _terms(survey["terms"]), "candidate_pairs": _terms(survey["candidates"])},
        "initial_fit": expansion
        and renamed(expansion, "latent", gaussian="observed", parameter="nuisance"),
    }


def _draws(trace: Tree, names: list[str]) -> Tree:
    return renamed(trace, "coefficients", "diverging", "steps") | {
        "scales": {name: trace["scales"][:, _SCALES.index(name)] for name in names},
        "local": renamed(trace, "before", "change_counts", "changed", "changed_to"),
        "gaussian": trace.get("observed"),
        "parameter": trace.get("nuisance"),
    }


def _position(state: Tree, names: list[str]) -> Tree:
    point, working = state.get("point", state), state.get("working") or {}
    scales = point.get("scales")  # the explicit reference kept none
    return renamed(state, "key", "sweeps") | {
        "scales": scales and {name: scales[_OLD_NAMES.get(name, name)] for name in names},
        "local": point["local"],
        "gaussian": working.get("observed"),
        "parameter": working.get("nuisance"),
    }
