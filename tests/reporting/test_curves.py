import pytest

from seqexp.reporting.comparison import compare
from seqexp.reporting.curves import arm_curves, points
from seqexp.reporting.loading import find_jobs


def lines(losses, targets):
    pairs = enumerate(zip(losses, targets, strict=True), 1)
    return [{"step": step, "loss": loss, "targets": count} for step, (loss, count) in pairs]


def test_a_line_for_few_targets_joins_the_one_before():
    found = points(lines([3, 2, 12, 1], [90, 90, 10, 90]), "loss", "step")
    assert found.tolist() == [[1, 3], [3, 3], [4, 1]]


def test_a_long_run_keeps_its_end_and_its_mean():
    found = points(lines(range(30_000), [5] * 30_000), "loss", "step")
    assert len(found) == 300 and found[-1, 0] == 30_000
    assert found[:, 1].mean() == pytest.approx(14_999.5)


def test_an_arms_runs_share_their_mean_clock(write_run, tmp_path):
    write_run({"seed": 0}, valid=[0.5, 0.25])
    slow = write_run({"seed": 1}, valid=[0.5])
    slow.metrics.write_text(slow.metrics.read_text().replace("2.0", "10.0"))
    (arm,) = compare(find_jobs(tmp_path))[0].arms
    curves = arm_curves(arm, "valid", "wer", "seconds")
    assert [curve.tolist() for curve in curves] == [[[6, 50], [12, 25]], [[6, 50]]]
