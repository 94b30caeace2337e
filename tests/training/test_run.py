import itertools
import json
import math
import os
import shutil
import signal
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch

import seqexp
from seqexp import SeqexpError
from seqexp.data.readers.text.reader import Text
from seqexp.migrations import FORMAT
from seqexp.models.lstm import LSTM
from seqexp.runs import checkpoints, environment
from seqexp.runs.checkpoints import Checkpoints, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training import trainer
from seqexp.training.evaluation import Evaluation
from seqexp.training.journal import Journal
from seqexp.training.run import run
from tests import harness
from tests.samples import ptb


def train(folder, *overrides):
    return run(harness.experiment("ptb", *overrides), folder)


def contents(folder):
    kept = (p for p in folder.rglob("*") if p.is_file() and p.name not in ("train.log", ".lock"))
    return {path: path.read_bytes() for path in kept}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return folder, train(folder)


def test_the_run_directory(whole):
    folder, result = whole
    directory = RunDirectory(folder)
    assert json.loads((folder / "result.json").read_text()) == {"format": FORMAT, **result}
    assert result["weights_sha256"] == weights_sha256(Checkpoints(folder).load_last()["weights"])
    assert result["data"] == directory.read_config()["dataset"]["root"]
    assert "${" not in directory.config.read_text()
    assert "perplexity" in (folder / "train.log").read_text()
    assert directory.read_json(directory.environment)["versions"]["torch"] == version("torch")

    outputs = directory.read_lines(directory.outputs)
    assert [row["id"] for row in outputs] == [f"ptb.test.txt:{line}" for line in range(1, 7)]
    assert outputs[0]["reference"] == ptb.lines(6, seed=6).split("\n")[0].strip() + " <eos>"
    total = sum(row["loss"] for row in outputs) / result["test"]["targets"]
    assert total == pytest.approx(result["test"]["loss"])


def test_early_stopping_and_the_test_of_the_best_checkpoint(tmp_path, monkeypatch):
    losses = iter([3.0, 2.0, 3.0, 2.0, 0.5, 2.5, 2.0, 1.0])

    def scripted(*_):
        return Evaluation(
            {}, {"targets": [1] * 100}, dict.fromkeys(["loss", "perplexity"], next(losses))
        )

    monkeypatch.setattr(trainer, "evaluate", scripted)
    at_best = train(tmp_path / "two", "trainer.epochs=9", "trainer.max_steps=12")
    # A pause within an epoch has the best loss of all, and is forgotten when the run goes on.
    paused = train(tmp_path / "stopped", "trainer.epochs=9", "trainer.max_steps=14")
    assert paused["best_step"] == 14
    result = train(tmp_path / "stopped", "trainer.epochs=9", "trainer.patience=2")
    assert (result["epochs"], result["best_step"]) == (4, 12)
    assert result["test"] == at_best["test"]


def test_a_run_that_its_logger_refuses_keeps_its_provisional_best(tmp_path, monkeypatch):
    assert train(tmp_path, "trainer.max_steps=9")["best_step"] == 9
    before = contents(tmp_path)

    def refuse(*_):
        raise SeqexpError("no record")

    monkeypatch.setattr(Journal, "begin", refuse)
    with pytest.raises(SeqexpError, match="no record"):
        train(tmp_path)
    assert contents(tmp_path) == before


def test_a_finished_run_is_not_trained_again(whole, monkeypatch):
    folder, result = whole
    before = contents(folder)
    monkeypatch.setattr(trainer.Trainer, "train", None)
    assert train(folder, "trainer.accumulate=2")["test"] == result["test"]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optim.lr=0.5", "optim.lr was 0.01 and is now 0.5"),
        ("trainer.max_steps=1", "already at step 12"),
        ("seed=1", "seed was 0 and is now 1"),
        ("trainer.epochs=1", "trainer.epochs was 2 and is now 1"),
    ],
)
def test_a_changed_config_is_refused_and_nothing_is_lost(whole, change, message):
    before = contents(whole[0])
    with pytest.raises(SeqexpError, match=message):
        train(whole[0], change)
    assert contents(whole[0]) == before


def test_a_suggestion_that_goes_straight_to_the_encoder_may_not_change(tmp_path):
    case = "documents", "task=classification"
    run(harness.experiment(*case, "trainer.max_steps=1"), tmp_path)
    with pytest.raises(SeqexpError, match=r"suggests\.word_dropout was 0\.02 and is now 0\.5"):
        run(harness.experiment(*case, "dataset.suggests.word_dropout=0.5"), tmp_path)


