"""A pack's sequences, checked and converted all at once."""

from dataclasses import replace

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.labels import LabelColumn, key_of
from seqexp.data.readers.arrays.packs import Pack
from seqexp.data.readers.table.block import SeriesBlock
from seqexp.data.readers.table.series import Series, labels_in, numbers_in
from seqexp.errors import SeqexpError


def masked(series: Series, unlabelled: float | None) -> Series:
    tags = series.tags
    if tags is not None and tags.dtype.kind == "f":
        tags = np.where(tags == unlabelled, np.nan, tags)
    return replace(
        series, label=None if _is_masked(series.label, unlabelled) else series.label, tags=tags
    )


def _is_masked(label: object, unlabelled: float | None) -> bool:
    """A table of labels gives them as text."""
    return key_of(str(label)) in (unlabelled, "nan")


def block_of(pack: Pack, unlabelled: float | None, symbols: bool) -> SeriesBlock | None:
    """None where the sequences have to go one by one, as they do to name a faulty one."""
    arrays, count = pack.arrays, len(pack.lengths)
    labels = arrays.get("labels", np.full(count, np.nan))
    if labels.size != count or (labels.dtype == object and any(map(np.ndim, labels))):
        return None
    try:
        series = masked(Series.of("", arrays["values"], tags=arrays.get("tags")), unlabelled)
        series = series.as_ids("") if symbols else series
        labels = labels_in("", labels.ravel())
        times = numbers_in("", "times", arrays["times"]) if "times" in arrays else None
    except SeqexpError:
        return None
    tags: LabelColumn | None = series.tags
    if series.tags is not None and series.tags.dtype == object:
        # Whole numbers are codes in a sequence that has a very long one.
        if arrays["tags"].dtype.kind in "iu":
            return None
        tags = Categorical.of(series.tags)
    if times is not None and not _rises(times, pack.lengths):
        return None
    return SeriesBlock(
        ids=np.array(pack.ids, object),
        splits=pack.splits,
        lengths=pack.lengths,
        groups=None if pack.groups is None else np.array(pack.groups, object),
        values=series.values,
        names=None,
        categories={name: Categorical.of(ids) for name, ids in series.categories.items()},
        times=times,
        remainders=None,
        dated=False,
        label=_label_column(labels, unlabelled),
        tags=tags,
        tagged=np.full(count, tags is not None),
        mixed=np.zeros(count, bool),
        context=np.zeros(count, np.int64),
        rows=None,
        sparse=False,
    )


def _label_column(labels: np.ndarray, unlabelled: float | None) -> LabelColumn:
    if labels.dtype == object:
        return Categorical.of(labels).map(lambda text: "" if _is_masked(text, unlabelled) else text)
    return np.where(labels == unlabelled, np.nan, labels)


def _rises(times: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether each token has a time, and none falls within a sequence."""
    if times.ndim != 1 or np.isnan(times).any():
        return False
    return bool((np.delete(np.diff(times), lengths.cumsum()[:-1] - 1) >= 0).all())
