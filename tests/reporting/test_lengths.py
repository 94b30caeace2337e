from itertools import product

import pytest
from matplotlib.axes import Axes

from seqexp.reporting.comparison import compare
from seqexp.reporting.lengths import panels
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.report import write_report
from tests.reporting.test_report import ODD, Page, read, sheet


def bins(name, *values):
    ends = [(1, 1), (2, 8), (9, 16)]
    return [{"first": a, "last": b, name: v} for (a, b), v in zip(ends, values, strict=False)]


def test_a_curve_has_its_seeds_and_their_mean(write_run, tmp_path, monkeypatch):
    plot, drawn = Axes.plot, []

    def watched(self, x, y, **style):
        drawn.append((list(x), list(y)))
        return plot(self, x, y, **style)

    monkeypatch.setattr(Axes, "plot", watched)
    for seed, losses in enumerate([(3, 2, None), (5, 3, 1)]):
        result = {"by_position": bins("loss", *losses), "by_length": bins("accuracy", 1, 0.5)}
        write_run({"seed": seed, "batching": ODD}, result=result)
    write_report(tmp_path)
    for curve in [
        ([1, 4], [3, 2]),
        ([1, 4, 12], [5, 3, 1]),
        ([1, 4], [4, 2.5]),
        ([1, 4], [100, 50]),
    ]:
        assert curve in drawn
    pictures = {path.stem for path in (tmp_path / "report").glob("*.svg")}
    assert pictures == {"loss_by_position", "accuracy_by_length"}
    assert "<b " not in read(tmp_path, "loss_by_position.svg")
    assert "By position and by length" in Page(tmp_path).text
    rows = [row for row in sheet(tmp_path, "lengths.csv") if row["by"] == "position"]
    assert [row["loss"] for row in rows] == ["3.0", "2.0", "", "5.0", "3.0", "1.0"]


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
