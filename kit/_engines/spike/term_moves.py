"""Runs of the compiled moves of the units, the slabs and σ."""

import numpy as np
from jaxtyping import Float

from kit._engines.primitives import Stored, plain, record_of
from kit._engines.spike.compiled import layout
from kit._engines.spike.compiled.columns import WORDS
from kit._engines.spike.compiled.layout import Chain, Data, Fitted, InclusionTuning, Space
from kit._engines.spike.compiled.run import run
from kit._engines.spike.marginal import Point
from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.families.base import Outcome
from kit._model.features import Features
from kit._model.inclusion import CLASSES, InclusionPrior
from kit._model.packed import ALIGNMENT
from kit._model.problem import GaussianData
from kit._model.scale_prior import ScalePrior, slab_floor
from kit._model.scales import SLABS, Globals
from kit._model.terms import NO_FACTOR, Terms
from kit._solvers.whitening import Woodbury
from kit._util.arrays import padded

SPARE_SEATS = 24  # for terms that come in; a run that needs more starts again with twice as many
ALL_FREE = 8.0  # terms; with k of them, (8/k)³ of the steps hold no coefficient, at a cost of k³
UNROLLED = 32  # values that a vectorised loop takes at once; any left over cost as much as the rest
BINOMIAL_STEPS = 5  # times as many under the true likelihood, which mix the most for their cost


class TermMoves:
    """All chains share it, and none writes to it."""

    def __init__(
        self, inclusion: InclusionPrior, prior: ScalePrior, features: Features, moving: list[str]
    ) -> None:
        """`moving` names the scales that move with the units."""
        self.inclusion, self.moving = inclusion, moving
        self.space, self.stored = _space(inclusion, prior, moving), Stored.of(features)
        self._first_size = inclusion.census(inclusion.of_keys(np.arange(0))).size

    def moved(
        self, rng: np.random.Generator, point: Point, tuning: InclusionTuning, steps: int
    ) -> tuple[Point, Float[np.ndarray, " k"]]:
        """With the coefficients of `Marginal.columns`, which the moves draw together with the
        units. It is reversible for the posterior given the Gaussian data."""
        response = point.marginal.unheld_response(rng, point.units)
        metric = point.marginal.whitener.woodbury()
        given = np.vstack([point.marginal.rows.unpenalised, response]) * metric.root
        data = Data(self.stored, metric, given, np.zeros(0, layout.ROW), np.zeros(0))
        return self._run(rng, point, data, tuning, steps)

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
        root, rows = np.sqrt(proposing.precision), np.zeros(len(rest), layout.ROW)
        rows["successes"], rows["trials"] = outcome.powers * np.array(
            [outcome.values, outcome.trials]
        )
        rows["level"], rows["sd"] = outcome.shift + proposing.response, 1 / root
        given = np.vstack([point.marginal.rows.unpenalised, proposing.response - rest]) * root
        metric = Woodbury.of(root, np.zeros((0, len(root))))
        data = Data(self.stored, metric, given, rows, coefficients)
        return self._run(rng, point, data, tuning, tuning.steps * BINOMIAL_STEPS)

    def _run(
        self,
        rng: np.random.Generator,
        point: Point,
        data: Data,
        tuning: InclusionTuning,
        steps: int,
    ) -> tuple[Point, Float[np.ndarray, " k"]]:
        (units, marginal), first_state = point, rng.bit_generator.state
        seats = len(data.given) + int(self.inclusion.widths(units).sum()) + SPARE_SEATS
        while True:
            fitted = _fitted(seats, data.metric, marginal.scales)
            if run(chain := self._chain(units, tuning, data, fitted), rng, steps, ALL_FREE):
                break
            rng.bit_generator.state, seats = first_state, 2 * seats  # so the seats change no draw
        sigma = fitted.tally["sigma"]
        slabs = np.maximum(fitted.tally["variances"][1:] ** 0.5 / sigma, self.space.slab_floor)
        drawn = dict(zip(SLABS, slabs, strict=True), sigma=sigma)
        marginal = marginal.with_moved({name: drawn[name] for name in self.moving})
        keys = np.sort(chain.present["keys"][: chain.present["count"]])
        taken = fitted.seats[fitted.seats["status"] == layout.STAYING]
        coefficients = taken["coefficient"][np.lexsort([taken["serial"], taken["owner"]])]
        return Point(self.inclusion.of_keys(keys), marginal), coefficients

    def _chain(self, units: Terms, tuning: InclusionTuning, data: Data, fitted: Fitted) -> Chain:
        """No unit is in, and these are coming."""
        coming = record_of(layout.ROSTER, count=units.size)
        coming["keys"][: units.size] = self.inclusion.keys(units)
        coming["factors"][: units.size] = padded(units.factors, 3, NO_FACTOR)
        return Chain(
            space=self.space,
            tuning=plain(tuning),
            data=data,
            fitted=fitted,
            present=record_of(layout.ROSTER),
            leaving=record_of(layout.ROSTER),
            coming=coming,
            findings=np.zeros(3, layout.ROSTER),
            included=np.zeros(CLASSES, int),
            size=self._first_size.copy(),
            parents=self.inclusion.variables_by_role * ~self.space.has_main,
            products=np.empty(layout.ROOM, layout.PRODUCT),
        )


