"""LJ Speech's layout: lines of `ID|text|normalised text`, unquoted, beside `wavs/ID.wav`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from seqexp.data.io.files import files_in, lines_of
from seqexp.data.readers.speech.supervision import (
    Options,
    Source,
    Subset,
    Supervision,
    speaker_named,
    transcript,
)
from seqexp.data.text_normalisation import TEXT_STEPS, normalise_text
from seqexp.errors import SeqexpError


def find_ljspeech(root: Path, options: Options) -> list[Subset]:
    paths = [path for path in files_in(root, [".csv"]) if _is_listing(path, options.encoding)]
    return [Subset(p.stem, [p], partial(_read, p, options), is_manifest=True) for p in paths]


def _is_listing(path: Path, encoding: str) -> bool:
    """Whether its first line is no header, but names a recording."""
    if (path.parent / "wavs").is_dir():
        with suppress(SeqexpError):
            name, bar, _ = next(lines_of(path, encoding), "").partition("|")
            return bool(bar) and os.path.isfile(_recording(path, name))  # noqa: PTH113
    return False


def _recording(listing: Path, name: str) -> Path:
    stem = name.strip().removeprefix("wavs/").removesuffix(".wav")
    return listing.parent / "wavs" / f"{stem}.wav"


def _read(path: Path, options: Options, split: str) -> Iterator[Supervision]:
    lines = enumerate(lines_of(path, options.encoding), 1)
    rows = {n: list(map(transcript, line.split("|"))) for n, line in lines if line.strip("| \t\n")}
    chosen = _chosen_columns(path, options)
    if options.labelled and "text" not in chosen:
        _require_transcripts(path, list(rows.values()))
    for number, cells in rows.items():
        place = f"{path}, line {number}"
        if len(cells) < max([2, *chosen.values()]):
            raise SeqexpError(f"{place} has too few cells. Write it as ID|text.")
        named = {role: cells[position - 1] for role, position in chosen.items()}
        text = named.get("text", next(filter(None, cells[:0:-1]), ""))
        speaker = speaker_named(named.get("speaker", ""))
        source = Source(_recording(path, cells[0]))
        yield Supervision(cells[0], source, text, speaker, split, place)


def _chosen_columns(path: Path, options: Options) -> dict[str, int]:
    """Their positions, from 1. A label takes the place of the text."""
    chosen = {}
    for role, name in options.columns.items():
        if role not in ("text", "label", "speaker") or not name.isdecimal() or int(name) < 2:
            raise SeqexpError(
                f"{path} has no header, so dataset.columns.{role}={name} names nothing. Only text, "
                "label and speaker can be chosen, by a number from 2."
            )
        chosen[role] = int(name)
    if options.target_kind and "label" in chosen:
        chosen["text"] = chosen["label"]
    return chosen


def _require_transcripts(path: Path, rows: list[list[str]]) -> None:
    """Other corpora of this layout have a speaker in the second column or in the third."""
    texts = [[normalise_text(cell, TEXT_STEPS) for cell in row[1:] if cell] for row in rows]
    differing = [row for row, found in zip(rows, texts, strict=True) if len(set(found)) > 1]
    if 2 * len(differing) > len(rows):
        raise SeqexpError(
            f"In {path}, the columns after the id differ, as in {'|'.join(differing[0])[:120]!r}. "
            "Choose the transcript with dataset.columns.text=2 or dataset.columns.text=3, and any "
            "speaker with dataset.columns.speaker=3 or dataset.columns.speaker=2."
        )
