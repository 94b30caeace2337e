"""What the training split's measurements fix: scales, vocabularies, labels and what to forecast."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.data.labels import LabelColumn, Labels, given
from seqexp.data.moments import moments
from seqexp.data.readers.table.block import SeriesBlock, changes
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.record import Record
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError, alternatives, some

_MOST_ONE_OFFS = 50


@dataclass(frozen=True, kw_only=True)
class SeriesFitter:
    """Fits a `SeriesCodec`. The fields are what the reader knows beforehand.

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
        """The records are sequences, or blocks of them."""
        first = next(SeriesBlock.all_of(train))
        width = first.values.shape[1]
        moving, known = np.zeros((2, width), bool)
        tags_move, gaps = False, []
        every_label: list[LabelColumn] = []
        every_tag: list[LabelColumn] = []
        counts: dict[str, Counter[str]] = {}
        runs: Counter[str] = Counter()
        for block in SeriesBlock.all_of(train):
            values, starts = block.values, block.offsets[:-1]
            if values.shape[1] != width:
                raise SeqexpError(
                    f"Sequence {block.ids[0]} has the shape {_shape(block)}, and {first.ids[0]} "
                    f"has {_shape(first)}. Give all as (tokens, features), with the same features."
                )
            unsure = values[:, ~moving]
            highest = np.fmax.reduceat(unsure, starts)
            known[~moving] |= ~np.isnan(highest).all(axis=0)
            moving[~moving] = (highest > np.fmin.reduceat(unsure, starts)).any(axis=0)
            every_label.append(block.label)
            if block.tags is not None:
                every_tag.append(block.tags)
                tags_move = tags_move or bool(changes(block.tags, block.offsets).any())
            if block.times is not None:
                gaps.append(np.delete(block.gaps(), starts)[:, None])
            for name, texts in block.categories.items():
                filled = given(texts)
                counts.setdefault(name, Counter()).update(texts[filled].counts())
                owners = np.arange(len(block)).repeat(block.lengths)[filled]
                new = np.diff(texts.codes[filled], prepend=-1) | np.diff(owners, prepend=-1)
                runs[name] += int(np.count_nonzero(new))
        names = np.array(first.names or list(map(str, range(width))), object)
        mean, deviation = map(np.array, moments(b.values for b in SeriesBlock.all_of(train)))
        # An array's columns go by position, so all of them stay.
        kept = known | (first.names is None)
        symbols, one_offs = self._symbols(counts, runs)
        for name, own in symbols.items():
            alike = len(own) - len(set(map(str.casefold, own)))
            notes[f"values of {name} that differ from another only in letter case"] += alike
        gap_scale = _gap_scale(gaps)
        cycles = self.cycles and first.dated and gap_scale is not None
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
        labels, tags = Labels.fit(every_label, notes), Labels.fit(every_tag, notes)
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
            dated=first.dated,
            cycles=cycles,
            taken=[f"{how}: {some(own, 40)}" for how, own in taken.items() if own],
            roles=list(self.roles),
            label_column=self.label_column,
            labels=labels.stored(),
            tags=tags.stored(),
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

    def _symbols(
        self, counts: dict[str, Counter[str]], runs: Counter[str]
    ) -> tuple[dict[str, list[str]], list[str]]:
        """Each column's vocabulary, and the columns that hold names, dates or free text.

        Args:
            runs: How often each column takes a value that the row before did not have.
        """
        one_offs = [
            name
            for name, own in counts.items()
            if len(own) > max(_MOST_ONE_OFFS, runs[name] / 2) and name not in self.listed
        ]
        kept = [name for name in counts if name not in one_offs]
        return {name: rank_symbols(counts[name], [""], self.min_count) for name in kept}, one_offs


def _shape(block: SeriesBlock) -> tuple[int, int]:
    """The shape of its first sequence."""
    return int(block.lengths[0]), block.values.shape[1]


def _gap_scale(gaps: list[np.ndarray]) -> list[float] | None:
    if not any(own.any() for own in gaps):
        return None
    usual = float(np.exp(moments(np.log(own[own > 0])[:, None] for own in gaps)[0][0]))
    (mean,), (deviation,) = moments(np.log1p(own / usual) for own in gaps)
    # Evenly spaced rows differ by rounding alone, which must not be magnified.
    return [usual, mean, max(deviation, 0.3)]