def test_data_may_move_but_not_change(whole, tmp_path):
    train(tmp_path / "run", "trainer.max_steps=3")
    moved = shutil.copytree(whole[1]["data"], tmp_path / "moved")
    assert train(tmp_path / "run", f"dataset.root={moved}")["test"] == whole[1]["test"]
    (moved / "ptb.train.txt").write_text(ptb.lines(22, seed=1))
    with pytest.raises(SeqexpError, match=r"not what .* was trained on"):
        train(tmp_path / "run", f"dataset.root={moved}")


def test_more_epochs_and_a_changed_seqexp_go_on_with_a_warning(tmp_path, monkeypatch, caplog):
    train(tmp_path)
    monkeypatch.setattr(environment, "_seqexp_hash", lambda: "other")
    assert train(tmp_path, "trainer.epochs=3")["epochs"] == 3
    assert "the schedule is stretched" in caplog.text
    assert "last trained: seqexp" in caplog.text


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"])
def test_a_signal_saves_after_the_step(whole, tmp_path, monkeypatch, name):
    number = signal.Signals[name]
    handler = signal.signal(number, signal.SIG_DFL)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "step", lambda self: os.kill(os.getpid(), number))
        result = train(tmp_path)
    assert signal.signal(number, handler) == signal.SIG_DFL
    assert (result["status"], result["interrupted_by"], result["steps"]) == ("interrupted", name, 1)
    assert train(tmp_path)["weights_sha256"] == whole[1]["weights_sha256"]


def test_a_signal_during_the_last_validation_is_not_lost(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "validation", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        assert train(tmp_path, "trainer.epochs=1")["interrupted_by"] == "SIGTERM"
    assert train(tmp_path, "trainer.epochs=1")["status"] == "finished"


def test_checkpoints_come_by_the_clock(tmp_path):
    train(tmp_path, "trainer.checkpoint_minutes=1e-9", "trainer.max_steps=3")
    assert torch.load(Checkpoints(tmp_path).previous)["progress"]["steps"] == 3


def test_a_second_process_is_refused(tmp_path):
    with RunDirectory(tmp_path).claimed(), pytest.raises(SeqexpError, match="Another process"):
        train(tmp_path)


def test_a_folder_with_someone_elses_config_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1\n")
    with pytest.raises(SeqexpError, match="not written by seqexp"):
        train(tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine: 1\n"


def test_a_damaged_checkpoint_falls_back_to_the_one_before(whole, tmp_path, caplog):
    train(tmp_path, "trainer.max_steps=8")
    last = Checkpoints(tmp_path).last
    weight = torch.load(last)["weights"]["head.output.bias"].numpy().tobytes()
    last.write_bytes(last.read_bytes().replace(weight, bytes(len(weight))))
    assert train(tmp_path)["weights_sha256"] == whole[1]["weights_sha256"]
    assert "Falling back to previous.pt" in caplog.text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_only_the_steps_since_the_last_checkpoint(whole, tmp_path, monkeypatch):
    train(tmp_path, "trainer.max_steps=6")
    write = checkpoints._write

    def last_fills_the_disk(path, content):
        write(Path("/dev/full") if "last" in path.name else path, content)

    with monkeypatch.context() as patch, pytest.raises(SeqexpError, match=r"last\.pt: No space"):
        patch.setattr(checkpoints, "_write", last_fills_the_disk)
        train(tmp_path)
    assert Checkpoints(tmp_path).load_last()["progress"]["steps"] == 6
    assert train(tmp_path)["weights_sha256"] == whole[1]["weights_sha256"]


def test_a_loss_that_is_not_finite_names_its_sequence_and_spoils_no_checkpoint(
    tmp_path, monkeypatch
):
    experiment = harness.experiment("ptb", "trainer.checkpoint_every=2")
    loss, poisoned = NextSymbolHead.loss, []
    calls = iter(range(99))  # The trial step comes before step 1.

    def planted(self, y, batch):
        values = loss(self, y, batch)
        if next(calls) == 3:
            poisoned.append(batch.rows.sequence[0])
            return values * torch.cat([torch.tensor([torch.nan]), torch.ones(len(y) - 1)])
        return values

    monkeypatch.setattr(NextSymbolHead, "loss", planted)
    with pytest.raises(SeqexpError) as error:
        run(experiment, tmp_path)
    assert f"not finite at step 3, for ptb.train.txt:{poisoned[0] + 1}." in str(error.value)
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "failed"
    last = Checkpoints(tmp_path).load_last()
    assert last["progress"]["steps"] == 2
    assert all(weight.isfinite().all() for weight in last["weights"].values())


def without(whole, tmp_path, *names):
    """A copy of the finished run, less some of its checkpoints."""
    folder = shutil.copytree(whole[0], tmp_path / "run")
    for name in names:
        (folder / "checkpoints" / f"{name}.pt").unlink()
    return folder


@pytest.mark.parametrize("removed", [("last", "previous"), ("last", "previous", "best")], ids=len)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("trainer.epochs=3", "no last.pt to go on from"),
        ("dataset.root=nowhere", "does not exist|no last.pt"),
    ],
)
def test_a_finished_run_outlives_its_checkpoints(whole, tmp_path, removed, change, message):
    folder = without(whole, tmp_path, *removed)
    before = contents(folder)
    with pytest.raises(SeqexpError, match=message):
        train(folder, change)
    assert train(folder)["test"] == whole[1]["test"]
    assert contents(folder) == before


