"""Parquet files with the audio inside, in shards, as Hugging Face's `datasets` writes them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from seqexp.data.io.parquet import open_parquet
from seqexp.data.split_names import split_in
from seqexp.errors import SeqexpError, some

_BATCH_ROWS = 16
_SHARD = re.compile(r"-(\d+)-of-(\d+)(-[0-9a-f]+)?$")


def shards_by_set(root: Path, paths: list[Path]) -> dict[str, list[Path]]:
    """A set is named by its files, as in `test-00000-of-00002`, or as in `test/0000` by its folder.

    Where the sets lie in several folders, as `clean/` and `other/`, those are part of the names.
    """
    sets: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in paths:
        stem = _SHARD.sub("", path.stem)
        folder = path.parent
        if stem.isdecimal() or (folder != root and split_in(folder.name) and not split_in(stem)):
            sets[folder.parent, folder.name].append(path)
        else:
            sets[folder, stem].append(path)
    if len({folder for folder, _ in sets}) == 1:
        return {name: files for (_, name), files in sets.items()}
    depth = len(root.parts)
    return {"-".join([*top.parts[depth:], name]): files for (top, name), files in sets.items()}


def check_shards(paths: list[Path], notes: Counter[str]) -> None:
    """Refuse two shards with one number, and count those that are missing."""
    shards = list(filter(None, (_SHARD.search(path.stem) for path in paths)))
    if not shards:
        return
    if len({int(shard[1]) for shard in shards}) < len(paths):
        raise SeqexpError(
            f"{some(paths, 3)} are not numbered as the shards of one set. If each is a part of it, "
            "give each its own number, as in -00000-of-00003. If some are a copy, keep those in "
            "another folder."
        )
    missing = max(int(shard[2]) for shard in shards) - len(paths)
    notes[f"shards that are missing beside {paths[0].name}"] += max(0, missing)


def audio_columns(path: Path) -> list[str]:
    """The names of the columns whose cells are a struct of `bytes` and `path`."""
    with open_parquet(path) as file:
        import pyarrow as pa

        return [
            column.name
            for column in file.schema_arrow
            if pa.types.is_struct(column.type) and "bytes" in [part.name for part in column.type]
        ]


def audio_cells(path: Path, column: str) -> Iterator[dict[str, Any]]:
    with open_parquet(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=[column]):
            yield from (cell or {} for cell in batch[column].to_pylist())


def filled_rows(path: Path, column: str) -> int:
    """The number of rows if the file's footer shows that all hold their audio, and otherwise 0."""
    with open_parquet(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = (group.column(n) for group in groups for n in range(group.num_columns))
        found = [chunk.statistics for chunk in chunks if chunk.path_in_schema == f"{column}.bytes"]
        filled = found and all(each is not None and each.null_count == 0 for each in found)
        return file.metadata.num_rows if filled else 0


class AudioCells:
    """Gives the audio of rows that are asked for in order, in one pass over each file."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._cells: Iterator[dict[str, Any]] = iter(())
        self._row = 0

    def read(self, path: Path, column: str, row: int) -> bytes:
        """Rows count from 1."""
        if path != self._path or row <= self._row:
            self._path = path
            self._cells = audio_cells(path, column)
            self._row = 0
        cell = next(islice(self._cells, row - self._row - 1, None))
        self._row = row
        return cell.get("bytes") or b""
