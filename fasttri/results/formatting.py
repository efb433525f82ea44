"""Format numbers and text for HTML pages, figures and LaTeX macros."""

import math
import re
from collections.abc import Mapping

_ESCAPES = {ord(char): f"\\{char}" for char in "#$%&_{}"} | {
    ord(char): f"\\text{name}{{}}"
    for char, name in zip(
        "\\^~<>|", ("backslash", "asciicircum", "asciitilde", "less", "greater", "bar"), strict=True
    )
}
MISSING = "–"


def format_number(value: float | None, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits, or None as `MISSING`."""
    return MISSING if value is None else f"{float(f'{value:.{digits}g}'):g}"


def round_interval(band: Mapping[str, float]) -> tuple[list[float], int]:
    """Round an interval to two significant digits of its smaller half-width.

    A limit that is far from the median keeps at most three digits of that distance.

    Parameters
    ----------
    band
        Has the keys "low", "median" and "high".

    Returns
    -------
    tuple
        The rounded [low, median, high], and the number of decimals of the median.
    """
    low, median, high = values = [float(band[key]) for key in ("low", "median", "high")]
    half_width = min(median - low, high - median) or high - low or abs(median) / 10 or 10
    decimals = 1 - math.floor(math.log10(half_width))
    if all(value.is_integer() for value in values):  # such as a count
        decimals = min(decimals, 0)
    rounded = []
    for value in values:
        count = min(decimals, 2 - math.floor(math.log10(abs(value - median) or half_width)))
        if low > 0:  # a positive rate must not round to 0
            count = max(count, -math.floor(math.log10(value)))
        rounded.append(round(value, count) + 0.0)
    return rounded, max(decimals, 0)


def format_rounded(value: float, decimals: int) -> str:
    """Format a value of `round_interval`, which may have more or fewer than `decimals`."""
    if value and round(value, decimals) == 0:
        return f"{value:.{-math.floor(math.log10(abs(value)))}f}"
    integer_digits = len(f"{abs(value):.0f}")
    is_padded = integer_digits + decimals > 4 and value.is_integer()
    return f"{value:.{0 if is_padded else decimals}f}"


def format_interval(band: Mapping[str, float] | None) -> str:
    """Format a median with its 90% interval, or a 95% upper limit."""
    if band is None or band["median"] is None:
        return MISSING
    if band.get("is_upper_limit"):
        return f"< {format_number(band['high'], 2)}"
    values, decimals = round_interval(band)
    return "{1} ({0} to {2})".format(*(format_rounded(value, decimals) for value in values))


def format_probability(estimate: Mapping[str, float] | None) -> str:
    """Format a probability to the first digit of its Monte Carlo error, never as certain."""
    if estimate is None:
        return MISSING
    value, error = estimate["value"], estimate["error"]
    if error:
        step = min(error, value or error, 1 - value or error)
        decimals = min(max(-math.floor(math.log10(100 * step) + 1e-9), 0), 4)
        return f"{100 * value:.{decimals}f}% ± {100 * error:.{decimals}f}%"
    if math.isclose(value, round(value), abs_tol=1e-12):
        return "in every draw" if round(value) else "in no draw"
    return f"{value:.0%}, error unknown"


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX. A character outside printable ASCII becomes its code point."""
    return re.sub(r"[^ -~]", lambda match: f"[U+{ord(match[0]):04X}]", text).translate(_ESCAPES)
