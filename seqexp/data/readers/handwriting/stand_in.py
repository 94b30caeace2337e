"""Pen paths made from a Hershey stroke font. See CREDITS.md."""

import bz2
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.record import Record
from seqexp.utils.randomness import derive, draws

WRITERS = {"train": 400, "valid": 30, "test": 50}

_GLYPHS = Path(__file__).with_name("glyphs.json.bz2")
"""The lower-case letters and the space, made by `scripts/make_stand_ins.py`."""
_LINES_A_WRITER = 10
_MOST_CHARACTERS = 10
_JITTER = 0.3
"""In the font's units, of which an x is 14 high."""


def lettered_lines() -> Iterator[Record]:
    """Random lower-case words, so that only the text can tell a model which letter is next."""
    for split, count in WRITERS.items():
        for writer in (f"{split}-{number:03d}" for number in range(count)):
            for name in (f"{writer}-{line}" for line in range(_LINES_A_WRITER)):
                text = _words(name)
                yield Record(name, Ink.of_strokes(letter(text, writer, name), text), split, writer)


def letter(text: str, writer: str, line: str) -> list[np.ndarray]:
    """The text's strokes, in the writer's slant, size and spacing, with the line's own jitter."""
    slant, size, width, spacing = _uniform(writer, 4) * [0.25, 0.2, 0.1, 1.0] + [0.1, 1, 1, 0]
    strokes = []
    left = 0.0
    for character in text:
        glyph, advance = _glyphs()[character]
        strokes += [stroke + np.array([left, 0]) for stroke in glyph]
        left += advance + spacing
    x, y = np.concatenate(strokes).T
    points = size * np.stack([width * x - slant * y, y], axis=1)
    points += _JITTER * _uniform(line, points.size).reshape(points.shape)
    return np.split(points, np.cumsum([len(stroke) for stroke in strokes])[:-1])


def _words(line: str) -> str:
    length = 1 + derive(line, "length") % _MOST_CHARACTERS
    text = [ascii_lowercase[derive(line, index) % 26] for index in range(length)]
    gap = derive(line, "gap") % _MOST_CHARACTERS
    if 0 < gap < length - 1:
        text[gap] = " "
    return "".join(text)


def _uniform(name: str, count: int) -> np.ndarray:
    """Numbers in -1 to 1, from hashes, since NumPy's streams may change between versions."""
    return draws(np.array([derive("lettering", name)], np.uint64), np.arange(count)) / 2.0**63 - 1


@cache
def _glyphs() -> dict[str, tuple[list[np.ndarray], float]]:
    """Each character's strokes and width."""
    return {
        character: ([np.array(stroke, float) for stroke in glyph["strokes"]], glyph["width"])
        for character, glyph in json.loads(bz2.decompress(_GLYPHS.read_bytes())).items()
    }
