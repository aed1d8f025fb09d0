"""What Python calls."""

import numpy as np

from kit._model.compiled.calls import decode
from kit._util.native import entry


@entry
def decode_columns(
    calls: np.ndarray,
    markers: np.ndarray,
    slots: np.ndarray,
    filled: np.ndarray,
    starts: np.ndarray,
    codings: np.ndarray,
    values: np.ndarray,
) -> None:
    for at in range(len(markers)):
        coding = codings[0, at], codings[1, at], codings[2, at]
        decode(calls[markers[at]], slots, filled, starts[at], coding, values[at])
