"""Figures as they are printed."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def number(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "none"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:.{max(digits, 6)}g}"


def upward(value: float | None, digits: int = 3) -> str:
    """Rounded up, so that a printed bound is never better than the real one."""
    return _directed(value, digits, ROUND_CEILING)


def downward(value: float | None, digits: int = 3) -> str:
    """For a cap: a claim that holds under one holds under any lower one."""
    return _directed(value, digits, ROUND_FLOOR)


def with_interval(mean: float, lower: float, upper: float) -> str:
    """With digits enough to show the interval's width, and its ends rounded outward."""
    if math.isclose(lower, upper) or not math.isfinite(upper - lower):
        return number(mean)
    widths = max(abs(lower), abs(upper)) / (upper - lower)
    digits = min(max(3, math.ceil(math.log10(widths)) + 1), 6)
    return f"{number(mean, digits)} [{_directed(lower, digits, ROUND_FLOOR)}, {upward(upper, digits)}]"


def _directed(value: float | None, digits: int, direction: str) -> str:
    if value is None or not math.isfinite(value):
        return "none"
    exact = Decimal(repr(float(value)))
    last_place = Decimal(1).scaleb(exact.adjusted() - digits + 1)
    return number(float(exact.quantize(last_place, direction)), digits)


def percent(share: float) -> str:
    """Rounded down, as a confidence must be, and with digits enough to show what it lacks of 100."""
    digits = 4 + max(0, -math.floor(math.log10(max(1 - share, 1e-9))) - 2)
    return f"{downward(round(100 * share, 10), digits)}%"


def share_down(share: float) -> str:
    """As a percentage, rounded down to a tenth."""
    return f"{math.floor(1000 * share) / 10:g}%"
