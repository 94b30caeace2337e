import json

import pandas as pd
import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.tasks.heads.transcripts import TranscriptHead
from seqexp.training.run import run
from tests import harness

ROWS = [("READ", "R IY D"), ("NULL", "N AH L"), ("READ", "R EH D"), ('"A', "EY"), ("NAN", "N AE N")]


def prepared(folder, *overrides):
    return prepare(harness.experiment("pairs", f"dataset.root={folder}", *overrides).reader)


def write(folder, suffix=".tsv"):
    table = pd.DataFrame(ROWS, columns=["Source", "Target"])
    for path in (folder / f"{split}{suffix}" for split in ("train", "dev", "test")):
        if suffix == ".jsonl":
            table.to_json(path, orient="records", lines=True)
        elif suffix == ".csv":
            table.to_csv(path, index=False)
        else:
            header = "source\ttarget\n" * (suffix == ".tsv")
            path.write_text(header + "".join(f"{a}\t{b}\n" for a, b in ROWS))


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".jsonl", ".txt"])
def test_training_has_a_sequence_for_each_reference_and_testing_one_for_each_source(
    tmp_path, suffix
):
    write(tmp_path, suffix)
    data = prepared(tmp_path, f"dataset.header={suffix != '.txt'}")
    assert (data.codec.unit, data.codec.label_target.unit) == ("char", "word")
    assert sorted(data.splits["train"].all_texts("reference")) == sorted(b for _, b in ROWS)
    test = data.splits["test"]
    assert test.all_texts("reference") == ["R IY D\nR EH D", "N AH L", "EY", "N AE N"]
    assert test.lengths.tolist() == [4, 4, 2, 3]
    assert test.sequences["in_training"].sum() == 4


def test_a_prediction_is_scored_against_its_nearest_reference(tmp_path):
    write(tmp_path)
    data = prepared(tmp_path)
    scores = {"prediction": ["R EH D", "N AH", "EY", "N AE N"]}
    outputs = TranscriptHead.outputs(None, data.splits["test"], scores)
    assert (outputs["reference"][0], outputs["word_errors"]) == ("R EH D", [0, 1, 0, 0])


def test_an_empty_cell_is_refused_with_its_row(tmp_path):
    (tmp_path / "all.csv").write_text("source,target\na,b\nc,\n")
    with pytest.raises(SeqexpError, match="row 3: the target is empty"):
        prepared(tmp_path)


def test_a_decoder_learns_targets_that_are_longer_than_their_sources(cli, tmp_path):
    rows = "".join(f"{a}{b},{b} {b} {a} {a} x\n" for a in "abc" for b in "abc")
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.csv").write_text("source,target\n" + rows)
    settings = ["model.hidden_size=24", "model.num_layers=1", "model.dropout=0", "optim.lr=0.02"]
    settings += ["dataset.suggests.decoder_size=32", "trainer.epochs=40", "trainer.patience=null"]
    settings += ["dataset.allow_repeats=true"]
    experiment = harness.experiment("pairs", f"dataset.root={tmp_path}", *settings)
    assert run(experiment, tmp_path / "run")["test"]["ser"] == 0
    (tmp_path / "new.txt").write_text("ca\n")
    assert json.loads(cli("predict", "run", "new.txt").out)["prediction"] == "a a c c x"
    assert seqexp.load("run").predict(["ab"])[0]["prediction"] == "b b a a x"


def test_cmudict_has_its_published_test_words(real_data):
    reader = harness.experiment(
        "pairs", f"dataset.root={real_data / 'cmudict' / 'test.tsv'}"
    ).reader
    records = list(reader.records())
    assert len(records) == 11_994
    assert sum(len(record.label) for record in records) == 12_855


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("source\ttext\tlabel\nbbc\ta\tb\n", [], "could be the column source or text"),
        ("source\ttarget\na\tb\n", ["dataset.columns.split=fold"], "no column named fold"),
        ("a\tb\n", [], "needs dataset.header=false"),
        ("1\ta\tb\n", ["dataset.header=false"], "more than a source and a target"),
        ("a\tb\n", ["dataset.header=false", "dataset.columns.source=2"], "both the source and"),
        ("a\tb\n", ["dataset.header=false", "dataset.columns.target=1"], "both the source and"),
        ("source\ttarget\na\tb\n", ["dataset.columns.source=Target"], "both the source and"),
        ("text\tother\na\tb\n", ["dataset.columns.target=text"], "both the source and"),
        ('text\tlabel\n"a\nb"\tc\n', ["task=multilabel"], "runs over several lines"),
        ("id\tsource\ttarget\n1\ta\tb\n1\tc\td\n", [], "row 3: another source has the id 1"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, overrides, message):
    (tmp_path / "all.tsv").write_text(text)
    with pytest.raises(SeqexpError, match=message):
        prepared(tmp_path, *overrides)


