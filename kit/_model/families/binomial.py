from kit._model.families.discrete import (
    MAX_AUGMENTED_ROWS,  # noqa: F401
    Binomial,  # noqa: F401
)
