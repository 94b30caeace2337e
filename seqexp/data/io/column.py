"""One column of a table in Arrow's memory, and its values as NumPy arrays.

Arrow converts what is typed or plainly spelled. Any other spelling is left to `cells` and `times`,
which see each distinct cell once.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.categorical import Categorical
from seqexp.data.io.cells import Cells, Decimal, Spellings, label, numbers
from seqexp.data.io.row_batches import as_text
from seqexp.data.io.times import EXACT_INTEGERS, TOO_LONG, Times, compact_pattern, times
from seqexp.errors import SeqexpError

_MARKS: dict[Decimal, str] = {"point": ".", "comma": ","}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Column:
    """`values` are texts as they were written, or numbers or timestamps. Null is empty.

    `place(row)` names a row's file and number.
    """

    values: pa.ChunkedArray
    place: Callable[[int], str]

    @classmethod
    def of(cls, chunks: Sequence[pa.Array], place: Callable[[int], str]) -> "Column":
        """Chunks of different types, as several files may give, all become text."""
        if len({chunk.type for chunk in chunks}) > 1:
            chunks = list(map(as_text, chunks))
        return cls(pa.chunked_array(chunks), place)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """Columns of one length, one after another."""
        size = len(parts[0])
        places = [part.place for part in parts]
        chunks = [chunk for part in parts for chunk in part.values.chunks]
        return cls.of(chunks, lambda row: places[row // size](row % size))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type)

    @property
    def text(self) -> pa.ChunkedArray:
        return pa.chunked_array(map(as_text, self.values.chunks), pa.string())

    def take(self, rows: np.ndarray) -> "Column":
        """The cells in these rows. Row -1 gives an empty cell."""
        # Arrow would join the chunks, in which 32-bit offsets can overflow.
        wide = self.values.cast(pa.large_string()) if self.is_text else self.values
        joined = wide.combine_chunks()
        parts = np.array_split(rows, len(rows) // 2**20 + 1)
        chunks = [joined.take(pa.array(part, mask=part < 0)) for part in parts]
        chunks = [chunk.cast(self.values.type) for chunk in chunks]
        place = self.place
        return Column.of(chunks, lambda row: place(max(0, int(rows[row]))))

    def cell(self, row: int) -> Cells:
        text = as_text(self.values.slice(row, 1).combine_chunks())[0].as_py()
        where = self.place(row)
        return Cells([text.strip()], lambda _: where)

    def error(self, row: int | np.integer, problem: str) -> SeqexpError:
        return self.cell(int(row)).error(0, problem)

    def refuse(self, faulty: np.ndarray, problem: str) -> None:
        """Raise for the first faulty row, if there is one."""
        if faulty.any():
            raise self.error(faulty.argmax(), problem)

    def filled(self) -> np.ndarray:
        if self.is_text:
            return pc.not_equal(pc.utf8_trim_whitespace(self.text), "").to_numpy()
        return ~pc.is_null(self.values, nan_is_null=True).to_numpy()

    @cached_property
    def texts(self) -> Categorical:
        """The cells as stripped text. The distinct values are in order of first appearance."""
        source = self.values.cast(pa.large_string()) if self.is_text else self.values
        coded = source.dictionary_encode(null_encoding="encode")
        distinct = coded.chunks[-1].dictionary
        distinct = distinct.fill_null("") if self.is_text else as_text(distinct)
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in coded.chunks])
        merged = Categorical.of(list(map(str.strip, distinct.to_numpy(zero_copy_only=False))))
        is_merged = len(merged.values) < len(distinct)
        return Categorical(merged.values, merged.codes[codes] if is_merged else codes)

    @property
    def distinct(self) -> Cells:
        """The values of `texts`, each at its first row."""
        place = self.place
        codes = self.texts.codes
        return Cells(self.texts.values.tolist(), lambda i: place(int(np.argmax(codes == i))))

    def names(self) -> Categorical:
        """The cells as ids or marks, each in one spelling."""
        return self.texts.map(label)

    def plain_numbers(
        self, decimal: Decimal | None, missing: Collection[str] = ()
    ) -> tuple[np.ndarray, Cells] | None:
        """float64 values with NaN for what is missing, if all are bare numbers and finite.

        With them comes a cell that shows the decimal mark, if any has one.
        """
        no_cell = Cells([], self.place)
        if pa.types.is_timestamp(self.values.type):
            return None
        if not self.is_text:
            # A float32 stands for its shortest decimal, as it would in a CSV file.
            source = self.values.cast(pa.string()) if self.values.type == "float" else self.values
            values = source.cast(pa.float64(), safe=False).to_numpy()
            return None if np.isinf(values).any() else (values, no_cell)
        marks = pa.array(["", *missing], pa.string())
        for name, tidy in product([decimal] if decimal else _MARKS, (None, marks)):
            with suppress(pa.ArrowInvalid):
                # Arrow goes on after a cell that fails, and slowly.
                _floats(self.values.slice(0, 100), name, tidy)
                values = _floats(self.values, name, tidy)
                shown = no_cell if decimal else self._shows(_MARKS[name], values)
                return None if shown is None else (values, shown)
        return None

    def _shows(self, mark: str, values: np.ndarray) -> Cells | None:
        """A cell in which the mark cannot separate thousands. None if it always could."""
        thousands = rf"^\s*[-+]?[1-9]\d?\d?[{mark}]\d\d\d([eE].*)?\s*$"
        start = 0
        doubtful = False
        for chunk in map(as_text, self.values.chunks):
            marked = pc.match_substring(chunk, mark).to_numpy(zero_copy_only=False)
            marked = marked & ~np.isnan(values[start : start + len(chunk)])
            if marked.any():
                either = pc.match_substring_regex(chunk, thousands).to_numpy(zero_copy_only=False)
                clear = marked & ~either
                if clear.any():
                    return self.cell(start + int(clear.argmax()))
                doubtful = True
            start += len(chunk)
        return None if doubtful else Cells([], self.place)

    def has_leading_zeros(self, values: np.ndarray) -> bool:
        """Whether an integer among its `plain_numbers` is written with a leading zero."""
        if not self.is_text:
            return False
        return _any(self.values.filter(values == np.floor(values)), r"^\s*0\d+\s*$")

    def times(
        self, time_format: str | None, decimal: Decimal | None, spellings: Spellings | None = None
    ) -> Times:
        """The cells as times. None of them may be empty."""
        found = None
        if pa.types.is_timestamp(self.values.type):
            found = _of_timestamps(self.values)
        elif time_format in (None, "number"):
            found = self._number_times(time_format, decimal, spellings)
        if found is None and self.is_text and time_format in (None, "year_first"):
            found = self._iso_times()
        return found or times(self.distinct, time_format, decimal, spellings)[self.texts.codes]

    def _number_times(
        self, time_format: str | None, decimal: Decimal | None, spellings: Spellings | None
    ) -> Times | None:
        if time_format is None and compact_pattern(self.cell(0).texts):
            return None
        plain = self.plain_numbers(decimal)
        if plain is None or np.isnan(plain[0]).any():
            return None
        values, shown = plain
        numbers(shown, decimal, spellings)  # This notes its decimal mark.
        largest = np.abs(values).max()
        if largest < EXACT_INTEGERS or self.values.type == "double":
            is_fine = self.is_text and largest >= 1e6 and _any(self.values, TOO_LONG)
            return None if is_fine else Times(values, "number")
        with suppress(pa.ArrowInvalid):
            if largest < 2.0**63:
                exact = self.values.cast(pa.int64()).to_numpy()
                return Times(values, "number", (exact - values.astype(np.int64)).astype(float))
        return None

    def _iso_times(self) -> Times | None:
        # Nanoseconds do not reach 9999-12-31, which databases write for "never".
        for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
            with suppress(pa.ArrowInvalid):
                self.values.slice(0, 1).cast(kind)
                chunks = [chunk.cast(kind) for chunk in self.values.chunks]
                return _of_timestamps(pa.chunked_array(chunks))
        return None

    def at_clock(self, clock: "Column") -> "Column":
        """These dates with the times of day in another column, such as 9:30 or 930."""
        days: Any = pc.utf8_trim_whitespace(self.text)
        days = pc.replace_substring_regex(days, r"[ T]00:00(:00(\.0+)?)?$", "")
        hours = pc.utf8_trim_whitespace(clock.text)
        timed = clock.filled()
        clock.refuse(self.filled() & ~timed, "is no time of day. Fill it in or remove the row")
        if pc.all(pc.ascii_is_decimal(hours.filter(timed))).as_py():
            width = pc.max(pc.binary_length(hours)).as_py()
            hours = pc.if_else(timed, pc.utf8_lpad(hours, width + width % 2, "0"), "")
        return replace(self, values=pc.binary_join_element_wise(days, hours, " "))


def _floats(texts: pa.ChunkedArray, decimal: Decimal, missing: pa.Array | None) -> np.ndarray:
    """The texts as float64. Without `missing` marks, white space is not looked for either."""
    values = np.empty(len(texts))
    start = 0
    for chunk in texts.chunks:
        if missing is not None:
            chunk = pc.utf8_trim_whitespace(chunk)
            chunk = pc.if_else(pc.is_in(chunk, missing), None, chunk)
        if decimal == "comma":
            chunk = pc.replace_substring(pc.replace_substring(chunk, ".", "?"), ",", ".")
        floats = chunk.cast(pa.float64()).to_numpy(zero_copy_only=False)
        values[start : start + len(chunk)] = floats
        start += len(chunk)
        if np.count_nonzero(np.isfinite(floats)) < len(chunk) - chunk.null_count:
            raise pa.ArrowInvalid("Arrow reads inf and nan as numbers.")
    return values


def _any(texts: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _of_timestamps(stamps: pa.ChunkedArray) -> Times | None:
    if stamps.null_count:
        return None
    ticks = _PER_SECOND[stamps.type.unit]
    seconds, rest = np.divmod(stamps.cast(pa.int64()).to_numpy(), ticks)
    return Times.of_dates(seconds, rest * (10**9 // ticks))
