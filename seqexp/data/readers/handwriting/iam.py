"""IAM-OnDB: an XML file of strokes for each line, and a transcript for each form of lines."""

import filecmp
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from seqexp.data import limits
from seqexp.data.io.files import files_in, lines_of, reading
from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.record import Record
from seqexp.errors import SeqexpError

_LINE = re.compile(r"(\w+-\d+[a-z]?)-(\d+)\.xml")
_ORIGINAL = re.compile(r"strokes([a-z]?)\.xml")
# Some of the corpus's transcripts have this in place of a line break.
_BREAK = "%" * 11


@dataclass
class Form:
    """One writer's page. `original` is its whole recording, which names the writer."""

    name: str
    lines: dict[int, Path] = field(default_factory=dict)
    transcript: Path | None = None
    original: Path | None = None

    def sources(self) -> list[Path]:
        return [path for path in (*self.lines.values(), self.transcript, self.original) if path]

    def records(self, encoding: str) -> Iterator[Record]:
        texts = _texts(self.transcript, encoding) if self.transcript else {}
        writer = _writer(self.original) if self.original else None
        for number, path in self.lines.items():
            ink = Ink.of_strokes(_strokes(path), texts.get(number, ""))
            yield Record(path.stem, ink, group=writer or self.name)


def find_forms(root: Path) -> list[Form]:
    """Files are matched by name, so the archives may be unpacked anywhere under the root."""
    forms: dict[str, Form] = {}
    paths = files_in(root, (".xml", ".txt"), deep=True)
    for path in paths:
        line = _LINE.fullmatch(path.name.lower())
        if line:
            lines = forms.setdefault(line[1], Form(line[1])).lines
            lines[int(line[2])] = _only(lines.get(int(line[2])), path)
    for path in paths:
        original = _ORIGINAL.fullmatch(path.name.lower())
        name = path.parent.name.lower() + original[1] if original else path.stem.lower()
        if name not in forms:
            continue
        if original:
            forms[name].original = _only(forms[name].original, path)
        elif path.suffix.lower() == ".txt":
            forms[name].transcript = _only(forms[name].transcript, path)
    return list(forms.values())


def _only(earlier: Path | None, path: Path) -> Path:
    """The archives overlap, and may have been unpacked twice."""
    if earlier is not None and not filecmp.cmp(earlier, path, shallow=False):
        raise SeqexpError(
            f"{earlier} and {path} are the same part of IAM-OnDB, and differ. Keep one elsewhere."
        )
    return earlier or path


def _texts(path: Path, encoding: str) -> dict[int, str]:
    """The lines after `CSR:`, by number. Those before it are the prompt, not what was written."""
    content = "".join(lines_of(path, encoding))
    lines = [line.strip() for line in content.replace(_BREAK, "\n").split("\n")]
    written = lines[lines.index("CSR:") + 1 :] if "CSR:" in lines else []
    return dict(enumerate(filter(None, written), 1))


@contextmanager
def _open_xml(path: Path) -> Iterator[BinaryIO]:
    with reading(path, "XML file"), path.open("rb") as file:
        try:
            yield file
        except DefusedXmlException as error:
            raise SeqexpError(
                f"{path} declares an XML entity, and the limit is none. Write its text in place."
            ) from error


def _writer(path: Path) -> str | None:
    with _open_xml(path) as file:
        elements = (element for _, element in ElementTree.iterparse(file, ["start"]))
        return next((e.get("writerID") for e in elements if e.tag == "Form"), None)


def _strokes(path: Path) -> list[np.ndarray]:
    with _open_xml(path) as file:
        tree = ElementTree.parse(file)
    strokes = []
    for number, stroke in enumerate(tree.iterfind(".//{*}Stroke"), 1):
        points = [(point.get("x"), point.get("y")) for point in stroke.iterfind("{*}Point")]
        values = np.array([(_number(x), _number(y)) for x, y in points]).reshape(-1, 2)
        wrong = np.flatnonzero(~limits.bounded(values).all(axis=1))
        if len(wrong):
            raise SeqexpError(
                f"{path}, stroke {number}, point {wrong[0] + 1} has x and y of "
                f"{points[wrong[0]]}. Both must be numbers, {limits.BOUNDED}."
            )
        strokes.append(values)
    return strokes


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
