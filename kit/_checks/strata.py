"""Whether a finding is only a difference between the strata of a survival model."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from kit._checks.audit import MAX_ELEMENTS, Audit
from kit._checks.caveat import Caveat, Topic, named
from kit._checks.evidence import Evidence
from kit._checks.subject import Subject
from kit._data.follow_up import are_absorbed
from kit._errors import Option
from kit._model.terms import Terms

MOSTLY = 0.5  # of a column's variance, that lies between the strata


def strata_caveats(audit: Audit) -> Iterator[Caveat]:
    outcome = audit.data.outcome
    if outcome is None or not np.any(outcome.stratum) or (evidence := audit.evidence) is None:
        return
    # A chain trades such an effect against the baselines too slowly to get far from its start.
    columns = evidence.columns[: len(audit.subjects)]
    is_between = _means(columns, outcome.stratum).var(1) > MOSTLY * columns.var(1)
    if absorbed := evidence.among(is_between & (evidence.t < evidence.bar)):
        yield Caveat(
            Topic.MODEL,
            f"The evidence for {named(audit.namer, absorbed)} lies between the strata, whose "
            "baselines can take its place.",
            "Only what varies within the strata has an effect that can be estimated.",
            "strata",
            absorbed,
            withholds=True,
        )
    pairs = (each for each in audit.subjects if each.is_pair and each.finding not in absorbed)
    if rivalled := tuple(each.finding for each in pairs if _stands_in(audit, evidence, each)):
        yield Caveat(
            Topic.MODEL,
            "An effect that differs between the strata can take the place of "
            f"{named(audit.namer, rivalled)}.",
            f"Name the column of {Option('strata')} in {Option('features')} too, with the others, "
            "so that its pairs compete.",
            "strata",
            rivalled,
            withholds=True,
        )


def _stands_in(audit: Audit, evidence: Evidence, pair: Subject) -> bool:
    """The strata are in no pair, so a feature that differs between them can take their place."""
    variables, rows = audit.data.encoding.variables, audit.data.problem.rows
    outcome = audit.data.outcome
    assert outcome is not None
    ends = [rows.columns(Terms.mains(variables.whole(side[:1]))) for side in pair.lead.sides]
    if any(are_absorbed(each, outcome.stratum).all() for each in ends):
        return False  # it is a pair of the strata
    lines, levels = np.vstack(ends), outcome.strata_columns
    if len(levels) * lines.size > MAX_ELEMENTS:  # then only the differences that the pair can fit
        levels = _means(lines, outcome.stratum)
    rivals = (lines[:, None] * levels).reshape(-1, rows.size)
    return bool(evidence.beside(rivals, np.array([x is pair for x in audit.subjects])).any())


def _means(columns: Float[np.ndarray, "k n"], stratum: Int[np.ndarray, " n"]) -> np.ndarray:
    """Of each row's stratum."""
    sums = np.array([np.bincount(stratum, each) for each in columns])
    return (sums / np.bincount(stratum))[:, stratum]
