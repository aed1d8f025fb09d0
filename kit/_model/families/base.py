"""What a family of distributions for y must supply, given the linear predictor η."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from kit._errors import Option
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe
from kit._model.problem import GaussianData
from kit._util.arrays import Array
from kit._util.pytree import pytree, static

LEAST_PRECISION = 1e-8  # of a row that is fitted beyond all doubt


class FamilyParameter(NamedTuple):
    """A family's own positive parameter: one number, or for an `Ordered` family a vector."""

    name: str
    bounds: tuple[float, float]  # of its estimate in the initial fit
    grows_with_effects: bool = False  # since it is a distance on the scale of η


class Advice(NamedTuple):
    """The parts of messages that depend on the family."""

    instead_of_weights: str = ""
    for_fractions: str = ""  # where y must hold whole numbers


class Simulation(NamedTuple):
    """The effects that `kit.datasets.simulate` uses."""

    least_main: float = 1.0
    most_main: float = 3.0
    pair: float = 1.0
    intercept: float = 0.0


class Given(NamedTuple):
    """The response in the user's units, with no value missing."""

    values: Float[np.ndarray, " n"]
    trials: Float[np.ndarray, " n"]
    offset: Float[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    censored: Float[np.ndarray, " n"]  # −1 if the true value is lower, 1 if it is higher, else 0
    grades: dict[float, str] | None = None  # of an ordinal y: each one's value and name, in order
    powers: Float[np.ndarray, " n"] | None = None  # of each row's likelihood: its sampling weight
    entry: Array = -np.inf  # when each row came under observation
    stratum: Array = 0  # the place of each row's among the `strata`
    strata: "StrataNames | None" = None

    @property
    def counts(self) -> Float[np.ndarray, " n"]:
        """How many rows each one counts as."""
        return np.ones(len(self.values)) if self.powers is None else self.powers


class StrataNames(NamedTuple):
    column: Any  # from which new rows' are read
    names: list[str]


class Scaled(NamedTuple):
    """What the likelihood sees."""

    observed: GaussianData  # unless y is Gaussian, the working data of the intercept alone
    center: float
    spread: float = 1.0
    weight_scale: float = 1.0
    outcome: "Outcome | None" = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Levels(ABC):
    """The values that y can take, and what the training rows say of them with no effects."""

    values: Float[np.ndarray, " levels"]  # ascending, in the user's units
    counts: Float[np.ndarray, " levels"]

    @property
    @abstractmethod
    def centring_weights(self) -> Float[np.ndarray, " k+1"]:
        """Each cut point's or hazard's part in the intercept's information. Centring by them
        leaves the intercept nearly independent of the parameter."""

    @property
    @abstractmethod
    def information(self) -> Float[np.ndarray, "k k"]:
        """About the parameter's logs, with that of their prior."""

    @cached_property
    def cumulate(self) -> Float[np.ndarray, "k k+1"]:
        """Takes steps to their running sums, centred."""
        weights = self.centring_weights
        sums = np.triu(np.ones((len(weights) - 1, len(weights))), 1)
        return sums - (sums @ weights / weights.sum())[:, None]

    @cached_property
    def root(self) -> Float[np.ndarray, "k k"]:
        """Normal numbers times this have about the posterior covariance of the parameter's logs."""
        factor = np.linalg.cholesky(self.information)
        return solve_triangular(factor, np.eye(len(factor)), lower=True) if len(factor) else factor


@dataclass(frozen=True)
class Family(ABC):
    """The arrays broadcast against η, but for the last axis of a parameter that is a vector. A
    family ignores the fields that it does not have."""

    trials: Array = 1.0
    parameter: Array = 1.0
    sigma: Array = 1.0
    censored: Array = 0.0
    weights: Array = 1.0
    levels: Levels | None = None
    powers: Array = 1.0  # only what sums or augments the rows reads them, never a row's density
    entry: Array = -np.inf
    stratum: Array = 0

    name: ClassVar[str]
    link: ClassVar[str] = ""  # what η is of y, in words
    ratio: ClassVar[str] = ""  # what the exponential of an effect is called, if it has a meaning
    has_sigma: ClassVar[bool] = True  # so y is continuous; otherwise σ is 1
    has_free_variance: ClassVar[bool] = True  # y can vary more than the family says
    is_relative: ClassVar[bool] = False  # a prediction leaves out the intercept
    is_conjugate: ClassVar[bool] = False  # the coefficients integrate out with no latent values
    own_parameter: ClassVar[FamilyParameter | None] = None
    arguments: ClassVar[tuple[str, ...]] = ()  # of `kit.fit`, that not every family takes
    default_prior: ClassVar[Prior] = Horseshoe()
    augmentation_cycles: ClassVar[int] = 0  # of the latent values, after each sweep
    most_working_residual: ClassVar[float] = np.inf  # in the Gaussian that proposes for it
    advice: ClassVar[Advice] = Advice()
    noise_note: ClassVar[str] = ""  # of the summary, with the scales' public names in braces
    simulation: ClassVar[Simulation] = Simulation()

    @classmethod
    @abstractmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled: ...

    @classmethod
    def remedies(cls) -> Advice:
        """`advice`, with its options as the front door words them."""
        options = {name: Option(name) for name in ("trials", "offset")}
        gaussian = Option("family", "gaussian")
        return Advice(*(each.format(**options, gaussian=gaussian) for each in cls.advice))

    @classmethod
    def simulated(cls, noise: float) -> "Family":
        """For `kit.datasets.simulate`."""
        return cls(sigma=noise)

    @classmethod
    def can_augment(cls, outcome: "Outcome") -> bool:
        """Whether to sample by `augment`. Otherwise a Gaussian proposal is corrected."""
        return cls.augmentation_cycles > 0

    @classmethod
    def cases(cls, outcome: "Outcome") -> float:
        """How many rows very many large effects would have to separate from the others."""
        return np.inf

    @classmethod
    def describe_noise(cls, scales: dict[str, float]) -> list[str]:
        """Lines for the summary, given the posterior means by public name."""
        return [cls.noise_note.format_map(scales)] if cls.noise_note else []

    @property
    def _sd(self) -> Array:
        """The scale of each row's noise."""
        return self.sigma / np.sqrt(self.weights)

    def of_draws(self, index: Any) -> Self:
        """Where σ and the parameter have leading axes for the draws: indexed along those."""
        parameter = self.parameter[index] if np.ndim(self.parameter) else self.parameter
        return replace(self, parameter=parameter, sigma=self.sigma[index])

    def flattened(self) -> Self:
        """With the axes (chain, draw) as one."""
        return self.of_draws(tuple(np.indices(self.sigma.shape).reshape(2, -1)))

    def typical(self) -> Self:
        """At the medians over (chain, draw)."""
        draws = self.flattened()
        return replace(self, parameter=np.median(draws.parameter, 0), sigma=np.median(draws.sigma))

    def own_draws(self) -> dict[str, Array]:
        """What the tables show of the parameter and the verdict judges, by public name."""
        return {self.own_parameter.name: self.parameter} if self.own_parameter else {}

    def augment(self, rng: np.random.Generator, y: Array, eta: Array) -> GaussianData:
        """Random Gaussian data on η, given which its likelihood is theirs."""
        raise NotImplementedError

    def noise_variance(self, ranks: Array) -> Array:
        """For a continuous y, whose noise is Gaussian given a random variance: its quantiles."""
        raise NotImplementedError

    def mean(self, eta: Array) -> Array:
        """The expected response, for one trial."""
        return eta

    @abstractmethod
    def log_density(self, y: Array, eta: Array) -> Array: ...

    @abstractmethod
    def score_and_weight(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The log density's slope in η, and a positive measure of its curvature."""

    def steady_weight(self, y: Array, eta: Array) -> Array:
        """For working data that are searched for terms, whose residuals must be of even size."""
        return self.score_and_weight(y, eta)[1]

    @abstractmethod
    def sample(self, rng: np.random.Generator, eta: Array) -> Array: ...

    @abstractmethod
    def link_variance(self, y: Float[np.ndarray, " n"]) -> Array:
        """What counts as the noise beside the variance of η."""

    def log_prior(self) -> Array:
        """Of the log of its own parameter, up to a constant."""
        return 0.0


@pytree
class Outcome:
    """A response that is not Gaussian. With f the sum of the model's terms, η = `shift` + f."""

    family: type[Family] = static()
    values: Float[Array, " n"]  # standardised if y is continuous, and otherwise as given
    trials: Float[Array, " n"]
    shift: Float[Array, " n"]
    parameter: Array  # an estimate, for wherever it is not sampled
    censored: Array = 0.0  # as in `Given`; one number stands for all rows
    weights: Array = 1.0
    levels: Levels | None = field(default=None, metadata={"static": True})
    powers: Array = 1.0
    entry: Array = -np.inf
    stratum: Array = 0

    @property
    def parameter_name(self) -> str | None:
        return self.family.own_parameter and self.family.own_parameter.name

    @property
    def is_zero_or_one(self) -> bool:
        """Whether each row says only if an event happened, as a binary y does."""
        is_count = not self.family.has_sigma and self.levels is None
        return is_count and self.values.max() <= 1 and self.trials.max() <= 1

    @property
    def has_fixed_variance(self) -> bool:
        """A yes or no, a grade or a rank cannot vary more than its family says."""
        return self.is_zero_or_one or not self.family.has_free_variance

    @property
    def has_hidden_values(self) -> bool:
        """Whether y is continuous and censored. Its working data then say too little about σ."""
        return self.family.has_sigma and bool(np.any(self.censored))

    @property
    def strata_columns(self) -> Float[np.ndarray, "strata-1 n"]:
        """Indicators, which free the baselines' levels in a fit that holds the parameter."""
        stratum = np.broadcast_to(self.stratum, self.values.shape)
        return 1.0 * np.equal.outer(np.arange(stratum.max()), stratum)

    def take(self, rows: Any) -> "Outcome":
        names = "values", "trials", "shift", "censored", "weights", "powers", "entry", "stratum"
        by_row = {name: getattr(self, name) for name in names}
        return replace(self, **{name: v[rows] for name, v in by_row.items() if np.ndim(v)})

    def distribution(self, parameter: Array = None, sigma: Array = 1.0) -> Family:
        return self.family(
            trials=self.trials,
            parameter=self.parameter if parameter is None else parameter,
            sigma=sigma,
            censored=self.censored,
            weights=self.weights,
            levels=self.levels,
            powers=self.powers,
            entry=self.entry,
            stratum=self.stratum,
        )

    def log_likelihood(self, distribution: Family, latent: Float[np.ndarray, "... n"]) -> Array:
        return (self.powers * distribution.log_density(self.values, self.shift + latent)).sum(-1)

    def score_and_weight(
        self, distribution: Family, latent: Float[np.ndarray, " n"]
    ) -> tuple[Array, Array]:
        slope, curvature = distribution.score_and_weight(self.values, self.shift + latent)
        curvature = curvature.clip(min=LEAST_PRECISION / distribution.sigma**2)
        return self.powers * slope, self.powers * curvature

    def inflation(self, distribution: Family, latent: Float[np.ndarray, " n"]) -> Array:
        """For a yes or no under sampling weights: the variance of each row's score over its
        information, if each class has its usual weight. Otherwise 1. The residuals understate it
        where the class with the large weights is unlikely, and happens not to have been drawn."""
        if not (np.ndim(self.powers) and self.is_zero_or_one):
            return 1.0
        no, yes = (
            np.average(self.powers, weights=self.powers * (self.values == y)) for y in (0, 1)
        )
        return yes + (no - yes) * distribution.mean(self.shift + latent).clip(max=1)

    def working_data(self, distribution: Family, latent: Float[np.ndarray, " n"]) -> GaussianData:
        """The Gaussian data whose log likelihood has the same slope at `latent`, and about the
        same curvature."""
        slope, _ = self.score_and_weight(distribution, latent)
        curvature = distribution.steady_weight(self.values, self.shift + latent)
        curvature = self.powers * curvature.clip(min=LEAST_PRECISION / distribution.sigma**2)
        return GaussianData(latent + slope / curvature, curvature * distribution.sigma**2)


class NullFit(NamedTuple):
    """With no effects."""

    intercept: float
    parameter: Array = 1.0
    levels: Levels | None = None


class Linked(Family):
    """A family with a link and no σ."""

    has_sigma = False
    default_prior = RegularizedHorseshoe()  # Cauchy tails would leave a separating effect unbounded

    @classmethod
    @abstractmethod
    def null_fit(cls, given: Given) -> NullFit: ...

    @classmethod
    def scaled(cls, given: Given, standardize: bool) -> Scaled:
        """Standardising centres the intercept's prior on about its value without any effects."""
        null = cls.null_fit(given)
        center = null.intercept if standardize else 0.0
        outcome = Outcome(
            family=cls,
            values=given.values,
            trials=given.trials,
            censored=0.0 if null.levels is None else given.censored,
            shift=center + given.offset,
            parameter=null.parameter,
            levels=null.levels,
            powers=1.0 if given.powers is None else given.powers,
            entry=given.entry,
            stratum=given.stratum,
        )
        latent = np.full(len(given.values), null.intercept - center)
        return Scaled(outcome.working_data(outcome.distribution(), latent), center, outcome=outcome)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # several times quicker than logaddexp
