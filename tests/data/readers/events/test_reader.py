import json

import numpy as np
import pandas as pd
import pytest

from seqexp.data.cache import prepare
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.events.timeline import EventBatch, Timeline
from seqexp.data.record import Record
from seqexp.data.sources import Sources
from seqexp.errors import SeqexpError

EXPECTED = [([0.5, 1.25, 1234.5], ["1", "2", "1"]), ([2.0, 3.5], ["3", "1"])]
RECORDS = [{"time_since_start": t, "type_event": list(map(int, m))} for t, m in EXPECTED]
ROWS = [("b", 3.5, 1), ("a", 1234.5, 1), ("a", 0.5, 1), ("b", 2, 3), ("a", 1.25, 2)]
PAIR = {"time-1-train.txt": "0.5 1.25 1234.5 \n2 3.5\n", "event-1-train.txt": "1 2 1\n3 1\n\n"}
TABLE = "id,time,mark\n" + "".join(f"{i},{t},{m}\n" for i, t, m in ROWS)


def gaps_of(line, date_unit=None):
    return EventBatch.of([Record("", line)]).gaps(date_unit)


def reader(folder, files, **settings):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return Events(root=str(folder), **settings)


def contents(records):
    return [(record.data.times.tolist(), record.data.marks) for record in records]


@pytest.mark.parametrize(
    "files",
    [
        PAIR,
        {"train.json": json.dumps(RECORDS, indent=2)},
        {"train.json": "\n".join(map(json.dumps, RECORDS))},
        {"train.jsonl": "\n".join(map(json.dumps, RECORDS))},
        {"t.csv": TABLE},
        {"t.csv": "\ufeffExport\r\n\r\n" + TABLE.upper().replace(",", ";").replace(".", ",")},
        {"t.tsv": "User ID\tTimestamp\tType\n" + "".join(f"{i}\t{t}\t{m}.0\n" for i, t, m in ROWS)},
        {"t.jsonl": "\n".join(json.dumps({"id": i, "time": t, "mark": m}) for i, t, m in ROWS)},
    ],
)
def test_every_format_gives_the_same_events(tmp_path, files):
    assert contents(reader(tmp_path, files).records()) == EXPECTED
    unmarked = Events(root=str(tmp_path), marked=False)
    assert contents(unmarked.records()) == [(times, None) for times, _ in EXPECTED]


def test_a_blank_line_is_an_empty_sequence_only_within_a_window(tmp_path):
    events = reader(tmp_path, {"t.txt": "1\t2\r\n\r\n3 4\r\n"})
    assert [(r.data.start, r.data.end) for r in events.records()] == [(None, None)] * 2
    assert events.notes == {"empty sequences skipped, since they have no window": 1}
    lines = [record.data for record in Events(root=str(tmp_path), end="10").records()]
    assert [gaps_of(line).tolist() for line in lines] == [[1, 1, 8], [10], [3, 1, 6]]


def test_each_id_may_have_its_own_window_and_no_events(tmp_path):
    table = (
        "id,time,mark,from,to\n"
        "a,03/01/2013,x,01/01/2013,20/01/2013\na,04/01/2013,y,,\nb,,,05/01/2013,07/01/2013\n"
    )
    events = reader(tmp_path, {"t.csv": table}, columns={"start": "from", "end": "to"})
    assert [gaps_of(r.data, "days").tolist() for r in events.records()] == [[2, 1, 16], [2]]


def test_dates_take_a_window_from_the_settings(tmp_path):
    table = {"t.csv": "id,time\na,20130102\na,20130201\n"}
    with pytest.raises(SeqexpError, match="row 2: '20130102' may be a date or a number"):
        list(reader(tmp_path, table).records())
    events = reader(tmp_path, table, time_format="%Y%m%d", start="20130101", end="2013-02-01T06:00")
    assert gaps_of(next(events.records()).data, "hours").tolist() == [24, 720, 6]


def test_splits_come_from_names_or_a_column_and_folds_from_the_setting(tmp_path):
    files = {
        f"{k}-{n}-{s}.txt": f"{n}"
        for k in ("time", "event")
        for n in "12"
        for s in ("train", "test")
    }
    records = list(reader(tmp_path, files, fold=2).records())
    assert {r.split: r.data.marks for r in records} == {"train": ["2"], "test": ["2"]}
    assert next(Events(root=str(tmp_path)).records()).data.marks == ["1"]
    with pytest.raises(SeqexpError, match=r"no fold 3.* one of 1, 2"):
        list(Events(root=str(tmp_path), fold=3).records())
    first = Events(root=str(tmp_path)).sources(tmp_path)
    assert Events(root=str(tmp_path), folds=3, fold=2).sources(tmp_path) == first
    (tmp_path / "t.csv").write_text("id,time,split\na,1,Train\na,2,dev\n")
    assert [r.split for r in Events(root=str(tmp_path / "t.csv")).records()] == ["train", "valid"]


