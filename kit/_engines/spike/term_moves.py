"""Runs of the compiled moves of the units, the slabs and σ."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import as_strided

from kit._engines.spike import config
from kit._engines.spike.compiled.births import Births
from kit._engines.spike.compiled.chance import Menu
from kit._engines.spike.compiled.columns import STORED, WORDS, Data, Metric, Stored
from kit._engines.spike.compiled.hubs import PRODUCT
from kit._engines.spike.compiled.logistic import ROW
from kit._engines.spike.compiled.proposals import Links
from kit._engines.spike.compiled.regression import SEAT, STAYING, TALLY, Fitted
from kit._engines.spike.compiled.run import CHAIN, run
from kit._engines.spike.compiled.units import COLUMN, RULES, Record, Space
from kit._engines.spike.marginal import Point
from kit._engines.spike.tuning import InclusionTuning, Weighted
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.families.base import Outcome
from kit._model.features import ALIGNMENT, Features
from kit._model.inclusion import LOG_ANY_UNIT, SQUARE_SHARE, InclusionPrior
from kit._model.parameters import NOISE_FLOOR, SLABS, slab_floor
from kit._model.problem import GaussianData
from kit._model.scale_prior import ScalePrior
from kit._model.terms import NO_FACTOR
from kit._solvers.remainder import Woodbury
from kit._util.arrays import PADDING, padded


class TermMoves:
    """All chains share it, and none writes to it."""

    def __init__(
        self, inclusion: InclusionPrior, prior: ScalePrior, features: Features, moving: list[str]
    ) -> None:
        """`moving` names the scales that move with the units."""
        self.inclusion, self.prior, self.moving = inclusion, prior, moving
        self.space, self.stored = _space(inclusion), _stored(features)
        self.empty = _empty_chain(inclusion)
        scales = self.empty[0]["scales"]
        scales["moves"] = [name in moving for name in ("sigma", *SLABS)]
        scales["noise_floor"], scales["slab_floor"] = NOISE_FLOOR, slab_floor(prior)
        scales["slab_tail"] = np.inf if "sigma" in prior.sampled else prior.slab_scale

    def moved(
        self, rng: np.random.Generator, point: Point, tuning: InclusionTuning, steps: int
    ) -> Point:
        """It is reversible for the posterior given the Gaussian data."""
        response = point.marginal.unheld_response(rng, point.units)
        metric, nothing = Metric(*point.marginal.whitener.woodbury()), np.zeros(0)
        given = np.vstack([point.marginal.rows.unpenalised, response]) * metric.root
        data = Data(self.stored, metric, given, np.zeros(0, ROW), nothing)
        return self._run(rng, point, data, tuning, steps)[0]

    def moved_as_binomial(
        self,
        rng: np.random.Generator,
        point: Point,
        tuning: InclusionTuning,
        outcome: Outcome,
        proposing: GaussianData,
        rest: Float[np.ndarray, " n"],
        coefficients: Float[np.ndarray, " k"],
    ) -> tuple[Point, Float[np.ndarray, " k"]]:
        """With the coefficients of `Marginal.columns`, under the true likelihood, given the `rest`
        of the linear predictor. Any `proposing` data that do not depend on those will do."""
        root, rows = np.sqrt(proposing.precision), np.zeros(len(rest), ROW)
        rows["successes"], rows["trials"] = outcome.values, outcome.trials
        rows["level"], rows["sd"] = outcome.shift + proposing.response, 1 / root
        given = np.vstack([point.marginal.rows.unpenalised, proposing.response - rest]) * root
        metric = Metric(*Woodbury.of(root, np.zeros((0, len(root)))))
        data = Data(self.stored, metric, given, rows, coefficients)
        return self._run(rng, point, data, tuning, tuning.steps * config.BINOMIAL_STEPS)

    def _run(
        self,
        rng: np.random.Generator,
        point: Point,
        data: Data,
        tuning: InclusionTuning,
        steps: int,
    ) -> tuple[Point, Float[np.ndarray, " k"]]:
        (units, marginal), inclusion, scales = point, self.inclusion, point.marginal.scales
        births = Births(_plain(tuning.sources), _menu(tuning.listed), _menu(tuning.partners))
        links = Links(_plain(tuning.stand_ins), _plain(tuning.couples), int(tuning.reach))
        start = self._chain(rng, point, tuning, steps)
        slabs = np.array([scales[name] for name in SLABS])
        variances = np.append(UNPENALISED_VARIANCE, (scales.sigma * slabs) ** 2)
        seats = len(data.given) + int(inclusion.widths(units).sum()) + config.SPARE_SEATS
        while True:  # the seats change no random number
            chain, fitted = start.copy()[0], _fitted(seats, data.metric, variances)
            if run(chain, self.space, data, births, links, fitted):
                break
            seats *= 2
        sigma = chain["scales"]["sigma"]
        slabs = np.maximum(fitted.tally["variances"][1:] ** 0.5 / sigma, slab_floor(self.prior))
        drawn = dict(zip(SLABS, slabs, strict=True), sigma=sigma)
        marginal = marginal.with_moved({name: drawn[name] for name in self.moving})
        keys = np.sort(chain["units"]["keys"][: chain["units"]["count"]])
        taken = fitted.seats[fitted.seats["status"] == STAYING]
        coefficients = taken["coefficient"][np.lexsort([taken["serial"], taken["owner"]])]
        return Point(inclusion.of_keys(keys), marginal), coefficients

    def _chain(
        self, rng: np.random.Generator, point: Point, tuning: InclusionTuning, steps: int
    ) -> np.ndarray:
        chain, units, sigma = self.empty.copy(), point.units, point.marginal.scales.sigma
        chain["stream"] = rng.integers(2**64, dtype=np.uint64)
        chain["steps"], chain["shares"], chain["all_free"] = steps, tuning.moves, config.ALL_FREE
        chain["product_haste"] = config.PRODUCT_HASTE
        chain["class_odds"] = tuning.class_odds
        chain["scales"]["sigma"] = sigma
        coming = chain[0]["coming"]
        coming["count"], coming["keys"][: units.size] = units.size, self.inclusion.keys(units)
        coming["factors"][: units.size] = padded(units.factors, 3, NO_FACTOR)
        return chain


def _plain(array: np.ndarray) -> np.ndarray:
    """numba would compile everything again for one that is strided, or was read from a file."""
    return np.require(array, requirements=("C", "W"))


def _menu(weighted: Weighted) -> Menu:
    return Menu.of(_plain(weighted.keys), weighted.weights)


def _space(prior: InclusionPrior) -> Space:
    structure, roles = prior.structure, len(prior.structure.has_main)
    columns = np.zeros(len(prior.variable), COLUMN)
    columns["variable"], columns["block"] = prior.variable, structure.blocks.start
    columns["width"], columns["share"] = prior.whole.width * prior.whole.is_first, prior.share
    columns["role"], columns["is_squared"] = structure.role, structure.squared
    rules: Record = np.zeros(1, RULES)[0]
    rules["has_main"][:roles] = structure.has_main
    rules["pairs_with"][:roles, :roles] = structure.pairs_with
    rules["has_triples"], rules["roles"] = structure.has_triples, roles
    rules["role_starts"][1 : roles + 1] = prior.variables_by_role.cumsum()
    rules["most"], rules["rarity"] = prior.most, prior.rarity
    rules["square_share"], rules["log_any_unit"] = SQUARE_SHARE, LOG_ANY_UNIT
    variables = np.flatnonzero(prior.variable == np.arange(len(columns)))
    by_role = variables[np.argsort(structure.role[variables], kind="stable")]
    return Space(rules, columns, by_role, variables[prior.is_covariate[variables]])


def _empty_chain(prior: InclusionPrior) -> np.ndarray:
    chain, allowed = np.zeros(1, CHAIN), np.array(prior.structure.pairs_with, float)
    census, by_role = chain[0]["census"], prior.variables_by_role
    census["size"] = prior.census(prior.of_keys(np.arange(0))).size
    census["partners"][: len(by_role)] = allowed @ by_role - allowed.diagonal()
    census["partners_in"][: len(by_role)] = allowed @ (
        by_role * ~np.array(prior.structure.has_main)
    )
    return chain


def _stored(features: Features) -> Stored:
    """It copies no feature."""
    (array, coding, uncoded), columns = features.storage, np.zeros(len(features), STORED)
    flat, stride = _flat(array)
    columns["start"], columns["scale"] = np.arange(len(features)) * stride, 1.0
    if coding is None:
        return Stored(columns, flat, _flat(np.zeros((1, 1), np.int8))[0])
    columns["center"], columns["scale"] = coding.center, 1 / coding.spread
    columns["fill"], columns["is_coded"] = coding.fill, True
    values, stride = _flat(np.zeros((1, 1)) if uncoded is None else uncoded.values)
    if uncoded is not None:
        columns["is_coded"] = is_coded = uncoded.place == PADDING
        columns["start"][~is_coded] = uncoded.place[~is_coded] * stride
    return Stored(columns, values, flat)


def _flat(array: np.ndarray) -> tuple[np.ndarray, int]:
    """Its memory with the padding, and how far apart its rows start. numba would not know that a
    row of a slice is contiguous."""
    if array.strides[1] != array.itemsize:
        array = np.ascontiguousarray(array)
    stride = array.strides[0] // array.itemsize
    size = (len(array) - 1) * stride + array.shape[1]
    return as_strided(array, (size,), (array.itemsize,), writeable=False), stride


def _fitted(seats: int, metric: Metric, variances: np.ndarray) -> Fitted:
    tally: Any = np.zeros(1, TALLY)[0]
    tally["rows"], tally["variances"], tally["precision"] = len(metric.root), variances, 1.0
    # Each column starts a cache line, and ends in zeros.
    length = len(metric.root) + len(metric.starts) - 1
    width = length + -length % config.UNROLLED
    tally["split"] = width if length == len(metric.root) else len(metric.root)
    room = np.empty((seats + 3) * width + ALIGNMENT)
    columns = room[-room.ctypes.data % ALIGNMENT // 8 :][: (seats + 3) * width].reshape(-1, width)
    columns[:, length:] = 0
    return Fitted(
        tally=tally,
        seats=np.zeros(seats, SEAT),
        columns=columns[:-3],
        signs=np.empty((WORDS, seats), np.uint64),
        positive=np.empty(seats),
        residual=columns[-1],
        proposed=columns[-2],
        spare=columns[-3],
        products=np.empty(seats, PRODUCT),
        gram=np.empty((seats, seats)),
        changed=np.empty(seats, np.int64),
        free=np.empty(seats, np.int64),
        lower=np.empty((seats, seats)),
        scores=np.empty(seats),
    )
