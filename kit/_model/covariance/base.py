from kit._model.covariance.outer_products import (
    plus_own_products,  # noqa: F401
    products,  # noqa: F401
)
