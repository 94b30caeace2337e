import json
import shutil

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.library.in_memory import saved_in

pytestmark = pytest.mark.usefixtures("without_pictures")

TINY = ["model.hidden_size=8", "trainer.epochs=2", "trainer.device=cpu"]


@pytest.fixture
def frame():
    """Thirty stays of four rows each, in no order."""
    random, stays = np.random.default_rng(0), np.arange(30).repeat(4)
    columns = {
        "id": [f"s{stay}" for stay in stays],
        "time": pd.date_range("2024-03-01", periods=120, freq="7h"),
        "pulse": random.integers(60, 90, 120) + 10.5 * (stays % 2),
        "ward": pd.Categorical(random.choice(["icu", "home", None], 120)),
        "label": np.array(["well", "ill"])[stays % 2],
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    values = [random.normal(size=(length, 3)) for length in random.integers(1, 9, 30)]
    return {"values": values, "labels": [number % 3 for number in range(30)]}


def test_a_frame_trains_and_predicts_as_its_file_does(frame, tmp_path):
    frame.to_csv(file := tmp_path / "stays.csv", index=False)
    expected = seqexp.fit("dataset=table", f"dataset.root={file}", *TINY, run_dir=tmp_path / "a")
    model = seqexp.fit(*TINY, data=frame.set_index("id"), run_dir=tmp_path / "b")
    for key in ("weights_sha256", "test"):
        assert model.result[key] == expected.result[key]

    answers = model.predict(frame.drop(columns="label"))
    assert answers == model.predict([frame]) == expected.predict([file])
    assert [answer["id"] for answer in answers] == list(frame["id"].unique())
    apart = [frame[frame["id"] == answer["id"]] for answer in answers]
    np.testing.assert_allclose(model.embed(frame), model.embed(apart), atol=1e-5)


def test_arrays_train_as_their_file_does_and_leave_a_whole_run(arrays, tmp_path, cli):
    values, file = arrays["values"], tmp_path / "data.npz"
    np.savez(file, **arrays | {"values": np.concatenate(values)}, lengths=list(map(len, values)))
    expected = seqexp.fit("dataset=arrays", f"dataset.root={file}", *TINY, run_dir=tmp_path / "a")
    seqexp.fit(*TINY, "trainer.max_steps=2", data=arrays, run_dir=tmp_path / "b")
    seqexp.fit(*TINY, "trainer.max_steps=3", data=arrays, run_dir=tmp_path / "b")

    before = sorted((tmp_path / "b").iterdir())
    with pytest.raises(seqexp.SeqexpError, match="not what the run was trained on"):
        seqexp.fit(*TINY, data=arrays | {"values": values[::-1]}, run_dir=tmp_path / "b")
    assert sorted((tmp_path / "b").iterdir()) == before

    moved = shutil.move(tmp_path / "b", tmp_path / "moved")
    assert cli(f"resume={moved}", "trainer.max_steps=null").code == 0
    result = json.loads((moved / "result.json").read_text())
    for key in ("weights_sha256", "test"):
        assert result[key] == expected.result[key]
    assert cli("evaluate", moved).code == 0


def test_splits_may_be_given_apart(frame, tmp_path):
    stay = frame["id"].str[1:].astype(int)
    data = {"train": frame[stay < 20], "valid": frame[stay.between(20, 23)]}
    model = seqexp.fit(*TINY, data=data | {"test": frame[stay > 23]}, run_dir=tmp_path)
    sizes = {split: own["sequences"] for split, own in model.result["splits"].items()}
    assert sizes == {"train": 20, "valid": 4, "test": 6}


@pytest.mark.parametrize("dataset", ["documents", "pairs"])
def test_texts_come_in_a_frame_or_in_one_of_its_columns(dataset, tmp_path):
    texts = [f"It is {'very ' * number}{'good' if number % 2 else 'poor'}." for number in range(20)]
    frame = pd.DataFrame({"text": texts, "label": pd.cut([0, 1] * 10, 2)})
    settings = f"dataset={dataset}", "task=classification", *TINY
    model = seqexp.fit(*settings, data=frame, run_dir=tmp_path)
    assert all(line["id"].startswith("0:") for line in model.predict(frame))
    np.testing.assert_array_equal(model.embed(frame), model.embed(frame["text"]))


def test_what_is_missing_is_saved_as_a_file_spells_it(tmp_path):
    data = {
        "values": [np.ma.array([1, 2], mask=[0, 1]), [None]],
        "tags": [["a", np.nan], [None]],
        "labels": [None, 2],
        "ids": pd.Series([7, 8], dtype=object),
    }
    with saved_in(tmp_path, data) as root, np.load(root / "data.npz") as saved:
        np.testing.assert_array_equal(saved["values"], [1, np.nan, np.nan])
        np.testing.assert_array_equal(saved["labels"], [np.nan, 2])
        assert saved["tags"].tolist() == ["a", "", ""]
        assert (saved["lengths"].tolist(), saved["ids"].astype(str).tolist()) == (
            [2, 1],
            ["7", "8"],
        )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((9, 3)), "a list with an array for each sequence"),
        ("data.csv", "A file goes in dataset.root"),
        ([np.zeros((4, 3)), np.zeros((3, 4))], r"Sequence 1 .* shape \(3, 4\)"),
        (["a text"], "dataset=documents"),
        ([pd.DataFrame({"x": [1]})], "Join them into one"),
        ({"x": [[1]], "y": [0]}, "the keys x, y"),
        ({"values": [[1, 2], [3]], "tags": [[0], [1, 0]]}, "tags and the values"),
        ({"values": [[1], [2]], "labels": [["a"], ["a", "b"]]}, "as one text"),
        (pd.DataFrame({"x": [1j]}), "Parquet cannot hold"),
    ],
)
def test_unusable_data_is_explained_and_leaves_nothing(data, message, tmp_path):
    with pytest.raises(seqexp.SeqexpError, match=message), saved_in(tmp_path / "run", data):
        pass
    assert not list(tmp_path.iterdir())


