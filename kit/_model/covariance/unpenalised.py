from kit._model.covariance import UNPENALISED_VARIANCE  # noqa: F401
