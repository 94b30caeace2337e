"""Which split each row of a long table is in, where a column or the time says so."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.codec import SPLITS
from seqexp.data.readers.cells import refuse
from seqexp.data.readers.files import SPLIT_NAMES
from seqexp.data.readers.window import moment
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd


def by_column(cells: "pd.Series", path: Path, fix: str = "Mend it") -> np.ndarray:
    """Each row's place in `SPLITS`."""
    places = cells.str.lower().map({name: SPLITS.index(s) for name, s in SPLIT_NAMES.items()})
    if (unknown := places.isna().to_numpy()).any():
        refuse(cells, unknown, path, f"is not train, valid or test. {fix}")
    return places.to_numpy(int)


def by_time(times: np.ndarray, dated: bool, cutoffs: Sequence[str]) -> np.ndarray:
    """Each row's place in `SPLITS`. The last cut-off begins test, and one before it valid."""
    edges = np.array([moment("cutoffs", cutoff, dated) for cutoff in cutoffs])
    if edges[0] > edges[-1]:
        raise SeqexpError("dataset.cutoffs must rise: where valid begins, then where test does.")
    return (times >= edges[0]).astype(int) + (times >= edges[-1])


def pieces(splits: np.ndarray) -> Iterator[tuple[str, int, int]]:
    """The split, start and stop of each run in a sequence's rising places in `SPLITS`."""
    edges = np.searchsorted(splits, range(len(SPLITS) + 1)).tolist()
    for split, start, stop in zip(SPLITS, edges, edges[1:], strict=False):
        if start < stop:
            yield split, start, stop
