"""Whether rows that may be related share their residuals, by Moran's (1950) statistic.

Two kinds of residual are tried. Those from a draw of the posterior are independent if the model
holds, whatever was selected (Johnson, 2007). But with more terms than subjects a fit can absorb
what a subject's rows share, so the residuals from a refit of the findings are tried too. Those can
hold effects that were too faint to select, and so must pass a higher bar.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import ndtri

from kit._checks.caveat import Caveat, Kind
from kit._checks.neighbours import NO_ROW, WIDTH, Neighbours, candidate_neighbours
from kit._checks.refit import Response
from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._posterior.pooling import GroupTerm

REACHES = (1, 4, WIDTH)  # neighbours a row: pairs show best at the first, and batches at the last
FALSE_ALARMS = 0.005  # over all the tests of one fit
LEAST_INFLATION = 0.2  # of an effect's variance; with very many rows, less can be significant
MIN_LINKS = 10


class Bar(NamedTuple):
    z: float
    correlation: float


REFIT_BAR = Bar(z=4.5, correlation=0.15)
# In a time series the features absorb most of a drift, and a faint one makes false findings.
SERIAL_REFIT_BAR = Bar(z=3.0, correlation=0.05)


class Sharing(NamedTuple):
    z: float
    correlation: float  # between the residuals of two linked rows
    inflation: float  # what that adds to the variance of an effect whose column they share too


def dependence_caveats(
    rows: DesignMatrix,
    y: Float[np.ndarray, " n"],
    drawn: Float[np.ndarray, "draws n"],
    refitted: Float[np.ndarray, " n"] | None,
    selected: list[GroupTerm],
) -> list[Caveat]:
    """`drawn` and `refitted` are the two kinds of residual. Each kind of caveat comes once."""
    favoured = Terms.mains(np.array([f for each in selected for f in each.features])).features
    drawn, refitted = standardised(drawn), None if refitted is None else standardised(refitted)
    candidates = list(candidate_neighbours(rows, y, favoured))
    least_z = -ndtri(FALSE_ALARMS / len(REACHES) / len(candidates))
    found: dict[bool, list[tuple[Sharing, Neighbours]]] = {True: [], False: []}
    for each in candidates:
        close = np.where(each.is_close, each.rows, NO_ROW)
        bar = SERIAL_REFIT_BAR if each.has_serial_columns else REFIT_BAR
        for reach in REACHES:
            shared = sharing(each.of, each.rows[:, :reach], drawn)
            if shared.z > least_z and shared.inflation > LEAST_INFLATION:
                found[each.by_order].append((shared, each))
            if refitted is not None:
                shared = sharing(each.of, close[:, :reach], refitted[None])
                if shared.z > bar.z and shared.correlation > bar.correlation:
                    found[each.by_order].append((shared, each))
    caveats = []
    for by_order, kind in ((True, Kind.SERIAL_RESIDUALS), (False, Kind.SHARED_RESIDUALS)):
        if found[by_order]:
            # One column is named only if the rows are not alike as a whole.
            shared, each = max(
                found[by_order], key=lambda f: (f[1].column is None, f[0].correlation)
            )
            causes = () if each.column is None else (GroupTerm((each.column,)),)
            facts = {"correlation": shared.correlation}
            caveats.append(Caveat(kind=kind, findings=tuple(selected), causes=causes, facts=facts))
    return caveats


def residuals(response: Response, latent: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Scores, which have mean zero in every family. They are scaled like Pearson's residuals,
    but a surprise in a row that seemed certain does not outweigh all the others."""
    score, information = response.score_and_weight(latent)
    return score / np.sqrt(information + information.mean())


def standardised(values: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
    centred = values - values.mean(-1, keepdims=True)
    return centred / centred.std(-1, keepdims=True).clip(min=1e-300)


def sharing(
    of: Int[np.ndarray, " m"],
    neighbours: Int[np.ndarray, "m k"],
    values: Float[np.ndarray, "draws n"],
) -> Sharing:
    """Of standardised residuals, averaged over the draws.

    The sum of the linked rows' products is set against the root of their squares' sum, so that
    uneven or heavy-tailed noise does not pass for sharing.
    """
    is_real = neighbours != NO_ROW
    rows, ends = np.unique([of[np.nonzero(is_real)[0]], neighbours[is_real]], return_inverse=True)
    links = csr_array((np.ones(is_real.sum()), tuple(ends.reshape(2, -1))), (len(rows), len(rows)))
    links = (links + links.T).sign()
    count = links.nnz / 2
    if count < MIN_LINKS:
        return Sharing(0.0, 0.0, 0.0)
    values = values[:, rows]
    total, squares = (((links @ each.T) * each.T).sum(0) / 2 for each in (values, values**2))
    z = np.mean(total / np.sqrt(squares).clip(min=1e-300))
    if z > 1.5:  # a smaller one matters to no caller
        # Within a few large clusters the sum is skewed like a χ², which the cube root makes normal
        # (Wilson and Hilferty, 1931). Its third cumulant counts the triangles of links.
        skew = (links @ links).multiply(links).sum() / count**1.5 + 1e-6
        z = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    correlation = min(total.mean() / count, 1.0)
    linked = np.count_nonzero(is_real.any(1))
    return Sharing(float(z), float(correlation), float(correlation * 2 * count / linked))
