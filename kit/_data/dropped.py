"""Why some of the input's rows are not in a fit."""

from typing import NamedTuple

from kit._util.names import Label, listing, pluralise

MOST_NAMED = 8


class Dropped(NamedTuple):
    unmatched: int  # samples that y does not have
    incomplete: int  # rows with a gap that is not filled
    in_columns: dict[Label, int]  # how many gaps, for each that has any
    in_vectors: dict[str, int]  # the same for y and its like, by what messages call them

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.unmatched:
            notes.append(f"Dropped {pluralise(self.unmatched, 'sample')} that y does not have.")
        if self.incomplete:
            rows = pluralise(self.incomplete, "row")
            notes.append(f"Dropped {rows} with missing values in {self._places}.")
        return notes

    @property
    def _places(self) -> str:
        """Those with the most gaps first."""
        counts = [(listing([name]), count) for name, count in self.in_columns.items()]
        counts = sorted([*self.in_vectors.items(), *counts], key=lambda each: -each[1])
        shown = (name + f" ({count:,})" * (len(counts) > 1) for name, count in counts[:MOST_NAMED])
        more = len(counts) - MOST_NAMED
        return ", ".join(shown) + f" and {more:,} more" * (more > 0)
