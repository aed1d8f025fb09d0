from kit._data.genotypes import pack, packed_width, runs_of_markers, unpack  # noqa: F401  (SHIM)