def test_a_changed_file_of_marks_changes_the_cache_key(tmp_path):
    before = Sources.of(reader(tmp_path, PAIR)).hashes
    assert Sources.of(reader(tmp_path, {"event-1-train.txt": "1 2 2\n3 1\n"})).hashes != before


def test_marks_that_look_alike(tmp_path):
    events = reader(tmp_path, {"t.csv": "id,time,mark\na,1,\u00e9\na,2,e\u0301\na,3,\u00c9\n"})
    assert events.fit(list(events.records())).symbols[1:] == ["\u00e9", "\u00c9"]
    assert events.notes == {"marks that differ from another only in letter case": 1}


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"t.txt": "1 2\n1 nan\n"}, {}, "t.txt, line 2: event 2, at nan"),
        ({"t.txt": "1 3 2\n"}, {}, "line 1: event 3, at 2.0, is earlier"),
        ({"t.txt": "0,5 1,5\n"}, {}, "line 1: '0,5' .*dataset.decimal=comma"),
        ({"t.txt": "1 12\n"}, {"end": "10"}, "line 1: event 2, at 12.0, is after the end"),
        ({"t.txt": "-1 2\n"}, {"end": "10"}, "event 1, at -1.0, is before the start"),
        ({"t.txt": "\n"}, {"start": "5", "end": "4"}, "ends before it starts"),
        ({"t.txt": "1\n"}, {"end": "2013-01-01"}, "times are numbers"),
        ({"train.txt": "1 2\n", "test.txt": ""}, {}, "test.txt has no events"),
        ({**PAIR, "event-1-train.txt": "1 2 1\n"}, {}, "Line 2 has 2 times .* 0 marks"),
        ({"time-1-train.txt": "1 2\n"}, {}, "Put event-1-train.txt beside it"),
        ({"t.json": '[{"time_since_start": [1], "type_event": []}]'}, {}, "record 1: type_event"),
        ({"t.json": '{"train": []}'}, {}, "record 1: time_since_start"),
        ({"t.csv": TABLE + "c,,1\n"}, {}, "row 7: an empty cell is not a number"),
        ({"t.csv": TABLE + "a,,\n"}, {"start": "0"}, "row 7: .* a has other rows"),
        ({"t.csv": TABLE + "a,5,\n"}, {}, "row 7: an empty cell is no mark"),
        ({"t.csv": TABLE + ",5,1\n"}, {}, "row 7: an empty cell is no id"),
        ({"t.csv": TABLE + "Total,1241.75,8\n"}, {}, "row 7: 'Total' looks like"),
        ({"t.csv": TABLE}, {"columns": {"mark": "kind"}}, "no column named kind"),
        ({"t.csv": "id,time,to\na,1,5\na,2,6\n"}, {"columns": {"end": "to"}}, "row 3: '6' .* end"),
        ({"t.csv": "id,time,to\na,1,\n"}, {"columns": {"end": "to"}}, "row 2: an empty .* end"),
        ({"t.pdf": ""}, {}, "Found no events"),
    ],
)
def test_bad_input_is_named(tmp_path, files, settings, message):
    with pytest.raises(SeqexpError, match=message):
        list(reader(tmp_path, files, **settings).records())


def test_inputs_keep_their_order_and_need_no_end(tmp_path):
    events = reader(tmp_path, {"t.csv": TABLE}, start="0", columns={"end": "to"})
    records = list(events.read_inputs(tmp_path / "t.csv"))
    assert [(r.id, r.data.start, r.data.end) for r in records] == [("b", 0, None), ("a", 0, None)]


def test_rmtpp_pairs_need_no_fold(tmp_path):
    files = {name.replace("-1", ""): text for name, text in PAIR.items()}
    assert contents(reader(tmp_path, files).records()) == EXPECTED
    (tmp_path / "time-train.txt").replace(tmp_path / "event-train.txt")
    assert contents(Events(root=str(tmp_path)).records()) == [(t, None) for t, _ in EXPECTED]


@pytest.mark.parametrize(
    ("name", "times", "gaps"),
    [
        ("t.csv", [1_700_000_000_000_000_000 + n for n in (1, 4, 9)], [3, 5]),
        ("t.parquet", [1_700_000_000_000_000_000 + n for n in (1, 4, 9)], [3, 5]),
        ("t.txt", [1_700_000_000_000_000_000 + n for n in (1, 4, 9)], [3, 5]),
        ("t.csv", [f"1700000000.12345678{n}" for n in (1, 4, 9)], [3e-9, 5e-9]),
        ("t.csv", [f"2024-03-14 08:30:00.12345678{n}" for n in (1, 4, 9)], [3e-9, 5e-9]),
        ("t.csv", [f"14 Mar 2024 08:30:00.12345{n}" for n in (1, 4, 9)], [3e-6, 5e-6]),
    ],
)
def test_fine_times_keep_their_digits_and_their_order(tmp_path, name, times, gaps):
    frame = pd.DataFrame({"id": "a", "time": times[::-1]})
    if name == "t.txt":
        (tmp_path / name).write_text(" ".join(map(str, times)))
    else:
        (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name)
    events = Events(root=str(tmp_path), date_unit="seconds")
    (record,) = events.records()
    assert gaps_of(record.data)[:-1] == pytest.approx(gaps, rel=1e-6)
    assert events.fit([record]).resolution == pytest.approx(gaps[1] - gaps[0], rel=1e-6)


