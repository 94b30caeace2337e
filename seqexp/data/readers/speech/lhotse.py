"""lhotse's manifests: recordings with supervisions, or cuts of one recording each."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seqexp.data.io.files import files_in, folders_in, lines_of, warn_once
from seqexp.data.io.json_lines import json_objects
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
from seqexp.data.split_names import split_in
from seqexp.errors import SeqexpError, some

_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
_KIND = re.compile(r"(?:^|[_.-])(recordings|supervisions|cuts)(?=$|[_.-])")

_Sets = dict[str, dict[str, Path]]
"""Each set's files, by their kind."""


def find_lhotse(root: Path, options: Options) -> list[Subset]:
    """The manifests in `root` or in a folder for each set. Cuts win over supervisions."""
    sets = _sets_in_folder(root) if root.is_dir() else _set_of_file(root, options)
    subsets = []
    for name, files in zip(_shortened(list(sets)), sets.values(), strict=True):
        if "cuts" in files:
            subsets.append(Subset(name, [files["cuts"]], partial(_cuts, files["cuts"], options)))
            if "supervisions" in files:
                warn_once(f"Not read, since it has cuts too: {files['supervisions']}.")
        else:
            subsets.append(Subset(name, sorted(files.values()), partial(_pairs, files, options)))
    return subsets


def _sets_in_folder(root: Path) -> _Sets:
    sets = _manifests(root, "")
    if not sets:
        for folder in folders_in(root):
            for name, files in _manifests(folder, folder.name).items():
                if name == folder.name or split_in(folder.name):
                    sets[name] = files
    # Any corpus may have a file called recordings.json.
    return {} if all(set(files) == {"recordings"} for files in sets.values()) else sets


def _set_of_file(path: Path, options: Options) -> _Sets:
    if not path.name.lower().endswith(_SUFFIXES):
        return {}
    name, kind = _name_and_kind(path)
    if kind == "cuts" or (kind is None and _holds_cuts(path, options)):
        return {name: {"cuts": path}}
    if kind is None:
        return {}
    files = _manifests(path.parent, "").get(name, {})
    files.pop("cuts", None)
    return {name: files | {kind: path}}


def _manifests(folder: Path, prefix: str) -> _Sets:
    sets: _Sets = defaultdict(dict)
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
    return _KIND.sub("", stem, count=1).strip("_.-"), kind[1] if kind else None


def _holds_cuts(path: Path, options: Options) -> bool:
    with suppress(SeqexpError, StopIteration, TypeError):
        _, first = next(_items(path, options.encoding))
        return "supervisions" in first or "tracks" in first
    return False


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


def _pairs(files: dict[str, Path], options: Options, split: str) -> Iterator[Supervision]:
    for kind in ("recordings", "supervisions"):
        if kind not in files:
            raise SeqexpError(
                f"{next(iter(files.values()))} needs the manifest of its {kind}. Put it beside "
                f"it, under the same name but for the word {kind}."
            )
    paths = AudioPaths(files["recordings"], options)
    recordings = {}
    for place, recording in _items(files["recordings"], options.encoding):
        with _as_lhotse_writes(place):
            if recording["id"] in recordings:
                raise SeqexpError(f"{place}: {recording['id']} is listed twice. Keep one.")
            recordings[recording["id"]] = place, recording
    unused = dict.fromkeys(recordings)
    for place, item in _items(files["supervisions"], options.encoding):
        with _as_lhotse_writes(place):
            name = item["recording_id"]
            if name not in recordings:
                raise SeqexpError(f"{place}: {files['recordings']} has no {name}. Add it there.")
            unused.pop(name, None)
            source = _source(*recordings[name], item.get("channel", 0), paths)
            yield _supervision(item, source, 0, split, place)
    options.notes[f"recordings with no supervision ({some(unused, 2)})"] += len(unused)


def _cuts(path: Path, options: Options, split: str) -> Iterator[Supervision]:
    """Each supervision is an utterance. Its start counts from the cut's."""
    paths = AudioPaths(path, options)
    seen = set()
    for place, cut in _items(path, options.encoding):
        with _as_lhotse_writes(place):
            kind = cut.get("type", "MonoCut")
            if kind not in ("MonoCut", "MultiCut", "Cut") or "recording" not in cut:
                what = "has features but no recording" if "features" in cut else f"is a {kind}"
                raise SeqexpError(
                    f"{place} {what}, and seqexp reads only plain cuts of one recording. Give it "
                    "the cuts from before mixing or padding, or the recordings and supervisions."
                )
            start = seconds(cut["start"], place)
            items = cut.get("supervisions") or []
            if not (items or options.needs_labels):
                items = [{"id": cut["id"], "start": 0, "duration": cut["duration"]}]
            options.notes["cuts left out, since they have no supervision"] += not items
            for item in items:
                channel = cut["channel"]
                if kind == "MultiCut":
                    channel = item.get("channel", channel)
                source = _source(place, cut["recording"], channel, paths)
                found = _supervision(item, source, start, split, place)
                # Windows of a recording each list the supervisions that they overlap.
                key = found.id, source, round(found.source.spans[-1].start, 4)
                if key in seen:
                    options.notes["supervisions that several cuts list, read once"] += 1
                else:
                    seen.add(key)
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
        changes = {step["name"] for step in recording.get("transforms") or ()} - {"Resample"}
        if changes:
            raise SeqexpError(
                f"{place}: the recording is changed on loading by {some(sorted(changes))}, which "
                "seqexp does not do. Give it the manifests from before that."
            )
        wanted = [int(c) for c in (channel if isinstance(channel, list) else [channel])]
        for entry in recording["sources"]:
            channels = [int(c) for c in entry["channels"]]
            if set(wanted) <= set(channels):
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
        if source.channels:
            return source
        return replace(source, channels=tuple(map(channels.index, wanted)))
