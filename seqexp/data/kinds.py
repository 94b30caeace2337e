"""What a codec declares: its kind of input, and the kinds of target that follow from the input.

Each names the fields that an encoder or a head reads, and holds what those must know of the data.
`targets.py` has the kinds that come from labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.scaling import filled_forward


class Input:
    noun: ClassVar[str]
    """What to call it in messages."""
    fields: ClassVar[tuple[str, ...]] = ()
    """The token fields in which two sequences must agree to be copies."""


@dataclass(frozen=True)
class Symbols(Input):
    """`inputs` (T,) holds ids into `symbols`, of which `unknown` stands for all others."""

    symbols: list[str]
    unknown: int = 0
    lowercase: bool = False

    noun = "symbols"
    fields = ("inputs",)


@dataclass(frozen=True)
class Words(Symbols):
    """Symbols that have a spelling: the ragged `characters` holds each one's ids below `letters`.

    `letters` is 0 where the symbols turned out to be characters themselves. `frequencies` has
    each symbol's occurrences in training, if they are known.
    """

    letters: int = 0
    frequencies: Sequence[int] = ()

    noun = "words"


@dataclass(frozen=True)
class Frames(Input):
    """`frames` (T, size). A token holds `stacked` frames, and the next starts `stride` later."""

    size: int
    stacked: int = 1
    stride: int = 1
    spectral: bool = True
    """Whether a frame's features lie in order of frequency, which MFCCs do not."""

    noun = "frames"
    fields = ("frames",)


@dataclass(frozen=True)
class TableRows(Input):
    """`values` and their mask `missing` have `size` columns together. Column i of `categories`
    holds ids below `categories[i]`. A field without columns is absent."""

    size: int
    categories: list[int]

    noun = "table rows"
    fields = ("values", "missing", "categories")


@dataclass(frozen=True)
class Sentences(Input):
    """The ragged `words` holds each token's ids into `symbols`, and `paragraph` (T,) its
    paragraph's number. Each document has a vector `sizes` of that many measures of its length."""

    symbols: list[str]
    unknown: int
    lowercase: bool
    has_paragraphs: bool
    sizes: int

    noun = "sentences"
    fields = ("words",)


@dataclass(frozen=True)
class Events(Input):
    """`previous` (T, 2) describes the gap before each event. `previous_mark` (T,) holds ids below
    `marks`, if there are any."""

    marks: int

    noun = "events"
    fields = ("previous", "previous_mark")


@dataclass(frozen=True)
class PenPoints(Input):
    """`points` (T, 3 * stacked) holds the offsets and pen lifts of `stacked` points.

    Where the next point is the target, the ragged `text` holds each line's ids below `characters`,
    of which a point covers `pace` on average.
    """

    characters: int
    pace: float
    stacked: int = 1

    noun = "pen points"
    fields = ("points",)


class Target:
    noun: ClassVar[str]
    """What to call it in messages."""
    is_next: ClassVar[bool] = False
    """Whether later tokens give it away, so that no model of it may look ahead."""


@dataclass(frozen=True)
class NextSymbol(Target):
    """`targets` (T,) holds the ids that follow `inputs`."""

    size: int
    encode: Callable[[str], list[int]]
    """From a prompt to its `inputs`."""
    decode: Callable[[list[int]], str]
    unknown: int = 0
    """The id that stands for any symbol outside the vocabulary, or 0 if there is none."""
    end: int = 0
    """The id that ends a line."""

    noun = "the next symbol"
    is_next = True


@dataclass(frozen=True)
class Masked(Target):
    """Tokens of the input itself, which the head hides. Any codec of one of `inputs` has it.

    Attributes:
        columns: Of table rows, the columns of `values` to hide. `next_count` (T,) says how many of
            them are targets in the following row.
        guard: How many frames to either side of a frame may share some of its signal.
    """

    columns: Sequence[int] = ()
    guard: int = 0

    inputs: ClassVar = (Symbols, Sentences, Frames, TableRows)
    noun = "symbols, sentences, frames or table rows to hide"


class Calendar(Protocol):
    """What a forecast needs of a regular series' `Grid`, which describes these."""

    @property
    def periods(self) -> list[float]: ...
    def extended(self, corpus: Corpus, horizon: int) -> np.ndarray: ...
    def waves(self, times: np.ndarray) -> np.ndarray: ...
    def written(self, times: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class NextNumbers(Target):
    """`next` (T, K) holds standardised values or NaN, and `next_count` how many are known.

    Attributes:
        scale: (2, K) means and standard deviations.
        is_input: Whether the last known values are inputs, at `columns` of `values`. Otherwise
            `past` (T, 2) holds the one last value and whether it was missing.
        known: The columns that are known in advance, each with its number of ids, or 0 for numbers,
            which come first. `known` (T, C) holds them or NaN, and then the numbers standardised.
        calendar: That of a regular series, whose rows then have a `time` (T,).
        own_scale: Whether each series is on the scale of its own past. The float64 `observed`
            (T, K) then holds its values or NaN.
        seasonal_slots: By a series' place among the K, the columns of `values` that are zeros
            until the head puts its seasonal features there.
    """

    names: list[str]
    scale: np.ndarray
    columns: list[int]
    is_input: bool
    own_scale: bool = False
    known: dict[str, int] = field(default_factory=dict)
    calendar: Calendar | None = None
    seasonal_slots: dict[int, np.ndarray] = field(default_factory=dict)

    noun = "the next row's numbers"
    is_next = True

    def observed(self, corpus: Corpus) -> np.ndarray:
        """(N, K) each row's values, with NaN where one is missing."""
        tokens = corpus.tokens
        if self.own_scale:
            return tokens["observed"]
        missing = tokens["missing"][:, self.columns] if self.is_input else tokens["past"][:, 1:]
        standard = tokens["values" if self.is_input else "past"][:, self.columns]
        mean, deviation = self.scale
        return np.where(missing, np.nan, standard * deviation + mean)

    def last_values(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the last known values. A series on its own scale has none before its first."""
        before = np.nan if self.own_scale else self.scale[0]
        return filled_forward(self.observed(corpus).copy(), corpus.offsets, before)


@dataclass(frozen=True)
class NextEvent(Target):
    """Where `event` (T,) is 1, the next event comes between `low` and `low + width` later, with
    `mark`. Elsewhere none comes within `low`. `until` is the time at which a sequence ends."""

    marks: list[str]
    mean_gap: float
    tie: float
    log_mean: float
    log_deviation: float
    date_unit: str | None

    noun = "the next event"
    is_next = True


DOWN, UP, DONE = PEN_STATES = range(3)
"""After a point the pen stays down, is lifted, or has finished the line."""


@dataclass(frozen=True)
class NextPoint(Target):
    """`next_move` (T, 2) holds the next offset, and `next_pen` one of `PEN_STATES`.

    Attributes:
        rest: The offset of a pen that does not move.
        longest: The most tokens in a training line.
        strokes: From (n, 3) points to each stroke's positions.
    """

    characters: list[str]
    rest: list[float]
    pace: float
    longest: int
    encode_text: Callable[[str], np.ndarray]
    strokes: Callable[[np.ndarray], list[np.ndarray]]

    noun = "the next pen point"
    is_next = True
