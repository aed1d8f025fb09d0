"""A `Record` as a tree of plain values and arrays, and back. See docs/file-format.md.

cattrs saves each field of a record by its annotation, and under its name. So to rename a field,
give it its old key in `_KEYS`. To add a key or change its meaning, raise `FORMAT_VERSION` and add a
step to `upgrade`. No class is named in a file.
"""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
import pandas as pd
from cattrs import Converter, cols, gen, override
from jaxtyping import AbstractArray

from kit._data.curves import Curves
from kit._data.data import Data, Design
from kit._data.encoding import Encoding
from kit._data.groupings import (
    Grouping,
    RandomEffect,
    Relationship,
    Timeline,
    levels_of,
    with_random_terms,
)
from kit._data.response import Response
from kit._data.shared_table import SharedTable
from kit._engines.position import Position, Tuning
from kit._fitting.record import Record
from kit._fitting.run import Run
from kit._io.netcdf import Tree
from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.families import family_named
from kit._model.families.base import Outcome
from kit._model.families.continuous import NU_RATE, NU_SHAPE
from kit._model.families.ordinal import CUT_RANGE, LOG_GAP_SD, Grades
from kit._model.families.survival import LOG_RATIO_SD, EventTimes
from kit._model.features import Coding, Features, Uncoded
from kit._model.inclusion import SQUARE_SHARE, InclusionPrior
from kit._model.packed import PackedCodes
from kit._model.priors import Horseshoe, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._model.problem import DesignMatrix
from kit._model.requests import Between, By, Kinship, Random, Serial
from kit._model.scale_prior import NOISE_FLOOR, RANDOM_DF, RANDOM_SCALE, SLAB_FLOOR, ScalePrior
from kit._model.scales import Globals
from kit._model.structure import Blocks, TermStructure
from kit._model.terms import Terms
from kit._model.trace import Trace
from kit._options import NOT_KEPT, Choice, Options
from kit._search.forward_selection import Selection
from kit._search.initial_fit import InitialFit
from kit._setup import Setup
from kit._util.arrays import PADDING
from kit._util.names import to_python

FORMAT_VERSION = 9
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
# The fields whose key is not their name.
_KEYS: dict[type, dict[str, str]] = {
    Encoding: {
        "feature_columns": "features",
        "covariate_columns": "covariates",
        "layout": "array_layout",
    },
    Curves: {"variables": "of"},
    Relationship: {"is_labelled": "labelled"},
    Response: {"observed": "gaussian"},
    Setup: {"selection": "forward_selection"},
    ScalePrior: {"has_locals": "local_scales"},
    InclusionPrior: {
        "variable": "first_column",
        "whole": "unit",
        "most": "most_units",
        "has_background": "background",
    },
    Selection: {"candidates": "candidate_pairs", "searched": "share_searched"},
    InitialFit: {"observed": "gaussian"},
    Trace: {"observed": "gaussian"},
    Position: {"observed": "gaussian"},
    Tuning: {"values": "state"},
}
# Where a value may be one of several records, its key "kind" says which.
_KINDS: dict[str, type] = {
    "horseshoe": Horseshoe,
    "regularized_horseshoe": RegularizedHorseshoe,
    "ridge": Ridge,
    "spike_and_slab": SpikeAndSlab,
    "between": Between,
    "random": Random,
    "serial": Serial,
    "kinship_of_features": Kinship,
    "grouping": Grouping,
    "kinship": Relationship,
    "timeline": Timeline,
    "grades": Grades,
    "event_times": EventTimes,
}
NOT_KEPT_TREE = {"kind": "not_kept"}

_converter = Converter(detailed_validation=False)
_tree, _built = _converter.unstructure, _converter.structure


def to_tree(record: Record) -> Tree:
    design, setup = record.data.design, _tree(record.setup)
    if setup["inclusion"]:
        del setup["inclusion"]["structure"]  # which is the design's
    if math.isinf(setup["prior"]["tau_ceiling"]):  # JSON has no such number
        setup["prior"]["tau_ceiling"] = None
    return {
        "design": _tree(design) | {"random_levels": levels_of(design.rows, design.encoding.random)},
        "response": _tree(record.data.y),
        "options": options_tree(record.options),
        "choices": [each._asdict() | {"options": list(each.options)} for each in record.choices],
        "constants": CONSTANTS,
        "setup": setup,
        "run": run_tree(record),
    }


