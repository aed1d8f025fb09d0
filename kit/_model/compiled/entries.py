"""What Python calls."""

import numpy as np

from kit._model.compiled.calls import decode
from kit._util.native import entry


@entry
def decode_columns(
    columns: np.ndarray,
    calls: np.ndarray,
    slots: np.ndarray,
    filled: np.ndarray,
    values: np.ndarray,
) -> None:
    for at in range(len(columns)):
        decode(columns[at], calls, slots, filled, values[at])
