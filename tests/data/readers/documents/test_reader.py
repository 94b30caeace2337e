import json

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.documents.reader import Documents
from tests import harness

CLEAN = 'text,label\n"Yes, it is. Good.\nMore",1.5\nNo,2\nMaybe,2\nNever,10\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return str(folder)


def splits(folder, train, test=None, base=None, **settings):
    files = {"train.csv": train, "dev.csv": train, "test.csv": test or train}
    return prepare(Documents(root=write(folder, files), **{"min_count": 1} | settings), base=base)


def table(*labels):
    return "text,label\n" + "".join(f"Text {n},{label}\n" for n, label in enumerate(labels))


def found(reader):
    return [(r.id, r.split, r.data.label, r.data.text) for r in reader.records()]


def test_a_table_becomes_sentences_in_paragraphs(tmp_path):
    data = splits(tmp_path, CLEAN)
    train, codec = data.splits["train"], data.codec
    words = [" ".join(codec.vocabulary.decode(train.tokens["words"][i])) for i in range(4)]
    assert words == ["yes , it is .", "good .", "more", "no"]
    assert train.lengths.tolist() == [3, 1, 1, 1]
    assert train.tokens["paragraph"].tolist() == [0, 0, 1, 0, 0, 0]
    target = codec.label_target
    assert (target.classes, target.counts, target.ranks) == (
        ["1.5", "2", "10"],
        [1, 2, 1],
        [1.5, 2, 10],
    )
    assert train.sequences["rank"].tolist() == [1.5, 2, 2, 10]
    assert np.allclose(train.sequences["sizes"].mean(axis=0), 0, atol=1e-6)
    assert "dataset.ordinal=false" in str(data.notes["files"])


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'Essays\n\n Label ;TEXT\n1,5;"Yes, it is. Good.\nMore"\n;\n2,0;No\n2;Maybe\n10;Never\n',
        CLEAN.replace("text,", "text_par,"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_corpus(tmp_path, saved):
    assert splits(tmp_path / "a", saved).fingerprint == splits(tmp_path / "b", CLEAN).fingerprint


def test_a_doubtful_number_needs_its_decimal_mark(tmp_path):
    train = table('"1,250"', "2")
    with pytest.raises(SeqexpError, match=r"row 2: '1,250'.*dataset.decimal=comma"):
        splits(tmp_path, train)
    assert splits(tmp_path, train, decimal="comma").codec.label_target.classes == ["1.25", "2"]


def test_text_par_is_preferred_and_text1_fills_its_gaps(tmp_path):
    root = write(tmp_path, {"train.csv": 'text1,text_par,label\nA b,"A\nb",1\nC d,,2\n'})
    assert [text for *_, text in found(Documents(root=root))] == ["A\nb", "C d"]
    named = Documents(root=root, columns={"text": "text1"})
    assert [text for *_, text in found(named)] == ["A b", "C d"]


def test_named_columns_and_a_split_column(tmp_path):
    rows = [("a", "train", "Fine", "pos"), ("b", "Dev", "Poor", "neg")]
    lines = [json.dumps(dict(zip(["key", "split", "body", "mood"], r, strict=True))) for r in rows]
    write(tmp_path, {"all.jsonl": "\n".join(lines)})
    columns = {"id": "key", "text": "body", "label": "mood"}
    reader = Documents(root=str(tmp_path / "all.jsonl"), columns=columns)
    assert found(reader) == [("a", "train", "pos", "Fine"), ("b", "valid", "neg", "Poor")]


@pytest.mark.parametrize("columns", [{}, {"source": "writer"}])
def test_a_held_out_split_shares_no_source_with_training(tmp_path, columns):
    texts = [n if columns else n % 10 for n in range(40)]
    rows = "".join(f"{n % 10}-{n},Text {text},{n % 3},w{n % 10}\n" for n, text in enumerate(texts))
    root = write(tmp_path, {"all.csv": "id,text,label,writer\n" + rows})
    data = prepare(Documents(root=root, columns=columns))
    sources = [{name[0] for name in split.all_texts("id")} for split in data.splits.values()]
    assert list(map(len, sources)) == [8, 1, 1]


def test_class_folders(tmp_path):
    files = {"test/a.txt": "A", "sport/2020/b.TXT": "B", "README.txt": "", "sport/c.pdf": ""}
    reader = Documents(root=write(tmp_path, files | {"sport/.DS_Store": "", "sizes.csv": ""}))
    assert found(reader) == [
        ("sport/2020/b.TXT", "train", "sport", "B"),
        ("test/a.txt", "train", "test", "A"),
    ]
    assert reader.notes.total() == 3


def test_class_folders_within_splits(tmp_path):
    files = {"train/neg/a.txt": "A", "train/urls.txt": "", "news-test/pos/b.txt": "B"}
    reader = Documents(root=write(tmp_path, files))
    assert [row[1:] for row in found(reader)] == [("test", "pos", "B"), ("train", "neg", "A")]
    assert [n for note, n in reader.notes.items() if "skipped" in note] == [1]


def test_word_labels_are_classes_until_they_are_given_an_order(tmp_path):
    train = table("low", "High", "mid", "low")
    assert splits(tmp_path, train).codec.label_target.ranks is None
    codec = splits(tmp_path, train, order=["low", "mid", "good", "high"]).codec
    target = codec.label_target
    assert (target.classes, target.ranks) == (["low", "mid", "High"], [1, 2, 4])


def test_a_label_unseen_in_training_is_kept_and_counted(tmp_path):
    data = splits(tmp_path, table(1, 2), table(2, 5))
    test = data.splits["test"]
    assert test.sequences["label"].tolist() == [1, -1]
    assert test.sequences["rank"].tolist() == [2, 5]
    head = harness.experiment("documents").build_task(data.codec).head
    assert [n for what, n in head.inspect(test, "test").items() if "unseen" in what] == [1]


def test_fine_tuning_keeps_the_words_and_takes_new_labels(tmp_path):
    old = splits(tmp_path / "old", table(1, 2)).codec
    assert splits(tmp_path / "same", table(2, 2, 1), base=old).codec == old
    new = splits(tmp_path / "new", table("a", "b", "c"), base=old).codec
    target = new.label_target
    assert (new.symbols, target.classes, target.ranks) == (old.symbols, ["a", "b", "c"], None)


def test_limits_lose_nothing_uncounted_and_spare_the_test_split(tmp_path):
    train = "text,label\na b c d e f g,1\nShort,2\n"
    data = splits(tmp_path, train, max_words=3, max_length=2, truncate=True)
    assert data.splits["test"].tokens["words"].lengths.tolist() == [3, 2, 2, 1]
    assert data.splits["train"].lengths.tolist() == [2, 1]
    assert data.notes["train"] == {
        "sentences divided by max_words, with no word lost": 1,
        "sequences truncated by max_length": 1,
        "tokens dropped by max_length": 1,
    }


def test_the_vocabulary_comes_from_the_training_split(tmp_path):
    data = splits(tmp_path, table(1, 2), "text,label\nText zebra,1\n")
    assert "zebra" not in data.codec.symbols
    assert data.notes["test"] == {"words outside the vocabulary": 1}


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        (table(1, "", 2), {}, r"dev.csv, row 3: the label is missing"),
        (table("a", "NaN"), {}, r"row 3: the label is missing \('NaN'\)"),
        (table("a", "#REF!"), {}, "row 3: the label is missing"),
        (table(1, 2, "2+"), {}, r"row 4: the label '2\+' is no number.*ordinal=false"),
        (table("a", "b"), {"ordinal": True}, r"row 2.*dataset.order="),
        (table("a", "c"), {"order": ["a", "b"]}, r"row 3: the label 'c' is not in dataset.order"),
        (table("a", "b"), {"order": ["a", "A"]}, "each once"),
        (table("a", "b"), {"order": ["a", "b"], "ordinal": False}, "Classes have no order"),
        (table("a", "A"), {}, "two or more labels"),
        ("text,label\nA,1\n ,2\n", {}, "row 3 has no text"),
        (table(1, 2) + "Total,3\n", {}, "row 4 looks like a row of totals"),
        ("text,label\n", {}, "has no rows"),
        ("text,stars\nA,1\n", {}, "dataset.columns.label=NAME"),
        (table(1, 2), {"columns": {"id": "key"}}, "no column named key"),
        ("text,label,split\nA,1,fold\n", {}, "row 2: split 'fold'"),
    ],
)
def test_bad_tables_are_refused(tmp_path, train, settings, message):
    with pytest.raises(SeqexpError, match=message):
        splits(tmp_path, train, **settings)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "A"}, "Found no documents"),
        ({"train/a.txt": "A", "test/b.txt": "B"}, "Found no documents"),
        ({"a/1.txt": "A\0", "b/1.txt": "B"}, "1.txt, line 1 has a zero byte"),
    ],
)
def test_bad_folders_are_refused(tmp_path, files, message):
    with pytest.raises(SeqexpError, match=message):
        prepare(Documents(root=write(tmp_path, files)))


