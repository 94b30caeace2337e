import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table
from seqexp.data.targets import Class

NAN = np.nan
CLEAN = """id,time,pulse,ward,age,label
b,3,80.5,icu,,yes
a,2,,,61,no
a,1,1070.25,home,,
b,0,NA,icu,45,yes
"""


@pytest.fixture
def table(tmp_path):
    def make(text, name="t.csv", columns=None, **settings):
        (tmp_path / name).write_text(text)
        return Table(root=str(tmp_path / name), columns=TableColumns(**columns or {}), **settings)

    return make


def plain(reader):
    return [
        (r.id, s.names, np.nan_to_num(s.values, nan=-1).tolist(), s.times.tolist(), s.label)
        for r in reader.records()
        for s in [r.data]
    ]


def many(row, header="id,time,x,label", ids=40, length=3):
    return "\n".join([header, *(row(i, t) for i in range(ids) for t in range(length))]) + "\n"


def test_rows_become_sequences_in_order_of_time(table):
    a, b = (record.data for record in table(CLEAN, columns={"static": "age"}).records())
    assert a.names == ("pulse", "age")
    np.testing.assert_equal(a.values, [[1070.25, 61], [NAN, 61]])
    np.testing.assert_equal(b.values, [[NAN, 45], [80.5, 45]])
    assert (a.categories["ward"].tolist(), a.tags.tolist()) == (["home", ""], ["", "no"])
    assert (a.label, b.label, b.times.tolist()) == ("no", "yes", [0, 3])


def test_only_a_column_named_static_is_filled_in_from_later_rows(table):
    a, _ = table(CLEAN).records()
    np.testing.assert_equal(a.data.values[:, 1], [NAN, 61])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("80.5", "80,5").replace("1070.25", "1.070,25"),
        "Ward export\n\n" + CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace("80.5", "$80.5").replace("1070.25", '"$1,070.25"'),
        CLEAN.replace("NA", "-").replace("id,time", "ID,Time"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
    ids=["decimal commas", "title", "currency", "dash", "row numbers"],
)
def test_a_table_as_people_save_it(table, text):
    assert plain(table(text, "saved.csv")) == plain(table(CLEAN))


def test_json_lines_may_leave_keys_out(table):
    rows = pd.read_csv(table(CLEAN).root).to_dict("records")
    text = "\n".join(json.dumps({k: v for k, v in row.items() if v == v}) for row in rows)
    assert plain(table(text, "t.jsonl")) == plain(table(CLEAN))


def test_parquet_keeps_numbers_dates_and_categories(table, tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.read_csv(table(CLEAN).root).astype({"ward": "category"})
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "t.parquet")
    assert plain(Table(root=str(tmp_path / "t.parquet"))) == plain(table(CLEAN))
    with pytest.raises(SeqexpError, match=r"Cannot read the Parquet file"):
        plain(table(CLEAN, "text.parquet"))


def test_codes_are_categories_and_a_sentinel_is_missing(table):
    text = "id,time,zip,x\na,1,02134,-999.0\na,2,10001,4\n"
    (record,) = table(text, missing=["-999"]).records()
    assert record.data.categories["zip"].tolist() == ["02134", "10001"]
    np.testing.assert_equal(record.data.values, [[NAN], [4]])


def test_text_is_missing_only_as_the_marks_are_spelled_and_that_is_counted(table):
    text = "id,time,test,x\na,1,Na,Nan\na,2,NA,NA\na,3,K,3\n"
    (record,) = (reader := table(text)).records()
    assert record.data.categories["test"].tolist() == ["Na", "", "K"]
    np.testing.assert_equal(record.data.values[:, 0], [NAN, NAN, 3])
    note = "cells of test that say NA, taken as missing (dataset.missing=[] keeps them as text)"
    assert +reader.notes == {note: 1}
    (record,) = table(text, missing=[]).records()
    assert record.data.categories["test"].tolist() == ["Na", "NA", "K"]
    np.testing.assert_equal(record.data.values[:, 0], [NAN, NAN, 3])


