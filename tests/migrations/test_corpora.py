"""What the archives do not have: ordered labels, Thai text, and users' own classes."""

import copy

import pytest

from seqexp.data.readers.documents.codec import WORD_PATTERN, Document, DocumentCodec
from seqexp.migrations import StoredRun
from seqexp.migrations.format3 import corpora

DOCUMENTS = {
    "language": "en",
    "lowercase": True,
    "breaks": "line",
    "max_words": 100,
    "symbols": ["<unk>"],
    "has_paragraphs": False,
    "size_mean": [0, 0],
    "size_deviation": [1, 1],
    "labels": ["low", "High"],
    "counts": [2, 1],
    "ordinal": True,
    "order": ["Low", "mid", "high"],
}


def migrated(codec, columns=()):
    data = {"source": "", "checksums": dict.fromkeys(columns, "")}
    run = StoredRun({}, checkpoint={"codec": copy.deepcopy(codec), "data": data})
    corpora.migrate(run)
    return run.checkpoint["codec"], list(data["checksums"])


def test_ordered_labels_keep_their_ranks():
    target = DocumentCodec(**migrated(DOCUMENTS)[0]).label_target
    assert (target.classes, target.counts, target.ranks) == (["low", "High"], [2, 1], [1, 3])


def test_a_run_keeps_its_words():
    before = DocumentCodec(**migrated(DOCUMENTS)[0])
    assert before.segment(Document("ดีมาก", None, "")) == [(0, ["ดีมาก"])]
    after, _ = migrated(DOCUMENTS | {"cuts_unspaced": True, "spellings": True})
    assert after["word_pattern"] == WORD_PATTERN


def test_columns_that_a_task_does_not_need_are_no_longer_expected():
    columns = ["train/sequences/label", "train/sequences/rank", "train/sequences/sizes"]
    classes = DOCUMENTS | {"ordinal": False, "order": None}
    assert migrated(DOCUMENTS, columns)[1] == columns
    assert migrated(classes, columns)[1] == columns[::2]
    assert migrated(classes | {"labels": [], "counts": []}, columns)[1] == columns[2:]


def test_a_users_own_codec_stays_as_it_is():
    codec = {"labels": ["a"], "symbols": ["b"], "stride": 2, "normalise": None}
    assert migrated(codec)[0] == codec


@pytest.mark.parametrize("target", ["seqexp.data.readers.speech.Speech", "mine.Clips"])
@pytest.mark.parametrize(
    ("chooses", "root", "unit"),
    [(False, "clips", "char"), (True, "clips", None), (False, None, None)],
)
def test_speech_that_chose_no_unit_has_characters(target, chooses, root, unit):
    dataset = {"_target_": target, "root": root, "unit": None, "mels": 24, "mfccs": 13}
    run = StoredRun({"dataset": dataset | {"choose_unit": chooses}})
    corpora.migrate(run)
    assert run.config["dataset"] == dataset | {"unit": unit, "full_scale": None}