def test_data_takes_the_place_of_a_root(arrays):
    with pytest.raises(seqexp.SeqexpError, match="only one of them"):
        seqexp.fit("dataset.root=data.npz", data=arrays)


def kept(run):
    (root,) = run.glob("data-*")
    return pd.concat(map(pd.read_parquet, root.iterdir())).dropna(axis=1, how="all")


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        (["dataset.columns.ignore=[SSN,ward]"], "id time pulse label"),
        (["dataset.columns.numeric=[pulse]"], "id time pulse label"),
        ([], "id time pulse ward label"),
        (
            [
                "dataset=events",
                "dataset.columns.mark=label",
                "dataset.columns.group=false",
                "dataset.allow_repeats=true",
            ],
            "id time label",
        ),
    ],
)
def test_a_run_keeps_only_the_columns_that_it_uses(frame, tmp_path, settings, used):
    frame = frame.assign(ssn="078-05-" + frame["id"])
    frame.to_parquet(file := tmp_path / "stays.parquet", index=False)
    settings = [*settings, *TINY]
    table = [] if "dataset=events" in settings else ["dataset=table"]
    expected = seqexp.fit(*table, *settings, f"dataset.root={file}", run_dir=tmp_path / "a")
    seqexp.fit(*settings, "trainer.max_steps=1", data=frame, run_dir=tmp_path / "b")
    model = seqexp.fit(*settings, data=frame, run_dir=tmp_path / "b")
    assert list(kept(tmp_path / "b")) == used.split()
    assert model.result["weights_sha256"] == expected.result["weights_sha256"]
    assert model.predict(frame) == expected.predict(frame)


@pytest.mark.parametrize("dataset", ["documents", "pairs", "text"])
def test_a_run_keeps_nothing_from_beside_its_texts(dataset, tmp_path):
    texts = [f"Report is {'very ' * number}good." for number in range(40)]
    frame = pd.DataFrame({"text": texts, "label": ["a", "b"] * 20, "phone": range(5550, 5590)})
    frame["ssn"] = "078-05-" + frame["phone"].astype(str)
    data = {"train": frame[:30], "valid": frame[30:35], "test": frame[35:]}
    seqexp.fit(f"dataset={dataset}", *TINY, data=data, run_dir=tmp_path)
    # A column that is named for an entity keeps its texts in one split.
    expected = frame[["text", "label"]].assign(ssn=[f"#{n}" for n in range(1, 41)])
    expected = expected[["text"]] if dataset == "text" else expected
    assert sorted(kept(tmp_path).to_numpy().tolist()) == sorted(expected.to_numpy().tolist())


@pytest.mark.parametrize("spell", [int, "078-05-{}".format])
@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["dataset.columns.ignore=[ssn]"],
        ["dataset=events", "dataset.columns.mark=label", "dataset.allow_repeats=true"],
    ],
)
def test_entities_stay_apart_under_serial_numbers(frame, tmp_path, settings, spell):
    patients = frame["id"].str[1:].astype(int) // 3
    frame = frame.assign(ssn=(1120 + 7 * patients).map(spell))
    model = seqexp.fit(*settings, *TINY, data=frame, run_dir=tmp_path)
    numbers = kept(tmp_path)["ssn"].astype(str).str.lstrip("#").astype(int)
    assert numbers.tolist() == (patients + 1).tolist()
    assert "ssn" in model.result["held_out"]["test"]


def test_rows_of_an_ignored_name_lose_their_values(frame, tmp_path):
    rows = frame.assign(ssn=78051120).melt(["id", "time", "label"], ["pulse", "ssn"])
    columns = ["name=variable", "value=value", "ignore=[ssn]"]
    seqexp.fit(*(f"dataset.columns.{c}" for c in columns), *TINY, data=rows, run_dir=tmp_path)
    assert kept(tmp_path)["value"].dropna().tolist() == frame["pulse"].tolist()


def test_a_run_that_holds_every_column_goes_on_with_them(frame, tmp_path):
    frame = frame.assign(ssn=frame["id"])
    settings = "dataset=table", "dataset.columns.ignore=[ssn]", "model=lstm", *TINY
    with saved_in(tmp_path, frame) as root:
        seqexp.fit(*settings, f"dataset.root={root}", "trainer.max_steps=1", run_dir=tmp_path)
    assert seqexp.fit(*settings, data=frame, run_dir=tmp_path).result["steps"] > 1
    assert list(tmp_path.glob("data-*")) == [root]
