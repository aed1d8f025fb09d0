"""Choosing and estimating how the noise's size depends on columns, and judging its tails."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag, null_space

from kit._adapt.candidates import bar_of
from kit._adapt.draft import Change
from kit._adapt.pilot import Pilot
from kit._data.derived import gap_name, with_derived
from kit._data.noise import NoiseModel, NoisePart
from kit._model.families.continuous import Gaussian, StudentT
from kit._search.scores import largest
from kit._util.arrays import TINY
from kit._util.names import Label

LEAST_ROWS, MAX_COLUMNS, MEAN_COLUMNS, MAX_LEVELS = 40, 8, 6, 30
FALSE_ALARMS, GAP_ALARMS = 0.003, 0.1  # a filled row is expected to be the noisier
FILLED = 0.05  # of the rows; fewer hardly add to the noise
LEAST_SHARE = 0.012  # of the variance of the residuals' sizes; weights would then gain 4% or so
MOST_SIZE = (
    1.8  # over the 80th percentile, so that an outlier counts as no more than a large residual
)
HEIGHT_SD, LEVEL_SD, BEND_ALARMS = 3.0, 0.7, 0.05  # priors of the log variance; see `_fitted`
ROUNDS, STEPS, MOST_SQUARE = 3, 25, 12.0  # of reweighting; of scoring; of a standardised residual
FLOORS, LIGHT_ENOUGH = 24, 1.15  # that are tried; of the least kurtosis among them
NUS = (1.5, 2.0, 3.0, 4.0, 6.0, 9.0)
TAIL_GAIN, TAIL_GAIN_A_ROW = 6.0, 0.025  # in log likelihood; the second is about that of ν = 6
SKEW, SKEW_Z = 0.12, 2.5  # of the outer deciles about the median; in standard errors


class _Suspect(NamedTuple):
    names: tuple[Label, ...]
    values: Float[np.ndarray, "k n"]
    bar: float


def noise_columns(pilot: Pilot) -> list[Label]:
    """Those that predict the size of a residual, by Glejser's (1969) test, added one at a time."""
    if not _shows_noise(pilot):
        return []
    # About the median, or with skewed noise any error of the fit would seem a change of size.
    sizes = np.abs(pilot.even_scores - np.median(pilot.even_scores))
    sizes = sizes.clip(max=MOST_SIZE * np.quantile(sizes, 0.8) + TINY)
    suspects, n = list(_suspects(pilot, sizes)), pilot.size
    basis, found = np.full((1, n), n**-0.5), dict[Label, None]()
    while suspects and len(found) < MAX_COLUMNS:
        sizes = sizes - (basis @ sizes) @ basis
        directions = [_directions(each.values, basis) for each in suspects]
        shares = np.array([np.sum((own @ sizes) ** 2) for own in directions]) / (sizes @ sizes)
        gains = n * shares - [each.bar for each in suspects]
        if not (is_clear := (gains > 0) & (shares > LEAST_SHARE)).any():
            break
        best = int(np.where(is_clear, gains, -1).argmax())
        basis = np.vstack([basis, directions[best]])
        found |= dict.fromkeys(suspects.pop(best).names)
    return list(found)


def _shows_noise(pilot: Pilot) -> bool:
    """A survey's noise is left to the sandwich. Its sampled residuals need not be like the
    population's, and to weight the rows anew would change what is estimated."""
    return pilot.size >= LEAST_ROWS and not pilot.estimate.is_exact and pilot.data.y.powers is None


def _directions(values: np.ndarray, basis: np.ndarray) -> Float[np.ndarray, "k n"]:
    size = np.linalg.norm(values)
    _, sizes, directions = np.linalg.svd(values - (values @ basis.T) @ basis, full_matrices=False)
    return directions[sizes > 1e-6 * size]


