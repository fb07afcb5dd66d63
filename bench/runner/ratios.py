"""A ratio that is measured pair by pair, with an interval that says how well it repeats."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

CONFIDENCE = 0.95
LEAST_PAIRS = 6  # With fewer, even their whole range falls short of that confidence.
MOST_PAIRS = 500
NARROW = 0.1  # The interval's width, as a share of the median.


@functools.cache
def _count_left_out(count: int) -> int:
    """Return how many values at each end lie outside the sign test's interval for the median."""
    tails = itertools.accumulate(math.comb(count, below) for below in range(count))
    return max(sum(2 * tail / 2**count <= 1 - CONFIDENCE for tail in tails) - 1, 0)


@dataclass(frozen=True)
class Ratio:
    """The median of the pairs' ratios. Its interval assumes nothing about their distribution."""

    median: float
    low: float
    high: float
    pairs: int

    @classmethod
    def of(cls, ratios: Iterable[float]) -> Self:
        ordered = sorted(ratios)
        outside = _count_left_out(len(ordered))
        return cls(statistics.median(ordered), ordered[outside], ordered[~outside], len(ordered))

    @property
    def is_narrow(self) -> bool:
        return self.pairs >= LEAST_PAIRS and self.high - self.low <= NARROW * self.median

    def __str__(self) -> str:
        note = "" if self.is_narrow else ", wide"
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f}, {self.pairs} pairs{note})"


def measure(measure_pair: Callable[[], float], least_pairs: int, seconds: float) -> Ratio:
    """Collect the ratios of pairs until their interval is narrow or the seconds are spent."""
    ratios: list[float] = []
    deadline = time.monotonic() + seconds
    while True:
        ratios.append(measure_pair())
        ratio = Ratio.of(ratios)
        is_spent = time.monotonic() > deadline or ratio.pairs >= MOST_PAIRS
        if ratio.pairs >= least_pairs and (ratio.is_narrow or is_spent):
            return ratio
