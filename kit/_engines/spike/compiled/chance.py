"""Random numbers, from a `stream` that is an array of one unsigned integer."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from kit._util.native import inner

TICKETS = 2**52  # a menu's chances are whole numbers of these, so they are exactly as drawn


class Menu(NamedTuple):
    keys: Int[np.ndarray, " u"]  # in order
    starts: Int[np.ndarray, " u+1"]  # each key's first ticket

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray) -> "Menu":
        ends = weights.cumsum()
        return cls(keys, np.append(0, ends / ends[-1:] * TICKETS).astype(np.int64))


@inner
def uniform(stream: np.ndarray) -> float:
    """Strictly between 0 and 1, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = stream[0]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (int((bits ^ bits >> np.uint64(31)) >> np.uint64(12)) + 0.5) / TICKETS


@inner
def normal(stream: np.ndarray) -> float:
    return math.sqrt(-2 * math.log(uniform(stream))) * math.cos(2 * math.pi * uniform(stream))


@inner
def below(stream: np.ndarray, count: int) -> int:
    return int(uniform(stream) * count)


@inner
def pick(stream: np.ndarray, shares: np.ndarray) -> int:
    """The shares add up to 1."""
    left, last = uniform(stream), 0
    for at in range(len(shares)):
        if shares[at] > 0 and left >= 0:
            left, last = left - shares[at], at
    return last


@inner
def count_under(ordered: np.ndarray, value: int) -> int:
    """By bisection without branches, which the processor would mispredict."""
    first, size = 0, len(ordered)
    while size > 1:
        half = size // 2
        first += half * (ordered[first + half - 1] < value)
        size -= half
    return first + (size > 0 and ordered[first] < value)


@inner
def draw_from(stream: np.ndarray, menu: Menu) -> int:
    return menu.keys[count_under(menu.starts, below(stream, TICKETS) + 1) - 1]


@inner
def chance_in(menu: Menu, key: int) -> float:
    at = count_under(menu.keys, key)
    if at == len(menu.keys) or menu.keys[at] != key:
        return 0.0
    return (menu.starts[at + 1] - menu.starts[at]) / TICKETS
