"""Each caveat in words, for someone who calls `kit.fit`."""

from typing import NamedTuple

import numpy as np

from kit._checks.caveat import Caveat, Kind
from kit._data.names import listing, pluralise
from kit._model.families.base import Family
from kit._model.families.ordinal import Ordinal
from kit._naming import TermNames

NAMED = 25  # findings or columns in one sentence
_MORE_DRAWS = "Draw more with fit.extend(draws), or fit again with a longer warmup=."
_SQUARES = (
    "Fit again with curves=True or squares=True, or with a transform of what is curved. For a "
    "covariate, name it in curves=."
)
_BEYOND_RANDOM = (
    "The random effects leave this over. They may lack a slope or a grouping column, an effect may "
    "be curved, or each level may drift over time, which kit cannot model."
)
_LESS_CERTAIN = "Findings are then less certain than they seem, and noise can pass for effects."


class Wording(NamedTuple):
    cause: str
    remedy: str
    label: str = ""  # a word or two, to stand beside a finding

    @property
    def text(self) -> str:
        return f"{self.cause} {self.remedy}"


def word(caveat: Caveat, namer: TermNames) -> Wording:
    facts = caveat.facts
    found = listing([namer.display(each) for each in caveat.findings], NAMED)
    causes = listing([namer.display(each) for each in caveat.causes], NAMED)
    scales = listing([namer.scale(name) for name in facts.get("scales", [])])
    match caveat.kind:
        case Kind.MISSING_CODE | Kind.MISSING_CODE_IN_Y:
            in_y = caveat.kind is Kind.MISSING_CODE_IN_Y
            names = ["y"] if in_y else [repr(namer.display(each)) for each in caveat.causes]
            places = [
                f"{name} is {code.value:.10g} in {pluralise(code.rows, 'row')}"
                for name, code in zip(names[:NAMED], facts["codes"], strict=False)
            ]
            more = len(names) - len(places)
            return Wording(
                f"A repeated value lies far outside the rest of its column: {', '.join(places)}"
                + (f", and {pluralise(more, 'more column')} likewise." if more else ".")
                + " Taken as a measurement, it can hide effects or make false ones.",
                "If it is a code for a missing value, replace it with NaN and pass "
                + ('missing="drop".' if in_y else 'missing="drop" or missing="impute".'),
                "missing code",
            )
        case Kind.CONSTANT_SUM:
            others, reference = facts["other_sets"], facts["reference"]
            why = "as the indicators of one category or the shares of a whole do"
            remedy = "Pass the category itself as one column, or leave one of the columns out."
            if reference is not None:
                why = f"since the reference level {reference!r} is so rare"
                remedy = (
                    "Order the levels so that a common one comes first, or pass contrasts='sum'."
                )
            return Wording(
                f"The columns {causes} sum to {facts['total']:.3g} in all or nearly all rows, "
                f"{why}."
                + f" So do {pluralise(others, 'other set')} of columns." * bool(others)
                + " The data cannot tell their effects apart, so a real one may not be selected.",
                remedy,
                "constant sum",
            )
        case Kind.IDENTICAL_ROWS:
            return Wording(
                f"There are identical rows: {facts['copies']:,} of the {facts['rows']:,} repeat "
                f"another row in y and in every column, so {facts['rows'] - facts['copies']:,} are "
                f"distinct. Copies are not independent, and hide the noise. {_LESS_CERTAIN}",
                "Drop the duplicates, and do not resample rows before a fit.",
                "identical rows",
            )
        case Kind.NARROW_KINSHIP:
            return Wording(
                "The features are too few or too alike to build a kinship from: "
                f"{facts['share']:.0%} of it lies in {pluralise(facts['directions'], 'direction')}."
                " It can absorb their real effects, which then go unselected.",
                "Give kit.Kinship a matrix from a pedigree or from many other markers.",
            )
        case Kind.SIGMA_AT_FLOOR:
            return _sigma_at_floor(**facts)
        case Kind.NO_NOISE:
            return Wording(
                f"y has next to no noise: it follows almost exactly from {found}.",
                "Check for a leak: a column that is derived from y, or y from the columns.",
                "no noise",
            )
        case Kind.UNFINISHED:
            return Wording(
                "The run was stopped before its end, so these are the draws so far.",
                "To go on, call fit.extend(draws), or repeat the call with the same checkpoint=.",
            )
        case Kind.SHORT_WARMUP:
            return Wording(
                f"The time limit shortened warm-up from {facts['usual']:,} sweeps to "
                f"{facts['sweeps']:,}, so the chains may mix slowly, or be near their starts.",
                "If they have not converged, start a new fit with more time.",
            )
        case Kind.NO_MODE if facts.get("is_cut"):
            return Wording(
                "The time limit came before the mode was found, so this is the best point so far.",
                "Raise time_limit, or leave it out.",
            )
        case Kind.NO_MODE:
            return Wording("The optimiser did not settle on a mode.", 'Use method="auto".')
        case Kind.TOO_SHORT_TO_JUDGE:
            return Wording("Convergence cannot be judged from so few draws.", _MORE_DRAWS)
        case Kind.HIGH_R_HAT:
            who = "The chains" if facts["chains"] > 1 else "The early and late draws of the chain"
            return Wording(
                f"{who} disagree about {found or scales}: R-hat is up to "
                f"{r_hat_text(facts['r_hat'])}, above {facts['limit']}.",
                _MORE_DRAWS,
            )
        case Kind.LOW_ESS:
            return Wording(
                f"There are too few effective draws of {found or scales}: as few "
                f"as {ess_text(facts['ess'])}, below {facts['limit']}.",
                _MORE_DRAWS,
            )
        case Kind.UNSETTLED_INCLUSION:
            least, most = (f"{facts[each]:.2f}" for each in ("least", "most"))
            given = f"the chains give probabilities from {least} to {most}"
            return Wording(
                f"It is not yet settled whether the model includes {found}. For the first, "
                f"{f'the probability is {most}' if least == most else given}, with "
                f"a standard error of {r_hat_text(facts['error'])}, above {facts['limit']}.",
                _MORE_DRAWS,
                "unsettled",
            )
        case Kind.FROZEN_SCALES:
            return Wording(
                "A chain never moved the scales of most features, as can happen when very many of "
                "them matter. More draws will not mend that.",
                "Fit again with prior=kit.Ridge(), or with fewer features.",
            )
        case Kind.DIVERGENCES:
            return Wording(
                f"{facts['share']:.1%} of transitions diverged, so the draws may be biased.",
                "Fit again with a longer warmup=, or with prior=kit.RegularizedHorseshoe().",
            )
        case Kind.ROUGH_FINDING:
            return Wording(
                f"fit.findings() also selects {found}, with too few effective draws to be sure.",
                "Draw more with fit.extend(draws) before you report those.",
                "few draws",
            )
        case Kind.ACTIVE_APPROXIMATION:
            return Wording(
                'method="active" is approximate: it takes weak terms to correlate only by chance, '
                "and leaves them out of predictions. Their prior variance is "
                f"{caveat.facts['left_out']:.1%} of the noise's.",
                'Where the shape allows, method="auto" is exact.',
            )
        case Kind.MAP_APPROXIMATION:
            return Wording(
                'method="map" uses one value of the scales, so its intervals are too narrow.',
                'Report results from method="auto".',
            )
        case Kind.WEAK_TERMS_SELECTED:
            return Wording(
                f"Its weak terms include {pluralise(len(caveat.findings), 'selected term')}. Weak "
                "terms have rough intervals, and predictions leave them out.",
                "Narrow features= or pairs=.",
                "rough interval",
            )
        case Kind.GAUSSIAN_APPROXIMATION:
            held = f", and holds {facts['held']} as estimated there" if facts["held"] else ""
            return Wording(
                f"It also takes the likelihood to be Gaussian around a first fit{held}.",
                'That is rough where the rows or the events are few: there, use method="auto".',
            )
        case Kind.PARTIAL_SEARCH:
            return Wording(
                f"The search for pairs without main effects reached {facts['share']:.1%} of all "
                f"pairs, those of the most promising features.{_reach(facts['reach'])}",
                "For a full search, narrow features= or pairs=.",
            )
        case Kind.UNSEARCHED_TRIPLES:
            return Wording(
                "Triples are too many to search one by one. One could be missed if none of its "
                "three pairs is in the model.",
                "To look for such a triple, narrow features= to a few dozen.",
            )
        case Kind.RUNAWAY:
            cap = "" if facts["cap"] is None else f", near the limit of {facts['cap']}"
            return Wording(
                f"The model holds about {facts['count']:.0f} terms for {facts['rows']:,} rows{cap}."
                " So many can fit the noise, and false findings then look certain. The effects may "
                "be many and small, or the noise may not be as the model assumes.",
                "Heed any other caveat first. Then fit again with "
                + "prior=kit.SpikeAndSlab(background=True), or with "
                * (not facts["has_background"])
                + "the default prior, and report what the fits agree on.",
                "runaway",
            )
        case Kind.MISSING_SLOPE:
            return Wording(
                f"The effect of {listing(facts['lacking'], NAMED)} may differ between the levels "
                f"of {facts['by']!r}, and the model has no slope for that. It puts {found} in "
                "doubt: such differences make false pairs, and intervals that are too narrow.",
                f"Fit again with random=kit.Random({facts['by']!r}, slopes={facts['slopes']!r})."
                + " Give a category as columns of 0 and 1." * facts["has_category"],
                "needs a slope",
            )
        case Kind.MISSING_CURVE:
            return Wording(
                f"The curve of {listing(facts['lacking'], NAMED)} may differ between the levels of "
                f"{facts['by']!r}, and a random slope allows only its line to. Such differences "
                f"can pass for {found}.",
                "Leave it out of curves=, or add its square as a column with a slope of its own.",
                "curve by level",
            )
        case Kind.SERIAL_RESIDUALS:
            return Wording(
                f"The residuals of neighbouring rows correlate ({facts['correlation']:.2f}), so "
                "the rows are not independent, as with a time series, batches, or several rows a "
                f"subject. {_LESS_CERTAIN}",
                _BEYOND_RANDOM
                if namer.encoding.random
                else "Name the subject or the batch in random=, with a slope for any time. A time "
                "series needs thinning, or its time in covariates=.",
                "related rows",
            )
        case Kind.SHARED_RESIDUALS:
            rows = f"the same {causes}" if causes else "the same or alike features"
            return Wording(
                f"Rows with {rows} share their residuals (correlation {facts['correlation']:.2f}), "
                "so they are not independent, as with repeated measures or relatives. "
                + _LESS_CERTAIN,
                _BEYOND_RANDOM
                if namer.encoding.random
                else "Name the subject or the family in random=, or pass random=kit.Kinship(). If "
                "the rows are unrelated, the model lacks something, such as curves=True.",
                "related rows",
            )
        case Kind.PILE:
            return _pile(found, **facts)
        case Kind.HEAVY_TAILS:
            return Wording(
                "nu is below 1, so the noise has heavier tails than a Cauchy's. A very large "
                "effect of a few rows can pass for outliers.",
                'Compare with family="gaussian", or transform y.',
            )
        case Kind.OVERDISPERSION:
            family = facts["family"]
            return Wording(
                f"Around the terms that stand out, y has at least {facts['ratio']:.1f} times the "
                f'variance that family="{family.name}" allows, so noise may pass for effects.',
                f"Unless many small effects are the cause, {family.advice.for_overdispersion}."
                + " Check too that the offset is a logarithm." * facts["has_offset"],
                "extra noise",
            )
        case Kind.NOT_PROPORTIONAL if facts["family"] is Ordinal:
            return Wording(
                f"The odds are not proportional: the odds ratio of {causes} changes with the grade "
                f"(|z| up to {facts['z']:.1f}). An estimate is then an average over the cut "
                "points. A feature that only changes the spread of the grades does this, and can "
                "make false pairs.",
                "Fit the rows with a low and a high value of that feature apart. If the effects "
                "and the gaps between the cut points all shrink by one factor, its pairs reflect "
                "only the spread.",
                "changes with grade",
            )
        case Kind.NOT_PROPORTIONAL:
            return Wording(
                f"The hazards are not proportional: the hazard ratio of {causes} changes with time "
                f"(|z| up to {facts['z']:.1f}). Its estimate is then an average over follow-up, "
                "survival curves are off, and its pairs with other effects may be false.",
                "Fit early and late follow-up apart: first censor every row at some time, and then "
                "keep only the rows still at risk after it.",
                "changes with time",
            )
        case Kind.NEARBY_MARKERS:
            return Wording(
                f"The markers of {found}, or their stand-ins, lie within {facts['within'] / 1e6:g} "
                "Mb of each other. Such a pair can be the main effect of one untyped variant, "
                "which the two markers tag better together than alone.",
                "Do not report it as epistasis until it holds beside the region's sequenced or "
                "imputed variants.",
                "nearby markers",
            )
        case Kind.CORRELATED_PAIR:
            like_curves = listing([namer.display(each) for each in facts["like_curves"]], NAMED)
            curve = f" A curved effect of {causes} can take the place of {like_curves} too."
            return Wording(
                f"The two features of {found} are correlated. Such a pair may stand for one "
                "unmeasured feature, such as an untyped variant that is linked to both."
                + curve
                * bool(causes),
                "Confirm it with denser measurements, or where the two are not correlated."
                + " To compare it with the curve, fit again with squares=True." * bool(causes),
                "correlated",
            )
        case Kind.CHECKS_FAILED:
            return Wording(
                f"The checks of the model's assumptions could not be made ({facts['error']}).",
                "Look at kit.plots.predictions and kit.plots.pair before you report a finding.",
                "not checked",
            )
        case Kind.UNCHECKED_PAIR:
            return Wording(
                f"The checks for a false pair were skipped for {found}: the findings are too many "
                "to fit again on these rows.",
                "Look at kit.plots.pair, or fit again with fewer features=.",
                "not checked",
            )
        case Kind.RIVAL_MAINS:
            return Wording(
                f"Main effects of the same features can take the place of {found}.",
                "Look at kit.plots.pair before you report an interaction.",
                "main effects",
            )
        case Kind.RIVAL_PAIR:
            return Wording(
                f"A pair that the model lacks, {causes}, can take the place of {found}.",
                "Name its columns in pairs=kit.Between(left, right), or make a covariate in it a "
                "feature.",
                "other pair",
            )
        case Kind.RIVAL_SCALE if link := facts["family"].link:
            return Wording(
                f"The scale of the {link} may be the cause of {found}: effects that add up on "
                "another scale show as pairs on this one.",
                "Report them as pairs on this scale only, and compare with "
                f"{facts['family'].advice.for_another_scale}.",
                "scale",
            )
        case Kind.RIVAL_SCALE:
            return Wording(
                f"The scale of y may be the cause of {found}.",
                "Fit again with y transformed, for example by its logarithm.",
                "scale of y",
            )
        case Kind.FEW_ROWS:
            remedy = facts["family"].advice.for_uneven_noise
            return Wording(
                f"The evidence for {found} rests on a few rows, or on rows that are noisier than "
                "the rest.",
                f"Look at kit.plots.pair, and fit again with {remedy}skewed features transformed.",
                "few rows",
            )
        case Kind.RIVAL_CURVE:
            cause = f"A curved effect of {causes} can take the place of {found}."
            return Wording(cause, _SQUARES, "curve")


