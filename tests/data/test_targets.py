"""Every dataset's labels follow the same rules."""

import re
from collections import Counter

import numpy as np
import pytest

from seqexp import Record, SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.table import Table
from seqexp.data.record_batch import RecordList
from seqexp.data.targets import Class, LabelOptions, LabelSet, NextClass, TokenNumber
from seqexp.readers import Arrays, Pairs


def write(folder, reader, split, labels):
    rows = list(enumerate(labels))
    if reader is Arrays:
        np.savez(folder / split, values=np.ones(len(rows)), lengths=[1] * len(rows), labels=labels)
    elif reader is Table:
        lines = [f"{split}{n},0,{n % 3},{label}" for n, label in rows]
        (folder / f"{split}.csv").write_text("\n".join(["id,time,x,label", *lines]))
    else:
        lines = [f"{split} {n},{label}" for n, label in rows]
        (folder / f"{split}.csv").write_text("\n".join(["source,target", *lines]))


@pytest.mark.parametrize("reader", [Table, Arrays, Pairs])
@pytest.mark.parametrize(
    ("train", "test", "references", "unseen"),
    [
        (["1", "2"], ["01", "2.0"], ["1", "2"], 0),
        (["007", "042"], ["42", "007"], ["042", "007"], 0),
        (["042", "42"], ["42", "042", "0042"], ["42", "042", "0042"], 1),
        (["low", "low", "Low", "high"], ["LOW", "mid", "top"], ["low", "mid", "top"], 2),
    ],
)
def test_a_label_is_the_same_class_in_any_dataset(
    tmp_path, reader, train, test, references, unseen
):
    for split, labels in {"train": train, "valid": train, "test": test}.items():
        write(tmp_path, reader, split, labels)
    dataset = reader(root=str(tmp_path))
    dataset.set_target(Class)
    corpus = prepare(dataset).splits["test"]
    assert corpus.all_texts("reference") == references
    assert (corpus.sequences["label"] < 0).sum() == unseen


def test_scores_follow_their_order_and_one_outside_it_names_its_place():
    records = [Record(label, None, label=label, place="row 7") for label in ("high", "low", "mid")]
    options = LabelOptions(ordinal=None, order=["low", "so-so", "high"])
    target = Class.fit(records[:2], options, Counter())
    assert (target.classes, target.ranks) == (["low", "high"], [1, 3])
    encoded = target.encode(RecordList.of(records[:2]), np.ones(2, int), Counter())
    assert encoded.sequences["rank"].tolist() == [3, 1]
    with pytest.raises(SeqexpError, match=r"row 7: the label 'mid' is not in dataset\.order"):
        target.encode(RecordList.of(records), np.ones(3, int), Counter())


def test_the_next_tag_does_not_cross_into_the_next_sequence():
    records = [Record("a", None, tags=["x", "y"]), Record("b", None, tags=["y"])]
    target = NextClass.fit(records, LabelOptions(), Counter())
    tokens = target.encode(RecordList.of(records), np.array([2, 1]), Counter()).tokens
    assert tokens["next_tagged"].tolist() == [True, False, False]


def test_a_tag_that_is_no_number_names_its_sequence():
    records = [Record("a", None, tags=[1, 2]), Record("b", None), Record("c", None, tags=["x"])]
    with pytest.raises(SeqexpError, match="Sequence c has the label 'x'"):
        TokenNumber.fit(records, LabelOptions(), Counter())


def test_a_head_is_not_kept_for_two_codes_that_it_takes_for_one_class():
    def fitted(*labels):
        return Class.fit([Record("", None, label=x) for x in labels], LabelOptions(), Counter())

    assert fitted("7", "42").covers(fitted("7", "042"))
    assert not fitted("7", "42").covers(fitted("42", "042"))


@pytest.mark.parametrize("reader", [Table, Arrays, Pairs])
@pytest.mark.parametrize("where", ["train", "test"])
@pytest.mark.parametrize("slip", ["so good.", "'so good'", "so_good", "so good\u200b"])
def test_labels_that_differ_only_in_punctuation_are_a_question(tmp_path, reader, where, slip):
    for split in ("train", "valid", "test"):
        write(tmp_path, reader, split, ["so good", "so good", "bad", *[slip] * (split == where)])

    def references(**settings):
        dataset = reader(root=str(tmp_path), **settings)
        dataset.set_target(Class)
        return set(prepare(dataset).splits[where].all_texts("reference"))

    with pytest.raises(SeqexpError, match=r"similar_labels=merge.*similar_labels=keep"):
        references()
    assert references(similar_labels="merge") == {"so good", "bad"}
    assert references(similar_labels="keep") == {"so good", "bad", slip}


def fit(kind, cells, **options):
    records = [Record(str(n), None, label=cell) for n, cell in enumerate(cells)]
    return kind.fit(records, LabelOptions(**options), Counter())


def test_signs_that_belong_to_a_label_raise_no_question():
    labels = ["A", "A+", "A-", "A*", "C", "C#", "C++", ".net", "net", ".", "?", "5", ".5", "-5"]
    assert sorted(fit(Class, labels).classes) == sorted(labels)


@pytest.mark.parametrize("mark", ["#", " ", "/", "+", "_"])
def test_an_unusual_separator_is_asked_for(mark):
    cells = [mark.join(labels) for labels in ("ab", "bcd", "a", "ad")]
    with pytest.raises(SeqexpError, match=re.escape(f"dataset.label_separator='{mark}'")):
        fit(LabelSet, cells)
    assert fit(LabelSet, cells, separator=mark).classes == list("abcd")
    assert len(fit(LabelSet, cells, separator="|").classes) == 4


@pytest.mark.parametrize("cells", [["a|b", "a;b", "c"], ["x, y#a", "a#b", "a", "b", "y", "x, y"]])
def test_a_second_separator_is_not_passed_over(cells):
    with pytest.raises(SeqexpError, match="could be one label, or several"):
        fit(LabelSet, cells)


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        (["Case=Nom|Number=Sing", "Case=Gen|Number=Sing", "Case=Acc,Nom|Number=Plur"], 5),
        (["science fiction|drama", "science|fiction", "film noir", "true crime"], 6),
        (["heart rate", "resp rate", "sci-fi"], 3),
    ],
)
def test_marks_within_labels_raise_no_question(cells, count):
    assert len(fit(LabelSet, cells).classes) == count


def test_test_data_that_joins_labels_by_another_mark_is_not_scored_as_unseen():
    batch = RecordList.of([Record("", None, label="a b")])
    with pytest.raises(SeqexpError, match="its parts between ' ' are"):
        fit(LabelSet, ["a|b"]).encode(batch, np.ones(1, int), Counter())
    kept = fit(LabelSet, ["a|b"], similar="keep").encode(batch, np.ones(1, int), Counter())
    assert kept.sequences["unseen_labels"].tolist() == [1]


def test_an_unseen_label_may_have_a_mark_that_training_labels_have():
    batch = RecordList.of([Record("", None, label="spring-security")])
    target = fit(LabelSet, ["spring|security", "sql-server"])
    assert target.encode(batch, np.ones(1, int), Counter()).sequences["unseen_labels"] == [1]
