import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import optimize, stats

from kit._data.prepare import prepare
from kit._engines.reference.model import explicit_model
from kit._errors import InputError
from kit._model.priors import Horseshoe, RegularizedHorseshoe, Ridge, SpikeAndSlab
from kit._model.scale_prior import ScalePrior
from kit._model.scales import Globals
from kit._util.jax_settings import own_settings


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (Horseshoe, {"expected": 0}, "above 0 and below the number of features"),
        (Horseshoe, {"expected": 3, "tau1": 0.1}, "only one of the two"),
        (Horseshoe, {"sigma": "halfnormal"}, "'half_normal'"),
        (Ridge, {"coupling": 3}, "1 or 2"),
        (Ridge, {"tau1": float("nan")}, "tau1=nan"),
        (RegularizedHorseshoe, {"slab_df": "8"}, "slab_df='8'"),
        (SpikeAndSlab, {"background": "yes"}, "True or False"),
    ],
)
def test_bad_settings_are_refused(prior, options, message):
    with pytest.raises(InputError, match=message):
        prior(**options)


def test_a_prior_prints_as_it_is_typed():
    assert repr(SpikeAndSlab()) == "kit.SpikeAndSlab()"
    assert str(Ridge(sigma="inverse_gamma")) == 'kit.Ridge(sigma="inverse_gamma")'
    assert repr(Horseshoe(expected=3, coupling=1)) == "kit.Horseshoe(expected=3, coupling=1)"


@pytest.mark.parametrize(
    ("family", "trials", "values", "large"),
    [
        ("binomial", 1, [0, 1], 2),
        ("binomial", 9, [7, 9], 4),
        ("binomial", 9, [0, 3], None),
        ("poisson", None, [0, 1], None),
    ],
)
def test_tau1_fades_out_at_one_large_effect_for_five_rare_cases(family, trials, values, large):
    X, y = np.random.default_rng(0).normal(size=(20, 5)), np.resize(values, 20)
    design = prepare(X, y, family=family, trials=trials, pairs=False)
    problem, taus = design.problem, np.array([0.1, 1.0, 3.0])
    prior = ScalePrior.resolve(RegularizedHorseshoe(), problem, design.outcome)
    expected = stats.halfcauchy(scale=prior.tau0).logpdf(taus)
    if large:
        ceiling = optimize.brentq(lambda tau: 5 * stats.halfcauchy.sf(2 / tau) - large, 0.01, 99)
        expected -= (taus / ceiling) ** 2

    def explicit(tau):
        terms, values = problem.all_terms(), {"tau1": tau, "slab_squared": 4.0, "z": np.zeros(6)}
        model = prior, np.arange(5), terms, problem.rows.columns(terms), (), design.outcome
        return log_density(explicit_model, model, {}, values | {"lambda": np.ones(5)})[0]

    with own_settings():
        of_logs = prior.log_density(Globals.of(tau1=taus, slab=2.0))
        for found in (of_logs - np.log(taus), [explicit(tau) for tau in taus]):
            np.testing.assert_allclose(np.diff(found), np.diff(expected))
