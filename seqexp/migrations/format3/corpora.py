"""The settings and codecs of speech, text, documents and handwriting.

A user's subclass of a reader has a `_target_` of its own, so each is recognised by its keys.
"""

from seqexp.migrations.stored import Content, StoredRun

_SPEECH_KEYS = {"choose_unit", "mels", "mfccs", "unit"}
_SPEECH_FIELDS = {"sample_rate", "mels", "mfccs", "lookahead", "stride", "delay", "symbols"}
_HANDWRITING_FIELDS = {"standardised", "rest", "pace", "longest", "symbols"}


def migrate(run: StoredRun) -> None:
    dataset = run.config.get("dataset", {})
    if run.class_of("dataset") in ("Speech", "Tidigits") or dataset.keys() >= _SPEECH_KEYS:
        _speech_settings(run, dataset)

    codec = run.checkpoint.get("codec", {})
    if codec.keys() >= _SPEECH_FIELDS:
        _speech_codec(codec)
    if codec.keys() >= _HANDWRITING_FIELDS:
        codec.setdefault("stride", 1)


def _speech_settings(run: StoredRun, dataset: Content) -> None:
    """Without `choose_unit` the unit was characters, except for spoken digits."""
    chooses = dataset.pop("choose_unit", False)
    has_digits = dataset.get("root") is None or run.class_of("dataset") == "Tidigits"
    if not chooses and not has_digits and dataset.get("unit") is None:
        dataset["unit"] = "char"
        run.keep(["dataset.unit"])


def _speech_codec(codec: Content) -> None:
    codec.setdefault("compact", False)
    codec["normalise"] = codec.get("normalise") or "corpus"
    codec["text_steps"] = codec.get("text_steps") or []
