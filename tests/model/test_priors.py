import pytest

from kit._errors import InputError
from kit._model.priors import Horseshoe, RegularizedHorseshoe, Ridge


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (Horseshoe, {"expected": 0}, "above 0 and below the number of features"),
        (Horseshoe, {"expected": 3, "tau1": 0.1}, "only one of the two"),
        (Horseshoe, {"sigma": "halfnormal"}, "'half_normal'"),
        (Ridge, {"coupling": 3}, "1 or 2"),
        (Ridge, {"tau1": float("nan")}, "tau1=nan"),
        (RegularizedHorseshoe, {"slab_df": "8"}, "slab_df='8'"),
    ],
)
def test_bad_settings_are_refused(prior, options, message):
    with pytest.raises(InputError, match=message):
        prior(**options)
