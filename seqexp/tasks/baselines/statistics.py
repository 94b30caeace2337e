"""The summary statistics of sequences, over the values that were observed."""

import numpy as np


def summary_statistics(values: np.ndarray, flags: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A row for each sequence, with NaN where a statistic has no value to go by.

    Args:
        values: (tokens, columns) of sequences that lie end to end. NaN is a missing value.
        flags: (tokens, categories), of which a sequence gets the shares and the last row.
    """
    ends = lengths.cumsum()
    starts = ends - lengths
    token = np.arange(len(values))[:, None]
    known = ~np.isnan(values)
    filled = np.where(known, values, 0)

    def total(terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, starts, dtype=np.float64)

    def mean(terms: np.ndarray, counted: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return total(terms * counted) / total(counted)

    counts = total(known)
    means = mean(filled, known)
    deviations = np.sqrt(mean((filled - np.repeat(means, lengths, axis=0)) ** 2, known))
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    columns = [means, deviations, low, high]

    first = np.minimum.reduceat(np.where(known, token, token[-1]), starts)
    last = np.maximum.reduceat(np.where(known, token, 0), starts)
    columns += [np.where(counts, np.take_along_axis(values, at, 0), np.nan) for at in (first, last)]

    third = 3 * (token - starts.repeat(lengths)[:, None]) // lengths.repeat(lengths)[:, None]
    for number in range(3):
        partial_means = mean(filled, known & (third == number))
        columns.append(np.where(np.isnan(partial_means), means, partial_means))

    # Where nothing is missing these are 0, and do not repeat the length in each column.
    columns += [np.log((counts + 1) / (lengths[:, None] + 1)), counts == 0]
    columns += [total(flags) / lengths[:, None], flags[ends - 1], lengths, np.log(lengths)]
    return np.column_stack(columns)