def test_codes_that_are_one_number_are_different_classes_and_categories(table, tmp_path):
    codes = ["0117", "0117", "117", "042", "0042"]
    reader = table(
        many(lambda i, t: f"{i},{t},{codes[(i + t) % 5]},{codes[i % 5]}"), allow_repeats=True
    )
    data = prepare(reader)
    classes = data.codec.target_of(Class).classes
    assert sorted(classes) == sorted(set(codes))
    for corpus in data.splits.values():
        found = [classes[label] for label in corpus.sequences["label"]]
        assert found == [codes[int(id_) % 5] for id_ in corpus.all_texts("id")]
    (tmp_path / "new.csv").write_text("id,time,x\nn,0,117\n")
    (record,) = reader.read_inputs(tmp_path / "new.csv")
    assert (
        data.codec.symbols[0][data.codec.encode(record, Counter()).tokens["categories"][0, 0]]
        == "117"
    )


def test_one_leading_zero_is_a_slip_unless_the_column_has_codes_of_one_width(table):
    def row(i, t):
        return f"{i},{t},08,02134" if i + t == 0 else f"{i},{t},{10 + i + t},{10_000 + t}"

    first = next((reader := table(many(row, "id,time,x,zip"))).records())
    assert (first.data.values[:, 0].tolist(), list(first.data.categories)) == ([8, 11, 12], ["zip"])
    assert [n for note, n in reader.notes.items() if "x with a leading zero" in note] == [1]


def test_a_time_of_day_is_joined_to_its_date_or_asked_about(table):
    text = "id,date,time,x\na,2024-03-15,830,1\na,2024-03-14,930,0\n"
    with pytest.raises(SeqexpError, match=r"row 3: '930' .* dataset.columns.clock=time"):
        plain(table(text))
    for reader in (
        table(text, "digits.csv", columns={"time": "date", "clock": "time"}),
        table(text.replace("30,", ":30,")),
    ):
        (record,) = reader.records()
        assert (record.data.values.tolist(), record.data.categories) == ([[0], [1]], {})
        assert np.diff(record.data.times) == 23 * 3600


def test_times_of_day_that_pass_midnight_are_not_taken_as_elapsed(table):
    text = "id,time,x\na,23:30,0\na,00:30,1\n"
    with pytest.raises(SeqexpError, match=r"row 3: '00:30' .* dataset.time_format=elapsed"):
        plain(table(text))
    assert plain(table(text, time_format="elapsed"))[0][3] == [1800, 84_600]


def test_months_are_dates_that_cut_offs_may_name(table):
    text = "month,sales\n" + "".join(f"2001-{month:02},{month}\n" for month in range(1, 7))
    reader = table(text, columns={"id": False, "time": "month"}, cutoffs=["2001-04", "2001-06"])
    assert [len(record.data.values) for record in reader.records()] == [3, 5, 6]


def test_rows_of_name_and_value_become_columns(table):
    text = "id,time,what,value\na,1,Na,140\na,0,HR,80\na,1,HR,82\na,1,HR,84\nb,0,ward,icu\n"
    a, b = table(text, columns={"name": "what", "value": "value"}).records()
    assert (a.data.names, a.data.times.tolist()) == (("HR", "Na"), [0, 1, 1])
    np.testing.assert_equal(a.data.values, [[80, NAN], [82, 140], [84, NAN]])
    assert b.data.categories["ward"].tolist() == ["icu"]
    with pytest.raises(SeqexpError, match="row 3: 'high' is not a number, as the rest of HR"):
        plain(table(text.replace("80", "high"), columns={"name": "what", "value": "value"}))