def test_best_weights_alone_are_not_overwritten(whole, tmp_path):
    folder = without(whole, tmp_path, "last", "previous")
    (folder / "result.json").unlink()
    with pytest.raises(SeqexpError, match="init_from="):
        train(folder)


def test_a_kill_between_the_first_two_saves_starts_again(whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "save_last", lambda *_: sys.exit())
        train(tmp_path)
    assert Checkpoints(tmp_path).best.exists()
    assert train(tmp_path)["weights_sha256"] == whole[1]["weights_sha256"]


def test_a_run_without_its_best_weights_is_refused_before_it_trains(whole, tmp_path):
    with pytest.raises(SeqexpError, match=r"best\.pt is missing"):
        train(without(whole, tmp_path, "best"), "trainer.epochs=3")


def test_going_on_with_a_finished_run_keeps_its_result_until_there_is_a_new_one(
    whole, tmp_path, monkeypatch
):
    folder = without(whole, tmp_path)
    before = contents(folder)
    for failing in (trainer.Trainer.restore, trainer.Trainer.train, trainer.Trainer.train):
        with monkeypatch.context() as patch, pytest.raises(TypeError):
            patch.setattr(trainer.Trainer, failing.__name__, None)
            train(folder, "trainer.epochs=3")
        assert (contents(folder) == before) == (failing.__name__ == "restore")
    result = json.loads((folder / "result.json").read_text())
    assert (result["status"], result["finished_before"]["test"]) == ("failed", whole[1]["test"])
    assert "finished_before" not in train(folder, "trainer.epochs=3")


@pytest.mark.parametrize("name", ["metrics.jsonl", "result.json", "environment.json"])
def test_a_damaged_record_does_not_block_a_resume(whole, tmp_path, name):
    train(tmp_path, "trainer.max_steps=8")
    damaged = b"\0\xff" + (tmp_path / name).read_bytes()[2:]
    (tmp_path / name).write_bytes(damaged)
    assert train(tmp_path)["weights_sha256"] == whole[1]["weights_sha256"]
    assert (tmp_path / name).with_suffix(".damaged").read_bytes() == damaged
    assert RunDirectory(tmp_path).read_lines(tmp_path / "metrics.jsonl")[-1]["step"] == 12


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
@pytest.mark.parametrize("during", [(Text, "fit"), (NextSymbolHead, "baseline")])
def test_a_signal_outside_training_exits_with_75(whole, cli, tmp_path, monkeypatch, name, during):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    arguments = [*harness.arguments("ptb"), "hydra.run.dir=run"]
    with monkeypatch.context() as patch:
        patch.setattr(*during, lambda *_: signal.raise_signal(signal.Signals[name]))
        assert cli(*arguments).code == 75
    assert json.loads(Path("run/result.json").read_text())["interrupted_by"] == name
    assert not list((tmp_path / "cache").glob(".*"))
    assert cli(*arguments).code == 0
    assert json.loads(Path("run/result.json").read_text())["test"] == whole[1]["test"]


