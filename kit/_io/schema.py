"""Format 7: a `Record` as a tree whose keys are spelt out here. See docs/file-format.md.

No class or field name of the code is part of the format, so they may change freely. To change a
key or its meaning, raise `FORMAT_VERSION` and add a step to `upgrade`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from kit._data.calls import pack, packed_width, runs_of_markers, unpack
from kit._data.categories import Category
from kit._data.curves import Curves
from kit._data.design import Design
from kit._data.encoding import Encoding
from kit._data.groupings import (
    Grouping,
    RandomEffect,
    Relationship,
    Slope,
    levels_of,
    with_random_terms,
)
from kit._data.names import to_python
from kit._engines.base import State
from kit._engines.position import Position, Tuning
from kit._fitting.record import Record
from kit._fitting.run import Run
from kit._io.netcdf import Tree
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.families import family_named
from kit._model.families.base import Outcome
from kit._model.families.ordered import Levels
from kit._model.families.ordinal import CUT_RANGE, LOG_GAP_SD, Grades
from kit._model.families.student_t import NU_RATE, NU_SHAPE
from kit._model.families.survival import LOG_RATIO_SD, EventTimes
from kit._model.features import MISSING, Coding, Features, Uncoded
from kit._model.inclusion import SQUARE_SHARE, InclusionPrior
from kit._model.parameters import NOISE_FLOOR, RANDOM_DF, RANDOM_SCALE, SLAB_FLOOR, Globals
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._model.problem import DesignMatrix, GaussianData, Problem
from kit._model.scale_prior import ScalePrior
from kit._model.structure import Blocks, TermStructure
from kit._model.terms import Terms
from kit._model.trace import IncludedTerms, Trace
from kit._options import Settings, Solver
from kit._search.active_set import Split
from kit._search.forward_selection import Selection
from kit._search.initial_fit import InitialFit
from kit._setup import Route, Setup

FORMAT_VERSION = 7
# Parts of the model that no argument sets. A file holds them, so a release that changes one must
# first make it a setting, or it could not open any earlier file.
CONSTANTS = {
    "unpenalised_variance": UNPENALISED_VARIANCE,
    "noise_floor": NOISE_FLOOR,
    "nu_shape": NU_SHAPE,
    "nu_rate": NU_RATE,
    "random_df": RANDOM_DF,
    "random_scale": RANDOM_SCALE,
    "slab_floor": SLAB_FLOOR,
    "square_share": SQUARE_SHARE,
    "cut_range": CUT_RANGE,
    "log_gap_sd": LOG_GAP_SD,
    "log_ratio_sd": LOG_RATIO_SD,
}
_PRIORS: dict[str, type[Prior]] = {
    "horseshoe": Horseshoe,
    "regularized_horseshoe": RegularizedHorseshoe,
    "ridge": Ridge,
    "spike_and_slab": SpikeAndSlab,
}
A = TypeVar("A")
B = TypeVar("B")


def to_tree(record: Record) -> Tree:
    return {
        "data": _data_tree(record.design),
        "columns": _columns_tree(record.design.encoding),
        "arguments": _arguments_tree(record.settings),
        "model": _model_tree(record.setup, record.design.problem.structure),
        "search": _search_tree(record.setup),
        "run": run_tree(record),
    }


def from_tree(tree: Tree) -> Record:
    constants = tree["model"]["constants"]
    if not constants.items() <= CONSTANTS.items():  # a later family may bring more
        raise ValueError(f"its model has the constants {constants}, not {CONSTANTS}")
    design = _design(tree["data"], tree["model"]["terms"], _encoding(tree["columns"]))
    setup = _setup(tree["model"], tree["search"], design.problem.structure)
    return Record(
        design=design,
        settings=_settings(tree["arguments"]),
        setup=setup,
        run=_run(tree["run"]),
        finished=tree["run"]["finished"],
    )


def _optional(convert: Callable[[A], B], value: A | None) -> B | None:
    return None if value is None else convert(value)


def _gaussian_tree(observed: GaussianData) -> Tree:
    return {"response": observed.response, "precision": observed.precision}


def _gaussian(tree: Tree) -> GaussianData:
    return GaussianData(response=tree["response"], precision=tree["precision"])


def _terms_array(terms: Terms) -> np.ndarray:
    return terms.factors


def _terms(array: np.ndarray) -> Terms:
    return Terms(factors=array)


def _features_tree(features: Features) -> Tree:
    stored, coding, uncoded = features.storage
    packed = None if coding is None else _packed(stored)
    return {
        "stored": stored if packed is None else None,
        "packed": None if packed is None else {"calls": packed, "rows": stored.shape[1]},
        "coding": coding
        and {"center": coding.center, "spread": coding.spread, "fill": coding.fill},
        "uncoded": uncoded and {"place": uncoded.place, "values": uncoded.values},
    }


def _packed(codes: np.ndarray) -> np.ndarray | None:
    """Four to a byte, if all of them are counts of an allele or gaps."""
    packed = np.empty((len(codes), packed_width(codes.shape[1])), np.uint8)
    for run in runs_of_markers(*codes.shape):
        if ((codes[run].view(np.uint8) > 2) & (codes[run] != MISSING)).any():
            return None
        packed[run] = pack(codes[run])
    return packed


def _features(tree: Tree) -> Features:
    """A file may leave out `packed` and `uncoded`."""
    coding, packed, uncoded = tree["coding"], tree.get("packed"), tree.get("uncoded")
    coding = coding and Coding(
        center=coding["center"], spread=coding["spread"], fill=coding["fill"]
    )
    uncoded = uncoded and Uncoded(place=uncoded["place"], values=uncoded["values"])
    if packed is None:
        return Features.of(tree["stored"], coding, uncoded)
    features, codes = Features.blank(len(packed["calls"]), packed["rows"], coding)
    for run in runs_of_markers(*codes.shape):
        codes[run] = unpack(packed["calls"][run], np.int8(MISSING))[:, : packed["rows"]]
    return features.with_uncoded(uncoded)


def _levels_tree(levels: Levels) -> Tree:
    tree: Tree = {"values": levels.values, "counts": levels.counts}
    if isinstance(levels, Grades):
        return tree | {"kind": "grades", "names": list(levels.names)}
    assert isinstance(levels, EventTimes)
    own = {"hazards": levels.hazards, "period": levels.period, "end": levels.end}
    return tree | {"kind": "event_times"} | own


def _levels(tree: Tree) -> Levels:
    if tree["kind"] == "grades":
        return Grades(values=tree["values"], counts=tree["counts"], names=tuple(tree["names"]))
    return EventTimes(
        values=tree["values"],
        counts=tree["counts"],
        hazards=tree["hazards"],
        period=tree["period"],
        end=tree["end"],
    )


def _outcome_tree(outcome: Outcome) -> Tree:
    return {
        "values": outcome.values,
        "trials": outcome.trials,
        "shift": outcome.shift,
        "parameter": outcome.parameter,
        "censored": outcome.censored,
        "weights": outcome.weights,
        "levels": _optional(_levels_tree, outcome.levels),
    }


def _outcome(tree: Tree, family: str) -> Outcome:
    return Outcome(
        family=family_named(family, bool(np.any(tree["censored"]))),
        values=tree["values"],
        trials=tree["trials"],
        shift=tree["shift"],
        parameter=tree["parameter"],
        censored=tree["censored"],
        weights=tree["weights"],
        levels=_optional(_levels, tree["levels"]),
    )


def _data_tree(design: Design) -> Tree:
    return {
        "features": _features_tree(design.problem.rows.features),
        "unpenalised": design.problem.rows.unpenalised,
        "random_levels": levels_of(design.problem.rows, design.encoding.random),
        "gaussian": _gaussian_tree(design.problem.observed),
        "family": design.family.name,
        "outcome": _optional(_outcome_tree, design.outcome),
        "rows_used": design.rows_used,
        "offset": design.offset,
        "inverse_r": design.inverse_r,
    }


def _design(data: Tree, terms: Tree, encoding: Encoding) -> Design:
    structure = TermStructure.of_roles(
        role=terms["role"],
        has_main=terms["has_main"],
        pairs_with=terms["pairs_with"],
        squared=terms["squared"],
        block=terms["block"],
        scale=terms["scale"],
        has_triples=terms["triples"],
    )
    rows = DesignMatrix(features=_features(data["features"]), unpenalised=data["unpenalised"])
    rows = with_random_terms(rows, encoding.random, data["random_levels"])
    outcome = data["outcome"] and _outcome(data["outcome"], data["family"])
    return Design(
        problem=Problem(rows=rows, observed=_gaussian(data["gaussian"]), structure=structure),
        encoding=encoding,
        rows_used=data["rows_used"],
        offset=data["offset"],
        outcome=outcome,
        inverse_r=data["inverse_r"],
    )


def _columns_tree(encoding: Encoding) -> Tree:
    return {
        "names": encoding.names,
        "centers": encoding.centers,
        "spreads": encoding.spreads,
        "means": encoding.means,
        "feature_count": encoding.feature_count,
        "response": {
            "name": encoding.response_name,
            "center": encoding.response_center,
            "spread": encoding.response_spread,
            "weight_scale": encoding.weight_scale,
            "event": encoding.event,
            "non_event": encoding.non_event,
            "has_offset": encoding.has_offset,
        },
        "features": encoding.feature_columns,
        "covariates": encoding.covariate_columns,
        "categories": [
            {"name": name, "levels": category.levels, "commonest": category.commonest}
            for name, category in encoding.categories.items()
        ],
        "left_out": encoding.left_out,
        "array_layout": encoding.layout,
        "from_frame": encoding.from_frame,
        "imputes": encoding.imputes,
        "imputed": _optional(lambda counts: list(counts.items()), encoding.imputed),
        "curves": _optional(_curves_tree, encoding.curves),
        "contrasts": encoding.contrasts,
        "random": list(map(_random_tree, encoding.random)),
        "markers": _optional(_markers_tree, encoding.markers),
    }


def _markers_tree(markers: pd.DataFrame) -> Tree:
    return {
        "names": markers.index.tolist(),
        "chromosomes": markers["chromosome"].tolist(),
        "positions": markers["position"].to_numpy(),
        "alleles": markers["allele"].tolist(),
        "other_alleles": markers["other_allele"].tolist(),
    }


def _markers(tree: Tree) -> pd.DataFrame:
    columns = {
        "chromosome": tree["chromosomes"],
        "position": tree["positions"],
        "allele": tree["alleles"],
        "other_allele": tree["other_alleles"],
    }
    return pd.DataFrame(columns, pd.Index(tree["names"], name="marker"))


def _curves_tree(curves: Curves) -> Tree:
    return {"of": curves.variables, "knots": curves.knots, "heights": curves.heights}


def _curves(tree: Tree) -> Curves:
    return Curves(variables=tree["of"], knots=tree["knots"], heights=tree["heights"])


def _random_tree(effect: RandomEffect) -> Tree:
    tree: Tree = {"by": effect.by, "levels": effect.levels}
    if isinstance(effect, Grouping):
        slopes = [{"name": s.name, "column": s.column, "center": s.center} for s in effect.slopes]
        return tree | {"kind": "grouping", "slopes": slopes}
    return tree | {
        "kind": "kinship",
        "name": effect.name,
        "labelled": effect.is_labelled,
        "root": effect.root,
        "variances": effect.variances,
    }


def _random(tree: Tree) -> RandomEffect:
    if tree["kind"] == "grouping":
        slopes = [
            Slope(name=s["name"], column=s["column"], center=s["center"]) for s in tree["slopes"]
        ]
        return Grouping(by=tree["by"], levels=tree["levels"], slopes=slopes)
    return Relationship(
        name=tree["name"],
        by=tree["by"],
        levels=tree["levels"],
        is_labelled=tree["labelled"],
        root=tree["root"],
        variances=tree["variances"],
    )


def _encoding(tree: Tree) -> Encoding:
    response = tree["response"]
    return Encoding(
        names=tree["names"],
        centers=tree["centers"],
        spreads=tree["spreads"],
        means=tree["means"],
        feature_count=tree["feature_count"],
        response_name=response["name"],
        response_center=response["center"],
        response_spread=response["spread"],
        weight_scale=response["weight_scale"],
        event=response["event"],
        non_event=response["non_event"],
        has_offset=response["has_offset"],
        feature_columns=tree["features"],
        covariate_columns=tree["covariates"],
        categories={
            each["name"]: Category(
                levels=each["levels"],
                commonest=each["commonest"],
                has_reference=tree["contrasts"] == "treatment",
            )
            for each in tree["categories"]
        },
        left_out=tree["left_out"],
        layout=tree["array_layout"],
        from_frame=tree["from_frame"],
        imputes=tree["imputes"],
        imputed=_optional(dict, tree["imputed"]),
        curves=_optional(_curves, tree["curves"]),
        contrasts=tree["contrasts"],
        random=list(map(_random, tree["random"])),
        markers=_optional(_markers, tree.get("markers")),  # which a file may leave out
    )


def _arguments_tree(settings: Settings) -> Tree:
    """The keys are those of the public interface, which never change."""
    (name,) = (name for name, kind in _PRIORS.items() if isinstance(settings.prior, kind))
    options = {key: to_python(value) for key, value in dataclasses.asdict(settings.prior).items()}
    return {
        "prior": name,
        "prior_options": options,
        "method": settings.method,
        "chains": settings.chains,
        "warmup": settings.warmup,
        "draws": settings.draws,
        "seed": settings.seed,
    }


def _settings(tree: Tree) -> Settings:
    options = {key: to_python(value) for key, value in tree["prior_options"].items()}
    return Settings(
        prior=_PRIORS[tree["prior"]](**options),
        method=tree["method"],
        chains=tree["chains"],
        warmup=tree["warmup"],
        draws=tree["draws"],
        seed=tree["seed"],
    )


def _model_tree(setup: Setup, structure: TermStructure) -> Tree:
    prior, split = setup.prior, setup.split
    return {
        "constants": CONSTANTS,
        "terms": {
            "role": structure.role,
            "has_main": structure.has_main,
            "pairs_with": structure.pairs_with,
            "squared": structure.squared,
            "block": structure.blocks.start,
            "scale": structure.scales.start,
            "triples": structure.has_triples,
        },
        "inclusion": _optional(_inclusion_tree, setup.inclusion),
        "prior": {
            "sampled": prior.sampled,
            "fixed": prior.fixed,
            "tau0": prior.tau0,
            "tau_ceiling": prior.tau_ceiling if math.isfinite(prior.tau_ceiling) else None,
            "information": prior.information,
            "slab_scale": prior.slab_scale,
            "slab_df": prior.slab_df,
            "inverse_gamma_noise": prior.inverse_gamma_noise,
            "coupling": prior.coupling,
            "local_scales": prior.has_locals,
            "regularized": prior.regularized,
        },
        "solver": setup.solver.value,
        "route": setup.route.value,
        "active_terms": split and _terms_array(split.active),
        "weak_terms": split and _terms_array(split.weak),
        "warmup": setup.warmup,
    }


def _inclusion_tree(prior: InclusionPrior) -> Tree:
    return {
        "first_column": prior.variable,
        "unit": prior.whole.start,
        "share": prior.share,
        "rarity": prior.rarity,
        "most_units": prior.most,
        "background": prior.has_background,
    }


def _inclusion(tree: Tree, structure: TermStructure) -> InclusionPrior:
    return InclusionPrior(
        structure=structure,
        variable=tree["first_column"],
        whole=Blocks.of(tree["unit"]),
        share=tree["share"],
        rarity=tree["rarity"],
        most=tree["most_units"],
        has_background=tree["background"],
    )


def _search_tree(setup: Setup) -> Tree:
    selection, initial_fit = setup.selection, setup.initial_fit
    return {
        "forward_selection": selection
        and {
            "terms": _terms_array(selection.terms),
            "effects": selection.effects,
            "noise": selection.noise,
            "residual": selection.residual,
            "candidate_pairs": _terms_array(selection.candidates),
            "share_searched": float(selection.searched),
            "reach": selection.reach,
            "random_sds": selection.random_sds,
        },
        "initial_fit": initial_fit
        and {
            "latent": initial_fit.latent,
            "gaussian": _gaussian_tree(initial_fit.observed),
            "parameter": initial_fit.parameter,
        },
    }


def _setup(model: Tree, search: Tree, structure: TermStructure) -> Setup:
    prior, selection, first = model["prior"], search["forward_selection"], search["initial_fit"]
    split = None
    if model["active_terms"] is not None:
        split = Split(active=_terms(model["active_terms"]), weak=_terms(model["weak_terms"]))
    return Setup(
        prior=ScalePrior(
            tau0=prior["tau0"],
            tau_ceiling=prior["tau_ceiling"] or math.inf,
            information=prior["information"],
            slab_scale=prior["slab_scale"],
            slab_df=prior["slab_df"],
            fixed=prior["fixed"],
            sampled=tuple(prior["sampled"]),
            inverse_gamma_noise=prior["inverse_gamma_noise"],
            coupling=prior["coupling"],
            has_locals=prior["local_scales"],
            regularized=prior["regularized"],
        ),
        solver=Solver(model["solver"]),
        route=Route(model["route"]),
        warmup=model["warmup"],
        split=split,
        inclusion=model["inclusion"] and _inclusion(model["inclusion"], structure),
        selection=selection
        and Selection(
            terms=_terms(selection["terms"]),
            effects=selection["effects"],
            noise=selection["noise"],
            residual=selection["residual"],
            candidates=_terms(selection["candidate_pairs"]),
            searched=selection["share_searched"],
            reach=selection["reach"],
            random_sds=tuple(selection["random_sds"]),
        ),
        initial_fit=first
        and InitialFit(
            latent=first["latent"],
            observed=_gaussian(first["gaussian"]),
            parameter=first["parameter"],
        ),
    )


def run_tree(record: Record) -> Tree:
    """All that changes while the chains run."""
    run = record.run
    states: list[Any] = run.states or [None] * len(run.traces)  # a mode has none
    return {
        "finished": record.finished,
        "seconds": run.seconds,
        "chains": [
            {
                "draws": _optional(_draws_tree, trace),
                "position": _optional(lambda each: _position_tree(each.position), state),
                "tuning": _optional(_tuning_tree, state and Tuning.of(state)),
            }
            for state, trace in zip(states, run.traces, strict=True)
        ],
    }


def _run(tree: Tree) -> Run:
    chains = tree["chains"]
    states: list[State] = [
        _position(chain["position"], _optional(_tuning, chain["tuning"]))
        for chain in chains
        if chain["position"] is not None
    ]
    traces = [_optional(_trace, chain["draws"]) for chain in chains]
    return Run(states=states, traces=traces, seconds=tree["seconds"])


def _scales_tree(scales: Globals) -> Tree:
    return scales.values


def _scales(tree: Tree) -> Globals:
    return Globals(values=tree)


def _draws_tree(trace: Trace) -> Tree:
    return {
        "scales": _scales_tree(trace.scales),
        "local": {
            "before": trace.before,
            "change_counts": trace.change_counts,
            "changed": trace.changed,
            "changed_to": trace.changed_to,
        },
        "coefficients": trace.coefficients,
        "gaussian": trace.observed,
        "parameter": trace.parameter,
        "diverging": trace.diverging,
        "steps": trace.steps,
        "included": trace.included
        and {
            "counts": trace.included.counts,
            "terms": _terms_array(trace.included.terms),
            "effects": trace.included.effects,
        },
    }


def _trace(tree: Tree) -> Trace:
    included = tree["included"]
    return Trace(
        scales=_scales(tree["scales"]),
        before=tree["local"]["before"],
        change_counts=tree["local"]["change_counts"],
        changed=tree["local"]["changed"],
        changed_to=tree["local"]["changed_to"],
        coefficients=tree["coefficients"],
        observed=tree["gaussian"],
        parameter=tree["parameter"],
        diverging=tree["diverging"],
        steps=tree["steps"],
        included=included
        and IncludedTerms(
            counts=included["counts"], terms=_terms(included["terms"]), effects=included["effects"]
        ),
    )


def _position_tree(position: Position) -> Tree:
    return {
        "key": position.key,
        "sweeps": position.sweeps,
        "scales": _optional(_scales_tree, position.scales),
        "local": position.local,
        "included": _optional(_terms_array, position.included),
        "gaussian": _optional(_gaussian_tree, position.observed),
        "parameter": position.parameter,
        "latent": position.latent,
    }


def _tuning_tree(tuning: Tuning) -> Tree:
    return {"sampler_version": tuning.sampler_version, "state": tuning.values}


def _tuning(tree: Tree) -> Tuning:
    return Tuning(sampler_version=tree["sampler_version"], values=tree["state"])


def _position(tree: Tree, tuning: Tuning | None) -> Position:
    return Position(
        key=tree["key"],
        sweeps=tree["sweeps"],
        scales=_optional(_scales, tree["scales"]),
        local=tree["local"],
        included=_optional(_terms, tree["included"]),
        observed=_optional(_gaussian, tree["gaussian"]),
        parameter=tree["parameter"],
        latent=tree["latent"],
        tuning=tuning,
    )
