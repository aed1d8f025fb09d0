from kit._model.families.discrete import (
    MAX_LOG_MEAN,  # noqa: F401
    Poisson,  # noqa: F401
)
