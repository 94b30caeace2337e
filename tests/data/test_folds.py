from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.config.assembly import assemble_reader
from seqexp.data.cache import prepare
from seqexp.data.reader import Reader
from seqexp.data.readers.speech import Speech
from seqexp.data.readers.table import Table
from seqexp.data.readers.text import Text
from seqexp.data.record import Record
from tests import harness


def folds_of(records, count=5):
    """For each fold, each id's split."""
    readers = (Speech(folds=count, fold=fold) for fold in range(1, count + 1))
    return [{r.id: r.split for r in reader.divide(records).records} for reader in readers]


def held(records, fold, split):
    return [record for record in records if fold[record.id] == split]


def patients():
    random, records = np.random.default_rng(0), []
    for patient in range(200):
        risk, split = random.beta(0.3, 3), random.choice(["train", "valid", "test/a", "test/b"])
        for stay in range(random.geometric(0.2)):
            label = random.random() < risk
            records.append(Record(f"{patient}-{stay}", None, str(split), f"p{patient}", label))
    return records


def test_each_sequence_is_tested_once_and_no_group_is_divided_whatever_the_order():
    records = patients()
    folds = folds_of(records)
    assert folds == folds_of(records[::-1])
    tested = Counter(r.id for fold in folds for r in held(records, fold, "test"))
    assert tested == Counter(record.id for record in records)
    for fold in folds:
        splits = Counter(split for _, split in {(r.group, fold[r.id]) for r in records})
        assert splits.total() == 200
        assert splits["valid"] == round(0.1 * (200 - splits["test"]))


def test_groups_of_any_size_and_mixture_give_even_folds():
    records = patients()
    tests = [held(records, fold, "test") for fold in folds_of(records)]
    assert np.ptp([len(test) for test in tests]) <= 2
    assert np.ptp([sum(record.label for record in test) for test in tests]) <= 1


def test_a_rare_class_is_in_every_split_of_every_fold():
    labels = ["Rare", "rare"] * 10 + ["common"] * 480
    records = [Record(str(i), None, label=label) for i, label in enumerate(labels)]
    for fold in folds_of(records):
        rare = Counter(fold[record.id] for record in records[:20])
        assert rare == {"test": 4, "valid": 2, "train": 14}


def test_measurements_are_spread_over_the_folds():
    records = [Record(str(i), None, label=i**2 / 7) for i in range(100)]
    for fold in folds_of(records):
        assert [int(r.id) // 5 for r in held(records, fold, "test")] == list(range(20))


def test_one_speaker_is_divided_by_recording_and_a_few_are_refused():
    records = [Record(str(i), None, group="only", part_of=f"r{i // 3}") for i in range(30)]
    division = Speech(folds=5, fold=1).divide(records)
    assert "2 of the 10 recordings" in division.description["test"]
    assert len({(record.part_of, record.split) for record in division.records}) == 10
    few = [replace(record, group=str(int(record.id) % 4)) for record in records]
    with pytest.raises(SeqexpError, match=r"4 speaker\(s\) are too few.*dataset\.folds=4"):
        folds_of(few)


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (Table(fold=2), "needs dataset.folds"),
        (Table(folds=3), "from 1 to 3"),
        (Table(folds=3, fold=4), "from 1 to 3"),
        (Table(folds=3, fold=1, cutoffs=["5"]), "dataset.cutoffs tests on what comes last"),
        (Text(folds=3, fold=1, split_at=[0.8, 0.9]), "dataset.split_at tests on"),
    ],
)
def test_settings_that_name_no_fold_are_refused_unread(reader, message, monkeypatch):
    monkeypatch.setattr(Reader, "records", None)
    with pytest.raises(SeqexpError, match=message):
        prepare(reader)


def test_a_readers_own_keys_of_these_names_keep_their_meaning():
    @dataclass(kw_only=True)
    class Own(Table):
        folds: int = 10
        fold: int = 0

    records = list(Own().records())
    divided = Own().divide(records).records
    assert [(r.id, r.split) for r in divided] == [(r.id, r.split) for r in records]


# The sample of `text` is too short, and `ptb` has the same reader.
@pytest.mark.parametrize("dataset", sorted({*harness.options("dataset")} - {"text"}))
def test_every_dataset_tests_each_sequence_once(dataset):
    reader = assemble_reader(harness.config(dataset))
    whole = Counter(i for own in prepare(reader).splits.values() for i in own.all_texts("id"))
    tested = Counter()
    for fold in (1, 2, 3):
        reader.folds, reader.fold = 3, fold
        data = prepare(reader)
        ids = {split: Counter(own.all_texts("id")) for split, own in data.splits.items()}
        assert ids["train"] + ids["valid"] + ids["test"] == whole
        assert not ids["test"].keys() & (ids["train"] + ids["valid"]).keys()
        tested += ids["test"]
    assert tested == whole


def test_statistics_come_from_the_folds_training_part(tmp_path):
    lines = [f"{i},{t},{i + 0.5},{i % 2}" for i in range(30) for t in range(2)]
    (tmp_path / "t.csv").write_text("\n".join(["id,time,x,label", *lines]))
    for fold in (1, 2):
        data = prepare(Table(root=str(tmp_path), folds=2, fold=fold))
        trained = list(map(float, data.splits["train"].all_texts("id")))
        assert data.codec.mean[0] == pytest.approx(np.mean(trained) + 0.5)


def test_the_test_split_knows_its_groups_and_the_fingerprint_does_not(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("".join(f"line {n} has words\n" for n in range(1, 1401)))
    reader = Text(root=str(tmp_path / "a.txt"), context=3, test_context=3)
    data = prepare(reader)
    test = data.splits["test"]
    lines = [int(id_.partition(":")[2].partition("@")[0]) for id_ in test.all_texts("id")]
    pairs = {((line - 1) // 20, g) for line, g in zip(lines, test.all_texts("group"), strict=True)}
    assert (data.grouped_by, len(lines), len(pairs)) == ("passage", 2 * 140, 7)
    assert len({group for _, group in pairs}) == 7

    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "ungrouped"))
    monkeypatch.setattr("seqexp.data.building._EncodedSplits._groups", lambda *_: None)
    ungrouped = prepare(reader)
    assert (ungrouped.grouped_by, ungrouped.fingerprint) == (None, data.fingerprint)
