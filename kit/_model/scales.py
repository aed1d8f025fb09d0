"""The global scales: what each is called, and how moves carry it along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kit._util.arrays import Array, namespace
from kit._util.pytree import pytree

# Under spike and slab, the sd of an included term of each order, in units of σ.
SLABS = "slab_main_effects", "slab_pairs", "slab_triples"
_RANDOM = "random_"


@dataclass(frozen=True)
class Declaration:
    """`ScalePrior` has a scale's prior and its start."""

    public_name: str
    tau_power: int = 0  # users see the value times this power of τ₁
    is_judged: bool = False  # by the verdict
    start_spread: float = 0.3  # of its log, between the chains
    # A guess for its log, given the rows and the head's size.
    curvature: Callable[[int, int], float] = lambda rows, head: 2.0
    # Its power of the factor in `Globals.along_sigma`, `along_effects` and `along_slab`.
    with_sigma: int = 0
    with_effects: int = 1
    with_slab: int = 0


_OF_PAIRS = Declaration(
    "tau2",
    tau_power=2,
    is_judged=True,
    start_spread=1.5,
    with_sigma=1,
    with_effects=-1,
    with_slab=-2,
)
# The keys are part of the saved format.
DECLARED = {
    "sigma": Declaration(
        "sigma",
        is_judged=True,
        start_spread=0.2,
        curvature=lambda rows, head: 2.0 * rows,
        with_sigma=1,
        with_effects=0,
    ),
    "tau1": Declaration(
        "tau1",
        is_judged=True,
        start_spread=1.5,
        curvature=lambda rows, head: 2.0 + head / 2,
        with_sigma=-1,
    ),
    "rho": _OF_PAIRS,
    "q": replace(_OF_PAIRS, public_name="tau_squares", is_judged=False),
    "slab": Declaration("slab", curvature=lambda rows, head: 16.0, with_slab=1),
    **{name: Declaration(name, with_sigma=-1) for name in SLABS},
}


def declared(name: str) -> Declaration:
    if is_random(name):  # `TermNames.scale` gives it the user's words
        return Declaration(name, is_judged=True, curvature=lambda rows, head: rows**0.5)
    return DECLARED[name]


def random_names(count: int) -> list[str]:
    """Of the scales of this many random terms. They are part of the saved format."""
    return [f"{_RANDOM}{at}" for at in range(count)]


def is_random(name: str) -> bool:
    return name.startswith(_RANDOM)


@pytree
class Globals:
    """The scales that all features share, by the names that `declared` knows. It holds only
    those that the model has, in no order. Any other reads as 1."""

    values: dict[str, Array]

    @classmethod
    def of(cls, **values: Array) -> "Globals":
        return cls(values=values)

    @classmethod
    def combined(
        cls, combine: Callable[[list[Array]], Array], each: Sequence["Globals"]
    ) -> "Globals":
        """Such as by `np.stack`."""
        return cls(values={name: combine([one[name] for one in each]) for name in each[0].values})

    def __getitem__(self, name: str) -> Array:
        return self.values.get(name, 1.0)

    @property
    def sigma(self) -> Array:
        return self["sigma"]

    @property
    def tau(self) -> Array:
        return self["tau1"]

    @property
    def rho(self) -> Array:
        """τ₂ / τ₁²."""
        return self["rho"]

    @property
    def square(self) -> Array:
        """q, which is to squares what ρ is to pairs."""
        return self["q"]

    @property
    def slab(self) -> Array:
        return self["slab"]

    @property
    def random_sds(self) -> Array:
        """Of the random terms, in their order. Unlike τ₁, they are not in units of σ."""
        sds = [self[name] for name in random_names(sum(map(is_random, self.values)))]
        return namespace(*sds).asarray(sds)

    def updated(self, **values: Array) -> "Globals":
        return Globals(values=self.values | values)

    def map(self, function: Callable[[Array], Array]) -> "Globals":
        return Globals(values={name: function(value) for name, value in self.values.items()})

    def with_noise(self, sigma: Array) -> "Globals":
        """With this σ, and every effect's prior size as it was in units of σ."""
        factor = sigma / self.sigma
        return self.along_sigma(factor).along_effects(factor).updated(sigma=sigma)

    def along_sigma(self, factor: Array) -> "Globals":
        """With σ multiplied by `factor`, and every effect's prior size as it was."""
        return self._carried(factor, lambda declaration: declaration.with_sigma)

    def along_effects(self, factor: Array) -> "Globals":
        """With every shrunk effect's prior size multiplied by `factor`, and σ as it was."""
        return self._carried(factor, lambda declaration: declaration.with_effects)

    def along_slab(self, factor: Array) -> "Globals":
        """With the slab multiplied by `factor`, and the products' own slabs, ξ, as they were."""
        return self._carried(factor, lambda declaration: declaration.with_slab)

    def _carried(self, factor: Array, power: Callable[[Declaration], int]) -> "Globals":
        items = self.values.items()
        return Globals(values={name: old * factor ** power(declared(name)) for name, old in items})