def from_tree(tree: Tree, features: Callable[[Encoding], Features] | None = None) -> Record:
    """With `features` in place of the tree's own, if it shares them."""
    constants, setup, chains = tree["constants"], tree["setup"], tree["run"]["chains"]
    if not constants.items() <= CONSTANTS.items():  # a later family may bring more
        raise ValueError(f"its model has the constants {constants}, not {CONSTANTS}")
    design = _built(tree["design"], Design)
    if features is not None:
        design = replace(design, rows=replace(design.rows, features=features(design.encoding)))
    rows = with_random_terms(design.rows, design.encoding.random, tree["design"]["random_levels"])
    setup = setup | {
        "prior": setup["prior"] | {"tau_ceiling": setup["prior"]["tau_ceiling"] or math.inf},
        "inclusion": setup["inclusion"] and setup["inclusion"] | {"structure": design.structure},
    }
    return Record(
        data=Data(replace(design, rows=rows), _built(tree["response"], Response)),
        options=Options(**{name: _option(each) for name, each in tree["options"].items()}),
        setup=_built(setup, Setup),
        run=Run(
            states=[_built(each["position"], Position) for each in chains if each["position"]],
            traces=[each["draws"] and _built(each["draws"], Trace) for each in chains],
            seconds=tree["run"]["seconds"],
        ),
        finished=tree["run"]["finished"],
        choices=tuple(Choice(**x | {"options": tuple(x["options"])}) for x in tree["choices"]),
    )


def shared_tree(table: SharedTable) -> Tree:
    return _tree(table)


def shared_table(tree: Tree) -> SharedTable:
    return _built(tree, SharedTable)


def run_tree(record: Record) -> Tree:
    """All that changes while the chains run."""
    run = record.run
    positions: list[Any] = [replace(each.position, tuning=Tuning.of(each)) for each in run.states]
    chains = zip(run.traces, positions or [None] * len(run.traces), strict=True)  # a mode has none
    return {
        "finished": record.finished,
        "seconds": run.seconds,
        "chains": [{"draws": _tree(trace), "position": _tree(at)} for trace, at in chains],
    }


def options_tree(options: Options) -> Tree:
    return {name: _option_tree(value) for name, value in options.arguments().items()}


def _option_tree(value: Any) -> Any:
    """A value for each row, or a kinship matrix, is kept only as the model sees it."""
    if (value := to_python(value)) is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple) and NOT_KEPT_TREE not in (items := list(map(_option_tree, value))):
        return items
    if kind := _kind(value):
        given = {each.name: _option_tree(getattr(value, each.name)) for each in fields(value)}
        if NOT_KEPT_TREE not in given.values():
            return kind | given
    return NOT_KEPT_TREE


def _option(tree: Any) -> Any:
    if isinstance(tree, list):
        return tuple(map(_option, tree))
    if not isinstance(tree, dict):
        return to_python(tree)
    given = {name: _option(each) for name, each in tree.items() if name != "kind"}
    return NOT_KEPT if tree == NOT_KEPT_TREE else _KINDS[tree["kind"]](**given)


def _kind(value: Any) -> Tree:
    return next(({"kind": name} for name, kind in _KINDS.items() if isinstance(value, kind)), {})


def _of_kind(tree: Tree) -> Any:
    return _built(tree, _KINDS[tree["kind"]])


def _features_tree(features: Features) -> Tree:
    stored, coding, uncoded = features.storage
    packed = _packed_tree(stored.detached()) if isinstance(stored, PackedCodes) else None
    return {
        "stored": stored if packed is None else None,
        "packed": packed,
        "coding": _tree(coding),
        "uncoded": _tree(uncoded),
    }


def _packed_tree(codes: PackedCodes) -> Tree:
    filled = codes.filled
    fine = filled and {"columns": filled.starts != PADDING, "filled": filled.codes}
    return {"calls": codes.calls, "rows": codes.shape[1], "fine": fine}


def _features(tree: Tree) -> Features:
    coding = tree["coding"] and _built(tree["coding"], Coding)
    uncoded = tree["uncoded"] and _built(tree["uncoded"], Uncoded)
    if (packed := tree["packed"]) is None:
        return Features.of(tree["stored"], coding, uncoded)
    codes = PackedCodes.whole(packed["calls"], packed["rows"])
    if (fine := packed.get("fine")) is not None:
        codes = codes.with_filled(fine["columns"], fine["filled"])
    return Features.of(codes, coding, uncoded)


