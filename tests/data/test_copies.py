import numpy as np
import pytest
import soundfile

from seqexp.data.cache import prepare
from seqexp.data.readers.arrays import Arrays
from seqexp.data.readers.documents import Documents
from seqexp.data.readers.pairs import Pairs
from seqexp.data.readers.speech import Speech
from seqexp.data.readers.table import Table
from seqexp.data.readers.text import Text
from seqexp.data.targets import Class


def arrays(folder, sequences, groups=None, **settings):
    """Each sequence is a list of numbers, and its id is its index."""
    values = np.concatenate(sequences).astype(float)
    named = {"ids": np.arange(len(sequences)), "labels": np.arange(len(sequences)) % 2}
    if groups is not None:
        named["groups"] = groups
    np.savez(folder / "a.npz", values=values, lengths=list(map(len, sequences)), **named)
    return prepare(Arrays(root=str(folder / "a.npz"), **settings))


def ids(data):
    return {split: list(map(int, c.all_texts("id"))) for split, c in data.splits.items()}


def repeats(data):
    return int(np.sum(data.splits["test"].sequences.get("in_training", 0)))


def test_copies_with_other_labels_stay_together_whatever_the_order(tmp_path):
    def classes(order):
        rows = (f"{n},{t},{n % 41 * t},{n % 2}\n" for n in order for t in (1, 2))
        (tmp_path / "a.csv").write_text("id,time,x,label\n" + "".join(rows))
        found = ids(prepare(Table(root=str(tmp_path / "a.csv"))))
        return {split: {n % 41 for n in each} for split, each in found.items()}

    forward = classes(range(123))
    assert list(map(len, forward.values())) == [33, 4, 4]
    assert forward == classes(range(122, -1, -1))


def test_data_without_copies_is_divided_as_if_they_were_allowed(tmp_path):
    sequences = [[n, 1] for n in range(50)]
    assert ids(arrays(tmp_path, sequences)) == ids(arrays(tmp_path, sequences, allow_repeats=True))


def test_the_copies_in_a_test_set_are_one_draw_of_the_bootstrap(tmp_path):
    data = arrays(tmp_path, [[n % 40, 1] for n in range(120)])
    groups = data.splits["test"].all_texts("group")
    assert (data.grouped_by, len(groups), len(set(groups))) == ("distinct sequence", 12, 4)


@pytest.mark.parametrize("common", range(6))
def test_an_input_that_is_most_of_the_data_stays_in_training(common, tmp_path):
    sequences = [[0] if n % 6 != common else [n, 1] for n in range(60)]
    found = ids(arrays(tmp_path, sequences, holdout=0.3))
    assert list(map(len, found.values())) == [54, 3, 3]


@pytest.mark.parametrize("giant", range(5))
def test_a_group_that_is_most_of_the_data_stays_in_training(giant, tmp_path):
    groups = [n if n < 5 else giant for n in range(60)]
    found = ids(arrays(tmp_path, [[n, 1] for n in range(60)], groups, holdout=0.4))
    assert len(found["train"]) == 56