def test_onestopenglish(real_data):
    records = list(Documents(root=str(real_data / "onestopenglish")).records())
    sizes = [sum(r.split == split for r in records) for split in ("train", "valid", "test")]
    assert sizes == [396, 57, 114]
    assert {r.data.label for r in records} == {"1", "2", "3"}


def test_labels_that_differ_in_leading_zeros_are_classes(tmp_path):
    data = splits(tmp_path, table("0117", "117", "042", "0042"), table("117", "0042"))
    target = data.codec.label_target
    assert (target.classes, target.ranks) == (["117", "0042", "0117", "042"], None)
    assert data.splits["test"].sequences["label"].tolist() == [0, 1]
    assert "differ only in leading zeros" in str(data.notes["files"])

    scores = splits(tmp_path, table("0117", "117", "042", "0042"), ordinal=True)
    assert scores.splits["test"].sequences["label"].tolist() == [1, 1, 0, 0]


def test_a_second_text_is_a_paragraph_or_is_left_out_by_name(tmp_path):
    rows = "".join(f"Is it so or not? {n},Yes.,{n % 2}\n" for n in range(20))
    (tmp_path / "a.csv").write_text("question,text,label\n" + rows)
    with pytest.raises(SeqexpError, match=r"dataset\.columns\.text=\[question,text\]"):
        list(Documents(root=str(tmp_path)).records())
    both = Documents(root=str(tmp_path), columns={"text": ["question", "text"]})
    for records in (both.records(), both.read_inputs(tmp_path / "a.csv")):
        assert next(records).data.text == "Is it so or not? 0\n\nYes."
    assert (
        next(Documents(root=str(tmp_path), columns={"text": "text"}).records()).data.text == "Yes."
    )
