from kit._model.families.continuous import CensoredGaussian  # noqa: F401