def test_a_data_frame_is_read_as_its_file_would_be(table):
    reader = table(CLEAN)
    frame = pd.read_csv(reader.root).astype({"ward": "category"})
    b, a = reader.read_frame(frame.set_index("id"), "0")
    assert (a.id, a.data.categories["ward"].tolist(), b.data.times.tolist()) == (
        "a",
        ["home", ""],
        [0, 3],
    )
    assert [record.id for record in reader.read_frame(frame.drop(columns="id"), "7")] == ["7"]
    with pytest.raises(SeqexpError, match=r"^DataFrame 0 has no column named time"):
        reader.read_frame(frame.drop(columns="time"), "0")


def test_true_and_false_have_one_spelling(table):
    (record,) = table("id,time,on\na,1,TRUE\na,2,True\na,3,false\n").records()
    assert record.data.categories["on"].tolist() == ["true", "true", "false"]


def test_one_long_series_needs_neither_id_nor_time(table):
    (record,) = table("x,y\n3,1\n2,5\n", columns={"id": "false", "time": False}).records()
    assert (record.id, record.data.values.tolist()) == ("t", [[3, 1], [2, 5]])


def test_blank_rows_are_counted_where_only_position_tells_the_time(table):
    reader = table("x\n3\n\n2\n\n", columns={"id": False, "time": False})
    assert len(next(reader.records()).data.values) == 2
    assert [count for what, count in reader.notes.items() if "blank" in what] == [1]


def test_a_list_from_the_command_line_may_hold_any_name():
    assert TableColumns(ignore="[Temp (°C), 'a b']").ignore == ["Temp (°C)", "a b"]


def test_a_list_of_numeric_columns_leaves_the_others_out(table):
    a, _ = table(CLEAN, columns={"numeric": ["Pulse"]}).records()
    assert (a.data.names, a.data.categories) == (("pulse",), {})


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (CLEAN + "b,4,<5,icu,,\n", {}, "row 6: '<5' is not a number, as the rest of pulse"),
        (CLEAN + ",4,5,icu,,\n", {}, "row 6: an empty cell is no id"),
        (CLEAN + "b,,5,icu,,\n", {}, "row 6: an empty cell is not a number"),
        (CLEAN + "b,4,5,icu,46,\n", {"static": "age"}, "row 6: '46' is not the age that b has"),
        (CLEAN, {"label": "outcome"}, "no column named outcome; found 'id', 'time'"),
        (CLEAN, {"ignore": ["puls"]}, "Did you mean pulse"),
        (CLEAN, {"label": "pulse", "numeric": ["pulse"]}, "would give the answer away"),
        ("1.5,2\n3,4\n", {"id": False, "time": False}, "begins with numbers"),
        (CLEAN + "Total,6,1150.75,,106,\n", {}, "row 6: 'Total' looks like a row of totals"),
        (CLEAN.splitlines()[0], {}, "has no rows"),
        ("id,time,split\na,1,test\na,2,train\n", {}, "row 3: 'train' comes after a row of a later"),
    ],
)
def test_bad_input_is_named(table, text, columns, message):
    with pytest.raises(SeqexpError, match=message):
        list(table(text, columns=columns).records())


def test_the_log_says_how_each_column_was_taken(table):
    header = "id,time,x,age,ward,name,void,label"
    text = many(lambda i, t: f"{i},{t},{i * t},{i},w{t},n{i}-{t},,{i % 2}", header, ids=80)
    lines = [line.strip() for line in prepare(table(text)).codec.explain()]
    assert lines[:7] == [
        "id: id",
        "time: time",
        "label: label",
        "numeric: x",
        "numeric, constant within a sequence: age",
        "categorical: ward (3 values)",
        "from the time: the gap since the row before",
    ]
    assert [line.rpartition(": ")[2] for line in lines[7:9]] == ["void", "name"]


def test_a_copy_of_the_label_is_refused_unless_it_is_listed(table):
    text = many(lambda i, t: f"{i},{t},{['home', 'died'][i % 2]},{i % 2}")
    with pytest.raises(SeqexpError, match="x gives the label label away"):
        prepare(table(text))
    assert prepare(table(text, columns={"categorical": "x"})).codec.categorical == ["x"]


