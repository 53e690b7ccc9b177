"""Student's t distribution for integer degrees of freedom, computed from its finite series."""

import math

# Each bisection gains one bit, so this many reach the precision of a float.
_BISECTIONS = 60


def two_sided_p_value(t: float, degrees_of_freedom: int) -> float:
    """The probability of a value at least as far from zero as `t`."""
    return max(
        0.0,
        1
        - _central_probability(
            math.atan(abs(t) / math.sqrt(degrees_of_freedom)), degrees_of_freedom
        ),
    )


def critical_value(coverage: float, degrees_of_freedom: int) -> float:
    """The t for which the interval from −t to t has probability `coverage`."""
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (
            (middle, high)
            if _central_probability(middle, degrees_of_freedom) < coverage
            else (low, middle)
        )
    return math.tan(low) * math.sqrt(degrees_of_freedom)


def _central_probability(angle: float, degrees_of_freedom: int) -> float:
    """The probability of the interval from −t to t, where `angle` = atan(t /
    √degrees_of_freedom)."""
    is_odd = degrees_of_freedom % 2
    cosine = math.cos(angle)
    term = cosine if is_odd else 1.0
    total = 0.0
    for power in range(is_odd, degrees_of_freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if is_odd else series
