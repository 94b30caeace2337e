"""What the training split's measurements fix: scales, vocabularies, labels and what to forecast."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from seqexp.data.labels import LabelColumn, Similar, is_present, numbers_among
from seqexp.data.moments import moments
from seqexp.data.readers.table.batch import SeriesBatch, changes
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.grid import DAY, Grid
from seqexp.data.record import Record
from seqexp.data.targets import Class, LabelOptions, LabelTarget, Number, TokenClass, TokenNumber
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError, alternatives, some

_MOST_ONE_OFFS = 50
_MOST_FRACTIONS = 50
"""More distinct numbers than this are a measurement, unless all are whole."""


@dataclass(frozen=True, kw_only=True)
class SeriesFitter:
    """Fits a `SeriesCodec`. The fields are what the reader knows beforehand.

    Attributes:
        roles: Lines on the columns that are not inputs.
        listed: Categorical columns that the user named, which are inputs whatever they hold.
        forecast: The user's choice of columns, as is that of those `known` in advance.
        ids: Whether the values are ids to embed.
        needs_labels: If not, the inputs are what is predicted, even where there are labels.
        exact_labels: Whether labels that differ in any way, such as in letter case, are different.
    """

    roles: Sequence[str] = ()
    label_column: str | None = None
    listed: Sequence[str] = ()
    forecast: Sequence[str] | None = None
    known: Sequence[str] = ()
    zone: str | None = None
    min_count: int = 1
    cycles: bool = False
    ids: bool = False
    needs_labels: bool = True
    exact_labels: bool = False
    fill_gaps: bool = False
    own_scale: bool = False
    similar_labels: Similar | None = None

    def fit(self, train: Iterable[Record], notes: Counter[str]) -> SeriesCodec:
        first = next(self._batches(train))
        grid = None
        if self.fill_gaps and first.times is not None:
            grid = Grid.find(list(self._batches(train)), self.zone)
        survey = _Survey(first)
        for batch in self._batches(train):
            survey.add(grid.filled(batch) if grid else batch)
        names = np.array(first.names or list(map(str, range(len(survey.known)))), object)
        mean, deviation = moments(batch.values for batch in self._batches(train))
        # An array's columns go by position, so all of them stay.
        kept = survey.known | (first.names is None)
        one_offs = [name for name in survey.one_offs() if not (self.ids or name in self.listed)]
        symbols = {
            name: rank_symbols(counts, [""], self.min_count)
            for name, counts in survey.counts.items()
            if name not in one_offs
        }
        for name, values in symbols.items():
            alike = len(values) - len(set(map(str.casefold, values)))
            notes[f"values of {name} that differ from another only in letter case"] += alike
        gap_scale = _gap_scale(survey.gaps)
        if not (kept.any() or symbols or gap_scale or survey.tags_change):
            raise SeqexpError("The data has no inputs. Add a column of numbers or categories.")

        # Rows that are weeks or months apart show no time of day or of the week.
        cycles = self.cycles and first.dated and bool(gap_scale) and not (grid and grid.step > DAY)
        from_time = ["the gap since the row before"] if gap_scale else []
        if cycles:
            from_time.append("the time of day and of the week")
        known = [name for name in (*names[kept], *symbols) if name in self.known]
        taken = {
            "numeric": names[kept & survey.changing].tolist(),
            "numeric, constant within a sequence": names[kept & ~survey.changing].tolist(),
            "categorical": [f"{name} ({len(v) - 2:,} values)" for name, v in symbols.items()],
            "from the time": from_time,
            "known in advance": known,
            "not used, being empty in training": names[~kept].tolist(),
            "not used, as values seldom recur (dataset.columns.categorical keeps one)": one_offs,
        }
        targets = [
            *self._targets(survey.labels, Class, Number, notes),
            *self._targets(survey.tags, TokenClass, TokenNumber, notes),
        ]
        forecast = [name for name in names[survey.changing] if name not in known]
        if self.label_column is not None and self.needs_labels:
            has_numbers = any(isinstance(target, TokenNumber) for target in targets)
            forecast = [self.label_column] if survey.tags_change and has_numbers else []
        forecast = self._chosen(forecast, names[kept].tolist())
        return SeriesCodec(
            numeric=names[kept].tolist(),
            mean=np.array(mean)[kept].tolist(),
            deviation=np.array(deviation)[kept].tolist(),
            categorical=list(symbols),
            symbols=list(symbols.values()),
            ids=self.ids,
            gap_scale=gap_scale,
            dated=first.dated,
            cycles=cycles,
            taken=[f"{how}: {some(columns, 40)}" for how, columns in taken.items() if columns],
            roles=list(self.roles),
            label_column=self.label_column,
            targets=[target.stored() for target in targets],
            forecast=forecast,
            known=known,
            grid=asdict(grid if self.cycles else replace(grid, periods=[])) if grid else None,
            scales_each=self.own_scale,
            seasonal=forecast if self.own_scale and forecast != [self.label_column] else [],
        )

    def _batches(self, train: Iterable[Record]) -> Iterator[SeriesBatch]:
        return (batch.as_ids() if self.ids else batch for batch in SeriesBatch.gather(train))

    def _targets(
        self,
        columns: list[LabelColumn],
        classes: type[Class],
        numbers: type[Number],
        notes: Counter[str],
    ) -> Iterator[LabelTarget]:
        """The labels as classes, unless they are a measurement, and as numbers if all are."""
        name = self.label_column or ("tag" if classes.per_token else "label")
        options = LabelOptions(name, exact=self.exact_labels, similar=self.similar_labels)
        labelled = sum(is_present(column).sum() for column in columns)
        if not labelled:
            return
        amounts = [numbers_among(column) for column in columns]
        numeric = labelled == sum(is_present(column).sum() for column in amounts)
        if not (numeric and _is_measurement(amounts)):
            yield classes.from_labels(columns, options, notes)
        if numeric:
            yield numbers.from_numbers(amounts, options)

    def _chosen(self, usual: list[str], numeric: list[str]) -> list[str]:
        if self.forecast is None or list(self.forecast) == usual:
            return usual
        for name in self.forecast:
            if name in self.known:
                raise SeqexpError(f"dataset.forecast names {name}, as dataset.columns.known does.")
            if name not in numeric:
                advice = alternatives(name, numeric) if numeric else "There are none."
                raise SeqexpError(
                    f"dataset.forecast names {name}, which is no numeric input. {advice}"
                )
        return list(dict.fromkeys(self.forecast))


class _Survey:
    """What one pass over the training split shows.

    Attributes:
        known: (D,) which numeric columns have any value.
        changing: (D,) which of them change within some sequence.
        counts: Of the values of each categorical column.
        runs: How often each of those takes a value that the row before did not have.
    """

    def __init__(self, first: SeriesBatch) -> None:
        self._first = first
        self.known = np.zeros(first.values.shape[1], bool)
        self.changing = self.known.copy()
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.runs: Counter[str] = Counter()
        self.gaps: list[np.ndarray] = []
        self.labels: list[LabelColumn] = []
        self.tags: list[LabelColumn] = []
        self.tags_change = False

    def add(self, batch: SeriesBatch) -> None:
        if batch.values.shape[1] != len(self.known):
            shape, usual = (each.values[: each.lengths[0]].shape for each in (batch, self._first))
            raise SeqexpError(
                f"Sequence {batch.ids[0]} has the shape {shape}, and {self._first.ids[0]} has "
                f"{usual}. Give all as (tokens, features), with the same features."
            )
        starts = batch.offsets[:-1]
        unsure = ~self.changing
        values = batch.values[:, unsure]
        highest = np.fmax.reduceat(values, starts)
        self.known[unsure] |= ~np.isnan(highest).all(axis=0)
        self.changing[unsure] = (highest > np.fmin.reduceat(values, starts)).any(axis=0)

        self.labels.append(batch.label)
        if batch.tagged.any():
            self.tags.append(batch.tags)
            self.tags_change = self.tags_change or bool(changes(batch.tags, batch.offsets).any())
        if batch.times is not None:
            self.gaps.append(np.delete(batch.gaps(), starts)[:, None])
        for name, texts in batch.categories.items():
            present = is_present(texts)
            self.counts[name].update(texts[present].counts())
            sequences = np.arange(len(batch)).repeat(batch.lengths)[present]
            is_new = np.diff(texts.codes[present], prepend=-1) | np.diff(sequences, prepend=-1)
            self.runs[name] += int(np.count_nonzero(is_new))

    def one_offs(self) -> list[str]:
        """The columns whose values seldom recur, as names, dates and free text do."""
        return [
            name
            for name, counts in self.counts.items()
            if len(counts) > max(_MOST_ONE_OFFS, self.runs[name] / 2)
        ]


def _is_measurement(columns: list[np.ndarray]) -> bool:
    if not any((column % 1 > 0).any() for column in columns):
        return False
    distinct: set[float] = set()
    for column in columns:
        distinct.update(np.unique(column[is_present(column)]).tolist())
        if len(distinct) > _MOST_FRACTIONS:
            return True
    return False


def _gap_scale(gaps: list[np.ndarray]) -> list[float] | None:
    if not any(part.any() for part in gaps):
        return None
    (log_mean,), _ = moments(np.log(part[part > 0])[:, None] for part in gaps)
    usual = float(np.exp(log_mean))
    (mean,), (deviation,) = moments(np.log1p(part / usual) for part in gaps)
    # Evenly spaced rows differ by rounding alone, which must not be magnified.
    return [usual, mean, max(deviation, 0.3)]