def _suspects(pilot: Pilot, sizes: np.ndarray) -> Iterator[_Suspect]:
    encoding, rows, table = pilot.data.encoding, pilot.data.problem.rows, pilot.table
    variables, d, used = encoding.variables, len(rows.features), pilot.data.design.rows_used
    leading = variables.starts(pilot.leading())
    near = variables.starts([*leading[:30], *pilot.candidates.covariates.tolist()])
    z = np.zeros(d)
    for chunk, values in rows.features.chunks():
        for shape in values, np.abs(values):
            z[chunk] = np.maximum(
                z[chunk], np.abs(shape @ (sizes - sizes.mean())) / (shape.std(1) + 1e-9)
            )
    for start in variables.starts([*near, *largest(z, 8).tolist()]):
        name, tests = encoding.variable_name(start), 2 * (len(near) if start in near else d)
        if variables.is_level[start] and variables.width[start] > MAX_LEVELS:
            continue
        column = table.column(table.position_of[name])[used]
        part = NoisePart.flat(name, column)
        basis = part.basis(column)
        yield _Suspect((name,), basis, bar_of(tests, max(len(basis) - 1, 1), FALSE_ALARMS))
        if len(part.knots) > 2:
            yield _Suspect((name,), (part.knots @ basis)[None], bar_of(tests, 1, FALSE_ALARMS))
        if start in leading and (encoding.imputed or {}).get(name, 0) >= max(
            5, FILLED * pilot.size
        ):
            values = pilot.candidates.gaps(name)[None]
            yield _Suspect((gap_name(name),), values, bar_of(1, 1, GAP_ALARMS))
    if len(leading) > 1:  # the mean, which its strongest columns then stand for
        names = tuple(map(encoding.variable_name, leading[:MEAN_COLUMNS]))
        yield _Suspect(names, pilot.estimate.fitted[None], bar_of(1, 1, FALSE_ALARMS))


def estimated_noise(
    pilot: Pilot, names: list[Label], resists_outliers: bool
) -> tuple[NoiseModel, Pilot]:
    """The mean and the log variance are fitted in turn (Harvey, 1976). Also returns the pilot with
    those weights. Under a Gaussian likelihood the outliers must count in full, or one among quiet
    rows would get a large weight."""
    most = MOST_SQUARE if resists_outliers else np.inf
    table, even = with_derived(pilot.table, names), pilot.observed
    places = table.locate("noise", names)
    columns = [table.column(at)[pilot.data.design.rows_used] for at in places]
    parts = list(map(NoisePart.flat, names, columns))
    bases = list(map(NoisePart.basis, parts, columns))
    # It takes no further term, which could fit the quiet rows' noise and so make them seem quieter.
    held, log_variance = pilot.only(pilot.estimate.margins), np.zeros(pilot.size)
    counts = pilot.data.problem.counts
    for _ in range(ROUNDS):
        squares = (held.even_scores / counts) ** 2
        squares *= np.exp(log_variance) / np.average(squares, weights=counts)
        parts = _fitted(parts, bases, squares, counts, most)
        log_variance = np.sum([x.heights @ basis for x, basis in zip(parts, bases, strict=True)], 0)
        floor = log_variance.min() if resists_outliers else _floor(squares, log_variance)
        log_variance = log_variance.clip(min=floor)
        weighted = even._replace(precision=even.precision * np.exp(-log_variance))
        held = held.with_data(weighted)
    ratio = np.exp(np.ptp(np.quantile(log_variance, [0.01, 0.99])) / 2)
    return NoiseModel(
        parts, float(ratio), float(floor), float(log_variance.mean())
    ), pilot.with_data(weighted)


def _floor(squares: Float[np.ndarray, " n"], log_variance: Float[np.ndarray, " n"]) -> float:
    """A column may only stand in for what sets the noise, as a marker does for a locus. Then a few
    rows that should be quiet are not, and with large weights they would be taken for effects. So
    the floor is the lowest that leaves the weighted residuals about their lightest tails."""
    floors = np.linspace(log_variance.min(), np.quantile(log_variance, 0.9), FLOORS)
    weighted = squares * np.exp(-np.maximum(log_variance, floors[:, None]))
    kurtosis = np.mean(weighted**2, axis=1) / (np.mean(weighted, axis=1) ** 2 + TINY)
    return float(floors[np.argmax(kurtosis <= LIGHT_ENOUGH * kurtosis.min())])


