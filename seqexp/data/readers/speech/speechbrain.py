"""SpeechBrain's JSON manifests: one object, which has an entry for each utterance's id."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqexp.data.io.files import open_text

_OPENING = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{')


def speechbrain_entries(path: Path, encoding: str) -> list[dict[str, Any]]:
    """Each utterance's fields, with numbers as text. There are none in any other kind of file."""
    if path.suffix.lower() != ".json":
        return []
    with open_text(path, encoding) as file:
        text = file.read(1 << 12)
        if not _OPENING.match(text):
            return []
        text += file.read()
    # JSON Lines may begin in the same way. More lines fail to parse, and one has no recording.
    with suppress(json.JSONDecodeError, RecursionError):
        entries = json.loads(text, parse_int=str, parse_float=str)
        if all(isinstance(entry, dict) for entry in entries.values()):
            rows = [_flat(name, entry) for name, entry in entries.items()]
            return rows if len(rows) > 1 or "wav" in rows[0] else []
    return []


def _flat(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """A part of a recording is written as `{"file": ..., "start": ..., "stop": ...}`."""
    flat = entry if "id" in map(str.lower, entry) else {"id": name, **entry}
    part = entry.get("wav")
    if isinstance(part, dict) and "file" in part:
        times = {key: part[key] for key in ("start", "stop") if key in part}
        return flat | times | {"wav": part["file"]}
    return flat
