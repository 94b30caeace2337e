"""The loss and the errors of numbers, for sequences and tokens alike.

Both are standardised. A true value of NaN is no target, but a predicted NaN stays one.
"""

import numpy as np
from torch import Tensor

from seqexp.data.corpus import Ragged


def squared_error(predicted: Tensor, true: Tensor) -> Tensor:
    return (predicted - true.nan_to_num()).square() * ~true.isnan()


def error_columns(
    predicted: np.ndarray, true: np.ndarray, offsets: np.ndarray, unit: float
) -> dict[str, np.ndarray]:
    """From (N,) or (N, K) values, the sums for the sequences that start at `offsets[:-1]`."""
    errors = np.where(np.isnan(true), 0, predicted.astype(np.float64) - true).reshape(len(true), -1)
    loss, absolute = (Ragged(e.sum(axis=1), offsets).sums() for e in (errors**2, np.abs(errors)))
    return {"loss": loss, "absolute_error": absolute * unit, "squared_error": loss * unit**2}