def _fitted(
    parts: list[NoisePart],
    bases: list[np.ndarray],
    squares: Float[np.ndarray, " n"],
    counts: Float[np.ndarray, " n"],
    most: float,
) -> list[NoisePart]:
    """A gamma regression of the squared residuals. A weight that is wrong by chance overstates its
    row, so a number's part is a line unless it clearly bends."""
    means = [basis.sum(1) / max(basis.sum(), TINY) for basis in bases]
    centred = [x - np.outer(mean, x.sum(0)) for x, mean in zip(bases, means, strict=True)]
    design = np.vstack([np.ones(len(squares)), *centred])
    information, ends = design * counts @ design.T / 2, np.cumsum([1, *map(len, bases)])
    places = list(map(slice, ends[:-1], ends[1:]))
    sds = [LEVEL_SD if len(part.levels) > 2 else HEIGHT_SD for part in parts]
    penalty = block_diag(0.0, *(np.eye(len(x)) / sd**2 for x, sd in zip(bases, sds, strict=True)))

    def mode() -> tuple[np.ndarray, np.ndarray]:
        inverse, at = np.linalg.inv(information + penalty), np.zeros(len(design))
        at[0] = np.log(squares.mean() + TINY)
        for _ in range(STEPS):
            excess = (squares * np.exp(-at @ design)).clip(max=most) - 1
            step = inverse @ (design @ (counts * excess) / 2 - penalty @ at)
            at = at + step / max(np.abs(step @ design).max(), 1.0)
        return at, inverse

    heights, inverse = mode()
    dispersion = max((squares * np.exp(-heights @ design)).clip(max=most).var() / 2, 1.0)
    for part, own in zip(parts, places, strict=True):
        if len(part.knots) > 2:
            line = (part.knots - part.knots.mean()) / part.knots.std()
            bends = null_space([np.ones(len(line)), line]).T
            size = bends @ heights[own]
            wald = size @ np.linalg.solve(bends @ inverse[own, own] @ bends.T, size) / dispersion
            if wald < bar_of(len(parts), len(bends), BEND_ALARMS):
                penalty[own, own] += 1e3 * len(squares) * bends.T @ bends
    heights, _ = mode()
    each = zip(parts, places, means, strict=True)
    return [part._replace(heights=heights[own] - mean @ heights[own]) for part, own, mean in each]


def heavy_tails(pilot: Pilot) -> Change | None:
    """Only if they are symmetric, since Student's t would bias the mean of skewed noise."""
    z, n = pilot.even_scores, pilot.size
    if not _shows_noise(pilot):
        return None
    best, nu = -np.inf, 0.0
    for own in NUS:
        center, scale = np.median(z), 1.0
        for _ in range(STEPS):
            weights = (own + 1) / (own + ((z - center) / scale) ** 2)
            center = weights @ z / weights.sum()
            scale = max(np.sqrt(weights @ (z - center) ** 2 / weights.sum()), 1e-6)
        if (fit := StudentT(parameter=own, sigma=scale).log_density(z, center).sum()) > best:
            best, nu = fit, own
    gain = best - Gaussian(sigma=z.std()).log_density(z, z.mean()).sum()
    low, middle, high = np.quantile(z, [0.1, 0.5, 0.9])
    is_skewed = abs(low + high - 2 * middle) > max(SKEW, SKEW_Z * 1.2 / n**0.5) * (high - low)
    if gain < max(TAIL_GAIN, TAIL_GAIN_A_ROW * n) or is_skewed:
        return None
    text = f"Student's t, since the residuals have heavy tails (about {nu:g} degrees of freedom)."
    return Change({"family": "student_t"}, text)
