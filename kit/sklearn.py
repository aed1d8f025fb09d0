"""`kit.fit` as scikit-learn estimators. They need the `sklearn` extra."""

from dataclasses import make_dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

import kit
from kit._data.response import read_trials
from kit._data.table import read_table, read_vector
from kit._model.families import FAMILIES
from kit._model.families.continuous import Gaussian
from kit._model.families.ordinal import Ordinal
from kit._model.families.survival import Survival
from kit._model.requests import parse_random
from kit._options import ABOUT, DEFAULTS, Takes
from kit._results.concordance import concordance
from kit._results.observed import Observed
from kit._util.names import is_label, listing, warn

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import (
        Tags,
        check_array,
        check_consistent_length,
        check_random_state,
        column_or_1d,
    )
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "kit.sklearn needs scikit-learn 1.6 or later: "
        'pip install "kernel-interaction-trick[sklearn]"'
    ) from error

__all__ = ["KITClassifier", "KITRegressor"]
_BY_ROW = [name for name, about in ABOUT.items() if about.takes is Takes.ROWS]


def _constructor(owner: str, without: set[str]) -> Any:
    """One that keeps each option of `kit.fit` as it is given, which is scikit-learn's contract."""
    own = {"family": Gaussian.name, "random_state": None, "n_jobs": None, "progress": False}
    parameters = [
        (name, Any, default)
        for name, default in (DEFAULTS | own).items()
        if name not in {"seed", "checkpoint", "read_with", *without}
    ]
    return vars(make_dataclass(owner, parameters, kw_only=True))["__init__"]


class _Estimator(BaseEstimator):
    missing: str
    offset: Any

    def _fit(self, X: Any, y: pd.Series, **settled: Any) -> Self:
        options = self.get_params(deep=False) | settled
        options["family"] = options["family"] or Gaussian.name  # or the folds' could differ
        for argument in _BY_ROW:
            if not (is_label(value := options.get(argument)) or value is None or value is False):
                raise kit.InputError(
                    f"{argument} must name a column of X here, since separate values would not "
                    "follow the rows into a fold. Add them to X, and pass that column's name."
                )
        for effect in parse_random(options["random"]):
            if isinstance(effect, kit.Kinship) and effect.is_by_position:
                raise kit.InputError(
                    "a kinship array would not follow the rows into a fold. Pass a frame whose "
                    "labels are those of X's index, or of the column by=."
                )
        if options.get("censored") is None:
            options["censored"] = False
        seed = options.pop("random_state")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.result_ = kit.fit(_without_copies(X, y), y, seed=seed, **options)
        return self

    def _mean(self, X: Any) -> Float[np.ndarray, " n"]:
        return self.result_._analysis.at(X, self.offset, unseen="average").expected()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _read(self, X: Any, y: Any = "no_validation", reset: bool = False) -> Any:
        """A frame is left as it is: scikit-learn's conversion would lose names and categories."""
        if not hasattr(X, "columns") and not isinstance(X, kit.Genotypes):
            X = check_array(
                X,
                accept_sparse=("csc", "csr"),
                ensure_all_finite=self.missing == "raise",
                ensure_min_samples=2 if reset else 1,
                estimator=self,
                input_name="X",
            )
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        return X


