"""Summaries as frames, in the user's names and units."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kit._checks.mixing import Mixing
from kit._errors import InputError
from kit._model.parameters import random_names
from kit._model.terms import Terms
from kit._naming import TermNames
from kit._posterior.effects import Effects, Summary, by_evidence
from kit._posterior.false_discovery import in_two_lists
from kit._posterior.pooling import GroupTerm, contrast_matrix, leads
from kit._posterior.posterior import Posterior


def check_share(name: str, value: Any, upper: float = 1.0, closed: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not (0 < float(value) < upper or (closed and value == upper)):
        raise InputError(
            f"{name}={value!r:.60} is not valid. Give a number above 0 and "
            f"{'up to' if closed else 'below'} {upper:g}."
        )


class Rule(NamedTuple):
    """Which rows are selected."""

    selects: Callable[[Summary | Effects], np.ndarray]
    is_by_fdr: bool

    @classmethod
    def of_terms(
        cls, effects: Effects, max_lfsr: float, fdr: float | None, of_products: bool
    ) -> "Rule":
        if fdr is None:
            return cls(lambda rates: rates.lfsr <= max_lfsr, is_by_fdr=False)
        cutoff = effects.fdr_cutoff(fdr, of_products)
        return cls(lambda rates: cutoff.selects(rates.p_false, rates.p_zero), is_by_fdr=True)

    @classmethod
    def of_groups(
        cls, effects: Effects, max_lfsr: float, fdr: float | None, pooled: list[GroupTerm]
    ) -> "Rule":
        if fdr is None:
            return cls.of_terms(effects, max_lfsr, None, False)
        lists = ~leads(pooled).is_main, fdr, effects.unshrunk_count(by_variable=False)
        return cls(lambda rates: in_two_lists(rates.p_false, rates.p_zero, *lists), is_by_fdr=True)


def effect_table(
    namer: TermNames,
    terms: Terms,
    labels: dict[str, list],
    summary: Summary,
    rule: Rule | None,
    ranked: bool,
    p_included: np.ndarray | None = None,
) -> pd.DataFrame:
    """Without a `rule`, the table has no column `selected`."""
    table = pd.DataFrame({name: label_column(values) for name, values in labels.items()})
    units = namer.encoding.units(terms)
    for name in ("mean", "sd", "lower", "upper"):
        table[name] = getattr(summary, name) * units
    table["lfsr"] = summary.lfsr
    if p_included is not None:
        table["p_included"] = p_included
    if rule is not None:
        if rule.is_by_fdr:
            table["p_false"] = summary.p_false
        table["selected"] = rule.selects(summary)
    if ranked:
        table = table.take(by_evidence(summary.mean, summary.sd, summary.lfsr))
    return table.reset_index(drop=True)


def side_names(namer: TermNames) -> str:
    """The letters that end the names of a product's columns."""
    return "abc" if namer.structure.has_triples else "ab"


def group_table(
    namer: TermNames, effects: Effects, pooled: list[GroupTerm], summary: Summary, rule: Rule
) -> pd.DataFrame:
    members = {
        name: [tuple(namer.labels(each[at])) for each in pooled]
        for at, name in enumerate(side_names(namer))
    }
    labels: dict[str, list] = {
        f"feature_{name}": [each[0] if each else None for each in side]
        for name, side in members.items()
    }
    labels |= {f"members_{name}": side for name, side in members.items()}
    p_included = None
    if (inclusion := effects.inclusion) is not None:
        terms = (contrast_matrix(namer.problem, [each])[0] for each in pooled)
        p_included = np.array([inclusion.any_of(each).mean() for each in terms])
    return effect_table(namer, leads(pooled), labels, summary, rule, True, p_included)


def hyperparameter_table(namer: TermNames, posterior: Posterior, level: float) -> pd.DataFrame:
    encoding = namer.encoding
    intercept = posterior.mixture([GroupTerm((encoding.feature_count,))])
    center, spread = encoding.response_center, encoding.response_spread
    mean, sd, lower, upper, *_ = np.ravel(Summary.of(intercept, level)) * spread
    mixing = np.ravel(Mixing.of(intercept.draws()))
    rows = {"intercept": [center + mean, sd, center + lower, center + upper, *mixing]}
    scales = scale_draws(namer, posterior)
    first = {name: scales.pop(name) for name in ("sigma", "tau1", "tau2") if name in scales}
    for name, draws in (first | {"m_eff": posterior.shrinkage[1]} | scales).items():
        interval = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
        rows[name] = [draws.mean(), draws.std(), *interval, *np.ravel(Mixing.of(draws[None]))]
    columns = ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def scale_draws(namer: TermNames, posterior: Posterior) -> dict[str, np.ndarray]:
    """σ is in y's units, for a row of weight 1, and so are the sds of the random terms. The others
    are on the standardised scale."""
    scales, encoding = posterior.scales, namer.encoding
    if "sigma" in scales:
        scales["sigma"] = scales["sigma"] * encoding.response_spread * encoding.weight_scale**0.5
    units = [unit for effect in encoding.random for unit in encoding.random_units(effect)]
    for name, unit in zip(random_names(len(units)), units, strict=True):
        scales[name] = scales[name] * unit
    return {namer.scale(name): values for name, values in scales.items()}


def label_column(values: list) -> pd.Series:
    """Left to itself, pandas turns the labels [1, None] into floats."""
    return pd.Series(values, dtype=None if len(set(map(type, values))) == 1 else object)