def _structure_tree(structure: TermStructure) -> Tree:
    """The arguments of `of_roles`."""
    names = "role", "has_main", "pairs_with", "squared", "has_triples"
    blocks = {"block": structure.blocks.start, "scale": structure.scales.start}
    return {name: getattr(structure, name) for name in names} | blocks


def _outcome_tree(outcome: Outcome) -> Tree:
    levels = outcome.levels and _kind(outcome.levels) | _tree(outcome.levels)
    return vars(outcome) | {"family": outcome.family.name, "levels": levels}


def _outcome(tree: Tree) -> Outcome:
    family = family_named(tree["family"], bool(np.any(tree["censored"])))
    levels = tree["levels"] and _of_kind(tree["levels"])
    tree = tree | {"family": family, "levels": levels}
    return Outcome(**tree)


def _markers_tree(markers: pd.DataFrame) -> Tree:
    columns = {str(name): column.tolist() for name, column in markers.reset_index().items()}
    return columns | {"position": markers["position"].to_numpy()}


def _is_plain(annotation: Any) -> bool:
    """Whether a file holds such a value as it is, so that a long list need not be walked."""
    if get_origin(annotation) in (list, Union, UnionType):
        return all(map(_is_plain, get_args(annotation)))
    plain = np.ndarray, AbstractArray, str, int, float, NoneType
    return annotation is Any or (isinstance(annotation, type) and issubclass(annotation, plain))


def _is_by_label(annotation: Any) -> bool:
    """JSON's keys are text, and a column's name may be a number, so these are lists of pairs."""
    return get_origin(annotation) is dict and get_args(annotation)[0] is not str


def _by_fields(is_record: Callable[[Any], bool], to: Callable, back: Callable) -> None:
    def keys(kind: type) -> dict[str, Any]:
        return {name: override(rename=key) for name, key in _KEYS.get(kind, {}).items()}

    _converter.register_unstructure_hook_factory(
        is_record, lambda kind: to(kind, _converter, **keys(kind))
    )
    _converter.register_structure_hook_factory(
        is_record, lambda kind: back(kind, _converter, **keys(kind))
    )


def _saved_as(kind: Any, to: Callable[[Any], Any], back: Callable[[Any], Any]) -> None:
    _converter.register_unstructure_hook(kind, to)
    _converter.register_structure_hook(kind, lambda tree, _: back(tree))


_by_fields(is_dataclass, gen.make_dict_unstructure_fn, gen.make_dict_structure_fn)
_by_fields(
    cols.is_namedtuple,
    cols.namedtuple_dict_unstructure_factory,
    cols.namedtuple_dict_structure_factory,
)
_converter.register_unstructure_hook_func(_is_plain, lambda value: value)
_converter.register_structure_hook_func(_is_plain, lambda value, _: value)
_converter.register_unstructure_hook_func(
    _is_by_label, lambda items: [[label, _tree(each)] for label, each in items.items()]
)
_converter.register_structure_hook_func(
    _is_by_label, lambda pairs, kind: {label: _built(x, get_args(kind)[1]) for label, x in pairs}
)
_saved_as(By, _option_tree, _option)
_saved_as(By | None, _option_tree, _option)
_saved_as(Terms, lambda terms: terms.factors, lambda factors: Terms(factors=factors))
_saved_as(Globals, lambda scales: scales.values, lambda values: Globals(values=values))
_saved_as(Blocks, lambda blocks: blocks.start, Blocks.of)
_saved_as(Features, _features_tree, _features)
_saved_as(Outcome, _outcome_tree, _outcome)
_saved_as(RandomEffect, lambda effect: _kind(effect) | _tree(effect), _of_kind)
_saved_as(pd.DataFrame, _markers_tree, lambda tree: pd.DataFrame(tree).set_index("marker"))
_saved_as(
    TermStructure,
    _structure_tree,
    lambda tree: tree if isinstance(tree, TermStructure) else TermStructure.of_roles(**tree),
)
_saved_as(  # without the random terms, which follow from `random_levels`
    DesignMatrix,
    lambda rows: {"features": _tree(rows.features), "unpenalised": rows.unpenalised},
    lambda tree: DesignMatrix(
        features=_features(tree["features"]), unpenalised=tree["unpenalised"]
    ),
)