def _space(inclusion: InclusionPrior, prior: ScalePrior, moving: list[str]) -> Space:
    structure, columns = inclusion.structure, np.zeros(len(inclusion.variable), layout.COLUMN)
    columns["variable"], columns["block"] = inclusion.variable, structure.blocks.start
    columns["width"], columns["role"] = (
        inclusion.whole.width * inclusion.whole.is_first,
        structure.role,
    )
    columns["is_squared"], columns["share"] = structure.squared, inclusion.share
    variables = np.flatnonzero(inclusion.variable == np.arange(len(columns)))
    return Space(
        columns=columns,
        variables=variables[np.argsort(structure.role[variables], kind="stable")],
        role_starts=np.append(0, inclusion.variables_by_role.cumsum()).astype(int),
        covariates=variables[inclusion.is_covariate[variables]],
        has_main=np.array(structure.has_main),
        pairs_with=np.array(structure.pairs_with),
        has_triples=bool(structure.has_triples),
        most=int(inclusion.most),
        rarity=plain(inclusion.rarity),
        is_moving=np.isin(["sigma", *SLABS], moving),
        slab_floor=slab_floor(prior),
        slab_tail=np.inf if "sigma" in prior.sampled else prior.slab_scale,
    )


def _fitted(seats: int, metric: Woodbury, scales: Globals) -> Fitted:
    # Each column starts a cache line, and ends in zeros.
    rows, length = len(metric.root), len(metric.root) + len(metric.starts) - 1
    width = length + -length % UNROLLED
    room = np.empty((seats + 4) * width + ALIGNMENT)
    columns = room[-room.ctypes.data % ALIGNMENT // 8 :][: (seats + 4) * width].reshape(-1, width)
    columns[:, length:] = 0
    tally = record_of(layout.TALLY, rows=rows, sigma=scales.sigma, precision=1.0)
    tally["variances"] = UNPENALISED_VARIANCE, *((scales.sigma * scales[at]) ** 2 for at in SLABS)
    tally["split"] = width if length == rows else rows
    return Fitted(
        tally=tally,
        seats=np.zeros(seats, layout.SEAT),
        columns=columns[:-4],
        signs=np.empty((WORDS, seats), np.uint64),
        positive=np.empty(seats),
        residual=columns[-1],
        proposed=columns[-2],
        spare=columns[-3],
        partial=columns[-4],
        gram=np.empty((seats, seats)),
        changed=np.empty(seats, int),
        free=np.empty(seats, int),
        lower=np.empty((seats, seats)),
        scores=np.empty(seats),
    )
