"""The benchmark's statistics."""

import itertools
import random

import pytest
from runner import ratios
from runner.ratios import Ratio


@pytest.mark.parametrize(("count", "low"), [(6, 1), (8, 1), (9, 2), (20, 6), (100, 40)])
def test_the_interval_has_the_ranks_of_the_sign_test(count, low):
    ratio = Ratio.of(reversed(range(1, count + 1)))
    assert (ratio.low, ratio.median, ratio.high) == (low, (count + 1) / 2, count + 1 - low)


def test_the_interval_holds_the_true_median_as_often_as_it_claims():
    dice = random.Random(0)
    found = [Ratio.of(dice.lognormvariate(0, 1) for _ in range(17)) for _ in range(4000)]
    assert 0.94 < sum(each.low <= 1 <= each.high for each in found) / len(found) < 0.96


def test_measuring_goes_on_until_the_interval_is_narrow():
    assert ratios.measure(lambda: 2.0, 6, 60) == Ratio(2, 2, 2, 6)
    outlier_first = itertools.chain([9.0], itertools.repeat(2.0))
    assert ratios.measure(outlier_first.__next__, 6, 60) == Ratio(2, 2, 2, 9)


def test_an_interval_that_stays_wide_says_so():
    ratio = ratios.measure(itertools.cycle([1.0, 2.0]).__next__, 6, 0)
    assert str(ratio) == "1.50x (1.00 to 2.00, 6 pairs, wide)"