def test_a_group_stays_in_one_split(table):
    text = many(lambda i, t: f"p{i // 4}-{i},{t},{t},p{i // 4}", "id,time,x,patient")
    data = prepare(table(text, columns={"group": "patient"}))
    patients = [{id_.split("-")[0] for id_ in c.all_texts("id")} for c in data.splits.values()]
    assert sorted(map(len, patients)) == [1, 1, 8]
    assert data.codec.categorical == []


def test_groups_that_would_leak_are_refused(table):
    text = many(
        lambda i, t: f"{i},{t},p{i // 4},{'test' if i > 1 else 'train'}", "id,time,patient,split"
    )
    with pytest.raises(SeqexpError, match="patient p0 is in"):
        prepare(table(text, columns={"group": "patient"}))


def test_too_few_groups_are_said_to_be_shared(table):
    text = many(lambda i, t: f"{i},{t},p{i % 2},{i * t % 7}", "id,time,patient,x")
    (warning,) = prepare(table(text, columns={"group": "patient"})).warnings
    assert "patients of test and valid are shared with training" in warning


def test_nothing_after_a_cut_off_reaches_training(table):
    def data(late):
        text = many(lambda i, t: f"{i},{t},{t + i},{i + t * (late if t >= 4 else 1)}", length=8)
        return prepare(table(text, cutoffs=["4", "6"]))

    one, other = data(2), data(3)
    assert one.codec == other.codec
    np.testing.assert_equal(one.splits["train"].tokens, other.splits["train"].tokens)
    # Each row but the first is forecast once, in its own split, from all the rows before it.
    counts = {s: c.by_sequence(c.tokens["next_count"])[0].tolist() for s, c in one.splits.items()}
    assert counts == {
        "train": [1, 1, 1, 0],
        "valid": [0, 0, 0, 1, 1, 0],
        "test": [0, 0, 0, 0, 0, 1, 1, 0],
    }


def test_a_sequences_label_belongs_to_the_split_in_which_it_ends(table):
    reader = table("id,time,label\na,1,y\na,5,y\nb,1,n\n", cutoffs=["3"])
    found = [(r.id, r.split, r.data.label, r.data.tags is None) for r in reader.records()]
    assert found == [
        ("a", "train", None, True),
        ("a", "test", "y", False),
        ("b", "train", "n", False),
    ]


def test_a_cut_off_past_the_end_is_refused(table):
    with pytest.raises(SeqexpError, match=r"leave no row .* to test"):
        prepare(table(many(lambda i, t: f"{i},{t},{t},{i % 2}"), cutoffs=["9"]))


def test_new_files_need_no_label_and_may_order_and_spell_columns_otherwise(table, tmp_path):
    header = "id,time,x,y,code,outcome"
    codes = ["1.50", "2", "V", "V"]
    text = many(lambda i, t: f"{i},{t},{i % 9},{t},{codes[t]},{i % 2}", header, 40, 4)
    reader = table(text, columns={"label": "outcome"})
    data = prepare(reader)
    (tmp_path / "new.csv").write_text("y,code,id,time,x,extra\n1,2,n,1,7,q\n0,1.50,n,0,7,q\n")
    (record,) = reader.read_inputs(tmp_path / "new.csv")
    tokens = data.codec.encode(record, Counter()).tokens
    assert [data.codec.symbols[0][i] for i in tokens["categories"][:, 0]] == ["1.50", "2"]
    restored = tokens["values"][:, :2] * data.codec.deviation + data.codec.mean
    np.testing.assert_allclose(restored, [[7, 0], [7, 1]], atol=1e-5)
    assert tokens["row"].tolist() == [3, 2]


def dated(days, x):
    return "id;date;x;label\n" + "".join(f"{i};{d};{x};{i % 2}\n" for i in range(6) for d in days)


CLEAR = dated(["24/03/2024", "25/03/2024"], "2,5")
OPEN = dated(["01/04/2024", "02/04/2024"], "1,250")


