import sys

from kit._data import columns

COMPACT_VALUES = columns.COMPACT_VALUES
sys.modules[__name__] = columns  # SHIM: tests patch it