def test_sources_that_the_model_cannot_tell_apart_stay_in_one_split(tmp_path):
    rows = "".join(f"{w}{n},00{n % 2}\n" for n in range(30) for w in "wW")
    (tmp_path / "all.csv").write_text("text,label\n" + rows)
    data = prepared(tmp_path, "task=classification", "dataset.lowercase=true")
    assert sum(len({w.lower() for w in c.all_texts("words")}) for c in data.splits.values()) == 30
    assert data.codec.label_target.classes == ["000", "001"]


def test_without_a_header_columns_are_chosen_by_number(tmp_path):
    (tmp_path / "fra.txt").write_text("Go.\tVa !\tCC-BY\n")
    columns = ["dataset.columns.source=2", "dataset.columns.target=1", "dataset.header=false"]
    (record,) = harness.experiment("pairs", f"dataset.root={tmp_path}", *columns).reader.records()
    assert (record.data, record.label) == ("Va !", ["Go."])


def pairs_in(root, *overrides):
    reader = harness.experiment("pairs", f"dataset.root={root}", *overrides).reader
    return [(record.split, record.data, *record.label) for record in reader.records()]


def table_with(path, column, values, target="{n}{k}"):
    rows = [
        {column: value, "input": f"w{n}", "output": target.format(n=n, k=k)}
        for n in range(20)
        for k, value in enumerate(values)
    ]
    pd.DataFrame(rows).to_json(path, orient="records", lines=True)
    return path


@pytest.mark.parametrize("values", [["Reverse the words.", "Give the first."], ["PST", "FUT"]])
def test_a_second_text_is_part_of_the_source_or_is_left_out_by_name(tmp_path, cli, values):
    path = table_with(tmp_path / "a.jsonl", "instruction", values)
    setting = "dataset.columns.source=[instruction,input]"
    assert setting in cli("prepare", "dataset=pairs", "dataset.root=a.jsonl").err
    assert cli("prepare", "dataset=pairs", "dataset.root=a.jsonl", setting).code == 0
    assert pairs_in(path, setting)[1] == ("train", f"{values[1]} ||| w0", "01")
    assert pairs_in(path, "dataset.columns.source=input")[0] == ("train", "w0", "00", "01")
    reader = harness.experiment("pairs", setting).reader
    assert next(reader.read_inputs(path)).data == f"{values[0]} ||| w0"


@pytest.mark.parametrize(
    ("values", "target"),
    [
        (["Say it in French."], "{n}"),
        (["1", "2"], "{n}{k}"),
        (["not at all good", "very good indeed"], "{k}"),
        (["Ann Lee", "2024-03-01 10:00:00"], "{n}"),
        ([["a list of words"], []], "{n}"),
        (["Mon Apr 06 22:19:45 PDT 2009", "Tue Apr 07 10:00:00 PDT 2009"], "{n}"),
        (["New York City", "Salt Lake City", "北京市"], "{n}"),
    ],
    ids=["constant", "variant", "label's name", "author or date", "list", "tweet's date", "place"],
)
def test_other_columns_raise_no_question(tmp_path, values, target):
    assert len(pairs_in(table_with(tmp_path / "a.jsonl", "other", values, target))) == 20


@pytest.mark.parametrize(
    "values",
    [
        ["यह किताब बहुत अच्छी है", "मैंने यह नहीं पढ़ी"],
        ["ฉันชอบกินข้าวมากที่สุด", "วันนี้อากาศดีเราไปโรงเรียน"],
        ["Translate English to French", "Translate French to English"],
        [f"A{one}{two} Meets B{one}{two}" for one in "abcdef" for two in "abcdef"],
    ],
    ids=["Hindi", "Thai", "instruction", "titles"],
)
def test_sentences_of_any_script_are_not_left_out_in_silence(tmp_path, values):
    with pytest.raises(SeqexpError, match=r"source=\[other,input\]"):
        pairs_in(table_with(tmp_path / "a.jsonl", "other", values, "{n}"))


def test_a_column_with_the_prompt_and_its_answer_is_not_offered_as_input(tmp_path):
    rows = [[f"Say the number {n}.", "", f"It is {n}."] for n in range(20)]
    table = pd.DataFrame(rows, columns=["instruction", "input", "output"])
    table.assign(text=list(map(" ".join, rows))).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(SeqexpError, match=r"source=\[instruction,input\]"):
        pairs_in(tmp_path)


def test_a_trained_run_reads_new_files_by_its_own_columns(tmp_path):
    (tmp_path / "a.csv").write_text("input,output\n" + "".join(f"w{n},{n}\n" for n in range(20)))
    codec = prepare(harness.experiment("pairs", f"dataset.root={tmp_path / 'a.csv'}").reader).codec
    path = table_with(tmp_path / "b.jsonl", "note", ["seen by me", "seen by you"], "{n}")
    reader = harness.experiment("pairs", f"dataset.root={path}").reader
    assert len(prepare(reader, codec).splits["test"]) == 20


DIRECTION = ["dataset.columns.source=en", "dataset.columns.target=de"]


