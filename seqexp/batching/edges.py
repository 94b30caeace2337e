"""Bucket edges. A bucket holds the lengths above the edge before it, up to and with its edge."""

import numpy as np

_MOST_CANDIDATES = 400


def optimal_edges(lengths: np.ndarray, buckets: int) -> np.ndarray:
    """The edges with the least padding when each sequence is padded to its bucket's edge.

    Exact for up to 400 distinct lengths. Beyond that the edges are chosen among 400 of them,
    which keeps the dynamic programme at a few milliseconds.
    """
    values, counts = np.unique(lengths, return_counts=True)
    if len(values) <= buckets:
        return values
    below = np.cumsum(counts)
    most = max(_MOST_CANDIDATES, 4 * buckets)
    if len(values) > most:
        # The best edges are spaced as the square root of the density of lengths.
        mass = np.cumsum(np.sqrt(counts * np.diff(values, prepend=values[0] - 1)))
        keep = np.unique(np.searchsorted(mass, np.linspace(0, mass[-1], most)))
        values, below = values[keep], below[keep]

    # cost[j, i]: the positions in a bucket that ends at value j and follows one that ends at i.
    cost = (values[:, None] * (below[:, None] - below[None, :])).astype(np.float64)
    cost[np.triu_indices(len(values))] = np.inf
    least = (values * below).astype(np.float64)
    total = np.empty_like(cost)
    previous = []
    for _ in range(min(buckets, len(values)) - 1):
        previous.append(np.add(cost, least, out=total).argmin(axis=1))
        least = total[np.arange(len(values)), previous[-1]]
    chosen = [len(values) - 1]
    for choice in reversed(previous):
        chosen.append(choice[chosen[-1]])
    return values[chosen[::-1]]


def bucket_of(lengths: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each length's bucket, as a narrow integer, which NumPy sorts by radix in linear time."""
    narrow = np.min_scalar_type(len(edges))
    longest = lengths.max()
    if longest < len(lengths):
        return np.searchsorted(edges, np.arange(longest + 1)).astype(narrow)[lengths]
    return np.searchsorted(edges, lengths).astype(narrow)


def equal_count_edges(lengths: np.ndarray, buckets: int) -> np.ndarray:
    """Edges that put about as many sequences in each bucket."""
    shares = np.arange(1, buckets + 1) / buckets
    return np.unique(np.quantile(lengths, shares, method="inverted_cdf"))
