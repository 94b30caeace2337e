"""lhotse's manifests: recordings with supervisions, or cuts of one recording each."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seqexp.data.io.files import files_in, folders_in, lines_of
from seqexp.data.io.json_lines import json_objects
from seqexp.data.io.split_names import split_in
from seqexp.data.readers.speech.pipes import source_of_command
from seqexp.data.readers.speech.supervision import (
    AudioPaths,
    Options,
    Source,
    Subset,
    Supervision,
    seconds,
    span_of,
    speaker_named,
    transcript,
)
from seqexp.errors import SeqexpError, some

_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
_KIND = re.compile(r"(?:^|[_.-])(recordings|supervisions|cuts)(?=$|[_.-])")


def find_lhotse(root: Path, options: Options) -> list[Subset]:
    """The manifests in `root` or in a folder for each set. Cuts win over supervisions."""
    if root.is_dir():
        sets = _manifests(root, "") or {
            name: files
            for folder in folders_in(root)
            for name, files in _manifests(folder, folder.name).items()
            if name == folder.name or split_in(folder.name)
        }
        # Any corpus may have a file called recordings.json.
        if all(set(files) == {"recordings"} for files in sets.values()):
            return []
    elif root.name.lower().endswith(_SUFFIXES):
        name, kind = _name_and_kind(root)
        if (kind := kind or _kind_of_content(root, options)) is None:
            return []
        beside = {} if kind == "cuts" else _manifests(root.parent, "").get(name, {})
        sets = {name: {k: p for k, p in beside.items() if k != "cuts"} | {kind: root}}
    else:
        return []
    subsets = []
    for name, files in zip(_shortened(list(sets)), sets.values(), strict=True):
        if "cuts" in files:
            subsets.append(Subset(name, [files["cuts"]], partial(_cuts, files["cuts"], options)))
            if "supervisions" in files:
                options.warn(f"Not read, since it has cuts too: {files['supervisions']}.")
        else:
            subsets.append(Subset(name, sorted(files.values()), partial(_pairs, files, options)))
    return subsets


def _manifests(folder: Path, prefix: str) -> dict[str, dict[str, Path]]:
    """Each set's files, by their kind."""
    sets: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in files_in(folder, _SUFFIXES):
        name, kind = _name_and_kind(path)
        name = "_".join(filter(None, [prefix, name]))
        if kind and sets[name].setdefault(kind, path) != path:
            raise SeqexpError(
                f"Both {sets[name][kind]} and {path} hold {kind}. If each has a part of them, join "
                "them with `lhotse combine`. If one is a copy, keep that in another folder."
            )
    # One file of recordings may serve several of supervisions.
    if len(sets) > 1 and set(sets.get(prefix, ())) == {"recordings"}:
        common = sets.pop(prefix)
        return {name: common | files for name, files in sets.items()}
    return sets


def _name_and_kind(path: Path) -> tuple[str, str | None]:
    stem = re.sub(r"(?i)\.jsonl?(\.gz)?$", "", path.name)
    kind = _KIND.search(stem)
    return _KIND.sub("", stem, count=1).strip("_.-"), kind and kind[1]


def _kind_of_content(path: Path, options: Options) -> str | None:
    with suppress(SeqexpError, StopIteration, TypeError):
        _, first = next(_items(path, options.encoding))
        if "supervisions" in first or "tracks" in first:
            return "cuts"
    return None


def _shortened(names: list[str]) -> list[str]:
    """Without the corpus's name, as in librispeech_test-clean, if all of them begin with it."""
    parts = [name.partition("_") for name in names]
    corpora = {corpus for corpus, _, _ in parts}
    if len(corpora) == 1 and all(rest for _, _, rest in parts) and not split_in(corpora.pop()):
        return [rest for _, _, rest in parts]
    return names