@pytest.mark.parametrize(
    ("spell", "per_unit"),
    [
        ("{:.12g}".format, 60_000),
        ("{:.6f}".format, 60_000),
        (lambda time: str(np.float32(time)), 60),
        (repr, 60_000),
        ("{:.3f}".format, 1000),
    ],
)
def test_the_tick_is_found_in_rounded_times(tmp_path, spell, per_unit):
    ticks = np.random.default_rng(0).exponential(300, (20, 60)).astype(int).cumsum(axis=1)
    text = "\n".join(" ".join(map(spell, line)) for line in (ticks / per_unit).tolist())
    events = reader(tmp_path, {"t.txt": text})
    assert events.fit(list(events.records())).resolution == pytest.approx(1 / per_unit, rel=0.05)


def test_a_fine_clock_with_few_events_keeps_its_tick(tmp_path):
    events = reader(tmp_path, {"t.txt": "0 500 1001 1750 2900 3950 4562 5999"})
    assert events.fit(list(events.records())).resolution == 1


def test_a_date_and_a_time_of_day_may_have_a_column_each(tmp_path):
    events = reader(tmp_path, {"t.csv": "id,date,time\na,2024-03-15,8:30\na,2024-03-14,9:30\n"})
    assert gaps_of(next(events.records()).data, "hours").tolist() == [23, 0]


def test_a_data_frame_is_read_as_its_file_would_be(tmp_path):
    events = reader(tmp_path, {"t.csv": TABLE})
    frame = pd.read_csv(tmp_path / "t.csv")
    assert contents(events.read_frame(frame, "0")) == EXPECTED[::-1]


def test_stackoverflow_keeps_every_event_and_makes_no_tie(real_data):
    data = prepare(Events(root=str(real_data / "stackoverflow")))
    assert sum(corpus.size for corpus in data.splits.values()) == 230_254 + 97_233
    assert not data.notes


def test_an_empty_time_of_day_is_not_midnight(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,day,at\na,2024-01-01,15\na,2024-01-01,930\nb,,\n")
    events = Events(root=str(path), columns={"time": "day", "clock": "at"}, start="2024-01-01")
    assert gaps_of(next(events.records()).data, "hours").tolist() == [0.25, 9.25, 0]
    path.write_text("id,day,at\na,2024-01-01,9:30\na,2024-01-02,\n")
    with pytest.raises(SeqexpError, match="row 3: an empty cell is no time of day"):
        list(events.records())


def test_a_subclass_may_give_marks_as_an_array():
    line = Timeline(np.array([1.0, 2.5]), np.array(["a", "b"]))
    assert Events().fit([Record("", line)]).symbols == ["<unk>", "a", "b"]


MARKS = ["log in", "log\u00a0in", "\uff4c\uff4f\uff47\u3000in"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id,time,mark\n" + "".join(f"a,{t},{m}\n" for t, m in enumerate(MARKS))},
        {"a.json": json.dumps([{"time_since_start": [0, 1, 2], "type_event": MARKS}])},
    ],
)
def test_a_mark_has_one_spelling_of_its_spaces_and_letters(tmp_path, files):
    assert contents(reader(tmp_path, files).records()) == [([0, 1, 2], ["log in"] * 3)]


def test_the_training_file_settles_the_order_of_dates_for_the_test_and_for_new_files(tmp_path):
    def dated(*days):
        return "id,time\n" + "".join(f"{i},{day}/04/2024\n" for i in "abc" for day in days)

    files = {"train.csv": dated(20, 25), "test.csv": dated("01", "03")}
    events = reader(tmp_path, files)
    assert gaps_of(next(events.records()).data, "days")[0] == 2
    later = Events()
    later.trained_codec = prepare(events).codec
    assert gaps_of(next(later.read_inputs(tmp_path / "test.csv")).data, "days")[0] == 2


@pytest.mark.parametrize(
    ("name", "group", "together"),
    [("account_id", None, True), ("who", "who", True), ("account_id", "false", False)],
)
def test_the_sequences_of_an_account_share_a_split(tmp_path, name, group, together):
    rows = (f"{n // 5}-{n},{t * (n + 1)},u{n // 5}\n" for n in range(100) for t in range(3))
    files = {"a.csv": f"id,time,{name}\n" + "".join(rows)}
    splits = prepare(reader(tmp_path, files, columns={"group": group})).splits.values()
    accounts = [{id_.split("-")[0] for id_ in corpus.all_texts("id")} for corpus in splits]
    assert (sum(map(len, accounts)) == 20) == together
