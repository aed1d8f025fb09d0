from kit._model.covariance import with_noise  # noqa: F401
