from kit._data.encoding import Encoding
from kit._data.genotypes import FIRST_POSITION, UNPLACED  # noqa: F401  (SHIM)

loci = Encoding.loci  # SHIM
