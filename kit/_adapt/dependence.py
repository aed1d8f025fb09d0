"""Choosing the random effects: each proposal is tried in the pilot, and the best is kept."""

from typing import NamedTuple

from kit._adapt.columns import Codes, Column, Proposal, columns_of
from kit._adapt.draft import Change, Draft
from kit._adapt.drift import serial_proposals
from kit._adapt.groups import grouping_proposals, is_like_an_id, slope_proposals
from kit._adapt.pilot import SURE, Pilot
from kit._adapt.relatives import AlikeRows, kinship_beside
from kit._data.groupings import Grouping, with_random_terms
from kit._data.random import settle_random
from kit._model.requests import Kinship, Random, RandomRequest, Serial, columns_in
from kit._util.sharing import Same, made_once

MAX_ROUNDS, MAX_TRIED, MAX_GROUPINGS = 8, 4, 3  # a round tries so many proposals, and keeps one
CLEAR = 8.0  # in deviance


class Dependence(NamedTuple):
    pilot: Pilot
    requests: tuple[RandomRequest, ...]
    texts: tuple[str, ...] = ()
    by_value: tuple[RandomRequest, ...] = ()  # those that may only be a feature's rough effect

    def searched(self, draft: Draft) -> "Dependence":
        found = self
        if not draft.is_open("random"):
            return found
        columns, refused, design = columns_of(self.pilot), set[str](), self.pilot.data.design
        alike = made_once("alike rows", lambda: Same(design), lambda: AlikeRows(self.pilot))
        for _ in range(MAX_ROUNDS):
            pilot, known, kinds = found.pilot, found._groups(draft), set(map(type, found.requests))
            if pilot.estimate.is_exact:
                break
            subjects = {each: own for each, own in known.items() if each not in found.by_value}
            proposals = list(slope_proposals(pilot, columns, subjects))
            if len(known) < MAX_GROUPINGS:
                proposals += grouping_proposals(pilot, columns, known, alike.nearest)
            proposals += alike.proposals(pilot)
            seen = {*refused, *found.texts}
            proposals = [each for each in proposals if each.text not in seen]
            # A drift can imitate groups whose rows are adjacent, so those come first.
            groups = (x for x in proposals if x.is_expected and isinstance(x.request, Random))
            if Serial not in kinds and not any(groups):
                proposals += [
                    x for x in serial_proposals(pilot, columns, known) if x.text not in seen
                ]
            if not proposals:
                break
            gains = {}
            for each in sorted(proposals, key=lambda each: -each.promise)[:MAX_TRIED]:
                wider = found._with(each, draft)
                if wider and (gain := _gain(each, pilot, wider.pilot)) is not None:
                    gains[gain] = wider
                else:
                    refused.add(each.text)
            if gains:
                found = gains[max(gains)]
                found = found._replace(pilot=found.pilot.linearised().linearised().grown())
        return found

    def changes(self, draft: Draft) -> list[Change]:
        if not self.texts:
            return []
        requests = tuple(
            kinship_beside(self.pilot, SURE / 2)
            if isinstance(each, Kinship) and each.clusters is None
            else each
            for each in self.requests
        )
        # A column that showed the groups stays a feature, unless all that it does is name them.
        by = {name for each in requests for name in columns_in(each.by)}
        own = [each for each in columns_of(self.pilot) if each.name in by]
        ids = {each.name for each in own if self._is_only_a_name(each)}
        keywords: dict = {"random": requests}
        if draft.options.features is None and by.intersection(draft.features):
            leaves_some = len(ids) < len(draft.features) or bool(draft.options.covariates)
            may_drop = isinstance(draft.options.pairs, bool) and leaves_some
            keywords["features"] = [x for x in draft.features if not (may_drop and x in ids)]
        return [Change(keywords, text) for text in self.texts]

    def _is_only_a_name(self, column: Column) -> bool:
        if column.is_category:
            return Random(column.name).by in {each.by for each in self.requests}
        slopes = {x for each in self.requests if isinstance(each, Random) for x in each.slopes}
        matters = column.start in self.pilot.leading() or column.name in slopes
        return is_like_an_id(column) and not matters

    def _groups(self, draft: Draft) -> dict[Random, Codes]:
        asked = {each.by: each for each in self.requests if isinstance(each, Random)}
        each = zip(*_settled(tuple(asked.values()), draft), strict=True)
        return {asked[own.by]: level for own, level in each if isinstance(own, Grouping)}

    def _with(self, proposal: Proposal, draft: Draft) -> "Dependence | None":
        """A grouping with a further slope takes the place of the same without it."""
        new = proposal.request
        kept = (x for x in self.requests if not (type(x) is type(new) is Random and x.by == new.by))
        if not draft.allows(random=(requests := (*kept, new))):
            return None
        rows = with_random_terms(draft.data.problem.rows, *_settled(requests, draft))
        texts = *self.texts, proposal.text
        is_by_value = isinstance(new, Random) and len(new.columns) == 1 and not new.slopes
        by_value = self.by_value + (new,) * (is_by_value and not proposal.is_expected)
        return Dependence(self.pilot.with_random(rows.random), requests, texts, by_value)


def _gain(proposal: Proposal, pilot: Pilot, wider: Pilot) -> float | None:
    """None if it is too small. False terms can absorb what a few groups share, at about the price
    that they pay. So an effect that is expected need only be clear beside the terms that remain."""
    gain = pilot.estimate.cost - wider.estimate.cost - proposal.bar
    if gain <= 0 and proposal.is_expected and gain > -2 * CLEAR:
        is_clear = pilot.cost_of(wider.estimate.margins) - wider.estimate.cost > CLEAR
        return gain if is_clear else None
    return gain if gain > 0 else None


def _settled(requests: tuple[RandomRequest, ...], draft: Draft) -> tuple[list, list]:
    design, table = draft.data.design, draft.reading.inputs.source.table
    return settle_random(
        requests, table, design.rows_used, design.encoding, design.rows, False, draft.data.y.powers
    )
