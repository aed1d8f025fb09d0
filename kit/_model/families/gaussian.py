from kit._model.families.continuous import Gaussian  # noqa: F401
