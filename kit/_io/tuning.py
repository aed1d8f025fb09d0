"""The part of a chain's state that a later release may discard: what warm-up learned, and caches.

Its keys are the code's own field names. So raise `SAMPLER_VERSION` with any change to those fields
or to their meaning. A chain that another version tuned then warms up again from its position.
"""

from typing import Any

from kit._io.netcdf import Tree
from kit._model.kernel import Sums
from kit._model.latent import Working
from kit._model.terms import TermList
from kit._model.weight_conditional import Products
from kit._sampling.chain import ChainState
from kit._sampling.explicit_chain import ExplicitState
from kit._sampling.hints import Hints, Memory
from kit._sampling.position import Position
from kit._sampling.sampler import State
from kit._sampling.sweep import Point

SAMPLER_VERSION = 1


def tuning_tree(state: State) -> Tree | None:
    if isinstance(state, Position):
        return None
    tree = _plain(state)
    del tree["key"], tree["sweeps"]
    if isinstance(state, ChainState):
        del tree["point"]["scales"], tree["point"]["local"]
        tree["working"] = state.working and {
            name: tree["working"][name] for name in ("products", "averages")
        }
    return {"sampler_version": SAMPLER_VERSION, "state": tree}


def tuned_state(position: Position, tuning: Tree | None) -> State:
    """Only the position, if the tuning is of no use to this release."""
    if tuning is None or tuning["sampler_version"] != SAMPLER_VERSION:
        return position
    tree = tuning["state"] | {"key": position.key, "sweeps": position.sweeps}
    if position.scales is None:
        return ExplicitState(**tree)
    head, tail = tree["point"]["head"], tree["point"]["tail"]
    if isinstance(tail, dict):
        tail = Sums(**tail | {"linear": tuple(tail["linear"])})
    parts = {
        "point": Point(position.scales, position.local, head, tail),
        "hints": Hints(**tree["hints"]),
        "memory": Memory(**tree["memory"]),
        "working": tree["working"] and _working(position, **tree["working"]),
    }
    return ChainState(**tree | parts)


def _working(position: Any, products: Any, averages: Any) -> Working:
    return Working(
        observed=position.observed,
        products=products and Products(**products | {"terms": TermList(**products["terms"])}),
        nuisance=position.nuisance,
        latent=position.latent,
        averages=averages,
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(each) for name, each in value._asdict().items()}
    return list(value) if isinstance(value, tuple) else value
