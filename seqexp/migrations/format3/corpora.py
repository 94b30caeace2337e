"""The settings and codecs of speech, text, documents and handwriting.

A user's subclass of a reader has a `_target_` of its own, so each is recognised by its keys.
"""

import unicodedata
from contextlib import suppress

from seqexp.migrations.stored import Content, StoredRun

_SPEECH_KEYS = {"choose_unit", "mels", "mfccs", "unit"}
_SPEECH_FIELDS = {"sample_rate", "mels", "mfccs", "lookahead", "stride", "delay", "symbols"}
_HANDWRITING_FIELDS = {"standardised", "rest", "pace", "longest", "symbols"}
_WORD_FIELDS = {"unit", "lowercase", "symbols", "letters"}
_DOCUMENT_FIELDS = {"breaks", "max_words", "size_mean", "labels", "counts", "ordinal", "order"}

_WORD_PATTERN = r"""(?V1xi)
    n't\b | (?<=\w)'(?:s|m|d|re|ve|ll)\b
    | \d+(?:[.,:]\d+)+
    | (?=UNSPACED) \X
    | [\w--\p{Han}--\p{Hiragana}--\p{Katakana}--UNSPACED]+ (?!(?<=n)'t\b)
    | [\S--\p{Cf}]
    """

_STAND_IN_SOURCES = (
    "8c30d1ef4c446f9a4a514a0043dfdcf8f23ff74fd5a00c994b8c9528b94704f0",
    "1a508fc36f129037675fd053ff7e6f250b785fbca2c020387bac30f55dc324ed",
)
"""Some stand-ins were known by the version of the package that they were taken from."""
_NO_SOURCES = "4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"


def migrate(run: StoredRun) -> None:
    dataset = run.config.get("dataset", {})
    if run.class_of("dataset") in ("Speech", "Tidigits") or dataset.keys() >= _SPEECH_KEYS:
        _speech_settings(run, dataset)

    for start in (run.environment, *run.environment.get("resumed", ())):
        if start.get("data_source") in _STAND_IN_SOURCES:
            start["data_source"] = _NO_SOURCES
    if not run.checkpoint:
        return
    codec, data = run.checkpoint["codec"], run.checkpoint["data"]
    if data["source"] in _STAND_IN_SOURCES:
        data["source"] = _NO_SOURCES
    if codec.keys() >= _DOCUMENT_FIELDS:
        _document_codec(codec, data)
    if codec.keys() >= _WORD_FIELDS:
        codec["frequencies"] = []
    if codec.keys() >= _SPEECH_FIELDS:
        _speech_codec(codec)
    if codec.keys() >= _HANDWRITING_FIELDS:
        codec.setdefault("stride", 1)


def _speech_settings(run: StoredRun, dataset: Content) -> None:
    """Without `choose_unit` the unit was characters, except for spoken digits."""
    run.fill("dataset", {"full_scale": None})
    chooses = dataset.pop("choose_unit", False)
    has_digits = dataset.get("root") is None or run.class_of("dataset") == "Tidigits"
    if not chooses and not has_digits and dataset.get("unit") is None:
        dataset["unit"] = "char"
        run.keep(["dataset.unit"])


def _speech_codec(codec: Content) -> None:
    codec.setdefault("compact", False)
    codec["normalise"] = codec.get("normalise") or "corpus"
    codec["text_steps"] = codec.get("text_steps") or []


def _document_codec(codec: Content, data: Content) -> None:
    """It had labels of its own, and cached their columns whatever the task."""
    cuts_unspaced = codec.pop("cuts_unspaced", False)
    unspaced = r"\p{Line_Break=Complex_Context}" if cuts_unspaced else r"[^\s\S]"
    codec["word_pattern"] = _WORD_PATTERN.replace("UNSPACED", unspaced)
    codec.pop("spellings", None)

    labels, order, ordinal = codec.pop("labels"), codec.pop("order"), codec.pop("ordinal")
    target = {
        "kind": "Class",
        "name": "label",
        "classes": labels,
        "counts": codec.pop("counts"),
        "match": "code" if codec.pop("codes", False) else "value",
        "ranks": [_rank(label, order) for label in labels] if ordinal else None,
        "order": order if ordinal else None,
    }
    gone = [] if ordinal else ["sequences/rank"]
    if labels:
        codec["labelling"] = target
    else:
        gone += ["sequences/label", "texts/reference/values", "texts/reference/offsets"]
    for split in ("train", "valid", "test"):
        for column in gone:
            data.get("checksums", {}).pop(f"{split}/{column}", None)
            data.get("samples", {}).pop(f"{split}/{column}", None)


def _rank(label: str, order: list[str] | None) -> float:
    if order is None:
        return float(label)
    return [_key(name) for name in order].index(_key(label)) + 1.0


def _key(label: str) -> str | float:
    label = unicodedata.normalize("NFKC", label)
    with suppress(ValueError):
        if abs(float(label)) < 1e15 and "_" not in label:
            return float(label)
    return " ".join(label.casefold().split())