class _ScoresById:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or a classifier's accuracy. Beside genotypes, a Series is matched by sample id.

        For survival, or with `censored`, it is Harrell's concordance: of the pairs of rows whose
        order is known, the share that is predicted in that order.
        """
        if isinstance(X, kit.Genotypes):
            table = read_table(X)
            kept, y = table.rows_with(y), read_vector("y", y, table)
            X, y = X.select(kept), y[kept].infer_objects()
            if sample_weight is not None:
                sample_weight = read_vector("sample_weight", sample_weight, table)[kept]
        return self._score(X, y, sample_weight)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class KITRegressor(_ScoresById, RegressorMixin, _Estimator):
    """Sparse Bayesian regression on main effects and pairs.

    X is an array, a sparse matrix, or a frame, which may have category and text columns. Rows are
    matched with y by position. X may also be `kit.Genotypes`, with which a Series is matched by id.
    The arguments are those of `kit.fit`, but the family and the censoring are never chosen from the
    data, since the folds would then differ. These differ too:

    Args:
        covariates: As in `kit.fit`, with a tuple for a planned pair. Here and in `pairs`, the
            columns of an array are `"x0"`, `"x1"` and so on.
        precision_weights: The name of a column of X, so that it follows the rows into each fold.
        sampling_weights: Likewise a name. `score` ignores it, and takes `sample_weight`.
        entry: Likewise a name. `score` reads it from the new rows.
        strata: Likewise a name. `score` reads it too, and compares rows within a stratum.
        offset: Likewise a name. `predict` reads it from the new rows.
        trials: Likewise a name, or one number for all rows. `predict` then gives counts.
        censored: Likewise a name. `score` reads it from the new rows, and `predict` ignores it.
        family: For "ordinal", `predict` gives the expected grade, where named grades count from 1.
            For "survival" it gives the relative hazard, so a higher value means a shorter time.
        random: As in `kit.fit`, but a kinship matrix must be a frame with labels.
        random_state: An integer is `kit.fit`'s `seed`. A `RandomState`, or None for NumPy's global
            one, gives a new seed for each fit.
        n_jobs: How many chains run at once; None is one, unless joblib is configured otherwise.

    Attributes:
        result_: The `kit.Fit`, with the effects, the intervals and the diagnostics.
        n_features_in_: How many columns X had.
        feature_names_in_: Their names, if X was a frame and all of them are text.
    """

    __init__ = _constructor("KITRegressor", without={"event"})
    family: str
    trials: Any
    censored: Any

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, and keep it in `result_`."""
        X = self._read(X, y, reset=True)
        return self._fit(
            X, _grades(X, y) if self.family == Ordinal.name else _response(X, y, float)
        )

    def predict(self, X: Any) -> Float[np.ndarray, " n"]:
        """Each row's posterior mean. A new level of a category counts as the training mix."""
        check_is_fitted(self, "result_")
        X = self._read(X)
        return self._mean(X) * read_trials(self.trials, read_table(X))

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        check_is_fitted(self, "result_")
        fitted = self.result_._analysis.data.y
        if self.family == Ordinal.name:
            y = Observed.of_new(fitted, X, _grades(X, y), None, None).values
        is_recorded = self.censored in (None, False) or fitted.limits is not None
        if self.family != Survival.name and is_recorded:
            return super()._score(X, y, sample_weight)
        predicted = self.predict(X) * (-1 if self.family == Survival.name else 1)
        observed = Observed.of_new(fitted, X, _response(X, y, float), None, self.censored)
        weights = np.ones(len(predicted)) if sample_weight is None else column_or_1d(sample_weight)
        check_consistent_length(predicted, weights)
        known = observed.is_known
        return concordance(predicted[known], observed.take(known), weights[known])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = FAMILIES.get(self.family, Gaussian)
        tags.target_tags.positive_only = not family.has_sigma and family is not Ordinal
        return tags


class KITClassifier(_ScoresById, ClassifierMixin, _Estimator):
    """Sparse Bayesian logistic regression on main effects and pairs, for two classes.

    The arguments and attributes are those of `KITRegressor`, but for these:

    Args:
        event: The class whose log-odds the effects in `result_` are of; by default `classes_[1]`.

    Attributes:
        classes_: The two labels, sorted, in the order of `predict_proba`'s columns.
    """

    __init__ = _constructor(
        "KITClassifier", without={"family", *_BY_ROW} - {"offset", "sampling_weights"}
    )
    event: Any

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, and keep it in `result_`."""
        X = self._read(X, y, reset=True)
        response = _response(X, y, None)
        labels = response.dropna().infer_objects().to_numpy()
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) > 2:
            raise kit.InputError(
                f"Only binary classification is supported, and y has {listing(list(classes))}. "
                "Merge them into two, or wrap the estimator in OneVsRestClassifier."
            )
        event = classes[-1] if self.event is None and len(classes) else self.event
        self._fit(X, response, family="binomial", event=event)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "n 2"]:
        """Each row's posterior mean probability of each class."""
        check_is_fitted(self, "result_")
        of_event = self._mean(self._read(X))[:, None]
        return np.where(self.classes_ == self.result_.event, of_event, 1 - of_event)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's more probable class."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _response(X: Any, y: Any, dtype: Any) -> pd.Series:
    """With X's index and y's name. Gaps are left for `missing=` to settle."""
    values = check_array(y, ensure_2d=False, dtype=dtype, ensure_all_finite=False, input_name="y")
    values, table = column_or_1d(values, warn=True), read_table(X)
    index = table.index if len(values) == table.shape[0] else None
    if isinstance(X, kit.Genotypes) and isinstance(y, pd.Series | pd.DataFrame):
        index = y.index
    return pd.Series(values, index, name=getattr(y, "name", None))


def _grades(X: Any, y: Any) -> pd.Series:
    """As `_response`, but an ordered category stays one."""
    if np.ndim(y) == 1:
        column = read_vector("y", y, read_table(np.zeros((len(y), 1))))
        if isinstance(column.dtype, pd.CategoricalDtype):
            rows = _response(X, y, None)
            return pd.Series(column.array, rows.index, name=rows.name)
    return _response(X, y, None)


def _without_copies(X: Any, y: pd.Series) -> Any:
    """kit.fit refuses a copy of y among the features, but scikit-learn's contract needs a fit."""
    if not isinstance(X, np.ndarray) or len(X) != len(y) or y.dtype.kind not in "biuf":
        return X
    is_copy = (y.to_numpy()[:, None] == X).all(axis=0)
    if not is_copy.any():
        return X
    warn("A column of X is identical to y. Drop it, unless that is intended.")
    return np.where(is_copy, np.nextafter(X.astype(float), np.inf), X)
