"""What makes a table fit for a paper: its bold, its columns, its names and its verdicts."""

import re

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.metrics import definitions
from seqexp.metrics.definitions import summarise
from seqexp.reporting.report import write_report
from tests.reporting.test_report import ODD, Page, read, sheet

pytestmark = pytest.mark.usefixtures("without_pictures")


def bold(folder, table="main"):
    return re.findall(r"\\textbf\{([\d.]+)", read(folder, f"table_{table}.tex"))


def header(folder):
    line = next(line for line in read(folder, "tables.md").splitlines() if line.startswith("|"))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def write_arms(write_run, errors, **more):
    """`errors` has each model's word errors in a sentence, for each seed."""
    for model, seeds in errors.items():
        for seed, count in enumerate(seeds):
            write_run({"model": model, "seed": seed}, [count] * 12, **more.get(model, {}))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"a": [5, 6, 7], "b": [1, 2, 3]}, ["20.00"]),
        ({"a": [5, 6, 7], "b": [1, 2, 3], "tie": [1, 2, 3]}, ["20.00", "20.00"]),
        ({"a": [5, 6, 7], "b": [1, 2, 3], "close": [3, 1, 5]}, ["20.00", "30.00"]),
        ({"b": [1, 2, 3], "close": [3, 1, 5]}, []),
        ({"b": [1, 2, 3], "steady": [2, 3, 4], "noisy": [9, 1, 5]}, []),
        ({"a": [9], "b": [1]}, []),
        ({"a": [5, 6, 7], "b": [1, 2, 3], "one seed": [9]}, []),
        ({"b": [1, 2, 3]}, []),
    ],
)
def test_bold_is_the_best_and_what_is_not_shown_to_be_worse(write_run, tmp_path, errors, expected):
    write_arms(write_run, errors)
    text = write_report(tmp_path).replace(str(tmp_path), "")
    assert bold(tmp_path) == expected
    assert ("with bold" in read(tmp_path, "table_main.tex")) == bool(expected)
    assert "bold" not in text
    for mean in expected:
        assert f"**{mean}%**" in read(tmp_path, "tables.md")
        assert f"<strong>{mean}%</strong>" in read(tmp_path, "index.html")


def test_means_that_read_the_same_are_set_alike(write_run, tmp_path):
    write_arms(write_run, {"a": [5] * 3, "b": [1] * 3, "c": [1.00001] * 3})
    write_report(tmp_path)
    assert bold(tmp_path) == ["10.00", "10.00"]


def test_arms_that_were_tested_differently_have_no_best(write_run, tmp_path):
    joined = {"result": {"test": {"wer": 0.1, "joined": True}}}
    write_arms(write_run, {"a": [5] * 3, "b": [1] * 3}, b=joined)
    write_report(tmp_path)
    assert bold(tmp_path) == []


@pytest.mark.parametrize(
    ("declared", "verdict", "best"),
    [
        ({"higher_is_better": True}, "better", ["0.9000"]),
        ({"higher_is_better": False}, "worse", ["0.5000"]),
        (None, "higher", []),
    ],
)
def test_a_users_metric_has_the_direction_that_its_run_stored(
    write_run, tmp_path, monkeypatch, declared, verdict, best
):
    monkeypatch.setattr(definitions, "_declared", {})
    for seed in range(3):
        for model, hits in {"a": 1, "b": 1.8}.items():
            outputs = {"top5": [hits if declared else 5 * hits] * 12, "count": [2] * 12}
            result = {"test": {"top5": hits / 2}}
            if declared:
                result["metrics"] = {"top5": {**declared, "columns": ["top5", "count"]}}
            write_run(
                {"model": model, "seed": seed}, outputs=outputs, monitor="top5", result=result
            )
    write_report(tmp_path)
    (row,) = sheet(tmp_path, "differences.csv")
    assert (row["verdict"], float(row["sequences_low"])) == (verdict, pytest.approx(0.4))
    assert bold(tmp_path) == best
    assert ("is better for top5" in read(tmp_path, "tables.md")) == bool(declared)


def test_metrics_that_restate_each_other_share_one_verdict(write_run, tmp_path):
    """By itself, the perplexity's interval over these seeds includes 0, and the loss's does not."""
    for model, losses in {"a": [1, 2, 4], "b": [2, 3, 5]}.items():
        for seed, loss in enumerate(losses):
            outputs = {"loss": np.full(12, 10.0 * loss), "bytes": range(40, 52)}
            outputs |= {"correct": [seed, *[3] * 11], "labelled": [10] * 12, "targets": [10] * 12}
            result = {"test": summarise(["perplexity", "bits_per_byte", "accuracy"], outputs)}
            settings = {"model": model, "seed": seed}
            write_run(settings, outputs=outputs, monitor="perplexity", result=result)
    write_report(tmp_path)
    rows = {row["metric"]: row for row in sheet(tmp_path, "differences.csv")}
    assert float(rows["loss"]["seeds_low"]) > 0 > float(rows["perplexity"]["seeds_low"])
    assert {name: (row["verdict"], row["restates"]) for name, row in rows.items()} == {
        "perplexity": ("unclear", ""),
        "loss": ("unclear", "perplexity"),
        "bits_per_byte": ("unclear", "perplexity"),
        "accuracy": ("same", ""),
    }
    table = read(tmp_path, "table_differences.tex")
    assert table.count("unclear") == 1 and "holds for loss and bits" in table
    assert bold(tmp_path, "metrics") == []
    write_report(tmp_path, columns=["loss"])
    assert bold(tmp_path) == []


