"""What the training split's measurements fix: scales, vocabularies, labels and what to forecast."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from seqexp.data.labels import Labels, distinct, given
from seqexp.data.moments import moments
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError, alternatives, some

_MOST_ONE_OFFS = 50


@dataclass(frozen=True, kw_only=True)
class SeriesFitter:
    """The reader's part in a codec.

    Attributes:
        roles: Lines on the columns that are not inputs.
        listed: Categorical columns that the user named, which are inputs whatever they hold.
        forecast: The user's choice of columns.
    """

    roles: Sequence[str] = ()
    label_column: str | None = None
    listed: Sequence[str] = ()
    forecast: Sequence[str] | None = None
    min_count: int = 1
    cycles: bool = False

    def fit(self, train: Iterable[Record], notes: Counter[str]) -> SeriesCodec:
        first = next(iter(train))
        width = first.data.values.shape[1]

        def every() -> Iterator[Series]:
            return (record.data for record in train)

        (moving, known), tags_move = np.zeros((2, width), bool), False
        for record in train:
            values, tags = record.data.values, record.data.tags
            if values.shape[1] != width:
                raise SeqexpError(
                    f"Sequence {record.id} has the shape {values.shape}, and {first.id} has "
                    f"{first.data.values.shape}. Give all as (tokens, features), with the same "
                    "features."
                )
            moving |= np.fmax.reduce(values) > np.fmin.reduce(values)
            known |= ~np.isnan(values).all(axis=0)
            tags_move = tags_move or (tags is not None and len(distinct(tags)) > 1)
        names = np.array(first.data.names or list(map(str, range(width))), object)
        mean, deviation = map(np.array, moments(series.values for series in every()))
        # An array's columns go by position, so all of them stay.
        kept = known | (first.data.names is None)
        symbols, one_offs = self._symbols(every())
        for name, own in symbols.items():
            alike = len(own) - len(set(map(str.casefold, own)))
            notes[f"values of {name} that differ from another only in letter case"] += alike
        gap_scale = _gap_scale(train)
        cycles = self.cycles and first.data.dated and gap_scale is not None
        clock = ["the gap since the row before"] + ["the time of day and of the week"] * cycles
        taken = {
            "numeric": names[kept & moving].tolist(),
            "numeric, constant within a sequence": names[kept & ~moving].tolist(),
            "categorical": [f"{name} ({len(own) - 2:,} values)" for name, own in symbols.items()],
            "from the time": clock if gap_scale else [],
            "not used, being empty in training": names[~kept].tolist(),
            "not used, as values seldom recur (dataset.columns.categorical keeps one)": one_offs,
        }
        if not (kept.any() or symbols or gap_scale or tags_move):
            raise SeqexpError("The data has no inputs. Add a column of numbers or categories.")
        labels = Labels.fit(
            lambda: (np.array([s.label]) for s in every() if s.label is not None), notes
        )
        tags = Labels.fit(lambda: (s.tags for s in every() if s.tags is not None), notes)
        forecast = names[moving].tolist()
        if self.label_column is not None:
            forecast = [self.label_column] if tags_move and tags.scale else []
        return SeriesCodec(
            numeric=names[kept].tolist(),
            mean=mean[kept].tolist(),
            deviation=deviation[kept].tolist(),
            categorical=list(symbols),
            symbols=list(symbols.values()),
            gap_scale=gap_scale,
            dated=first.data.dated,
            cycles=cycles,
            taken=[f"{how}: {some(own, 40)}" for how, own in taken.items() if own],
            roles=list(self.roles),
            label_column=self.label_column,
            labels=asdict(labels),
            tags=asdict(tags),
            forecast=self._chosen(forecast, names[kept].tolist()),
        )

    def _chosen(self, usual: list[str], numeric: list[str]) -> list[str]:
        if self.forecast is None or list(self.forecast) == usual:
            return usual
        for name in self.forecast:
            if name not in numeric:
                raise SeqexpError(
                    f"dataset.forecast names {name}, which is no numeric input. "
                    + (alternatives(name, numeric) if numeric else "There are none.")
                )
        return list(dict.fromkeys(self.forecast))

    def _symbols(self, every: Iterable[Series]) -> tuple[dict[str, list[str]], list[str]]:
        """Each column's vocabulary, and the columns that hold names, dates or free text."""
        counts: dict[str, Counter[str]] = {}
        runs: Counter[str] = Counter()
        for series in every:
            for name, texts in series.categories.items():
                filled = texts[given(texts)]
                counts.setdefault(name, Counter()).update(filled.tolist())
                runs[name] += bool(len(filled)) + int((filled[1:] != filled[:-1]).sum())
        one_offs = [
            name
            for name, own in counts.items()
            if len(own) > max(_MOST_ONE_OFFS, runs[name] / 2) and name not in self.listed
        ]
        kept = [name for name in counts if name not in one_offs]
        return {name: rank_symbols(counts[name], [""], self.min_count) for name in kept}, one_offs


def _gap_scale(train: Iterable[Record]) -> list[float] | None:
    def gaps() -> Iterator[np.ndarray]:
        return (np.diff(r.data.times)[:, None] for r in train if r.data.times is not None)

    if not any(own.any() for own in gaps()):
        return None
    usual = float(np.exp(moments(np.log(own[own > 0])[:, None] for own in gaps())[0][0]))
    (mean,), (deviation,) = moments(np.log1p(own / usual) for own in gaps())
    # Evenly spaced rows differ by rounding alone, which must not be magnified.
    return [usual, mean, max(deviation, 0.3)]
