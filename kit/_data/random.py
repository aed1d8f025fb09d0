from kit._model.requests import Kinship, Random, parse_random  # noqa: F401
