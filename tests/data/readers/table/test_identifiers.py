from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare, prepare_again
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table
from seqexp.data.sources import Sources

RANDOM = np.random.default_rng(0)
PATIENT = np.arange(240) // 4
COINS = RANDOM.integers(0, 2, 60)[PATIENT]
SORTED = PATIENT // 30
MRN = RANDOM.choice(900_000, 60, replace=False)[PATIENT] + 100_000
AGE = RANDOM.integers(20, 90, 60)[PATIENT]
TEXT = np.char.add("k", MRN.astype(str))


def stays(label=COINS, **static):
    """240 stays of three rows. The ids of a patient's four stays begin alike."""
    ids = [f"{patient}-{stay}" for stay, patient in enumerate(PATIENT)]
    frame = pd.DataFrame({"id": ids, **static, "label": label}).loc[np.arange(720) // 3]
    pulse = np.random.default_rng(1).integers(50, 120, 720)
    return frame.assign(time=np.arange(720) % 3, pulse=pulse).reset_index(drop=True)


@pytest.fixture
def table(tmp_path):
    def make(frame, columns=None, **settings):
        frame.to_csv(tmp_path / "t.csv", index=False)
        columns = TableColumns(**columns or {})
        return Table(root=str(tmp_path / "t.csv"), columns=columns, **settings)

    return make


def inputs(data):
    return {*data.codec.numeric, *data.codec.categorical}


def keeps_patients_together(data):
    patients = [{id_.split("-")[0] for id_ in c.all_texts("id")} for c in data.splits.values()]
    return sum(map(len, patients)) == len(set().union(*patients))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("who", TEXT, COINS),
        ("who", TEXT, RANDOM.integers(0, 2, 240)),
        ("who", MRN, COINS),
        ("who", PATIENT + 1001, SORTED),
        ("who", MRN, RANDOM.normal(size=60)[PATIENT]),
        ("who", MRN, COINS * 4 + np.random.default_rng(2).normal(size=240)),
        ("PatientID", MRN, RANDOM.integers(0, 2, 240)),
        ("subject", PATIENT // 10, COINS),
        ("device_id", PATIENT // 5, COINS),
    ],
    ids=[
        "text",
        "own labels",
        "number",
        "counted",
        "regression",
        "noisy",
        "named",
        "few",
        "suffix",
    ],
)
def test_an_entity_is_no_input_and_stays_in_one_split(table, name, values, label, shuffled):
    frame = stays(label, **{name: values})
    data = prepare(table(frame.sample(frac=1, random_state=0) if shuffled else frame))
    assert inputs(data) == {"pulse"}
    assert keeps_patients_together(data)


def test_a_fold_keeps_an_entity_together(table):
    assert keeps_patients_together(prepare(table(stays(who=TEXT), folds=3, fold=2)))


@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("place", np.char.add("w", (PATIENT % 4).astype(str)), PATIENT % 2),
        ("ward", np.char.add("w", (PATIENT % 12).astype(str)), PATIENT % 2),
        ("years", AGE, AGE > 55),
        ("load", AGE, AGE * 1.5 + AGE % 3),
        ("income", RANDOM.integers(10_000, 90_000, 240), COINS),
        ("dose", np.where(PATIENT < 24, np.arange(240) + 7, 0) ** 2, (PATIENT < 24) * MRN % 2),
        ("coupon", np.where(PATIENT < 24, TEXT, "none"), COINS),
        ("product", np.char.add("p", RANDOM.zipf(1.3, 240).clip(0, 99).astype(str)), COINS),
        ("breed", np.char.add("b", RANDOM.integers(0, 30, 240).astype(str)), COINS),
        ("icd10", np.char.add("C", (PATIENT // 2).astype(str)), PATIENT // 2 % 2),
        ("mass", np.sort(RANDOM.integers(40, 140, 240)), RANDOM.random(240) < PATIENT / 60),
        ("angle", RANDOM.permutation(240) // 10 * 15, COINS),
        ("member", np.where(PATIENT % 3, "yes", "no"), COINS),
    ],
)
def test_a_category_or_a_measurement_stays_an_input(table, name, values, label):
    label = np.where(np.arange(240) == 0, 7, label)
    data = prepare(table(stays(label, **{name: values})))
    assert inputs(data) == {"pulse", name}
    assert "group" not in data.codec.settled


def test_what_is_known_of_a_patient_stays_an_input(table):
    clinic = np.char.add("c", (PATIENT // 4).astype(str))
    data = prepare(table(stays(who=MRN, years=AGE, clinic=clinic, mass=MRN / 7)))
    assert inputs(data) == {"pulse", "years", "clinic", "mass"}
    assert data.codec.settled["group"] == "who"


def test_a_measurement_that_tells_patients_apart_keeps_them_together(table):
    data = prepare(table(stays(mass=MRN / 7)))
    assert inputs(data) == {"pulse", "mass"}
    assert keeps_patients_together(data)


@pytest.mark.parametrize(
    ("columns", "is_input", "together"),
    [
        ({"ignore": ["patient"]}, False, True),
        ({"numeric": ["pulse"]}, False, True),
        ({"categorical": ["patient"]}, True, True),
        ({"group": False}, False, False),
    ],
)
def test_the_users_settings_for_an_entity(table, columns, is_input, together):
    data = prepare(table(stays(patient=TEXT), columns))
    assert ("patient" in inputs(data), keeps_patients_together(data)) == (is_input, together)


def test_an_entity_may_be_in_the_table_of_labels_or_be_part_of_the_id(table, tmp_path):
    frame = stays(patient=PATIENT)
    frame[["id", "label", "patient"]].drop_duplicates().to_csv(tmp_path / "y.csv", index=False)
    beside = prepare(table(frame.drop(columns=["label", "patient"]), labels="y.csv"))
    assert (inputs(beside), keeps_patients_together(beside)) == ({"pulse"}, True)
    frame["id"] = frame.index // 3 % 4
    data = prepare(table(frame.rename(columns={"id": "visit"}), {"id": "[patient,visit]"}))
    assert (inputs(data), data.grouped_by) == ({"pulse"}, "patient")


def test_a_few_values_that_decide_the_label_are_asked_about(table):
    frame = stays(PATIENT // 5 % 2, who=np.char.add("k", (PATIENT // 5).astype(str)))
    with pytest.raises(SeqexpError, match=r"columns.group=who.*columns.static=\[who\]"):
        prepare(table(frame))
    assert inputs(prepare(table(frame, {"group": "who"}))) == {"pulse"}
    assert inputs(prepare(table(frame, {"static": "[who]"}))) == {"pulse", "who"}


def test_the_widest_entity_is_the_group_and_crossing_ones_are_asked_about(table):
    assert prepare(table(stays(person=MRN, household=PATIENT // 2))).grouped_by == "household"
    with pytest.raises(SeqexpError, match=r"group=user or dataset.columns.group=account"):
        prepare(table(stays(user=MRN, account=np.arange(240) % 7)))


def test_the_training_file_decides_for_the_others(tmp_path):
    frame = stays(who=MRN)
    frame[:600].to_csv(tmp_path / "train.csv", index=False)
    frame[600:].to_csv(tmp_path / "test.csv", index=False)
    data = prepare(Table(root=str(tmp_path)))
    assert (inputs(data), keeps_patients_together(data)) == ({"pulse"}, True)


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(720),
        5000 - 10 * np.arange(720),
        RANDOM.integers(1, 90_000, 720).cumsum(),
        np.arange(720) // 3,
        np.arange(720) // 2,
        1.7e9 + 1.5 * np.arange(720),
        np.where(np.arange(720) % 50, np.arange(720), np.nan),
    ],
    ids=["rows", "falling", "with gaps", "sequences", "episodes", "clock", "empty cells"],
)
def test_a_counter_is_no_input_unless_it_is_listed(table, counter):
    frame = stays(SORTED).assign(n=counter)
    assert inputs(prepare(table(frame))) == {"pulse"}
    assert inputs(prepare(table(frame, {"numeric": "[n,pulse]"}))) == {"pulse", "n"}


def test_numbers_by_which_the_labels_are_sorted_are_asked_about(table):
    frame = stays(SORTED, age=AGE, n=np.sort(RANDOM.choice(10**7, 240, replace=False)))
    with pytest.raises(SeqexpError, match=r"static=\[age,n\].*ignore=\[n\]"):
        prepare(table(frame, {"static": "[age]"}))
    assert inputs(prepare(table(frame, {"static": "[age,n]"}))) == {"pulse", "age", "n"}


@pytest.mark.parametrize(("label", "cycles"), [(SORTED, False), (COINS, True)])
def test_dates_are_no_input_where_each_label_has_its_own_period(table, label, cycles):
    frame = stays(label).assign(time=pd.date_range("2024-01-01", periods=720, freq="min"))
    assert prepare(table(frame)).codec.cycles == cycles


def test_an_entity_that_is_the_label_is_in_every_split(table):
    data = prepare(table(stays(PATIENT % 6, speaker=PATIENT % 6 + 1)))
    assert inputs(data) == {"pulse"}
    assert "group" not in data.codec.settled


def test_a_counter_is_found_once_rows_are_filtered_and_shuffled(table):
    frame = stays(SORTED).reset_index().sample(frac=0.8, random_state=0)
    assert inputs(prepare(table(frame))) == {"pulse"}


def test_a_position_and_a_running_total_are_inputs(table):
    total = RANDOM.integers(1, 30, 200).cumsum()
    frame = pd.DataFrame({"id": 0, "time": range(200), "total": total, "phase": [*range(25)] * 8})
    assert inputs(prepare(table(frame, cutoffs=["150", "180"]))) == {"total", "phase"}


def test_a_run_that_settled_nothing_keeps_its_inputs_and_splits(table):
    """Runs of earlier releases are such runs."""
    frame = stays(patient=TEXT).assign(n=np.arange(720))
    listed = {"numeric": "[pulse,n]", "categorical": "[patient]", "group": False}
    then = prepare(table(frame, listed))
    reader = table(frame)
    now = prepare_again(reader, Sources.of(reader), replace(then.codec, settled={}))
    assert now.store.about["checksums"] == then.store.about["checksums"]


def sales(items=("tea", "jam")):
    keys = pd.MultiIndex.from_product(
        [["a", "b"], items, range(12)], names=["store", "item", "time"]
    )
    return pd.DataFrame({"sold": np.arange(len(keys)) / 4}, keys).reset_index()


@pytest.mark.parametrize("items", [("tea", "jam"), (17, 4, 230)])
def test_series_that_share_an_id_are_asked_about(table, items):
    with pytest.raises(
        SeqexpError, match=r"one for each item.*'dataset.columns.id=\[store,item\]'"
    ):
        list(table(sales(items), {"id": "store"}).records())
    assert len(list(table(sales(items), {"id": "store", "categorical": "item"}).records())) == 2


@pytest.mark.parametrize("id_", ["[store, Item]", ["store", "item"]])
def test_several_columns_make_an_id(table, id_):
    records = list(table(sales().sample(frac=1, random_state=0), {"id": id_}).records())
    assert [record.id for record in records] == ["a/jam", "a/tea", "b/jam", "b/tea"]
    assert records[2].data.values[:, 0].tolist() == (np.arange(36, 48) / 4).tolist()
    assert records[2].data.categories == {}


def test_ids_of_several_columns_stay_distinct_and_join_their_labels(table, tmp_path):
    frame = pd.DataFrame({"p": ["a/b", "a"], "q": ["c", "b/c"], "time": 0, "x": [1, 2]})
    (tmp_path / "y.csv").write_text("label,q,p\nno,b/c,a\nyes,c,a/b\n")
    records = table(frame, {"id": ["p", "q"]}, labels="y.csv").records()
    assert {r.data.values.item(): r.data.label for r in records} == {1: "yes", 2: "no"}


def test_the_items_of_a_basket_are_no_series(table):
    frame = pd.DataFrame({"id": 0, "time": np.arange(60) // 3, "item": np.arange(60) % 17})
    assert len(list(table(frame).records())) == 1


def test_nixtlas_names_need_no_settings(table):
    frame = sales(["tea"]).rename(columns={"store": "unique_id", "time": "ds", "sold": "y"})
    codec = prepare(table(frame.assign(price=RANDOM.random(24)), cutoffs=["8", "10"])).codec
    assert (codec.forecast, codec.numeric) == (["y"], ["y", "price"])


def test_fine_tuning_asks_for_an_identifier_that_the_earlier_run_took(table):
    frame = stays(patient=TEXT)
    listed = {"categorical": "patient"}
    base = prepare(table(frame, listed)).codec
    with pytest.raises(SeqexpError, match=r"patient identifies .* init_from"):
        prepare(table(frame), base=base)
    assert "patient" in inputs(prepare(table(frame, listed), base=base))