@pytest.mark.parametrize(("train", "test"), [(CLEAR, OPEN), (OPEN, CLEAR)])
def test_one_file_settles_the_spelling_of_the_others(tmp_path, train, test):
    (tmp_path / "train.csv").write_text(train)
    (tmp_path / "test.csv").write_text(test)
    records = list(Table(root=str(tmp_path)).records())
    assert {np.diff(record.data.times).item() for record in records} == {86_400}
    assert {record.data.values[0, 0] for record in records} == {2.5, 1.25}


def test_files_that_disagree_settle_nothing(tmp_path):
    (tmp_path / "train.csv").write_text(OPEN)
    (tmp_path / "dev.csv").write_text(dated(["25/03/24"], "2,5"))
    (tmp_path / "test.csv").write_text(dated(["03/25/2024"], "2,5"))
    with pytest.raises(SeqexpError, match="more than one way"):
        list(Table(root=str(tmp_path)).records())


@pytest.mark.parametrize("text", [OPEN, dated(["2024-04-01", "2024-04-02"], "1.25")])
def test_a_trained_run_remembers_the_spelling(table, tmp_path, text):
    codec = prepare(table(CLEAR)).codec
    reader = table(text, "new.csv")
    reader.trained_codec = codec
    for records in (reader.read_inputs(tmp_path / "new.csv"), reader.records()):
        series = next(records).data
        assert (np.diff(series.times).item(), series.values[0, 0]) == (86_400, 1.25)


@pytest.mark.parametrize("unit", [" kg", "kg", "\u00a0°C", " mg/dL", " kg/m2"])
def test_numbers_with_one_unit_are_numbers(table, tmp_path, unit):
    reader = table(many(lambda i, t: f"{i},{t},{i}.{t}{unit},{i % 2}"))
    assert prepare(reader).codec.numeric == ["x"]
    (tmp_path / "new.csv").write_text(f"id,time,x\nn,0,72.5{unit}\nn,1,70\n")
    assert next(reader.read_inputs(tmp_path / "new.csv")).data.values.tolist() == [[72.5], [70]]
    (tmp_path / "new.csv").write_text("id,time,x\nn,0,160 lb\n")
    with pytest.raises(SeqexpError, match="'160 lb' is not a number of"):
        next(reader.read_inputs(tmp_path / "new.csv"))


@pytest.mark.parametrize("usual", ["<0.5", "negative"])
def test_a_measurement_that_is_mostly_text_is_asked_about(table, usual):
    text = many(lambda i, t: f"{i},{t},{usual if t else i + 0.5},{i % 2}")
    with pytest.raises(SeqexpError, match=f"row 3: '{usual}' is not a number.*dataset.missing"):
        prepare(table(text))
    assert prepare(table(text, missing=[usual])).codec.numeric == ["x"]


@pytest.mark.parametrize(
    "cell", [lambda i: f"{i % 4 * 5} mg", lambda i: f"{i}B", lambda i: f"0{i}" if i else "V58"]
)
def test_a_doses_levels_and_codes_are_categories(table, cell):
    (record, *_) = table(many(lambda i, t: f"{i},{t},{cell(i * t)},{i % 2}")).records()
    assert list(record.data.categories) == ["x"]


def test_a_category_has_one_spelling_of_its_spaces_and_letters(table):
    wards = ["day care", "day\u00a0care", "\uff44\uff41\uff59\u3000care"]
    codec = prepare(table(many(lambda i, t: f"{i},{t},{wards[t]},{i % 2}"))).codec
    assert codec.symbols == [["", "<unk>", "day care"]]


def test_a_column_of_two_numbers_is_asked_about(table):
    text = many(lambda i, t: f"{i},{t},{100 + i}/{60 + t},{i % 2}")
    with pytest.raises(SeqexpError, match=r"'100/60' holds two numbers.*categorical=\[x\]"):
        prepare(table(text))
    assert prepare(table(text, columns={"categorical": "[x]"})).codec.categorical == ["x"]
