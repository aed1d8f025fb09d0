from kit._model.scale_prior import (
    NOISE_FLOOR,  # noqa: F401
    RANDOM_DF,  # noqa: F401
    RANDOM_SCALE,  # noqa: F401
    SLAB_FLOOR,  # noqa: F401
    log_half_cauchy,  # noqa: F401
    slab_floor,  # noqa: F401
)
from kit._model.scales import (
    DECLARED,  # noqa: F401
    SLABS,  # noqa: F401
    Declaration,  # noqa: F401
    Globals,  # noqa: F401
    declared,  # noqa: F401
    is_random,  # noqa: F401
    random_names,  # noqa: F401
)
