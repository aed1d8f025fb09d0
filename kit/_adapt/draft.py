"""A call of `kit.fit` with the choices made so far, and the data as that model reads them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from kit._adapt.effective_size import with_effective_size
from kit._data.data import Data
from kit._data.prepare import Inputs
from kit._data.source import Shape
from kit._errors import InputError
from kit._fitting.limits import admit, would_take_hours
from kit._model.priors import SpikeAndSlab
from kit._model.random_effects import RandomTerm
from kit._model.scale_prior import ScalePrior
from kit._options import Choice, Options
from kit._util.names import Label


class Change(NamedTuple):
    keywords: dict[str, Any]
    text: str  # what is chosen and why, in a sentence
    left_out: Bool[np.ndarray, " n"] | None = None  # among the rows used so far


class Reading(NamedTuple):
    inputs: Inputs
    data: Data
    options: Options
    of_prior: tuple[Choice, ...]


@dataclass(frozen=True, eq=False)
class Draft:
    X: Any
    y: Any
    given: dict[str, Any]  # the caller's keywords
    chosen: dict[str, Any]
    choices: tuple[Choice, ...] = ()
    is_left_out: Bool[np.ndarray, " rows"] | bool = False

    @cached_property
    def options(self) -> Options:
        """But for a prior that the size calls for, which `reading` has."""
        return Options(**self.given | self.chosen)

    def is_open(self, name: str) -> bool:
        return self.options.adapt and self.given.get(name) is None

    @property
    def data(self) -> Data:
        return self.reading.data

    @property
    def features(self) -> list[Label]:
        source = self.reading.inputs.source
        return [source.table.labels[at] for at in np.flatnonzero(source.roles.main)]

    def allows(self, **keywords: Any) -> bool:
        """Whether they can go with what the caller gave."""
        try:
            Options(**self.given | self.chosen | keywords)
        except InputError:
            return False
        return True

    def changed(self, change: Change | None) -> "Draft":
        """Without reading the data."""
        if change is None or not self.allows(**change.keywords):
            return self
        is_left_out, dropped = self.is_left_out, 0
        if change.left_out is not None:
            used, dropped = self.data.design.rows_used, int(change.left_out.sum())
            is_left_out = np.full(len(used), is_left_out)
            is_left_out[used] = change.left_out
        choices = *self.choices, Choice(tuple(change.keywords), change.text, dropped)
        chosen = self.chosen | change.keywords
        return replace(self, chosen=chosen, choices=choices, is_left_out=is_left_out)

    def tried(self, *changes: Change | None) -> "Draft":
        """With those of the changes that the caller's method, prior and memory can bear. Of two
        that cannot go together, the first wins."""
        draft = self
        for change in changes:
            draft = draft.changed(change)
        try:
            data = draft.data
            if draft is not self:
                ScalePrior.resolve(draft.reading.options.prior, data.sampled, data.outcome)
        except InputError:
            if draft is self:
                raise
            return self if len(changes) == 1 else self.tried(changes[0]).tried(*changes[1:])
        return draft

    @cached_property
    def reading(self) -> Reading:
        """Each step knows more of the model's size, and is refused before a dearer one starts."""
        inputs = Inputs.read(self.X, self.y, self.options)._replace(is_left_out=self.is_left_out)
        self._admitted(inputs.shape)
        plan = inputs.plan()
        self._admitted(plan.shape)
        inputs, data = with_effective_size(inputs, inputs.prepare(plan))
        return Reading(inputs, data, *self._admitted(plan.shape, data.design.rows.random))

    def _admitted(
        self, shape: Shape, random: tuple[RandomTerm, ...] = ()
    ) -> tuple[Options, tuple[Choice, ...]]:
        options, choices, spike_and_slab = self.options, [], SpikeAndSlab()
        is_open = self.is_open("prior") and options.method == "auto"
        is_slow = would_take_hours(options, shape.rows, shape.terms, random)
        if is_open and is_slow and self.allows(prior=spike_and_slab):
            options = replace(options, prior=spike_and_slab)
            size = f"{shape.rows:,} rows and {shape.terms:,} terms"
            text = f"Spike and slab, since the horseshoe would be very slow with {size}."
            choices = [Choice(("prior",), text)]
        admit(options, *shape, random=random)
        return options, tuple(choices)