def test_a_signal_ends_prepare_with_75(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Text, "fit", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("prepare", *harness.arguments("ptb")).code == 75


def spoil_the_loss(monkeypatch, when):
    """Of the first line of a split, at the evaluations for which `when(split, number)` holds."""
    outputs, numbers = NextSymbolHead.outputs, itertools.count(1)

    def planted(self, corpus, scores):
        columns = outputs(self, corpus, scores)
        if when(corpus.name(0).split(".")[1], next(numbers)):
            columns["loss"][0] = math.inf
        return columns

    monkeypatch.setattr(NextSymbolHead, "outputs", planted)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_an_infinite_loss_is_no_result(tmp_path, monkeypatch, split):
    spoil_the_loss(monkeypatch, lambda own, _: own == split)
    with pytest.raises(SeqexpError, match=f"{split} loss is inf, because of ptb.{split}.txt:1\\."):
        train(tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "failed"


def test_one_infinite_validation_is_told_and_passed_over(tmp_path, monkeypatch, caplog):
    spoil_the_loss(monkeypatch, lambda _, number: number == 2)
    assert train(tmp_path)["best_step"] == 6
    assert "valid loss is inf" in caplog.text


def test_steps_that_loss_scaling_skips_are_counted_across_a_resume(tmp_path, monkeypatch, caplog):
    step, skipped = torch.GradScaler.update, []

    def watched(self):
        before = self.get_scale()
        step(self)
        skipped.append(self.get_scale() < before)

    monkeypatch.setattr(torch.GradScaler, "update", watched)
    monkeypatch.setattr(torch, "GradScaler", partial(torch.GradScaler, init_scale=2.0**22))
    train(tmp_path, "trainer.precision=fp16", "trainer.max_steps=2")
    result = train(tmp_path, "trainer.precision=fp16")
    assert 2 < result["skipped_steps"] == sum(skipped) < result["steps"]
    assert 0 < result["skipped_tokens"] < result["tokens"]
    assert f"Loss scaling skipped {sum(skipped)} of the steps" in caplog.text


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_cpu_memory_gets_advice(tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(NextSymbolHead, "loss", lambda *_: allocate(2**58))
    with pytest.raises(SeqexpError, match=r"CPU ran out of memory\. Set trainer\.memory"):
        train(tmp_path)
    assert "ran out of memory" in json.loads((tmp_path / "result.json").read_text())["error"]


def test_the_best_of_a_first_epoch_is_kept_once_the_run_has_ended(tmp_path):
    train(tmp_path, "trainer.epochs=1")
    train(tmp_path, "trainer.epochs=3", "trainer.max_time=0.001")
    for name in ("last", "previous"):
        (tmp_path / "checkpoints" / f"{name}.pt").unlink()
    with pytest.raises(SeqexpError, match=r"no last\.pt"):
        train(tmp_path, "trainer.epochs=3")


def test_the_first_call_of_a_kernel_is_no_part_of_the_training_time(tmp_path, monkeypatch):
    clock, real, forward = [0.0], time.perf_counter, LSTM.forward

    def compiling(self, *arguments):
        clock[0] = 1000.0 if self.training and torch.is_grad_enabled() else clock[0]
        return forward(self, *arguments)

    monkeypatch.setattr(LSTM, "forward", compiling)
    monkeypatch.setattr(time, "perf_counter", lambda: real() + clock[0])
    result = run(harness.experiment("ptb", "model=lstm", "batching=padded"), tmp_path)
    assert result["train_seconds"] < 1000 <= result["seconds"]["setup"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_run_trains_although_the_caller_has_turned_gradients_off(mode, tmp_path):
    usual = run(harness.experiment("ptb"), tmp_path / "usual")
    with mode():
        model = seqexp.fit(*harness.arguments("ptb"), run_dir=tmp_path / "off")
        assert not torch.is_grad_enabled()
    assert model.result["weights_sha256"] == usual["weights_sha256"]


@pytest.mark.usefixtures("without_pictures")
def test_no_epochs_score_the_model_as_it_starts(cli, tmp_path):
    trained = run(harness.experiment("ptb"), tmp_path / "trained")
    start = f"init_from={tmp_path / 'trained'}", "trainer.epochs=0", "trainer.refit=true"
    scored = run(harness.experiment("ptb", *start), tmp_path / "scored")
    assert (scored["steps"], scored["test"]) == (0, trained["test"])
    assert "refit" not in scored
    report = cli("report", tmp_path)
    assert report.code == 0 and "unreadable" not in report.out
    longer = run(harness.experiment("ptb", *start, "trainer.epochs=1"), tmp_path / "scored")
    assert longer["steps"] and "refit" in longer
