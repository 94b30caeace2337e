"""Parallel corpora: a file for each language, or Hugging Face's `translation` column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from seqexp.data.io.files import files_in, is_paperwork, lines_of, suffix_of
from seqexp.data.io.headers import Columns, names_of, require
from seqexp.data.io.json_lines import refuse_surrogates
from seqexp.data.io.objects import NESTED_SUFFIXES, objects_in
from seqexp.data.labels import text_of
from seqexp.errors import SeqexpError

Row = tuple[str, dict[str, str]]
"""A pair's place, for messages, and the text of each role."""

_NESTED = "translation"
_WORD = re.compile(r"([^\W_]+)")
_LANGUAGE = re.compile(r"\.([a-z]{2,3})(\.txt)?(\.(gz|bz2|xz|zst))?$")
_NO_LANGUAGES = {"txt", "md", "py", "sh", "gz", "tar", "tgz", "zip", "pdf", "xml"}


def side_of(path: Path, sides: Columns) -> tuple[str, tuple[str, ...]] | None:
    """The role that a file's name gives last, as `train.de-en.de` does, and the rest of it."""
    pieces = _WORD.split(path.name)
    for index in reversed(range(len(pieces))):
        for role in ("source", "target"):
            if pieces[index].casefold() in map(str.casefold, sides[role]):
                return role, (str(path.parent), *pieces[:index], *pieces[index + 1 :])
    return None


def parallel_files(root: Path, sides: Columns) -> dict[Path, Path]:
    """Each file of sources with its file of targets, as `train.en` with `train.de`."""
    paths = [path for path in files_in(root, [""], deep=True) if not is_paperwork(path)]
    files: dict[str, dict[tuple[str, ...], Path]] = {"source": {}, "target": {}}
    for path in paths:
        if side := side_of(path, sides):
            files[side[0]][side[1]] = path
    sources, targets = files.values()
    if not sources.keys() & targets.keys():
        matches = filter(None, (_LANGUAGE.search(path.name) for path in paths))
        _ask_direction(root, sorted({match[1] for match in matches} - _NO_LANGUAGES))
        return {}
    lone = [(sources | targets)[key] for key in sorted(sources.keys() ^ targets.keys())]
    if lone:
        raise SeqexpError(f"{lone[0]} has no file for the other side. Add that, or move it away.")
    return {path: targets[key] for key, path in sources.items()}


def parallel_rows(source: Path, target: Path, encoding: str) -> Iterator[Row]:
    """Only a line feed ends a line, since a stray carriage return would shift one side."""
    sides = zip_longest(lines_of(source, encoding, "\n"), lines_of(target, encoding, "\n"))
    for number, (one, other) in enumerate(sides, 1):
        if None in (one, other) and (one or other).strip():
            short, long = (source, target) if one is None else (target, source)
            raise SeqexpError(
                f"{short} ends before line {number:,} of {long}, so their lines cannot be paired. "
                "Give both a line for each pair."
            )
        yield f"{source}, line {number}", {"source": one or "", "target": other or ""}


def has_translations(path: Path, encoding: str) -> bool:
    if suffix_of(path) not in NESTED_SUFFIXES:
        return False
    _, first = next(objects_in(path, encoding), (0, {}))
    return isinstance(first.get(_NESTED), dict)


def translation_rows(path: Path, required: Columns, names: Columns, encoding: str) -> Iterator[Row]:
    """Each language is a column."""
    columns = None
    for number, row in objects_in(path, encoding):
        place = f"{path}, row {number}"
        texts: Mapping[str, object] = row[_NESTED] if isinstance(row.get(_NESTED), dict) else {}
        cells = {**row, **texts}
        if columns is None:
            columns = names_of(place, list(cells), names)
            # A language's code may be `id`, as Indonesian's is.
            if columns.get("id") in texts:
                del columns["id"]
            if not columns.keys() >= required.keys():
                _ask_direction(path, list(texts))
            require(place, list(cells), required)
        found = {role: text_of(cells.get(name)) for role, name in columns.items()}
        refuse_surrogates("".join(found.values()), _NESTED, path, number)
        yield place, found


def _ask_direction(place: Path, languages: Sequence[str]) -> None:
    if len(languages) > 1:
        raise SeqexpError(
            f"{place} has texts in {', '.join(languages)}. Give the direction, as in "
            f"dataset.columns.source={languages[0]} dataset.columns.target={languages[1]}."
        )
