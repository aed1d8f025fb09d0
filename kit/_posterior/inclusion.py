"""Under spike and slab: which terms each draw includes."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array, vstack

from kit._model.terms import Terms
from kit._posterior.stream import TABLE_DRAWS, Stream


class Inclusion:
    """Over as many draws as the tables use at most. `terms` are those that any of them includes."""

    def __init__(self, stream: Stream) -> None:
        chains = [trace.included for trace in stream.traces if trace.included is not None]
        terms, every = (
            Terms.join(*(each.terms for each in chains)).unique(),
            stream.stride(TABLE_DRAWS),
        )
        entries = (
            (np.ones(each.terms.size, bool), terms.locate(each.terms), each.starts)
            for each in chains
        )
        by_draw = [csr_array(own, (stream.traces[0].size, terms.size))[::every] for own in entries]
        matrix = vstack(by_draw).T.tocsr()
        is_seen = np.diff(matrix.indptr) > 0
        self.terms, self.matrix = terms.take(is_seen), matrix[is_seen]
        self.shape = len(chains), by_draw[0].shape[0]
        self.rates = np.diff(self.matrix.indptr) / matrix.shape[1]

    def probability(self, terms: Terms) -> Float[np.ndarray, " t"]:
        return np.append(self.rates, 0.0)[self.terms.locate(terms)]

    def any_of(self, terms: Terms) -> Bool[np.ndarray, "chain draw"]:
        at, result = self.terms.locate(terms), np.full(self.matrix.shape[1], False)
        result[self.matrix[at[at >= 0]].indices] = True
        return result.reshape(self.shape)
