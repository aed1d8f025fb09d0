"""The coefficients behind the findings, and the scales, as frames in the user's names and units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy.special import chdtrc

from kit._checks.convergence import Mixing
from kit._data.data import Data
from kit._model.scales import random_names
from kit._model.terms import NO_FACTOR, Terms
from kit._naming import TermNames
from kit._posterior.differences import differences
from kit._posterior.effects import Summary, by_evidence
from kit._posterior.pooling import GroupTerm, leads, singletons
from kit._posterior.posterior import MIN_CORRELATION, Posterior
from kit._posterior.stream import TABLE_DRAWS
from kit._results.answer import Answer
from kit._util.arrays import padded

FURTHER_GROUPS = 20  # findings, after those selected or withheld
EFFECT_LEVEL, USUAL_LEVEL = 0.99, 0.95  # of the interval of a coefficient, and of anything else
ESTIMATES = ["mean", "sd", "lower", "upper"]


class Tables(NamedTuple):
    """A row's numbers are its own, and it is selected if it stands for a selected finding."""

    data: Data
    namer: TermNames
    posterior: Posterior
    answer: Callable[[float, float], Answer]  # at a false discovery rate and a least correlation

    def main_effects(self, features: Any, level: float, fdr: float) -> pd.DataFrame:
        terms = self._lines(Terms.mains(self.namer.structure.main_features))
        terms = terms if features is None else self.namer.mains(features)
        labels = {"feature": self.namer.labels(terms.first)}
        return self._of_singles(terms, labels, level, fdr, is_ranked=features is None)

    def interactions(self, pairs: Any, min_rows: int, level: float, fdr: float) -> pd.DataFrame:
        if pairs is None:
            selected = self.answer(fdr, MIN_CORRELATION).selected_coefficients
            selected = selected.take(~selected.is_main)
            terms = Terms.join(selected, self.posterior.effects.best_products(min_rows)).unique()
            terms = terms.take(slice(max(min_rows, selected.size)))
        else:
            terms = self.namer.pairs(pairs)
        factors = zip(self._side_names, padded(terms.factors, 3, NO_FACTOR).T, strict=False)
        labels = {f"feature_{name}": self.namer.labels(each) for name, each in factors}
        return self._of_singles(terms, labels, level, fdr, is_ranked=pairs is None)

    def groups(self, min_correlation: float, level: float, fdr: float) -> pd.DataFrame:
        pooled = self.group_terms(fdr, min_correlation)
        members = {
            name: [tuple(self.namer.labels(each[at])) for each in pooled]
            for at, name in enumerate(self._side_names)
        }
        labels: dict[str, list] = {
            f"feature_{name}": [each[0] if each else None for each in side]
            for name, side in members.items()
        }
        labels |= {f"members_{name}": side for name, side in members.items()}
        if any(each.aliases for each in pooled):
            labels["aliases"] = list(map(self.namer.aliases, pooled))
        summary = self.summary(pooled, level)
        table = _frame(labels, summary)
        if (inclusion := self.posterior.stream.inclusion) is not None:
            contrasts = (each.contrast(self.data.problem) for each in pooled)
            table["p_included"] = [inclusion.any_of(each.terms).mean() for each in contrasts]
        is_selected = self.is_selected(leads(pooled), fdr, min_correlation)
        return table.assign(p_false=summary.p_false, selected=is_selected)

    def group_terms(
        self, fdr: float, min_correlation: float = MIN_CORRELATION, only_selected: bool = False
    ) -> list[GroupTerm]:
        """The rows of `groups`, in order. Of a finding that is not selected, only the best."""
        answer, shown = self.answer(fdr, min_correlation), []
        index = answer.selected if only_selected else answer.ranked(FURTHER_GROUPS)
        own = {at: answer.found.pooled_coefficients(at) for at in index}
        pooled = [each for terms in own.values() for each in terms]
        owners = [at for at, terms in own.items() for _ in terms]
        mixture, standing = self.posterior.effects.pooled(pooled), answer.standing
        seen = set()
        for row in by_evidence(mixture.mean, mixture.sd, mixture.false_rates().lfsr):
            if answer.is_selected[owners[row]] or owners[row] not in seen:
                seen.add(owners[row])
                shown.append(row)
        return [pooled[row] for row in sorted(shown, key=lambda row: standing[owners[row]])]

    def summary(self, pooled: list[GroupTerm], level: float = EFFECT_LEVEL) -> Summary:
        """In the user's units."""
        return self._in_units(
            leads(pooled), Summary.of(self.posterior.effects.pooled(pooled), level)
        )

    def is_selected(
        self, terms: Terms, fdr: float, min_correlation: float = MIN_CORRELATION
    ) -> Bool[np.ndarray, " t"]:
        return self.answer(fdr, min_correlation).selected_coefficients.locate(terms) >= 0

    def covariate_effects(self, level: float = EFFECT_LEVEL) -> pd.DataFrame:
        own = singletons(self.covariate_terms)
        return self._of_unshrunk([*own, *self._differences, *self._planned], level)

    def covariate_contrasts(self, level: float = EFFECT_LEVEL) -> pd.DataFrame:
        """Each number's slope, and each level's difference from its category's first."""
        variables, terms = self.data.encoding.variables, self.covariate_terms
        own = singletons(terms.take(~variables.is_centred[terms.first]))
        own += [x for x in self._differences if x.first[1] == variables.start[x.first[1]]]
        return self._of_unshrunk(sorted(own), level)

    def planned_effects(self, level: float = EFFECT_LEVEL) -> pd.DataFrame:
        return self._of_unshrunk(self._planned, level)

    def planned_tests(self) -> list[float]:
        """For each planned pair, the p-value of all its terms together, by Wald's test with their
        posterior mean and covariance."""
        encoding, found = self.data.encoding, []
        if not encoding.planned:
            return []
        terms = Terms.mains(columns := encoding.planned_columns)
        draws = np.concatenate(
            self.posterior.stream.sample(lambda at: at.terms(terms), 0, TABLE_DRAWS)
        )
        for pair, rank in zip(encoding.planned, self.data.planned_ranks, strict=True):
            own = draws[:, np.isin(columns, encoding.planned_between(*pair))]
            mean, covariance = own.mean(0), np.atleast_2d(np.cov(own.T))
            found.append(float(chdtrc(max(rank, 1), mean @ np.linalg.pinv(covariance) @ mean)))
        return found

    @property
    def _differences(self) -> Sequence[GroupTerm]:
        return differences(self.data.problem, self.data.encoding.variables)

    @property
    def _planned(self) -> list[GroupTerm]:
        return singletons(Terms.mains(self.data.encoding.planned_columns))

    def _of_unshrunk(self, pooled: list[GroupTerm], level: float) -> pd.DataFrame:
        labels = [self.namer.unshrunk(*each.first) for each in pooled]
        return _frame({"feature": labels}, self.summary(pooled, level))

    @property
    def covariate_terms(self) -> Terms:
        return self._lines(Terms.mains(self.data.encoding.covariates))

    @property
    def has_covariate_curves(self) -> bool:
        return self.covariate_terms.size < len(self.data.encoding.covariates)

    def hyperparameters(self, level: float) -> pd.DataFrame:
        own = [self.namer.intercept]
        mixing = Mixing.of(self.posterior.effects.pooled(own).draws())
        rows = {"intercept": np.append(self.summary(own, level)[:4], mixing)}
        scales = self.scale_draws()
        first = {name: scales.pop(name) for name in ("sigma", "tau1", "tau2") if name in scales}
        for name, draws in (first | {"m_eff": self.posterior.shrinkage[1]} | scales).items():
            rows[name] = np.append(estimates_from(draws, level), Mixing.of(draws[None]))
        return pd.DataFrame.from_dict(rows, "index", columns=[*ESTIMATES, *Mixing._fields])

    def scale_draws(self) -> dict[str, np.ndarray]:
        """σ is in y's units, for a row of weight 1, and so are the sds of the random terms. The
        others are on the standardised scale."""
        scales, data = self.posterior.scales, self.data
        if "sigma" in scales:
            scales["sigma"] = scales["sigma"] * data.y.spread * data.y.weight_scale**0.5
        units = [unit for effect in data.encoding.random for unit in data.random_units(effect)]
        for name, unit in zip(random_names(len(units)), units, strict=True):
            scales[name] = scales[name] * unit
        return {self.namer.scale(name): values for name, values in scales.items()}

    @property
    def _side_names(self) -> str:
        """The letters that end the names of a product's columns."""
        return "abc" if self.namer.structure.has_triples else "ab"

    def _lines(self, terms: Terms) -> Terms:
        return terms.take(self.data.encoding.variables.is_straight(terms))

    def _of_singles(
        self, terms: Terms, labels: dict[str, list], level: float, fdr: float, is_ranked: bool
    ) -> pd.DataFrame:
        summary = self.posterior.effects.summary(terms, level)
        table = _frame(labels, self._in_units(terms, summary))
        if (inclusion := self.posterior.stream.inclusion) is not None:
            table["p_included"] = inclusion.probability(terms)
        table = table.assign(p_false=summary.p_false, selected=self.is_selected(terms, fdr))
        if is_ranked:
            table = table.take(by_evidence(summary.mean, summary.sd, summary.lfsr))
            table = table.sort_values("selected", ascending=False, kind="stable", ignore_index=True)
        return table

    def _in_units(self, terms: Terms, summary: Summary) -> Summary:
        ends = np.array([summary.mean, summary.lower, summary.upper])
        mean, lower, upper = self.data.in_units(terms, ends)
        sd = summary.sd * self.data.units(terms)
        return summary._replace(mean=mean, sd=sd, lower=lower, upper=upper)


def _frame(labels: dict[str, list], summary: Summary) -> pd.DataFrame:
    table = pd.DataFrame({name: label_column(values) for name, values in labels.items()})
    return table.assign(**{name: getattr(summary, name) for name in (*ESTIMATES, "lfsr")})


def estimates_from(draws: np.ndarray, level: float = USUAL_LEVEL) -> list[float]:
    """The `ESTIMATES` of one quantity."""
    return [draws.mean(), draws.std(), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])]


def label_column(values: list) -> pd.Series:
    """Left to itself, pandas turns the labels [1, None] into floats."""
    return pd.Series(values, dtype=None if len(set(map(type, values))) == 1 else object)
