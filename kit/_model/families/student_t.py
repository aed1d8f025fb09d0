from kit._model.families.continuous import (
    NU_RATE,  # noqa: F401
    NU_SHAPE,  # noqa: F401
    StudentT,  # noqa: F401
)