def test_a_short_input_that_every_group_has_joins_none_and_is_counted(tmp_path):
    """Groups 2k and 2k + 1 share a long sequence too."""
    sequences = [each for n in range(40) for each in ([0], [n] * 8, [100 + n // 2] * 8)]
    data = arrays(tmp_path, sequences, np.arange(120) // 3)
    pairs = {split: {n // 6 for n in each} for split, each in ids(data).items()}
    assert list(map(len, pairs.values())) == [16, 2, 2]
    assert (len(data.splits["test"]), repeats(data)) == (12, 4)


@pytest.mark.parametrize("settings", [{}, {"folds": 4, "fold": 1}])
def test_copies_that_chain_all_groups_are_left_out_of_the_held_out_splits(settings, tmp_path):
    sequences = [[first, 1] for n in range(40) for first in (n, n + 1, 100 + n)]
    data = arrays(tmp_path, sequences, np.arange(120) // 3, **settings)
    found = ids(data)
    trained = {sequences[n][0] for n in found["train"]}
    assert not trained & {sequences[n][0] for n in found["test"] + found["valid"]}
    assert len(found["train"]) == 3 * len({n // 3 for n in found["train"]})
    assert "that training has too" in data.held_out["test"]


def test_sequences_that_are_truncated_to_one_input_are_copies(tmp_path):
    sequences = [[n % 20, 1, n] for n in range(100)]
    found = ids(arrays(tmp_path, sequences, max_length=2, truncate=True))
    assert [len({n % 20 for n in each}) for each in found.values()] == [16, 2, 2]


def test_documents_that_differ_in_a_word_outside_the_vocabulary_are_copies(tmp_path):
    def word(number):
        return "".join(chr(97 + int(digit)) for digit in str(number))

    rows = (
        f"the {word(n % 5)} and {word(n % 6)} of x{word(n)},{word(n % 2)}\n" for n in range(150)
    )
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(rows))
    data = prepare(Documents(root=str(tmp_path / "a.csv"), min_count=2))
    assert (len(data.splits["test"]), repeats(data)) == (15, 0)


def test_words_outside_the_vocabulary_are_no_copies_of_each_other(tmp_path):
    for split, numbers in {"train": range(40), "valid": range(40, 50), "test": [0, 60, 61]}.items():
        rows = "".join(f"name{n},{'ab'[n % 2]}\n" for n in numbers)
        (tmp_path / f"{split}.csv").write_text("text,label\n" + rows)
    reader = Pairs(root=str(tmp_path), unit="word", max_vocabulary=30)
    reader.set_target(Class)
    assert prepare(reader).splits["test"].sequences["in_training"].tolist() == [True, False, False]


def test_short_texts_of_one_pattern_are_no_repeats(tmp_path):
    long = "one of the very many things that we ask is"
    texts = [f"{start} {word}" for start in ("what is the", long) for word in "abcdef"]
    tests = ["what is the z", "What is the A", f"{long} z"]
    for split, rows in {"train": texts, "valid": texts[:2], "test": tests}.items():
        table = "".join(f"{text},{'xy'[n % 2]}\n" for n, text in enumerate(rows))
        (tmp_path / f"{split}.csv").write_text("text,label\n" + table)
    test = prepare(Documents(root=str(tmp_path), min_count=3)).splits["test"]
    assert test.sequences["in_training"].tolist() == [False, True, True]


def test_a_speakers_statistics_hide_no_repeat(tmp_path):
    for number in range(6):
        noise = np.random.default_rng(number).uniform(-0.1, 0.1, 1600)
        soundfile.write(tmp_path / f"{number}.wav", noise * (1 + number), 8000)
    for split, numbers in {"train": [0, 1, 2], "valid": [3], "test": [4, 1, 5]}.items():
        rows = "".join(f"{n}.wav,a,ann\n" for n in numbers)
        (tmp_path / f"{split}.csv").write_text("path,text,speaker\n" + rows)
    test = prepare(Speech(root=str(tmp_path), normalise="speaker")).splits["test"]
    assert test.sequences["in_training"].tolist() == [False, True, False]


def test_the_headings_of_running_text_stay_in_their_passages(tmp_path):
    def line(number):
        return "heading" if number % 4 == 0 else " ".join(f"{number:012b}")

    (tmp_path / "a.txt").write_text("".join(f"{line(n)}\n" for n in range(400)))
    data = prepare(Text(root=str(tmp_path / "a.txt")))
    assert (len(data.splits["test"]), repeats(data)) == (40, 10)


def test_long_documents_that_come_in_parts_follow_their_copies(tmp_path, monkeypatch):
    monkeypatch.setattr("seqexp.data.readers.text.batches.SIZE", 16)
    for number in range(30):
        (tmp_path / f"{number}.txt").write_text("a b " * 20 + " ".join(f"{number % 10:04b}"))
    data = prepare(Text(root=str(tmp_path), document="file"))
    assert (list(map(len, data.splits.values())), repeats(data)) == ([24, 3, 3], 0)
