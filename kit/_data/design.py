from kit._data.data import Data
from kit._data.prepare import prepare  # noqa: F401  (SHIM)

Design = Data  # SHIM
