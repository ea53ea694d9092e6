"""The census tells rounding from a wrong result."""

import math

import pytest

from benchmarks.census import agreement

STOCK = [[4.0], [0.001, 0.0]]


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ([[4.0], [0.001, 0.0]], "bit for bit"),
        ([[4.0], [0.001, 1e-10]], "to rounding"),
        ([[4.0], [0.001, 1e-7]], "NO"),
        ([[4.0], [0.001, math.nan]], "NO"),
        ([[4.0]], "NO"),
    ],
)
def test_each_tensor_is_compared_at_its_own_scale(result, verdict):
    assert agreement(STOCK, STOCK, result) == verdict
