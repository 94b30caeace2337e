"""The summary statistics of sequences, over the values that were observed."""

import numpy as np


def summary_statistics(values: np.ndarray, flags: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A row for each sequence, with NaN where a statistic has no value to go by.

    Args:
        values: (tokens, columns) of sequences that lie end to end. NaN is a missing value.
        flags: (tokens, categories), of which a sequence gets the shares and the last row.
    """
    ends = lengths.cumsum()
    starts, token = ends - lengths, np.arange(len(values))
    known = ~np.isnan(values)
    filled = np.where(known, values, 0)

    def mean(terms: np.ndarray, counted: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(terms * counted, starts) / count(counted)

    def count(counted: np.ndarray) -> np.ndarray:
        return np.add.reduceat(counted, starts, dtype=np.float64)

    counts, means = count(known), mean(filled, known)
    deviations = np.sqrt(mean((filled - np.repeat(means, lengths, axis=0)) ** 2, known))
    first = np.minimum.reduceat(np.where(known, token[:, None], token[-1]), starts)
    last = np.maximum.reduceat(np.where(known, token[:, None], 0), starts)
    edges = (np.where(counts, np.take_along_axis(values, at, 0), np.nan) for at in (first, last))
    third = 3 * (token - np.repeat(starts, lengths)) // np.repeat(lengths, lengths)
    thirds = (mean(filled, known & (third == which)[:, None]) for which in range(3))
    return np.column_stack(
        [
            *(
                means,
                deviations,
                np.fmin.reduceat(values, starts),
                np.fmax.reduceat(values, starts),
            ),
            *edges,
            *(np.where(np.isnan(own), means, own) for own in thirds),
            # Where nothing is missing these are 0, and do not repeat the length in each column.
            *(np.log((counts + 1) / (lengths[:, None] + 1)), counts == 0),
            *(count(flags) / lengths[:, None], flags[ends - 1], lengths, np.log(lengths)),
        ]
    )
