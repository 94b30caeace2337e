"""The report of a sweep with `tune=`, and the figure that it shares with `--select`."""

import pytest

from seqexp.reporting.loading import find_jobs
from seqexp.reporting.report import write_report
from seqexp.runs.trial import Trial
from tests.reporting.test_report import Page, sheet


@pytest.fixture
def write_trial(write_run):
    def write(model, lr, outcome, valid=None, early=None, **result):
        status = {"won": "finished", "failed": "failed"}.get(outcome, "paused")
        result = {
            "status": status,
            "error": "It diverged." if status == "failed" else None,
        } | result
        run = write_run({"model": model, "optim.lr": lr}, valid=[valid], result=result)
        figures = {"monitor": "wer", "valid": valid, "early": early, "share": 0.25}
        Trial(values={"optim.lr": lr}, outcome=outcome, **figures).write(run.path)

    return write


@pytest.fixture
def tuned(write_run, write_trial):
    """Both models pick 0.01, so only the trials show that the rate varied."""
    for model in ("lstm", "gru"):
        write_trial(model, 0.001, "stopped", early=0.9)
        write_trial(model, 0.003, "lost", 0.3, 0.5)
        write_trial(model, 0.01, "won", 0.2, 0.4)
        write_trial(model, 0.03, "failed")
        for seed in (1, 2):
            write_run({"model": model, "optim.lr": 0.01, "seed": seed}, valid=[0.6])


def marks(figure, marker):
    lines = [line for line in figure.axes[0].lines if line.get_marker() == marker]
    return [point for line in lines for point in line.get_xydata().tolist()]


def test_only_the_winners_are_compared(tuned, tmp_path, drawn):
    words = " ".join(write_report(tmp_path).split())
    assert (
        "lstm / 0.001 90.00% - stopped early lstm / 0.003 50.00% 30.00% "
        "lstm / 0.01 40.00% 20.00% picked lstm / 0.03 - - failed gru / 0.001"
    ) in words
    assert "after 25% of training" in words
    assert "warning" not in words and "did not finish" not in words + Page(tmp_path).text
    arms = [(arm["model"], arm["optim.lr"], arm["seeds"]) for arm in sheet(tmp_path, "arms.csv")]
    assert arms == [("lstm", "0.01", "3"), ("gru", "0.01", "3")]
    lost = [run for run in sheet(tmp_path, "runs.csv") if run["status"] == "lost"]
    assert [(run["optim.lr"], run["valid_wer"], run["test_wer"]) for run in lost[:3]] == [
        ("0.001", "", ""), ("0.003", "0.3", ""), ("0.03", "", "")
    ]  # fmt: skip

    figure = drawn["tuning_optim_lr"]
    assert marks(figure, "o") == [[0.003, 30], [0.01, 20]]
    assert marks(figure, "*") == [[0.01, 20]] * 2
    assert marks(figure, "x") == [[0.001, 90]] * 2
    assert marks(figure, "|") == [[0.03, figure.axes[0].get_ylim()[1]]] * 2
    assert "stopped early" in [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.usefixtures("without_pictures")
def test_a_former_winner_shows_no_test_result(write_run, write_trial, tmp_path):
    """Its other seed validates best of all, and the report still does not pick again."""
    write_trial("gru", 1, "lost", 0.3, 0.5, status="finished", test={"wer": 0.7777})
    result = {"test": {"wer": 0.7777}}
    write_run({"model": "gru", "optim.lr": 1, "seed": 1}, valid=[0.01], result=result)
    write_trial("gru", 2, "won", 0.2, 0.4, test={"wer": 0.8888})
    text = write_report(tmp_path)
    assert "least or the greatest that was tried for [2]" in " ".join(text.split())
    text += "".join(path.read_text("utf-8") for path in (tmp_path / "report").iterdir())
    assert "88.88" in text and "77.77" not in text and "0.7777" not in text
    assert [job.status for job in find_jobs(tmp_path)] == ["lost", "lost", "finished"]
    assert [(run["optim.lr"], run["seed"]) for run in sheet(tmp_path, "runs.csv")[1:]] == [
        ("1", "0"), ("1", "1")
    ]  # fmt: skip


@pytest.mark.usefixtures("without_pictures")
def test_an_arm_without_a_winner_is_unfinished(tuned, write_run, write_trial, tmp_path):
    write_trial("qrnn", 0.01, "failed")
    write_run({"model": "tcn", "optim.lr": 0.01}, result={"status": "paused"})
    unfinished = write_report(tmp_path).partition("did not finish")[2]
    assert "failed: It diverged.\n  model=qrnn" in unfinished
    assert "paused: Its tuning has not ended" in unfinished and "gru" not in unfinished


@pytest.mark.usefixtures("without_pictures")
def test_the_only_arm_with_a_winner_keeps_its_name(write_trial, tmp_path):
    write_trial("gru", 1, "won", 0.2, 0.4)
    write_trial("gru", 2, "stopped", early=0.9)
    write_trial("qrnn", 1, "failed")
    write_report(tmp_path)
    assert [arm.get("model") for arm in sheet(tmp_path, "arms.csv")] == ["gru"]


@pytest.mark.usefixtures("without_pictures")
def test_an_arms_own_name_does_not_hide_its_picked_value(tuned, tmp_path):
    words = " ".join(write_report(tmp_path, rename=["gru / 0.01=Ours", "optim.lr=rate"]).split())
    assert "Picking rate on validation" in words
    assert "gru / 0.01 40.00% 20.00% picked" in words and "Ours 10.00%" in words


def test_a_trials_metric_is_not_shown_as_another(write_run, write_trial, tmp_path, drawn):
    """The arms differ in their monitored metric, so the report falls back on the loss."""
    write_trial("gru", 1, "won", 0.2468, 0.4)
    write_trial("gru", 2, "stopped", early=0.9)
    run = write_run({"model": "lstm", "optim.lr": 1}, valid=[3], monitor="loss")
    Trial(values={"optim.lr": 1}, outcome="won", monitor="loss", valid=3).write(run.path)
    words = " ".join(write_report(tmp_path).split())
    assert "valid loss" in words and "3.0000 picked" in words and "0.2468" not in words
    assert marks(drawn["tuning_optim_lr"], "*") == [[1, 3]]
    assert not marks(drawn["tuning_optim_lr"], "x")


@pytest.mark.usefixtures("without_pictures")
def test_values_are_selected_on_the_seeds_that_they_share(write_run, tmp_path):
    for lr, seeds in {1: [0.3], 2: [0.2, 0.6, 0.7]}.items():
        for seed, valid in enumerate(seeds):
            write_run({"optim.lr": lr, "seed": seed}, valid=[valid])
    assert "1 30.00% 2 20.00% picked" in " ".join(
        write_report(tmp_path, select=["optim.lr"]).split()
    )


def test_a_selected_key_gets_the_same_figure(write_run, tmp_path, drawn):
    for lr, seeds in {1: [0.5, 0.7], 2: [0.1, 0.3]}.items():
        for seed, valid in enumerate(seeds):
            write_run({"optim.lr": lr, "optim": "sgd", "seed": seed}, valid=[valid])
            write_run({"optim.lr": lr, "optim": "adamw", "seed": seed}, valid=[valid + 0.1])
    write_report(tmp_path, select=["optim.lr", "optim"])
    assert marks(drawn["tuning_optim_lr"], "o") == [[1, 60], [2, 20]]
    assert marks(drawn["tuning_optim"], "*") == [[1, 20]]
    ticks = drawn["tuning_optim"].axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["adamw", "sgd"]
