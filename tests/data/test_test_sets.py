"""Several test sets, from the files to the report."""

import csv
import json
from pathlib import Path

import pytest

from seqexp.data.cache import prepare
from seqexp.data.readers.documents.reader import Documents
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.table.reader import Table
from seqexp.data.split_names import split_of_cell
from seqexp.training.run import run
from tests import harness
from tests.data.formats import FORMATS, save, table
from tests.samples import documents, ptb

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.mark.parametrize(
    "name",
    ["text", "times", "events-csv", "table-csv", "documents-csv", "manifest-csv", "pairs-tsv",
     "conllu", "npz", "pen-hdf5"],
)  # fmt: skip
def test_each_reader_takes_them_from_the_names_of_files(tmp_path, name):
    reader, write, *_ = FORMATS[name]
    sets = {"test_b": [4, 3, 2], "test_a": [2, 3], "dev": [2, 3], "train": [3, 2, 4]}
    for stem, lengths in sets.items():
        path = write(tmp_path, lengths)
        path.rename(path.with_stem(stem))
    data = prepare(reader(root=str(tmp_path)))
    assert {name: len(own) for name, own in data.test_sets.items()} == {"test_a": 2, "test_b": 3}
    assert (len(data.splits["test"]), data.held_out) == (5, {})


@pytest.mark.parametrize("reader", [Table, Events, Documents])
def test_a_column_may_name_them_in_any_order(tmp_path, reader):
    splits = ["test-b", "train", "Test-A", "dev", "train", "test-b", "Test-A", "test-b"]
    rows = [
        {"id": f"s{n}", "time": t + 0.5 * n, "text": f"Word {n}.", "label": n % 2, "split": split}
        for n, split in enumerate(splits)
        for t in range(1 if reader is Documents else 3)
    ]
    data = prepare(reader(root=str(table(tmp_path / "all.csv", rows))))
    ids = {name: own.all_texts("id") for name, own in data.test_sets.items()}
    assert ids == {"test-b": ["s0", "s5", "s7"], "test-a": ["s2", "s6"]}


def test_folders_of_classes_may_name_them(tmp_path):
    for number, top in enumerate(["train", "dev", "test 1", "test 2"]):
        for label in "ab":
            save(tmp_path / top / label / "x.txt", f"Text {label} {number}.")
    assert list(prepare(Documents(root=str(tmp_path))).test_sets) == ["test-1", "test-2"]


def test_a_cell_that_names_two_splits_names_none():
    assert list(map(split_of_cell, ["train-100", "test-dev", "tested"])) == ["train", None, None]


@pytest.mark.parametrize("dataset", ["ptb", "documents"])
def test_each_set_scores_as_if_it_were_alone(tmp_path, cli, dataset):
    (root := tmp_path / "data").mkdir()
    if dataset == "ptb":
        settings = [*ptb.write(root), "batching=stateful"]
        first = (root / "ptb.test.txt").rename(root / "test-a.txt")
        second = save(root / "test-b.txt", ptb.lines(9))
    else:
        settings = [*documents.write(root), "dataset.ordinal=false"]
        first = (root / "test.csv").rename(root / "test-a.csv")
        second = save(root / "test-b.csv", (root / "dev.csv").read_text())
    result = run(harness.experiment(dataset, *settings), tmp_path / "run")
    printed = json.loads(cli("evaluate", "run").out)
    sets = printed.pop("test_sets")
    assert printed == result["test"]
    for path in (first, second):
        alone = json.loads(cli("evaluate", "run", f"dataset.root={path}").out)
        named = json.loads(cli("evaluate", "run", f"--split={path.stem}").out)
        assert alone == named == sets[path.stem]
        assert alone.items() < result["test_sets"][path.stem].items()
    total = sum(own["loss"] * own["targets"] for own in sets.values())
    assert result["test"]["loss"] == pytest.approx(total / result["test"]["targets"])
    assert "test-a    test-b    all test sets" in (tmp_path / "run/train.log").read_text()
    assert "Choose from: test-a, test-b, train" in cli("evaluate", "run", "--split=test-c").err


def test_a_report_compares_the_arms_on_each_set(tmp_path, cli):
    (root := tmp_path / "data").mkdir()
    settings = ptb.write(root)
    save(root / "test-hard.txt", ptb.lines(12))
    slow, fast = (
        run(harness.experiment("ptb", *settings, f"optim.lr={lr}"), tmp_path / f"sweep/{lr}")
        for lr in (0.001, 0.1)
    )
    out = cli("report", "sweep").out
    assert "The test sets are ptb.test (6), test-hard (12)." in " ".join(out.split())
    assert "Test metrics on test-hard" in Path("sweep/report/index.html").read_text("utf-8")

    def sheet(name):
        return list(csv.DictReader(Path(f"sweep/report/{name}.csv").read_text().splitlines()))

    gaps = {r["test_set"]: r["difference"] for r in sheet("differences") if r["metric"] == "loss"}
    assert float(gaps.pop("")) == pytest.approx(fast["test"]["loss"] - slow["test"]["loss"])
    assert list(gaps) == ["ptb.test", "test-hard"]
    for name, gap in gaps.items():
        losses = [result["test_sets"][name]["loss"] for result in (slow, fast)]
        assert float(gap) == pytest.approx(losses[1] - losses[0])
        for kind in ("arms", "runs"):
            assert [float(row[f"test/{name}_loss"]) for row in sheet(kind)] == losses
