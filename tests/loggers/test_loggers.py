import math
import sys
from typing import ClassVar

import pytest

from seqexp import Logger, SeqexpError
from seqexp.config.assembly import assemble
from seqexp.loggers.logger import final_metrics
from seqexp.training.distributed import World
from seqexp.training.run import run
from seqexp.training.trainer import Trainer
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


class Minimal(Logger):
    """It has only the constructor, `log` and `close`."""

    calls: ClassVar[list] = []

    def __init__(self, folder, step, stop_at: int = 0):
        self.stop_at = stop_at
        self.calls.append((folder, step))

    def log(self, split, step, values):
        if step == self.stop_at:
            raise RuntimeError("pruned")
        self.calls.append((split, step))

    def close(self):
        self.calls.append("closed")


class OnlyLog(Logger):
    def log(self, split, step, values):
        Minimal.calls.append((self.folder, split))


class Complete(Minimal):
    def on_run_start(self, config):
        self.calls.append(config["trainer"]["epochs"])

    def on_run_end(self, result):
        self.calls.append(result["status"])


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(Minimal, "calls", [])
    return Minimal.calls


def train(folder, kind, *overrides, **keys):
    logger = {"_target_": f"{__name__}:{kind.__name__}", **keys}
    return run(assemble(harness.config("ptb", *overrides) | {"logger": logger}), folder)


def test_a_logger_needs_no_method_but_log(tmp_path, calls):
    assert train(tmp_path, OnlyLog, "trainer.max_steps=2")["status"] == "finished"
    assert calls == [(tmp_path, "train"), (tmp_path, "valid")]


def test_a_users_logger_gets_training_and_validation_lines(tmp_path, calls):
    train(tmp_path, Minimal, "trainer.max_steps=2")
    train(tmp_path, Minimal, "trainer.max_steps=2")
    train(tmp_path, Minimal, "trainer.max_steps=3")
    assert calls[:4] == [(tmp_path, 0), ("train", 2), ("valid", 2), "closed"]
    assert calls[4:] == [(tmp_path, 2), ("train", 3), ("valid", 3), "closed"]


def test_a_users_logger_can_stop_the_run_and_hears_how_it_ended(tmp_path, calls):
    with pytest.raises(RuntimeError, match="pruned"):
        train(tmp_path, Complete, stop_at=6)
    assert calls == [(tmp_path, 0), 2, "failed", "closed"]


def test_only_the_leading_process_has_a_logger(tmp_path, calls, monkeypatch):
    monkeypatch.setattr("seqexp.training.run.join_world", lambda: World(rank=1))
    monkeypatch.setattr(Trainer, "train", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, Complete)
    assert calls == []


@pytest.mark.parametrize("name", harness.options("logger"))
def test_a_missing_package_is_refused_before_any_data_is_read(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SeqexpError, match=f"pip install {name}$"):
        harness.experiment("ptb", f"logger={name}", "dataset.root=nowhere")


def test_a_folder_named_wandb_is_not_the_package(tmp_path, monkeypatch):
    config = harness.config("ptb", "logger=wandb")
    assemble(config | {"logger": None})
    (tmp_path / "wandb").mkdir()
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(SeqexpError, match="not installed"):
        assemble(config)


def test_final_metrics_are_the_numbers_of_a_finished_run():
    result = {
        "status": "finished",
        "steps": 5,
        "valid": {"loss": 2.0, "joined": True},
        "test": {"loss": 3.0, "auroc": None},
        "test_sets": {"clean": {"loss": 4.0, "baseline": {"name": "unigram", "loss": 6.0}}},
    }
    metrics = final_metrics(result)
    assert math.isnan(metrics.pop("test/auroc"))
    assert metrics == {
        "test/loss": 3,
        "test_sets/clean/loss": 4,
        "test_sets/clean/baseline/loss": 6,
        "best_valid/loss": 2,
        "run/steps": 5,
    }
    assert final_metrics(result | {"status": "interrupted"}) == {}


@pytest.mark.slow
def test_tensorboard_gets_the_lines_of_the_metrics_file_and_the_test(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = run(
        harness.experiment("ptb", "logger=tensorboard", "trainer.significance=null"), tmp_path
    )
    stored = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    valid, (test,) = stored.Scalars("valid/loss"), stored.Scalars("test/loss")
    assert [scalar.step for scalar in valid] == [6, 12]
    assert min(scalar.value for scalar in valid) == pytest.approx(result["valid"]["loss"])
    assert (test.step, test.value) == (12, pytest.approx(result["test"]["loss"]))
