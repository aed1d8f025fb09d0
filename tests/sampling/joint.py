"""Putting a chain at a given draw, for the joint-distribution tests."""

from dataclasses import replace

import numpy as np

from kit._engines.latent import Augmented, Corrected


def gaussian_of(sampler):
    return getattr(sampler.engine, "gaussian", sampler.engine)


def with_outcome(sampler, outcome):
    return replace(sampler, engine=replace(sampler.engine, outcome=outcome))


def family_state(rng, route, state, gaussian, parameter, latent, rough_data):
    """With working data as its route has them. `rough_data` gives those of the corrected route."""
    f, scales = latent[: route.problem.rows.size], gaussian.scales
    if isinstance(route, Augmented):
        observed = route.augmented(parameter, rng, f, scales.sigma)
    else:
        observed = rough_data(route.outcome.values)
    gaussian = route.gaussian.given(gaussian, observed, scales)
    state = replace(state, gaussian=gaussian, parameter=parameter, latent=latent)
    if isinstance(route, Corrected) and route.follows_parameter:  # as if warm-up had fitted them
        averages = np.array([observed.response, 0 * f, observed.precision])
        return route.matched(replace(state, averages=averages))
    return state


def horseshoe_sweep(rng, sampler, chain, scales, local, parameter, latent, rough_data):
    """Where one sweep of a family's chain leads from this draw."""
    own = chain.state.gaussian
    own = replace(own, point=sampler.engine.gaussian.point_at(scales, local, own.head.size))
    state = family_state(rng, sampler.engine, chain.state, own, parameter, latent, rough_data)
    chain = replace(chain, key=rng.integers(2**32, size=2, dtype=np.uint32), state=state)
    end = sampler.step(chain)[0].state
    return end.gaussian.scales, end.gaussian.point.local, end.parameter, end.latent


def retuned(chain, change):
    """With `change` applied to the tuning of its Gaussian sweep."""
    own = getattr(chain.state, "gaussian", chain.state)
    own = replace(own, tuning=change(own.tuning))
    is_family = hasattr(chain.state, "gaussian")
    return replace(chain, state=replace(chain.state, gaussian=own) if is_family else own)
