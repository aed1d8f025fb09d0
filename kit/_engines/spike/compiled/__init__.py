"""The moves of the terms, in numba. They read no constant from outside this folder."""
