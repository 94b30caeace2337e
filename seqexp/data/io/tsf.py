"""The Monash forecasting archive's format, as a table with a row for each series."""

from collections.abc import Iterator
from pathlib import Path

from seqexp.data.io.files import open_text
from seqexp.errors import SeqexpError

START, VALUES = "@start", "@values"


def tsf_rows(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each series' attributes, its first date, its values, and the file's tags such as @horizon."""
    names: list[str] = []
    tags: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, _text(path, encoding).split("\n")), 1):
        if line.startswith("@"):
            tag, *words = line.split()
            tags[tag] = " ".join(words)
            if tag == "@attribute" and words:
                names.append(START if words[1:] == ["date"] and START not in names else words[0])
        elif line and not line.startswith("#"):
            cells = line.split(":")
            if "@data" not in tags or len(cells) != len(names) + 1:
                raise SeqexpError(
                    f"{path}, line {number} is no series. Below @data, each has the "
                    f"{len(names)} attribute(s) and then its values, with colons between."
                )
            yield number, dict(zip([*names, VALUES], cells, strict=True)) | tags


def _text(path: Path, encoding: str) -> str:
    try:
        with open_text(path, encoding) as file:
            return file.read()
    except SeqexpError:  # The archive's own files are in cp1252.
        with open_text(path, "cp1252") as file:
            return file.read()
