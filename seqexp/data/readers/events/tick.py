"""A clock's tick, found from the gaps between its times."""

from decimal import Decimal

import numpy as np

_ROUNDING = 2e-14
"""The relative error of a difference of two gaps, from times that were saved with 15 digits."""
_ACCIDENT = 1e-6
"""A common measure counts if it is less likely than this to be an accident."""
_TIMES_READ = 1000


def tick_of(gaps: np.ndarray, times: np.ndarray, largest: float, unit: int) -> float:
    """The least difference between two gaps that is more than the times' rounding error.

    Args:
        times: Some of them as they were read, which shows how many digits they were saved with.
        largest: The greatest of all times, in the gaps' unit, which is `unit` of the times'.
    """
    distinct = np.unique(gaps)
    steps = np.diff(distinct)
    steps = steps[steps > _ROUNDING * largest]
    least = float(steps.min(initial=np.inf))
    # Each of the four times in a step is off by half a last digit at most.
    error = 2.01 * _last_digit(times, largest * unit) / unit + _ROUNDING * largest
    if least > error:
        return least
    spans = np.concatenate([steps, distinct])
    return _common_measure(spans[spans > error], error) or least


def _last_digit(times: np.ndarray, largest: float) -> float:
    """What the last digit of the largest time is worth, in decimal or in float32."""
    some = np.abs(times[:: len(times) // _TIMES_READ + 1])
    texts = map(repr, [*some.tolist(), float(np.abs(times).max(initial=0))])
    digits = max(len(Decimal(text).normalize().as_tuple().digits) for text in texts)
    worth = 10.0 ** (Decimal(largest).adjusted() + 1 - digits)
    single = some.astype(np.float32)
    if digits > 6 and ((single == some) | (single.astype(str).astype(float) == some)).all():
        return max(worth, float(np.spacing(np.float32(largest))))
    return worth


def _common_measure(spans: np.ndarray, error: float) -> float | None:
    """About the least span, if all are its multiples to within `error` and that is no accident.

    Each multiple that is certain narrows the bounds, and so makes larger multiples certain.
    """
    least = spans.min() if len(spans) else 0.0
    if least < 4 * error:
        return None
    low, high = least - error, least + error
    certain = np.zeros(0)
    while True:
        fewest, most = (spans - error) / high, (spans + error) / low
        if (np.ceil(fewest) > most).any():
            return None
        chosen = most - fewest < 0.75
        if chosen.sum() <= len(certain):
            break
        certain = np.ceil(fewest[chosen])
        low = max(low, ((spans[chosen] - error) / certain).max())
        high = min(high, ((spans[chosen] + error) / certain).min())
        if low > high:
            return None
    probability = (3 * error / least) ** (len(np.unique(certain)) - 1)
    return float(low + high) / 2 if probability < _ACCIDENT else None
