"""Pen paths to standardised offsets, with the next point as each one's target."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import DONE, NextPoint, PenPoints, Target
from seqexp.data.record import Record
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError

END = ""
"""Id 0, which follows every text. No character can be spelled so."""


@dataclass(frozen=True)
class Ink:
    """A record's data for `Handwriting`.

    Attributes:
        points: (n, 3): dx, dy, and 1 on a stroke's last point. y grows down the page.
        text: What is written.
        standardised: Whether the offsets are standardised already, and are used as they are.
    """

    points: np.ndarray
    text: str = ""
    standardised: bool = False

    @classmethod
    def of_strokes(cls, strokes: list[np.ndarray], text: str) -> "Ink":
        """From each stroke's (points, 2) positions. The first offset is zero."""
        positions = np.concatenate([np.empty((0, 2)), *strokes])
        points = np.zeros((len(positions), 3))
        points[1:, :2] = np.diff(positions, axis=0)
        points[np.cumsum([len(stroke) for stroke in strokes if len(stroke)], dtype=int) - 1, 2] = 1
        return cls(points, text)


@dataclass(frozen=True, kw_only=True)
class HandwritingCodec(Codec):
    """Gives `points` (T, 3), their targets `next_move` (T, 2) and `next_pen` (T,), and `text`.

    Where the target is a label, it gives only `points`, with `stride` of them in each token.
    """

    standardised: bool
    """Whether the files' offsets came standardised, and so are used as they are."""
    mean: list[float]
    deviation: list[float]
    rest: list[float]
    """The standardised offset of a pen that does not move."""
    pace: float
    """Characters for each token."""
    longest: int
    symbols: list[str]
    stride: int

    input_kind = PenPoints
    target_kinds = (NextPoint,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    def declare_input(self) -> PenPoints:
        return PenPoints(len(self.symbols), self.pace, self.stride)

    def declare_target(self, kind: type[Target]) -> NextPoint:
        encode = partial(self.encode_text, notes=Counter())
        return NextPoint(self.symbols, self.rest, self.pace, self.longest, encode, self.strokes)

    def describe(self) -> dict[str, int]:
        if self.labelling:
            return {"points a token": self.stride}
        return {"characters": len(self.symbols) - 2}

    def relabelled(self, fresh: Self) -> Self:
        if self.stride > 1 and not fresh.labelling:
            raise SeqexpError(
                f"The run to start from has {self.stride} points in a token, and predicting the "
                "next point needs one. Train that run with dataset.stride=1."
            )
        return self

    def encode_text(self, text: str, notes: Counter[str]) -> np.ndarray:
        return self.vocabulary.encode([*text, END], notes, "characters")

    def accept(self, value: Any) -> Ink:
        """A dict of `strokes` and, optionally, `text`. Strokes are positions, as in a sample."""
        try:
            ink = Ink.of_strokes([np.asarray(s, float) for s in value["strokes"]], "")
            text = unicodedata.normalize("NFC", value.get("text", ""))
        except (TypeError, ValueError, LookupError):
            ink = None
        if ink is None or len(ink.points) < 2 or not limits.bounded(ink.points).all():
            raise SeqexpError(
                'A line of handwriting is {"strokes": [[[x, y], ...], ...], "text": "..."}, with '
                "two finite points or more."
            )
        shift = [*self.rest, 0] if self.standardised else 0
        return Ink(ink.points + shift, text, self.standardised)

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        ink: Ink = record.data
        if ink.standardised != self.standardised:
            kinds = {False: "raw coordinates", True: "standardised offsets"}
            raise SeqexpError(
                f"{record.id} has {kinds[ink.standardised]}, but the training data had "
                f"{kinds[self.standardised]}. Give the same kind of input."
            )
        points = ((ink.points - [*self.mean, 0]) / [*self.deviation, 1]).astype(np.float32)
        if self.labelling:
            still = np.tile(np.array([*self.rest, 0], np.float32), (-len(points) % self.stride, 1))
            return Example({"points": np.vstack([points, still]).reshape(-1, 3 * self.stride)})
        pen = points[:, 2].astype(np.int32)
        pen[-1:] = DONE
        return Example(
            tokens={"points": points[:-1], "next_move": points[1:, :2], "next_pen": pen[1:]},
            ragged={"text": self.encode_text(ink.text, notes)},
            texts={"text": ink.text},
        )

    def strokes(self, points: np.ndarray) -> list[np.ndarray]:
        """Each stroke's (points, 2) positions in the files' units, from standardised (n, 3)."""
        positions = np.cumsum((points[:, :2] - self.rest) * self.deviation, axis=0)
        return np.split(positions, np.flatnonzero(points[:-1, 2]) + 1)
