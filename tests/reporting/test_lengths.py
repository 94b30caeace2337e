from itertools import product

import pytest

from seqexp.reporting.comparison import compare
from seqexp.reporting.figures import panels
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.report import write_report
from tests.reporting.test_report import ODD, Page, read, sheet


def bins(name, *values):
    ends = [(1, 1), (2, 8), (9, 16)]
    return [{"first": a, "last": b, name: v} for (a, b), v in zip(ends, values, strict=False)]


def test_a_curve_has_the_mean_of_its_seeds(write_run, tmp_path, drawn):
    for seed, losses in enumerate([(3, 2, None), (5, 3, 1)]):
        result = {"by_position": bins("loss", *losses), "by_length": bins("accuracy", 1, 0.5)}
        write_run({"seed": seed, "batching": ODD}, result=result)
    write_report(tmp_path)
    alone, mean = drawn["loss_by_position"].axes[0].lines
    assert mean.get_xydata().tolist() == [[1, 4], [4, 2.5]]
    assert alone.get_xydata().tolist() == [[4, 3], [12, 1]]
    assert drawn["accuracy_by_length"].axes[0].lines[0].get_ydata().tolist() == [100, 50]
    assert "loss_by_length" not in drawn
    assert "<b " not in read(tmp_path, "loss_by_position.svg")
    assert "By position and by length" in Page(tmp_path).text
    rows = [row for row in sheet(tmp_path, "lengths.csv") if row["by"] == "position"]
    assert [row["loss"] for row in rows] == ["3.0", "2.0", "", "5.0", "3.0", "1.0"]


def test_a_leftover_sequence_draws_no_trend(write_run, tmp_path, drawn):
    by_length = [
        {"first": 8, "last": 8, "sequences": 11, "loss": 2},
        {"first": 12, "last": 12, "sequences": 1, "loss": 9},
    ]
    write_run(result={"by_length": by_length, "by_position": bins("loss", 3, 2, 9)})
    write_report(tmp_path)
    assert "loss_by_length" not in drawn
    figure = drawn["loss_by_position"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == [3, 2]
    assert "left out" in " ".join(figure.texts[0].get_text().split())
    assert len(sheet(tmp_path, "lengths.csv")) == 5


def test_many_arms_get_a_panel_for_each_model(write_run, tmp_path):
    for model, chance in product(["lstm", "gru", "qrnn"], [None, 0.9]):
        write_run({"model": model, "trainer.state_passing": chance})
    (comparison,) = compare(find_jobs(tmp_path))
    labels = ["trainer.state_passing=null", "trainer.state_passing=0.9"]
    found = {title: list(arms) for title, arms in panels(comparison).items()}
    assert found == {f"model={model}": labels for model in ("lstm", "gru", "qrnn")}


@pytest.mark.parametrize("damage", [{"first": 0, "last": 1}, {"first": 1, "last": 2, "loss": "x"}])
def test_a_damaged_bin_is_named(damage, write_run, tmp_path):
    write_run(result={"by_length": [damage]})
    assert "by_length.0" in write_report(tmp_path)
