"""The codes that stand for values, in a byte or in two bits. They are part of the file format."""

MISSING = -128  # the byte of a value that is not known
FINE_CODES = 32  # to a unit, in a column of small whole numbers whose gaps have been filled
PER_BYTE = 4  # calls, the first in the lowest bits
NO_CALL = 3  # any other call is a count of the allele
