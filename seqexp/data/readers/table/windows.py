"""Finds sequences that overlap, as the windows that were cut from one series do."""

from collections.abc import Iterable

import numpy as np

from seqexp.data.labels import numbers_among
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.record import Record, role_of

_TRIED = 20
"""How many of the test's sequences are looked for."""


def are_windows(records: Iterable[Record], has_test: bool, by_time: bool) -> bool:
    """Whether most of the test's sequences end within a training sequence.

    Args:
        has_test: Whether the files give the test. If not, any sequence may be held out.
        by_time: Whether the rows of one time will share a split.
    """
    parts = []
    for batch in SeriesBatch.gather(records):
        if batch.groups is not None and not by_time:
            return False
        rows = np.column_stack([batch.values, numbers_among(batch.tags)])
        changes = np.nansum(np.diff(rows, axis=0, prepend=np.nan), axis=1)
        changes[batch.offsets[:-1]] = np.nan
        clock = batch.clock if by_time and not has_test else batch.from_end
        roles = batch.splits.map(role_of)
        is_test = roles.apply(lambda role: role == "test" or not has_test, bool)
        is_train = roles.apply(lambda role: role == "train" or not has_test, bool)
        parts.append((changes, clock, is_train.repeat(batch.lengths), is_test, batch.lengths))
    changes, clock, is_train, is_test, lengths = map(np.concatenate, zip(*parts, strict=True))
    sample = np.sort(changes[:: 1 + len(changes) // 100_000])
    tested = np.flatnonzero(is_test)
    stops = lengths.cumsum()
    found = []
    for sequence in tested[:: 1 + len(tested) // _TRIED]:
        own = np.arange(stops[sequence] - lengths[sequence] + 1, stops[sequence])
        # A run of equal changes, such as padding, is no evidence.
        differs = np.diff(changes[own], prepend=np.nan, append=np.nan) != 0
        counts = sample.searchsorted(changes[own], "right") - sample.searchsorted(changes[own])
        surprises = np.log(len(sample) / counts.clip(1)) * differs[:-1] * differs[1:]
        surprises = np.trim_zeros(surprises, "b")
        found.append(_overlaps(changes, own[: len(surprises)], surprises, clock, is_train))
    return 2 * sum(found) > len(found)


def _overlaps(
    changes: np.ndarray,
    own: np.ndarray,
    surprises: np.ndarray,
    clock: np.ndarray,
    is_train: np.ndarray,
) -> bool:
    """Whether a training sequence has the last of the rows `own`, and then goes on.

    The two must agree back to where either begins, and in too much for chance. A sequence that
    repeats its own rows is periodic, and so agrees with others by nature.

    Args:
        changes: (N,) from the row before, summed over the columns. A first row has NaN.
        surprises: For each of `own`, minus the log of the share of rows that have its change.
    """
    if not len(own):
        return False
    rows = np.flatnonzero((changes == changes[own[-1]]) & (clock < clock[own[-1]]))
    surprise = 0
    for row, more in zip(own[::-1], surprises[::-1], strict=True):
        rows = rows[changes[rows] == changes[row]] - 1
        if not len(rows):
            return False
        surprise += more
        has_begun = np.isnan(changes[rows]) | (row == own[0])
        if surprise > 2 * np.log(len(changes)) and (has_begun & is_train[rows]).any():
            return not ((own[0] - 1 <= rows) & (rows < own[-1])).any()
    return False
