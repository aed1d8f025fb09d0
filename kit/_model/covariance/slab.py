from kit._model.covariance import slab_variances  # noqa: F401
