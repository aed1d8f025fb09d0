"""`kit.fit` as a scikit-learn estimator. It needs the `sklearn` extra."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

import kit
from kit._data.names import is_label, warn
from kit._data.table import read_table
from kit._model.priors import Prior

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "kit.sklearn needs scikit-learn 1.6 or later: "
        'pip install "kernel-interaction-trick[sklearn]"'
    ) from error

__all__ = ["KITRegressor"]


class KITRegressor(RegressorMixin, BaseEstimator):
    """Sparse Bayesian regression on main effects and pairs.

    X is an array, a sparse matrix, or a frame, which may have category and text columns. Rows are
    matched with y by position. The arguments are those of `kit.fit`, but for these:

    Args:
        precision_weights: The name of a column of X, so that it follows the rows into each fold.
        offset: Likewise a name. `predict` reads it from the new rows.
        random_state: An integer is `kit.fit`'s `seed`. A `RandomState`, or None for NumPy's global
            one, gives a new seed for each fit.
        n_jobs: How many chains run at once; None is one, unless joblib is configured otherwise.

    Attributes:
        result_: The `kit.Fit`, with the effects, the intervals and the diagnostics.
        n_features_in_: How many columns X had.
        feature_names_in_: Their names, if X was a frame and all of them are text.
    """

    def __init__(
        self,
        *,
        features: Any = None,
        family: str = "gaussian",
        prior: Prior | None = None,
        pairs: bool | kit.Between = True,
        squares: bool = False,
        covariates: Any = (),
        precision_weights: Any = None,
        offset: Any = None,
        missing: str = "raise",
        standardize: bool = True,
        method: str = "auto",
        chains: int = 4,
        warmup: int | None = None,
        draws: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.family = family
        self.prior = prior
        self.pairs = pairs
        self.squares = squares
        self.covariates = covariates
        self.precision_weights = precision_weights
        self.offset = offset
        self.missing = missing
        self.standardize = standardize
        self.method = method
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, and keep it in `result_`."""
        options = self.get_params(deep=False)
        for argument in ("precision_weights", "offset"):
            if options[argument] is not None and not is_label(options[argument]):
                raise kit.InputError(
                    f"{argument} must name a column of X here, since separate values would not "
                    "follow the rows into a fold. Add them to X, and pass that column's name."
                )
        seed = options.pop("random_state")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        X = self._read(X, y, reset=True)
        self.result_ = kit.fit(X, _response(X, y), seed=seed, **options)
        return self

    def predict(self, X: Any) -> Float[np.ndarray, " n"]:
        """Each row's posterior mean. A new level of a category counts as the training mix."""
        check_is_fitted(self, "result_")
        table = self.result_.predict(self._read(X), offset=self.offset, unseen="average")
        return table["mean"].to_numpy(copy=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _read(self, X: Any, y: Any = "no_validation", reset: bool = False) -> Any:
        """A frame is left as it is: scikit-learn's conversion would lose names and categories."""
        if not hasattr(X, "columns"):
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


def _response(X: Any, y: Any) -> pd.Series:
    """With X's index and y's name. Gaps are left for `missing=` to settle."""
    values = check_array(y, ensure_2d=False, dtype=float, ensure_all_finite=False, input_name="y")
    values, table = column_or_1d(values, warn=True), read_table(X)
    is_aligned = len(values) == table.shape[0]
    # kit.fit refuses a copy of y among the features, but scikit-learn's contract requires a fit.
    if is_aligned and isinstance(X, np.ndarray) and (values[:, None] == X).all(axis=0).any():
        warn("A column of X is identical to y. Drop it, unless that is intended.")
        values = np.nextafter(values, np.inf)
    return pd.Series(values, table.index if is_aligned else None, name=getattr(y, "name", None))
