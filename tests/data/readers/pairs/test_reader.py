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
    assert data.notes["files"]["test sources that training has too"] == 4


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
