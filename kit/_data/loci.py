"""Where the model's columns lie on the genome."""

from collections.abc import Iterable

import pandas as pd

from kit._data.encoding import Encoding

UNPLACED = "0"  # PLINK's chromosome for a marker whose place is not known
FIRST_POSITION = 1  # PLINK writes 0 for a position that is not known


def loci(encoding: Encoding, columns: Iterable[int]) -> pd.DataFrame:
    """The map's rows for those of these columns that are markers, in order, by column."""
    columns = list(columns)
    if encoding.markers is None:
        return pd.DataFrame(columns=["chromosome", "position", "allele"])
    names = pd.Index([encoding.variable_name(at) for at in columns])
    found = encoding.markers.index.get_indexer(names)
    return encoding.markers.iloc[found].set_axis(columns)[found >= 0]
