from kit._model.families.discrete import NegativeBinomial  # noqa: F401