def _reach(reach: float | None) -> str:
    if reach is None:
        return ""
    if reach >= 1:
        return " Any other such pair could have been missed."
    return (
        f" A randomised search covered the rest. It finds 19 in 20 of the pairs that explain "
        f"{reach:.0%} of the residual variance, and could have missed a weaker one."
    )


def ess_text(ess: float) -> str:
    """Rounded down, and R-hat up, so that a miss never prints as the limit itself."""
    return f"{ess // 1:,.0f}"


def r_hat_text(r_hat: float) -> str:
    return f"{np.ceil(1000 * r_hat) / 1000:.3f}"


def _sigma_at_floor(has_copies: bool, has_small_units: bool) -> Wording:
    collapsed = "The noise scale sigma has collapsed to its floor"
    if has_small_units:
        return Wording(
            f"{collapsed}, which is large beside y in these units.",
            "Leave standardize=True, or give y in smaller units.",
        )
    if has_copies:
        return Wording(
            f"{collapsed}, since the model can match the identical rows exactly.",
            "Drop the copies and fit again: more draws will not help.",
        )
    return Wording(
        f"{collapsed}: y has next to no noise, and is an exact function of the columns.",
        "Check for a leak, such as a column that is derived from y, and for copies of rows. If y "
        "is exact, the effects hold, but the scales may never converge.",
    )


def _pile(
    pairs: str, end: str, value: float, share: float, family: type[Family], values: int
) -> Wording:
    limit = "ceiling" if end == "maximum" else "floor"
    remedy = f'To check a pair, fit whether y is at its {end}, with family="binomial".'
    if values == 2:
        remedy = 'y has only two values, so use family="binomial".'
    elif family.has_sigma:
        remedy = (
            'If y is a grade, use family="ordinal". If the pile is a limit of measurement, mark '
            f"its rows in censored=. {remedy}"
        )
    elif value == 0:
        remedy += family.advice.for_excess_zeros
    return Wording(
        f"y has a pile at its {end}: {share:.0%} of the rows are at {value:.10g}, which "
        f'family="{family.name}" does not expect. Such a {limit} flattens effects and makes false '
        "pairs" + (f", so it may be the cause of {pairs}." if pairs else "."),
        f"No transform of y undoes it. {remedy}",
        limit,
    )
