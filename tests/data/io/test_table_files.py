"""Tables in several files, compressed files and workbooks."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare, prepare_again
from seqexp.data.io.finder import class_files
from seqexp.data.readers.documents.reader import Documents
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.pairs.reader import Pairs
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table
from seqexp.data.sources import Sources
from seqexp.data.targets import Class
from tests.data.formats import save

ROWS = np.arange(60)
FRAME = pd.DataFrame(
    {
        "id": [f"s{row % 12}" for row in ROWS],
        "time": pd.Timestamp("2024-03-14") + pd.to_timedelta(ROWS**2, "min"),
        "x": ROWS / 8,
        "type": np.array(["a b", "c"])[ROWS % 5 % 2],
        "label": ROWS % 2,
    }
)


def write(root, files):
    for name, frame in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
        writers.get(path.suffix, frame.to_csv)(path, index=False)
    return str(root)


def halves(*names):
    return dict(zip(names, [FRAME[:30], FRAME[30:]], strict=True))


def arrays(reader):
    return prepare(reader).store.about["checksums"]


@pytest.mark.parametrize("reader", [Table, Events])
@pytest.mark.parametrize(
    "files",
    [
        {"t.csv.gz": FRAME},
        {"t.csv.xz": FRAME},
        {"t.xlsx": FRAME},
        halves("train-00000-of-00002.parquet", "train-00001-of-00002.parquet"),
        halves("train_1.csv", "train_2.csv"),
        halves("part-0.csv", "part-1.csv.gz"),
        halves("train/2023.csv", "train/2024.csv"),
        {
            f"type=a%20b/{'ab' * 16}-0.parquet": FRAME[FRAME["type"] != "c"].drop(columns="type"),
            f"type=c/{'cd' * 16}-0.parquet": FRAME[FRAME["type"] == "c"].drop(columns="type"),
        },
    ],
    ids=lambda files: next(iter(files))[:20],
)
def test_each_layout_gives_the_arrays_of_one_file(tmp_path, reader, files):
    whole = write(tmp_path / "whole", {"t.csv": FRAME})
    assert arrays(reader(root=write(tmp_path / "data", files))) == arrays(reader(root=whole))


@pytest.mark.parametrize("reader", [Table, Events, Documents])
def test_a_compressed_split_is_read_and_other_files_are_named(tmp_path, reader, caplog):
    frame = FRAME.assign(text="Some words.")
    files = {"train.csv": frame, "test.csv.gz": frame[:4], "train.xlsx": frame, "old/t.csv": frame}
    root = write(tmp_path, files)
    save(tmp_path / "README.md", "Not data.")
    assert len(prepare(reader(root=root)).splits["test"]) == 4
    assert caplog.text.count("these are not read: train.xlsx, old/.") == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train.csv", "train.parquet"), "look like the train split. If each is a part"),
        (("train_v1.csv", "train_v2.csv"), "look like the train split"),
        (("raw/t.csv", "clean/t.csv"), "not named as parts of one table.*columns.id=false"),
    ],
)
def test_copies_are_not_joined(tmp_path, names, message):
    with pytest.raises(SeqexpError, match=message):
        prepare(Table(root=write(tmp_path, halves(*names))))


@pytest.mark.parametrize(
    ("reader", "settings"),
    [
        (Events, {}),
        (Table, {}),
        (Table, {"columns": TableColumns(time=False)}),
        (Table, {"columns": TableColumns(name="type", value="x")}),
    ],
)
@pytest.mark.parametrize("name", ["site{}.csv", "train/site{}.csv", "site{}/part-0.csv"])
def test_sites_that_each_count_their_ids_are_not_merged(tmp_path, reader, settings, name):
    other = FRAME.assign(time=FRAME["time"] + pd.Timedelta(seconds=1))
    root = write(tmp_path, {name.format(1): FRAME, name.format(2): other})
    with pytest.raises(
        SeqexpError, match=r"site1.*, row \d+ and .*site2.*, row 2 have the same id"
    ):
        list(reader(root=root, **settings).records())
    write(tmp_path, {name.format(2): other.assign(id="other " + FRAME["id"])})
    assert len(list(reader(root=root, **settings).records())) == 24


BY_ID = FRAME.sort_values(["id", "time"])


@pytest.mark.parametrize("reader", [Table, Events])
@pytest.mark.parametrize(
    "files",
    [
        halves("log_9.csv", "log_10.csv"),
        {"export_9.csv": BY_ID[:32], "export_10.csv": BY_ID[32:]},
        {"part-1.csv": FRAME[::5], "part-2.csv": FRAME[ROWS % 5 > 0]},
    ],
    ids=["in time", "between two rows", "shards"],
)
def test_a_sequence_goes_on_where_one_table_was_divided(tmp_path, reader, files):
    assert len(list(reader(root=write(tmp_path, files)).records())) == 12


def test_a_message_names_the_part_and_a_lost_shard_is_told_of(tmp_path, caplog):
    files = halves("train-0-of-3.csv", "train-1-of-3.csv")
    files["train-1-of-3.csv"] = FRAME.assign(x=["?!", *ROWS[1:]])
    with pytest.raises(SeqexpError, match=r"train-1-of-3.csv, row 2: '\?!' is not a number"):
        prepare(Table(root=write(tmp_path, files)))
    assert "Only 2 of the 3 shards" in caplog.text


def test_a_workbooks_other_sheets_are_named(tmp_path, caplog):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME[:3].to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="rows", startrow=2, index=False)
    assert len(list(Table(root=str(tmp_path)).records())) == 12
    assert "rows, is read, and not notes." in caplog.text
    save(tmp_path / "t.xlsx", "id,time\n")
    with pytest.raises(SeqexpError, match="Cannot read the Excel workbook"):
        list(Table(root=str(tmp_path)).records())


def test_a_file_for_each_sequence_with_labels_in_a_second_table(tmp_path):
    for stay in range(10):
        rows = f"00:00,Age,{50 + stay}\n00:30,HR,80\n47:30,HR,{90 + stay}\n" + "47:30,K,4\n" * (
            stay > 0
        )
        save(tmp_path / f"set-a/{stay}.txt", "Time,Parameter,Value\n" + rows)
    outcomes = "".join(f"{stay},{stay},{stay % 2}\n" for stay in range(9))
    save(tmp_path / "outcomes.txt", "RecordID,Survival,Died\n" + outcomes)
    columns = TableColumns(id=False, name="Parameter", value="Value", label="Died", static="Age")
    reader = Table(root=str(tmp_path), labels="outcomes.txt", columns=columns)
    records = {record.id: record.data for record in reader.records()}
    assert [series.label for series in records.values()] == [0, 1] * 4 + [0, None]
    assert (records["3"].names, records["3"].times.tolist()) == (
        ("Age", "HR", "K"),
        [0, 1800, 171_000],
    )
    np.testing.assert_equal(
        records["3"].values, [[53, np.nan, np.nan], [53, 80, np.nan], [53, 93, 4]]
    )
    assert reader.notes["ids without a row in dataset.labels"] == 1

    codec = prepare(reader).codec
    assert "  not used: Survival" in codec.explain()
    (unmeasured,) = reader.read_inputs(tmp_path / "set-a/0.txt")
    assert codec.encode(unmeasured, Counter()).tokens["missing"][:, 2].all()
    save(tmp_path / "outcomes.txt", "RecordID,Died\n1,0\n1,1\n")
    with pytest.raises(SeqexpError, match=r"outcomes.txt, row 3: '1' is in an earlier row too"):
        prepare(reader)


@pytest.mark.parametrize("reader", [Table, Documents])
def test_withheld_labels_are_refused(tmp_path, reader):
    frame = FRAME.assign(text="Some words.")
    root = write(tmp_path, {"train.csv": frame, "test.csv": frame.assign(label=-1)})
    with pytest.raises(SeqexpError, match=r"Every label in .*test.csv is -1"):
        prepare(reader(root=root))
    write(tmp_path, {"train.csv": frame.assign(label=2 * frame["label"] - 1)})
    data = prepare(reader(root=root))
    assert len(data.splits["test"]) > 1

    # A run that has trained on such files can still be resumed.
    write(tmp_path, {"train.csv": frame})
    again = prepare_again(reader(root=root), Sources.of(reader(root=root)), data.codec)
    assert len(again.splits["test"]) == len(data.splits["test"])


@pytest.mark.parametrize("reader", [Table, Events])
@pytest.mark.parametrize(("stem", "count"), [("batch", 24), ("part-", 12)])
def test_only_shards_share_their_ids_in_prediction(tmp_path, reader, stem, count):
    write(tmp_path, halves(f"{stem}1.csv", f"{stem}2.csv"))
    assert len(list(reader().read_inputs(tmp_path))) == count


def test_one_series_is_not_outvoted_by_a_folder_beside_it(tmp_path):
    write(tmp_path, {"series.csv": FRAME} | halves("old/a.csv", "old/b.csv"))
    assert Table(columns=TableColumns(id=False)).sources(tmp_path) == [tmp_path / "series.csv"]


def test_a_class_that_only_training_has_is_counted(tmp_path):
    for name in ("train/pos/1", "train/unsup/1", "train/unsup/2", "test/pos/1"):
        save(tmp_path / f"{name}.txt", "Words.")
    assert len(list(class_files(tmp_path, [".txt"], ".txt", notes := Counter()))) == 4
    assert [(note.split(",")[0], n) for note, n in notes.items()] == [
        ("files of the class unsup", 2)
    ]


def test_one_file_in_another_encoding_is_named_and_the_rest_stay_whole(tmp_path):
    save(tmp_path / "a/1.txt", "Café.")
    save(tmp_path / "b/2.txt", "").write_bytes("£5.".encode("cp1252"))
    with pytest.raises(SeqexpError, match=r"2.txt is not utf-8 .*encoding=utf-8-sig:replace"):
        list(Documents(root=str(tmp_path)).records())
    records = Documents(root=str(tmp_path), encoding="utf-8-sig:replace").records()
    assert [record.data.text for record in records] == ["Café.", "\ufffd5."]


def test_pairs_refuse_withheld_labels_and_predict_for_compressed_files(tmp_path):
    frame = pd.DataFrame({"source": list("abcdef"), "target": [0, 1] * 3})
    files = {"train.csv.gz": frame, "test.csv.gz": frame.assign(target=-1)}
    (reader := Pairs(root=write(tmp_path, files))).set_target(Class)
    with pytest.raises(SeqexpError, match=r"Every label in .*test.csv.gz is -1"):
        prepare(reader)
    assert len(list(reader.read_inputs(tmp_path))) == 12
