"""Choosing the curves, the covariates and the covariates' pairs that the model lacks."""

from collections.abc import Iterator

import numpy as np

from kit._adapt.candidates import Offers, bar_of, robust_z
from kit._adapt.draft import Change, Draft
from kit._adapt.pilot import Pilot
from kit._adapt.stepwise import Candidate, Key, Kind
from kit._data.derived import SEX, gap_name, has_x_and_both_sexes
from kit._data.table import read_table
from kit._model.requests import Between
from kit._search.scores import largest
from kit._util.names import Label, listing

CLOSE, MAX_CORRELATES = 0.7, 10  # of a feature that could take the place of a curved one
LENIENT_ALARMS = 0.2  # for each feature that matters, once another is surely curved
LEAST_GAPS, MAX_GAPPY = 5, 4  # rows; columns whose gaps are tried
KEPT, SAME_GAPS = 0.7, 0.5  # of a term's margin; the correlation of two patterns


def sex(draft: Draft) -> Change | None:
    options = draft.options
    is_named = SEX in (*options.covariate_columns, *(options.features or ()))
    if is_named or (isinstance(draft.y, str) and draft.y == SEX):
        return None
    if not has_x_and_both_sexes(read_table(draft.X)):
        return None
    text = "Sex as a covariate, since markers on X would otherwise take up its effect."
    return Change({"covariates": (*options.covariates, SEX)}, text)


def curves(draft: Draft, pilot: Pilot) -> Change | None:
    """A stand-in for a curved feature gets a curve too, or the fit could not tell them apart."""
    encoding, mains = pilot.data.encoding, pilot.data.problem.structure.main_features
    clear = list(dict.fromkeys(key.columns[0] for key in pilot.chosen(Kind.CURVE)))
    if not clear or not draft.is_open("curves"):
        return None
    # An effect of a measurement is seldom quite straight where another's is not.
    splines = [at for at in pilot.leading() if len(pilot.candidates.bends(at)) > 1]
    fainter = pilot.offered(pilot.candidates.curves(splines, 1, LENIENT_ALARMS)).chosen(Kind.CURVE)
    others = [key.columns[0] for key in fainter if key.columns[0] in splines]
    for closeness in pilot.candidates.correlations(clear):
        others += largest(closeness, MAX_CORRELATES + 1, above=CLOSE).tolist()
    # A covariate has no square.
    able = [at for at in clear + others if len(pilot.candidates.bends(at)) > (at not in mains)]
    sure, every = (_names(pilot, [at for at in own if at in able]) for own in (clear, able))
    if not sure:
        return None
    text = f"Curves for {listing(sure)}, where the effect bends"
    if more := len(every) - len(sure):
        text += f", and for {more:,} more that correlate or may bend"
    order = {name: at for at, name in enumerate(encoding.variable_names)}
    return Change({"curves": sorted(every, key=order.__getitem__)}, f"{text}.")


def covariate_pairs(draft: Draft, pilot: Pilot) -> Change | None:
    found = pilot.chosen(Kind.COVARIATE_PAIR)
    if not found or not draft.is_open("pairs") or not draft.features:
        return None
    covariates, partners = (_names(pilot, [key.columns[at] for key in found]) for at in (0, 1))
    text = f"The pairs of {listing(covariates)}, which changes the effect of {listing(partners)}."
    return Change({"pairs": Between([*draft.features, *covariates], draft.features)}, text)


def with_gaps(draft: Draft, pilot: Pilot) -> Pilot:
    """With the patterns of gaps that predict y. But y may have caused them, as when only extreme
    animals are typed, and then to adjust for them weakens every real effect. So if they do that,
    they are added only to explain a term of a filled column."""
    if not (offers := list(_gap_offers(draft, pilot))):
        return pilot
    wider, encoding = pilot.offered(iter(offers)).grown(), pilot.data.encoding
    before, after = pilot.estimate.margins, wider.estimate.margins
    weakened = [key for key in before if after.get(key, 0) < KEPT * before[key]]
    may_be_false = any(
        abs(np.corrcoef(pilot.candidates.gaps(name), wider.pool[gap].values[0])[0, 1]) > SAME_GAPS
        for gap in wider.chosen(Kind.GAP)
        for key in weakened
        for name in _names(pilot, list(key.columns))
        if name in (encoding.imputed or {})
    )
    return wider if may_be_false or not weakened else pilot


def _gap_offers(draft: Draft, pilot: Pilot) -> Offers:
    """The patterns of gaps that best predict the residuals."""
    imputed, columns = pilot.data.encoding.imputed or {}, draft.reading.inputs.source.columns
    is_gappy = [LEAST_GAPS <= imputed.get(x, 0) <= pilot.size - LEAST_GAPS for x in columns.labels]
    gappy, used = columns.take(np.array(is_gappy)), pilot.data.design.rows_used
    if not len(gappy):
        return
    residual = pilot.only_sure.scores
    z = np.concatenate([robust_z(1.0 * ~np.isfinite(x), residual) for _, x in gappy.blocks(used)])
    best = gappy.take(largest(z, MAX_GAPPY))
    for label, values in zip(best.labels, best.each(used), strict=True):
        if (
            gap_name(label) not in draft.options.covariate_columns
            and label not in pilot.data.encoding.left_out
        ):
            key = Key(Kind.GAP, (pilot.data.encoding.features_named(label)[0],))
            yield key, Candidate(1.0 * ~np.isfinite(values)[None], bar_of(len(gappy)))


def gap_covariates(draft: Draft, pilot: Pilot) -> Iterator[Change]:
    if found := _names(pilot, [key.columns[0] for key in pilot.chosen(Kind.GAP)]):
        text = f"The gaps in {listing(found)} as a covariate, since they predict y."
        yield Change({"covariates": (*draft.options.covariates, *map(gap_name, found))}, text)


def _names(pilot: Pilot, columns: list[int]) -> list[Label]:
    return list(dict.fromkeys(map(pilot.data.encoding.variable_name, columns)))