@pytest.mark.parametrize("name", ["{0}.{1}", "{0}.de-en.{1}", "{0}.{1}.txt", "{0}/corpus.{1}"])
def test_a_file_for_each_language(tmp_path, name):
    for split in ("train", "test"):
        for language, text in {"en": "a\rb\nc\td\n\n", "de": "x\ny\n"}.items():
            path = tmp_path / name.format(split, language)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode())
    with pytest.raises(SeqexpError, match=r"source=de dataset\.columns\.target=en"):
        pairs_in(tmp_path)
    expected = [
        (split, *pair) for split in ("test", "train") for pair in (("a b", "x"), ("c d", "y"))
    ]
    assert pairs_in(tmp_path, *DIRECTION) == expected
    reader = harness.experiment("pairs", *DIRECTION).reader
    inputs = reader.read_inputs(tmp_path / name.format("test", "en"))
    assert [record.data for record in inputs] == ["a b", "c d"]
    path.write_text("x\n")
    with pytest.raises(SeqexpError, match="ends before line 2"):
        pairs_in(tmp_path, *DIRECTION)
    path.unlink()
    with pytest.raises(SeqexpError, match="no file for the other side"):
        pairs_in(tmp_path, *DIRECTION)


def test_only_training_skips_a_line_without_its_other_side(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"src-{split}.txt").write_text("a\nb\n")
        (tmp_path / f"tgt-{split}.txt").write_text("\ny\n")
        if split == "train":
            assert pairs_in(tmp_path) == [("train", "b", "y")]
    with pytest.raises(SeqexpError, match="line 1: the target is empty"):
        pairs_in(tmp_path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_nested_translation_column(tmp_path, name):
    table = pd.DataFrame({"id": ["7"], "translation": [{"de": "ja", "en": "yes"}]})
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(SeqexpError, match="texts in de, en"):
        pairs_in(tmp_path / name)
    assert pairs_in(tmp_path / name, *DIRECTION) == [("train", "yes", "ja")]


@pytest.mark.parametrize("dataset", ["pairs", "documents"])
def test_a_classifier_is_not_scored_on_text_of_another_script(tmp_path, dataset):
    for split, text in {"train": "the mill", "valid": "the mill", "test": "νερό μύλο"}.items():
        rows = "".join(f"{text} {text} {n % 3},{'ab'[n % 2]}\n" for n in range(30))
        (tmp_path / f"{split}.csv").write_text("text,label\n" + rows, encoding="utf-8")
    experiment = harness.experiment(dataset, f"dataset.root={tmp_path}", "task=classification")
    with pytest.raises(SeqexpError, match="% of the test text"):
        prepare(experiment.reader)


def by_authors(folder, dataset, count, label="{0}", *overrides, column="author"):
    """The authors in each split. An author's name is the first word of each of their texts."""
    authors = ["a" + "abcdefghij"[n % count % 10] * (1 + n % count // 10) for n in range(120)]
    rows = [
        f"{a} {n},{label.format(len(a) % 2 + (a[1] < 'c'), a)},{a}" for n, a in enumerate(authors)
    ]
    (folder / "all.csv").write_text("\n".join([f"text,label,{column}", *rows]))
    settings = [f"dataset.root={folder}", "task=classification", "dataset.min_count=1", *overrides]
    splits = prepare(harness.experiment(dataset, *settings).reader).splits.values()
    return [{words.split()[0] for words in corpus.all_texts("words")} for corpus in splits]


@pytest.mark.parametrize(("dataset", "role"), [("pairs", "group"), ("documents", "source")])
def test_an_authors_texts_stay_in_one_split(tmp_path, dataset, role):
    assert sum(map(len, by_authors(tmp_path, dataset, 20))) == 20
    assert sum(map(len, by_authors(tmp_path, dataset, 20, "{1}"))) > 20
    with pytest.raises(SeqexpError, match=rf"columns\.{role}=author.*columns\.{role}=text"):
        by_authors(tmp_path, dataset, 5)
    assert (
        sum(map(len, by_authors(tmp_path, dataset, 5, "{0}", f"dataset.columns.{role}=text"))) > 5
    )


@pytest.mark.parametrize(("dataset", "role"), [("pairs", "group"), ("documents", "source")])
def test_entities_under_an_unusual_name_are_asked_about_if_they_share_labels(
    tmp_path, dataset, role
):
    setting = f"dataset.columns.{role}=handle"
    with pytest.raises(SeqexpError, match=setting):
        by_authors(tmp_path, dataset, 20, column="handle")
    assert sum(map(len, by_authors(tmp_path, dataset, 20, "{0}", setting, column="handle"))) == 20


def test_a_score_that_gives_the_label_names_no_entities(tmp_path):
    rows = "".join(f"w{n},{'ab'[n % 40 < 20]},{n % 40 / 40}\n" for n in range(400))
    (tmp_path / "a.csv").write_text("text,label,score\n" + rows)
    assert len(pairs_in(tmp_path)) == 400


def test_files_of_other_kinds_are_not_taken_for_languages(tmp_path):
    for name in ("data.zip", "paper.pdf"):
        (tmp_path / name).touch()
    with pytest.raises(SeqexpError, match="Found no table"):
        pairs_in(tmp_path)