def verdicts(folder):
    rows = [row for row in sheet(folder, "differences.csv") if row["metric"] != "loss"]
    return [(row["model"], row["metric"], row["verdict"], row["restates"]) for row in rows]


def write_errors(write_run, errors, metrics):
    for model, counts in errors.items():
        outputs = {"word_errors": counts, "words": [10] * len(counts)}
        outputs |= {"loss": np.ones(len(counts)), "targets": outputs["words"]}
        write_run({"model": model}, outputs=outputs, result={"test": summarise(metrics, outputs)})


def test_metrics_that_agree_for_only_one_arm_keep_their_verdicts(write_run, tmp_path):
    """Between a and b, each wrong sentence has one wrong word. c has fewer, and far worse ones."""
    errors = {"a": [1] * 40, "b": [1, 0] * 20, "c": [9, 0] * 20}
    write_errors(write_run, errors, ["wer", "ser"])
    write_report(tmp_path)
    assert "holds for" not in read(tmp_path, "tables.md")
    assert verdicts(tmp_path)[1::2] == [
        ("c", "wer", "worse on one seed", ""), ("c", "ser", "better on one seed", "")
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("higher", "expected"),
    [(True, ("worse on one seed", "")), (False, ("better on one seed", "wer"))],
)
def test_one_sum_in_opposite_directions_has_two_verdicts(
    write_run, tmp_path, monkeypatch, higher, expected
):
    monkeypatch.setattr(definitions, "_declared", {})
    own = {"edits": {"columns": ["word_errors", "words"], "higher_is_better": higher}}
    definitions.declare(own)
    write_errors(write_run, {"a": [5] * 12, "b": [1] * 12}, ["wer", "edits"])
    write_report(tmp_path)
    assert verdicts(tmp_path)[1] == ("b", "edits", *expected)


def test_a_headline_metric_keeps_its_row_beside_one_that_restates_it(write_run, tmp_path):
    for model, errors in {"a": [1, 0, 1] * 4, "b": [0, 0, 1] * 4}.items():
        outputs = {"absolute_error": errors, "squared_error": errors}
        outputs |= {"loss": np.arange(12), "targets": [10] * 12}
        result = {"test": summarise(["mae", "rmse"], outputs)}
        write_run({"model": model}, outputs=outputs, monitor="loss", result=result)
    assert re.search(r"\nb +rmse .* better", write_report(tmp_path))


def test_a_list_is_named_as_it_was_typed(write_run, tmp_path):
    for mixers in (["gru", "attention"], ["gru,attention"], ["my.Layer", 2]):
        write_run({"model.mixers": mixers})
    text = write_report(tmp_path, baseline="model.mixers=[my.Layer,2]")
    assert "[gru,attention]" in text and '["gru,attention"]' in text
    assert "from [my.Layer,2]" in text


def test_columns_that_say_nothing_are_left_out_unless_chosen(write_run, tmp_path):
    flops = {"result": {"flops_per_token": 12345.6, "flops_length": 50}}
    write_arms(write_run, {"a": [5], "b": [1]}, a=flops)
    assert "forward pass over 50 tokens" in write_report(tmp_path)
    assert header(tmp_path) == ["model", "test wer", "FLOPs/token"]
    assert "12,346" in read(tmp_path, "table_main.tex")
    write_report(tmp_path, columns=["parameters", "loss", "memory", "time"])
    assert header(tmp_path) == ["model", "parameters", "test loss", "time"]
    with pytest.raises(SeqexpError, match="Did you mean parameters"):
        write_report(tmp_path, columns=["parameter"])


def test_arms_values_and_headings_take_the_users_names(write_run, tmp_path, cli):
    for model in ("a", "b"):
        for size in (1, 2):
            write_run({"model": model, "model.size": size})
    rules = [f"a={ODD}", "b / 2=Ours (k=2)", "model.size=size", "test wer=WER"]
    words = [word for rule in rules for word in ("--rename", rule)]
    assert cli("report", str(tmp_path), "--columns", "wer,time", *words).code == 0
    assert header(tmp_path) == ["model / size", "WER", "time"]
    page = Page(tmp_path)
    assert f"{ODD} / 1" in page.text and "b" not in page.tags
    assert "\\frac" not in read(tmp_path, "table_main.tex").partition("\\begin")[2]
    arms = sheet(tmp_path, "arms.csv")
    assert [arm["arm"] for arm in arms] == [f"'{ODD} / 1", f"'{ODD} / 2", "b / 1", "Ours (k=2)"]
    assert [arm["model"] for arm in arms] == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [(["gur=GRU"], "Did you mean gru"), (["gru"], "OLD=NEW"), (["gru=lstm"], "the same name")],
)
def test_a_name_that_cannot_be_right_is_refused(write_run, tmp_path, rules, message):
    write_arms(write_run, {"gru": [5], "lstm": [1]})
    with pytest.raises(SeqexpError, match=message):
        write_report(tmp_path, rename=rules)
    assert not (tmp_path / "report").exists()
