"""Figures as people like to read them."""

import math


def number(value: float | None) -> str:
    """Return the value as text with three significant digits or more and no exponent, or a dash for None."""
    if value is None:
        return "–"
    decimals = max(2 - math.floor(math.log10(abs(value))), 0) if value else 0
    return f"{value:,.{decimals}f}"