def _items(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Each object with its place. A .json file holds a list of them."""
    first = next((line for line in lines_of(path, encoding) if not line.isspace()), None)
    if first is None:
        raise SeqexpError(f"{path} is empty. Fill it or remove it.")
    if not first.lstrip().startswith("["):
        yield from ((f"{path}, line {n}", item) for n, item in json_objects(path, encoding))
        return
    try:
        items = json.loads("".join(lines_of(path, encoding)), parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise SeqexpError(f"{path} is not whole JSON ({error}). Write it again.") from error
    yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))


@contextmanager
def _as_lhotse_writes(place: str) -> Iterator[None]:
    try:
        yield
    except SeqexpError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        fault = f"has no {error}" if isinstance(error, KeyError) else "is not as lhotse writes it"
        raise SeqexpError(f"{place} {fault}. Write the manifest again with lhotse.") from error


def _pairs(
    files: dict[str, Path], options: Options, split: str, notes: Counter[str]
) -> Iterator[Supervision]:
    for kind in {"recordings", "supervisions"} - files.keys():
        raise SeqexpError(
            f"{next(iter(files.values()))} needs the manifest of its {kind}. Put it beside it, "
            f"under the same name but for the word {kind}."
        )
    recordings, paths = {}, AudioPaths(files["recordings"], options)
    for place, recording in _items(files["recordings"], options.encoding):
        with _as_lhotse_writes(place):
            if recording["id"] in recordings:
                raise SeqexpError(f"{place}: {recording['id']} is listed twice. Keep one.")
            recordings[recording["id"]] = place, recording
    unused = dict.fromkeys(recordings)
    for place, item in _items(files["supervisions"], options.encoding):
        with _as_lhotse_writes(place):
            if (name := item["recording_id"]) not in recordings:
                raise SeqexpError(f"{place}: {files['recordings']} has no {name}. Add it there.")
            unused.pop(name, None)
            source = _source(*recordings[name], item.get("channel", 0), paths)
            yield _supervision(item, source, 0, split, place)
    notes[f"recordings with no supervision ({some(unused, 2)})"] += len(unused)


def _cuts(path: Path, options: Options, split: str, notes: Counter[str]) -> Iterator[Supervision]:
    """Each supervision is an utterance. Its start counts from the cut's."""
    paths, seen = AudioPaths(path, options), set()
    for place, cut in _items(path, options.encoding):
        with _as_lhotse_writes(place):
            kind = cut.get("type", "MonoCut")
            if kind not in ("MonoCut", "MultiCut", "Cut") or "recording" not in cut:
                what = "has features but no recording" if "features" in cut else f"is a {kind}"
                raise SeqexpError(
                    f"{place} {what}, and seqexp reads only plain cuts of one recording. Give it "
                    "the cuts from before mixing or padding, or the recordings and supervisions."
                )
            start, items = seconds(cut["start"], place), cut.get("supervisions") or []
            if not (items or options.labelled):
                items = [{"id": cut["id"], "start": 0, "duration": cut["duration"]}]
            notes["cuts left out, since they have no supervision"] += not items
            for item in items:
                channel = (
                    item.get("channel", cut["channel"]) if kind == "MultiCut" else cut["channel"]
                )
                source = _source(place, cut["recording"], channel, paths)
                found = _supervision(item, source, start, split, place)
                # Windows of a recording each list the supervisions that they overlap.
                again = (key := (found.id, source, round(found.source.spans[-1].start, 4))) in seen
                notes["supervisions that several cuts list, read once"] += again
                seen.add(key)
                if not again:
                    yield found


def _supervision(item: Any, source: Source, offset: float, split: str, place: str) -> Supervision:
    start = round(offset + seconds(item["start"], place), 8)
    span = span_of(start, start + seconds(item["duration"], place), place)
    return Supervision(
        transcript(item["id"]),
        replace(source, spans=(*source.spans, span)),
        transcript(item.get("text") or ""),
        speaker_named(item.get("speaker") or ""),
        split,
        place,
    )


def _source(place: str, recording: Any, channel: Any, paths: AudioPaths) -> Source:
    """A recording numbers its channels across its files, and each source lists those it has."""
    with _as_lhotse_writes(place):
        # Resampling moves no time, and seqexp resamples by itself.
        if changes := {step["name"] for step in recording.get("transforms") or ()} - {"Resample"}:
            raise SeqexpError(
                f"{place}: the recording is changed on loading by {some(sorted(changes))}, which "
                "seqexp does not do. Give it the manifests from before that."
            )
        wanted = [int(c) for c in (channel if isinstance(channel, list) else [channel])]
        for entry in recording["sources"]:
            own = [int(c) for c in entry["channels"]]
            if set(wanted) <= set(own):
                break
        else:
            raise SeqexpError(
                f"{place}: no one file of the recording has the channels {wanted}. Give each "
                "supervision the channels of one file."
            )
        if entry["type"] == "command":
            source = source_of_command(entry["source"].strip().removesuffix("|"), paths, place)
        elif entry["type"] == "file":
            source = Source(paths.find(entry["source"], place))
        else:
            raise SeqexpError(
                f"{place}: the audio's source is of the type {entry['type']}, and seqexp reads "
                "only files. Save it as files, as CutSet.save_audios does."
            )
        return (
            source if source.channels else replace(source, channels=tuple(map(own.index, wanted)))
        )
